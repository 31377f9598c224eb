/* Runs NVIDIA's nvJitLink for the linker, in a process of its own. That library can print, exit or crash, cannot be
 * cancelled, and keeps its memory. build.rs compiles this program, and the linker carries its bytes.
 *
 * Usage: helper LIBRARY PARENT. Standard input is a socket. A number on it has 8 bytes, and a text is its length
 * and its bytes.
 *
 *     request: whether a cubin is wanted; the count of options, and each; the count of inputs, and each with its name
 *     answer:  a status; the lengths of a result and of a log; their bytes
 *
 * The first answer needs no request. It gives the library's version as its result, and its path as the log. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SOCKET = 0, INPUT_LTO_IR = 3, INPUT_FATBIN = 4 };
static const char FATBIN_MAGIC[4] = "\x50\xed\x55\xba";
/* LLVM recurses deeply. */
static const size_t STACK_SIZE = 256 << 20;

typedef struct {
    char *bytes;
    uint64_t length;
} Text;

static void *library;

static void transfer(void *bytes, size_t length, int is_sent) {
    for (char *at = bytes; length > 0;) {
        ssize_t count = is_sent ? write(SOCKET, at, length) : read(SOCKET, at, length);
        if (count <= 0) _exit(0);
        at += count, length -= (size_t)count;
    }
}

static void *zeroed(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory) fputs("out of memory\n", stderr), _exit(1);
    return memory;
}

static uint64_t receive_number(void) {
    uint64_t number;
    transfer(&number, sizeof number, 0);
    return number;
}

static Text receive_text(void) {
    uint64_t length = receive_number();
    Text text = {zeroed(length + 1, 1), length};
    transfer(text.bytes, length, 0);
    return text;
}

static void answer(uint64_t status, Text result, Text log) {
    fflush(NULL);
    uint64_t head[] = {status, result.length, log.length};
    transfer(head, sizeof head, 1), transfer(result.bytes, result.length, 1), transfer(log.bytes, log.length, 1);
}

static Text text_of(const char *string) { return (Text){(char *)string, strlen(string)}; }

static void *function(const char *name) {
    void *found = dlsym(library, name);
    if (!found) fprintf(stderr, "%s\n", dlerror()), _exit(1);
    return found;
}

/* The types are those of nvJitLink.h. */
#define CALL(name, parameters) ((int(*) parameters)function("nvJitLink" name))

static Text fetch(void *handle, int (*get_size)(void *, size_t *), int (*get)(void *, char *), int is_binary) {
    size_t size = 0;
    if (!handle || get_size(handle, &size)) size = 0;
    Text text = {zeroed(size + 1, 1), size};
    if (size && get(handle, text.bytes)) text.length = 0;
    return (Text){text.bytes, is_binary ? text.length : strnlen(text.bytes, text.length)};
}
#define FETCH(name, is_binary) fetch(handle, function("nvJitLinkGet" name "Size"), function("nvJitLinkGet" name), is_binary)

static void append(Text *text, Text more) {
    Text whole = {zeroed(text->length + more.length + 1, 1), text->length + more.length};
    memcpy(whole.bytes, text->bytes, text->length);
    memcpy(whole.bytes + text->length, more.bytes, more.length);
    free(text->bytes), free(more.bytes);
    *text = whole;
}

static void serve_request(void) {
    uint64_t wants_cubin = receive_number(), option_count = receive_number();
    char **options = zeroed(option_count + 1, sizeof *options);
    for (uint64_t at = 0; at < option_count; at++) options[at] = receive_text().bytes;
    uint64_t count = 2 * receive_number();
    Text *inputs = zeroed(count + 1, sizeof *inputs);
    for (uint64_t at = 0; at < count; at++) inputs[at] = receive_text();

    void *handle = NULL;
    int status = CALL("Create", (void **, uint32_t, char **))(&handle, (uint32_t)option_count, options);
    for (Text *input = inputs; input < inputs + count && !status; input += 2) {
        int kind = input->length >= 4 && !memcmp(input->bytes, FATBIN_MAGIC, 4) ? INPUT_FATBIN : INPUT_LTO_IR;
        status = CALL("AddData", (void *, int, void *, size_t, char *))(handle, kind, input->bytes, input->length, input[1].bytes);
    }
    if (!status) status = CALL("Complete", (void *))(handle);
    Text result = status ? (Text){NULL, 0} : wants_cubin ? FETCH("LinkedCubin", 1) : FETCH("LinkedPtx", 0);
    Text log = FETCH("ErrorLog", 0);
    /* What its ptxas says without failing is in another log. */
    if (wants_cubin) append(&log, FETCH("InfoLog", 0));
    answer((uint32_t)status, result, log);

    if (handle) CALL("Destroy", (void **))(&handle);
    for (uint64_t at = 0; at < option_count; at++) free(options[at]);
    for (uint64_t at = 0; at < count; at++) free(inputs[at].bytes);
    free(options), free(inputs), free(result.bytes), free(log.bytes);
}

static void *serve(void *path) {
    unsigned major = 0, minor = 0;
    char version[32];
    Dl_info found;
    if (!(library = dlopen(path, RTLD_LAZY))) fprintf(stderr, "%s\n", dlerror()), _exit(1);
    CALL("Version", (unsigned *, unsigned *))(&major, &minor);
    snprintf(version, sizeof version, "%u.%u", major, minor);
    answer(0, text_of(version), text_of(dladdr(function("nvJitLinkVersion"), &found) ? found.dli_fname : path));
    for (;;) serve_request();
    return NULL;
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    /* A helper can live long, and must not hold the host's files open. */
    if (syscall(436 /* close_range, from Linux 5.9 */, 3, ~0u, 0))
        for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
#ifdef M_TOP_PAD
    mallopt(M_ARENA_MAX, 1), mallopt(M_TOP_PAD, 16 << 20);
#endif
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes), pthread_attr_setstacksize(&attributes, STACK_SIZE);
    if (pthread_create(&thread, &attributes, serve, arguments[1])) serve(arguments[1]);
    /* It ends with its host, even in mid-job. A copy of the host that was forked can keep the socket open. */
    struct pollfd watched = {SOCKET, POLLRDHUP, 0};
    while (poll(&watched, 1, 1000) <= 0 && getppid() == atoi(arguments[2])) {}
    _exit(0);
}
