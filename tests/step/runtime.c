/* Stands in for the CUDA runtime, and prints each registration call with its data. */
#include <stdint.h>
#include <stdio.h>

struct fatbin { uint32_t magic; uint16_t version, header_size; uint64_t size; };
struct wrapper { int magic, version; const struct fatbin *data, *const *modules; };

static void *handles[8];
static int handle_count;

static int number(void **handle) { return (int)(handle - handles); }

void **__cudaRegisterFatBinary(const struct wrapper *wrapper) {
    const struct fatbin *data = wrapper->data;
    printf("register %d: %x %d, %x %d, aligned %d\n", handle_count, wrapper->magic, wrapper->version, data->magic,
           data->version, (uintptr_t)data % 8 == 0);
    for (const struct fatbin *const *module = wrapper->modules; wrapper->version == 2 && *module; module++) {
        uint32_t hash = 0;
        for (uint64_t at = 0; at < (*module)->size; at++) hash = hash * 31 + ((const unsigned char *)*module)[at];
        printf("  module %x\n", hash);
    }
    FILE *copy = fopen("registered.fatbin", "ab");
    fwrite(data, 1, data->header_size + data->size, copy);
    fclose(copy);
    return &handles[handle_count++];
}

void __cudaRegisterFatBinaryEnd(void **handle) { printf("end %d\n", number(handle)); }
void __cudaUnregisterFatBinary(void **handle) { printf("unregister %d\n", number(handle)); }
void __cudaRegisterFunction(void **handle, void *host, const char *name) { printf("function %d %s %d\n", number(handle), name, !!host); }
void __cudaRegisterVar(void **handle, void *host, const char *name) { printf("variable %d %s %d\n", number(handle), name, !!host); }
void __cudaRegisterManagedVar(void **handle, void *host, const char *name) { printf("managed %d %s %d\n", number(handle), name, !!host); }

#define UNUSED(name) int name(void) { return puts(#name); }
UNUSED(__cudaInitModule) UNUSED(__cudaPushCallConfiguration) UNUSED(__cudaPopCallConfiguration)
UNUSED(__cudaGetKernel) UNUSED(__cudaLaunchKernel) UNUSED(cudaLaunchKernel)
