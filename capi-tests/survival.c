/* What must not end the host, print in it, or make a link fail. */
#define _GNU_SOURCE
#include "check.h"
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static nvl_result *result;

#define LINK(...) link_with((const char *[]){"nvlink", "-arch=sm_90", __VA_ARGS__, NULL})
static nvl_status link_with(const char **argv) {
    int argc = 0;
    while (argv[argc]) argc++;
    return nvl_link(link_parser(argc, argv), NULL, &result);
}

static void limit(int resource, rlim_t amount) {
    struct rlimit both = {amount, amount};
    CHECK(!setrlimit(resource, &both));
}

static void file_too_large(void) {
    limit(RLIMIT_FSIZE, 100);
    CHECK(LINK("main.o", "scale.o", "-o", "cut.cubin") == NVL_ERROR_LINK && access("cut.cubin", F_OK));
}

static void closed_pipe(void) {
    int ends[2];
    char name[40];
    pid_t reader;
    CHECK(!pipe(ends) && sprintf(name, "/proc/self/fd/%d", ends[1]) > 0);
    /* The reader leaves after the first byte of an output that the pipe cannot hold. */
    if (!(reader = fork())) _exit(read(ends[0], name, 1) != 1);
    close(ends[0]);
    CHECK(LINK("main.o", "scale.o", "--nv-host=filler", "-o", name) == NVL_ERROR_LINK);
    CHECK(strstr(nvl_result_stderr(result), "Broken pipe") && waitpid(reader, NULL, 0) == reader);
}

static void ignored_children_and_no_temporary_directory(void) {
    signal(SIGCHLD, SIG_IGN);
    setenv("TMPDIR", "/nowhere", 1);
    CHECK(LINK("k.ptx", "-o", "k.cubin") == NVL_OK);
    CHECK(LINK("-dlto", "-nvvmpath=.", "main.lto.o", "scale.lto.o", "-o", "k.cubin") == NVL_OK);
}

static void optimizer_that_exits(void) {
    CHECK(LINK("-dlto", "-nvvmpath=.", "--cuda-home=rude", "main.lto.o", "scale.lto.o", "-o", "k.cubin") == NVL_ERROR_LINK);
    CHECK(strstr(nvl_result_stderr(result), "goodbye"));
}

static rlim_t headroom;

static void little_memory(void) {
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fscanf(file, "%ld", &pages) == 1);
    limit(RLIMIT_AS, (rlim_t)pages * (rlim_t)getpagesize() + headroom);
    nvl_status status = LINK("main.o", "scale.o", "large.o", PADDING, "-o", "/dev/null");
    CHECK(status == (headroom > 1 << 30 ? NVL_OK : NVL_ERROR_LINK) || (headroom > 40 << 20 && status == NVL_OK));
}

/* Only a host that survives gets to say 42. */
static void in_a_host(void (*test)(void)) {
    int status;
    pid_t host = fork();
    if (!host) test(), _exit(42);
    CHECK(waitpid(host, &status, 0) == host && WIFEXITED(status) && WEXITSTATUS(status) == 42);
}

int main(void) {
    FILE *file = fopen("k.ptx", "w");
    CHECK(file && fputs(PTX("k"), file) >= 0 && !fclose(file));
    CHECK((file = fopen("filler", "w")) && !ftruncate(fileno(file), 4 << 20) && !fclose(file));
    in_a_host(file_too_large);
    in_a_host(closed_pipe);
    in_a_host(ignored_children_and_no_temporary_directory);
    in_a_host(optimizer_that_exits);
    for (headroom = 1 << 20; headroom < 4u << 29; headroom += headroom / 4) in_a_host(little_memory);
    return 0;
}
