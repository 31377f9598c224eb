/* Prints the median seconds of nvJitLink and of examples/c/jit.c on two PTX files, taken in turn. */
#define _POSIX_C_SOURCE 200809L
#define WITHOUT_MAIN
#include "../examples/c/jit.c"
#include <nvJitLink.h>
#include <time.h>

enum { ROUNDS = 41 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static bool link_with_nvjitlink(const nvl_input *inputs) {
    const char *options[] = {"-arch=sm_90", "-no-cache"};
    nvJitLinkHandle handle;
    bool failed = nvJitLinkCreate(&handle, 2, options);
    for (int i = 0; i < 2; i++)
        failed = failed || nvJitLinkAddData(handle, NVJITLINK_INPUT_PTX, inputs[i].data, inputs[i].length + 1, inputs[i].name);
    return !(failed || nvJitLinkComplete(handle) || nvJitLinkDestroy(&handle));
}

static int ascending(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    nvl_input inputs[] = {load(argv[1]), load(argv[2])};
    double seconds[2][ROUNDS];
    for (int i = 0; i < 2; i++) ((char *)inputs[i].data)[inputs[i].length] = 0;
    for (int round = 0; round < ROUNDS; round++)
        for (int ours = 0; ours < 2; ours++) {
            double start = now();
            if (!(ours ? link_ptx("sm_90", inputs, 2, NULL) : link_with_nvjitlink(inputs))) return 1;
            seconds[ours][round] = now() - start;
        }
    for (int ours = 0; ours < 2; ours++) {
        qsort(seconds[ours], ROUNDS, sizeof(double), ascending);
        printf("%f\n", seconds[ours][ROUNDS / 2]);
    }
    return 0;
}
