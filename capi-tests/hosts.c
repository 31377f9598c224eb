/* Awkward hosts: one that links 10,000 times, has a small stack, or forks. */
#define _GNU_SOURCE
#include "check.h"
#include <malloc.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static void *link_and_fail(void *unused) {
    const char *argv[] = {"nvlink", "-arch=sm_90", "-o", "c.cubin", "main.o", PADDING, "scale.o"};
    for (int missing = 0; missing < 2; missing++) {
        nvl_parser *parser = link_parser(COUNT(argv) - missing, argv);
        nvl_link_params params = in_memory();
        nvl_result *result;
        params.threads = 2;
        CHECK(nvl_link(parser, &params, &result) == (missing ? NVL_ERROR_LINK : NVL_OK));
        nvl_result_destroy(result);
        nvl_parser_destroy(parser);
    }
    return unused;
}

static long resident_pages(void) {
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fscanf(file, "%*d %ld", &pages) == 1);
    fclose(file);
    return pages;
}

/* glibc counts the small blocks in a thread's cache as in use, so the cache is filled before each reading. */
static size_t heap_in_use(void) {
    void *volatile blocks[32];
    for (size_t size = 8; size <= 1032; size += 16) {
        for (int at = 0; at < COUNT(blocks); at++) blocks[at] = malloc(size);
        for (int at = 0; at < COUNT(blocks); at++) free(blocks[at]);
    }
    return mallinfo2().uordblks;
}

static void long_lived(void) {
    for (int round = 0; round < 100; round++) link_and_fail(NULL);
    long pages = resident_pages();
    int files = count_entries("/proc/self/fd");
    size_t heap = heap_in_use();
    for (int round = 0; round < 5000; round++) link_and_fail(NULL);
    CHECK(heap_in_use() < heap + 100000); /* less than the smallest leak in each link would add */
    CHECK(resident_pages() < pages + 1000 && count_entries("/proc/self/fd") == files);
    sleep(1); /* the kernel lists a thread for a moment after it has been joined */
    CHECK(count_entries("/proc/self/task") == 1);
}

static void small_stack(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, 128 << 10));
    CHECK(!pthread_create(&thread, &attributes, link_and_fail, NULL) && !pthread_join(thread, NULL));
}

static void forked(void) {
    int status;
    pid_t child = fork();
    link_and_fail(NULL);
    if (child == 0) _exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(void) {
    long_lived();
    small_stack();
    forked();
    return 0;
}
