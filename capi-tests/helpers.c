/* LTO in a host that is busy, forks, or loses a helper. */
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static nvl_helpers *handle;
static int is_over;

/* Gives a hash of the cubin. */
static uint64_t link_lto(nvl_helpers *helpers, const char *option) {
    const char *argv[] = {"nvlink", "-arch=sm_90", "-dlto", "main.lto.o", "scale.lto.o", option};
    nvl_parser *parser = link_parser(COUNT(argv), argv);
    nvl_link_params params = in_memory();
    nvl_result *result;
    const void *data;
    size_t length;
    uint64_t hash = 0;
    params.helpers = helpers;
    CHECK(nvl_link(parser, &params, &result) == NVL_OK && nvl_result_output(result, NVL_OUTPUT_CUBIN, &data, &length) == NVL_OK);
    for (size_t at = 0; at < length; at++) hash = hash * 31 + ((const unsigned char *)data)[at];
    nvl_result_destroy(result);
    nvl_parser_destroy(parser);
    return hash;
}

static bool has_no_child(void) { return waitpid(-1, NULL, WNOHANG) == -1 && errno == ECHILD; }

static pid_t only_child(void) {
    int child = 0, other;
    FILE *file = fopen("/proc/thread-self/children", "r");
    CHECK(file && fscanf(file, "%d %d", &child, &other) == 1);
    fclose(file);
    return child;
}

static void lifetime(void) {
    int status;
    link_lto(NULL, "-w");
    CHECK(has_no_child());
    uint64_t wanted = link_lto(handle, "-w");
    pid_t helper = only_child(), copy;
    CHECK(link_lto(handle, "-w") == wanted && only_child() == helper);
    if (!(copy = fork())) {
        CHECK(link_lto(handle, "-w") == wanted && only_child() != helper);
        nvl_helpers_destroy(handle);
        _exit(!has_no_child());
    }
    CHECK(waitpid(copy, &status, 0) == copy && status == 0 && link_lto(handle, "-w") == wanted && only_child() == helper);
    CHECK(!kill(helper, SIGKILL) && link_lto(handle, "-w") == wanted && only_child() != helper);
    nvl_helpers_end_idle(handle);
    CHECK(has_no_child());
}

/* What a helper did before must not show in a later result. Most only write PTX, which takes a quarter of the time. */
static const char *const OPTIONS[] = {"-maxrregcount=24", "--ignore-host-info", "--force-whole-lto", "-emit-ptx"};
static uint64_t hashes[COUNT(OPTIONS)];

static void *link_often(void *unused) {
    for (int round = 0; round < 250; round++) {
        int which = round % 20 < COUNT(OPTIONS) ? round % 20 : COUNT(OPTIONS) - 1;
        CHECK(link_lto(round % 50 == 9 ? NULL : handle, OPTIONS[which]) == hashes[which]);
    }
    return unused;
}

static void *be_busy(void *unused) {
    void *library = dlopen(getenv("NVJITLINK"), RTLD_NOW);
    CHECK(library);
    int (*create)(void **, unsigned, const char **) = dlsym(library, "nvJitLinkCreate");
    int (*add)(void *, int, const char *) = dlsym(library, "nvJitLinkAddFile");
    int (*complete)(void *) = dlsym(library, "nvJitLinkComplete"), (*destroy)(void **) = dlsym(library, "nvJitLinkDestroy");
    while (!__atomic_load_n(&is_over, __ATOMIC_RELAXED)) {
        void *own, *volatile block = malloc(1 << 20);
        CHECK(!create(&own, 3, (const char *[]){"-arch=sm_90", "-lto", "-no-cache"}));
        CHECK(!add(own, 5, "scale.lto.o") && !complete(own) && !destroy(&own));
        CHECK((own = dlopen("libstdc++.so.6", RTLD_NOW)) && !dlclose(own));
        free(block);
    }
    return unused;
}

static void busy_host(void) {
    pthread_t linkers[4], busy;
    for (int at = 0; at < COUNT(OPTIONS); at++) hashes[at] = link_lto(handle, OPTIONS[at]), nvl_helpers_end_idle(handle);
    CHECK(!pthread_create(&busy, NULL, be_busy, NULL));
    for (int at = 0; at < COUNT(linkers); at++) CHECK(!pthread_create(&linkers[at], NULL, link_often, NULL));
    for (int at = 0; at < COUNT(linkers); at++) CHECK(!pthread_join(linkers[at], NULL));
    __atomic_store_n(&is_over, 1, __ATOMIC_RELAXED);
    CHECK(!pthread_join(busy, NULL));
}

int main(void) {
    alarm(600); /* a hang fails the test */
    handle = nvl_helpers_create();
    lifetime();
    busy_host();
    nvl_helpers_destroy(handle);
    CHECK(has_no_child());
    return 0;
}
