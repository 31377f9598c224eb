/* Runs NVIDIA's nvJitLink for the linker, in a process of its own. That library can print, exit or crash, cannot be
 * cancelled, and keeps its memory. build.rs compiles this program, and the linker carries its bytes.
 *
 * Each system's helper.h in src/foundations/sys has `main`, the channel to the caller and the loading of the library. A number on
 * the channel has 8 bytes, and a text is its length and its bytes.
 *
 *     request: whether a cubin is wanted; the count of options, and each; the count of inputs, and each with its name
 *     answer:  a status; the lengths of a result and of a log; their bytes
 *
 * The first answer needs no request. It gives the library's version as its result, and its path as the log. */
#include <helper.h>
#include <stdint.h>
#include <string.h>

enum { INPUT_LTO_IR = 3, INPUT_FATBIN = 4 };
static const char FATBIN_MAGIC[4] = "\x50\xed\x55\xba";

typedef struct {
    char *bytes;
    uint64_t length;
} Text;

static void transfer(void *bytes, size_t length, int is_sent) {
    for (char *at = bytes; length > 0;) {
        long count = is_sent ? send_some(at, length) : receive_some(at, length);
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

static void *serve(void *unused) {
    unsigned major = 0, minor = 0;
    char version[32];
    load_library();
    CALL("Version", (unsigned *, unsigned *))(&major, &minor);
    snprintf(version, sizeof version, "%u.%u", major, minor);
    answer(0, text_of(version), text_of(library_path()));
    for (;;) serve_request();
    return unused;
}
