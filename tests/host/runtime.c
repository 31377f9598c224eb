/* Stands in for the CUDA runtime. It prints what is registered, and fails a program with a kernel that is not. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST = 4096 };
struct fatbin { uint32_t magic; uint16_t version, header_size; uint64_t size; };
struct wrapper { int magic, version; const struct fatbin *data, *const *modules; };

static const void *registered[MOST], *expected[MOST];
static int registered_count, expected_count;

void **__cudaRegisterFatBinary(const struct wrapper *wrapper) {
    uint32_t hash = 0;
    for (uint64_t at = 0; at < wrapper->data->size; at++) hash = hash * 31 + ((const unsigned char *)(wrapper->data + 1))[at];
    printf("fatbin %x\n", hash);
    for (const struct fatbin *const *module = wrapper->modules; wrapper->version == 2 && *module; module++)
        if ((*module)->magic != wrapper->data->magic) abort();
    return malloc(sizeof(void *));
}

void __cudaRegisterFunction(void **handle, const void *host, const char *name) {
    if (handle && registered_count < MOST) registered[registered_count++] = host;
    printf("kernel %s\n", name);
}

void __cudaRegisterVar(void **handle, void *host, const char *name) { if (handle && host) printf("variable %s\n", name); }
void __cudaUnregisterFatBinary(void **handle) { free(handle); }

void expect_kernel(const void *host) { expected[expected_count++] = host; }

int count_missing_kernels(void) {
    int missing = expected_count;
    for (int at = 0; at < expected_count; at++)
        for (int other = 0; other < registered_count; other++)
            if (registered[other] == expected[at]) {
                missing--;
                break;
            }
    return missing;
}

#define UNUSED(name) int name(void) { return 0; }
UNUSED(__cudaRegisterFatBinaryEnd) UNUSED(__cudaInitModule) UNUSED(__cudaPushCallConfiguration)
UNUSED(__cudaPopCallConfiguration) UNUSED(__cudaGetKernel) UNUSED(__cudaLaunchKernel) UNUSED(cudaLaunchKernel)
