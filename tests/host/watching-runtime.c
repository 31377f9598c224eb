/* Stands in for the CUDA runtime. It prints each launch and each write of a variable with the fatbin that holds it.
 * It ends with status 3 where the real one would fail: the fatbin lacks the symbol, or is not ready, or not its own. */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST = 4096 };
struct fatbin { uint32_t magic; uint16_t version, header_size; uint64_t size; };
struct wrapper { int magic, version; const struct fatbin *data, *const *modules; };
struct handle { const struct fatbin *data; int is_ready; };
struct symbol { const void *twin; const char *name; const struct handle *handle; };

static struct handle handles[MOST];
static struct symbol symbols[MOST];
static int handle_count, symbol_count;

static void require(int holds, const char *what, const char *name) {
    if (holds) return;
    printf("FAULT: %s %s\n", what, name);
    exit(3);
}

struct handle *__cudaRegisterFatBinary(const struct wrapper *wrapper) {
    for (const struct fatbin *const *module = wrapper->modules; wrapper->version == 2 && *module; module++)
        require((*module)->magic == wrapper->data->magic, "an unlinked module is no", "fatbin");
    handles[handle_count].data = wrapper->data;
    return &handles[handle_count++];
}

static void add(const struct handle *handle, const void *twin, const char *name) {
    require(handle >= handles && handle < handles + handle_count, "another runtime's handle for", name);
    symbols[symbol_count++] = (struct symbol){twin, name, handle};
}

static int use(const char *verb, const void *twin) {
    const struct symbol *symbol = symbols;
    while (symbol < symbols + symbol_count && symbol->twin != twin) symbol++;
    require(symbol < symbols + symbol_count, verb, "of what is not registered");
    require(symbol->handle->is_ready, "the fatbin is not ready for", symbol->name);
    const struct fatbin *fatbin = symbol->handle->data;
    require(memmem(fatbin + 1, fatbin->size, symbol->name, strlen(symbol->name) + 1) != NULL, "the fatbin lacks", symbol->name);
    printf("%s %s in %p\n", verb, symbol->name, (const void *)symbol->handle);
    return 0;
}

void __cudaRegisterFatBinaryEnd(struct handle *handle) { handle->is_ready = 1; }
void __cudaUnregisterFatBinary(struct handle *handle) { handle->is_ready = 0; }
void __cudaRegisterFunction(struct handle *handle, const void *twin, const char *name) { add(handle, twin, name); }
void __cudaRegisterVar(struct handle *handle, const void *twin, const char *name) { add(handle, twin, name); }
int __cudaGetKernel(const void **kernel, const void *twin) { return *kernel = twin, 0; }
int cudaLaunchKernel(const void *twin) { return use("launch", twin); }
int __cudaLaunchKernel(const void *twin) { return use("launch", twin); }
int cudaMemcpyToSymbol(const void *twin) { return use("write", twin); }

#define UNUSED(name) int name(void) { return 0; }
UNUSED(__cudaInitModule) UNUSED(__cudaPushCallConfiguration) UNUSED(__cudaPopCallConfiguration)
