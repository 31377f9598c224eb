/* Links PTX as a JIT compiler would: in memory, with NVIDIA's nvPTXCompiler library in place of ptxas.
 *     cc jit.c -I$CUDA/include $CUDA/lib64/libnvptxcompiler_static.a -lnvlink_rs -lm
 *     jit sm_90 main.ptx scale.ptx > out.cubin */
#include <nvPTXCompiler.h>
#include <nvlink_rs.h>
#include <stdio.h>
#include <stdlib.h>

/* The linker calls this on several threads at once. */
static void compile(void *context, const char *ptx, size_t length, const char *const *options, size_t count,
                    nvl_compilation *compilation) {
    nvPTXCompilerHandle compiler;
    size_t size = 0;
    (void)context;
    if (nvPTXCompilerCreate(&compiler, length, ptx)) return;
    bool failed = nvPTXCompilerCompile(compiler, (int)count, options);
    failed ? nvPTXCompilerGetErrorLogSize(compiler, &size) : nvPTXCompilerGetCompiledProgramSize(compiler, &size);
    char *bytes = calloc(size + 1, 1);
    if (bytes && !(failed ? nvPTXCompilerGetErrorLog(compiler, bytes) : nvPTXCompilerGetCompiledProgram(compiler, bytes)))
        nvl_compilation_finish(compilation, bytes, failed ? 0 : size, failed ? bytes : NULL);
    free(bytes);
    nvPTXCompilerDestroy(&compiler);
}

static nvl_input load(const char *path) {
    FILE *file = fopen(path, "rb");
    long length = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    void *data = length < 0 ? NULL : malloc((size_t)length + 1);
    if (!data || fseek(file, 0, SEEK_SET) || fread(data, 1, (size_t)length, file) != (size_t)length) {
        perror(path);
        exit(2);
    }
    fclose(file);
    return (nvl_input){.size = sizeof(nvl_input), .name = path, .data = data, .length = (size_t)length};
}

static bool link_ptx(const char *target, const nvl_input *inputs, size_t count, FILE *out) {
    const char *arguments[] = {"jit", "-arch", target};
    nvl_parser *parser = nvl_parser_create(false);
    nvl_register_link_options(parser);
    nvl_parse_argv(parser, 3, arguments);
    nvl_link_params params = {.size = sizeof params, .flags = NVL_LINK_IN_MEMORY, .inputs = inputs,
                              .input_count = count, .compile_ptx = compile};
    nvl_result *result;
    const void *cubin;
    size_t length;
    bool done = nvl_link(parser, &params, &result) == NVL_OK &&
                nvl_result_output(result, NVL_OUTPUT_CUBIN, &cubin, &length) == NVL_OK &&
                (!out || fwrite(cubin, 1, length, out) == length);
    if (result) fputs(nvl_result_stderr(result), stderr);
    nvl_result_destroy(result);
    nvl_parser_destroy(parser);
    return done;
}

#ifndef WITHOUT_MAIN
int main(int argc, char **argv) {
    nvl_input inputs[64];
    if (argc < 3 || argc > 66) return fputs("usage: jit ARCH PTX...\n", stderr), 2;
    for (int i = 2; i < argc; i++) inputs[i - 2] = load(argv[i]);
    return !link_ptx(argv[1], inputs, (size_t)argc - 2, stdout);
}
#endif
