/* The part of compile/helper/helper.c that is Linux's. Usage: helper LIBRARY PARENT. Standard input is a socket. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SOCKET = 0 };
/* LLVM recurses deeply. */
static const size_t STACK_SIZE = 256 << 20;

static const char *library_name;
static void *library;

static void *serve(void *unused);

/* Each gives the count of bytes, or at most 0 if the caller is gone. */
static long send_some(const char *bytes, size_t length) { return write(SOCKET, bytes, length); }
static long receive_some(char *bytes, size_t length) { return read(SOCKET, bytes, length); }

/* These two end the process if they fail. */
static void load_library(void) {
    if (!(library = dlopen(library_name, RTLD_LAZY))) fprintf(stderr, "%s\n", dlerror()), _exit(1);
}

static void *function(const char *name) {
    void *found = dlsym(library, name);
    if (!found) fprintf(stderr, "%s\n", dlerror()), _exit(1);
    return found;
}

static const char *library_path(void) {
    Dl_info found;
    return dladdr(function("nvJitLinkVersion"), &found) ? found.dli_fname : library_name;
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    library_name = arguments[1];
    /* A helper can live long, and must not hold the caller's files open. */
    if (syscall(436 /* close_range, from Linux 5.9 */, 3, ~0u, 0))
        for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
#ifdef M_TOP_PAD
    mallopt(M_ARENA_MAX, 1), mallopt(M_TOP_PAD, 16 << 20);
#endif
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes), pthread_attr_setstacksize(&attributes, STACK_SIZE);
    if (pthread_create(&thread, &attributes, serve, NULL)) serve(NULL);
    /* It ends with its caller, even in mid-job. A copy of the caller that was forked can keep the socket open. */
    struct pollfd watched = {SOCKET, POLLRDHUP, 0};
    while (poll(&watched, 1, 1000) <= 0 && getppid() == atoi(arguments[2])) {}
    _exit(0);
}
