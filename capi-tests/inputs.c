/* Inputs in memory: none is dropped, and none is read from the disk. */
#include "check.h"

static nvl_result *result;

static nvl_status link_of(const char *named, const nvl_input *inputs, size_t count, const uint32_t *kinds) {
    const char *argv[] = {"nvlink", "-arch=sm_90", "--ignore-host-info", named};
    nvl_parser *parser = link_parser(COUNT(argv) - !named, argv);
    nvl_link_params params = in_memory();
    params.inputs = inputs;
    params.input_count = count;
    params.input_kinds = kinds;
    nvl_result_destroy(result);
    nvl_status status = nvl_link(parser, &params, &result);
    nvl_parser_destroy(parser);
    return status;
}

static nvl_input text(const char *name, const char *contents) {
    nvl_input input = {sizeof input, name, contents, strlen(contents)};
    return input;
}

static void compile_as(void *cubin, const char *ptx, size_t length, const char *const *options, size_t count, nvl_compilation *out) {
    const nvl_input *answer = cubin;
    CHECK(strlen(ptx) == length && count > 0 && options[0][0] == '-');
    CHECK(nvl_compilation_finish(out, answer->data, answer->length, "said so") == NVL_OK);
}

static void own_compiler(void) {
    const char *argv[] = {"nvlink", "-arch=sm_90", "--ptxas=/nowhere", "--ignore-host-info"};
    nvl_input inputs[] = {load("main.o", "main"), text("k", PTX("k"))}, cubin = load("scale.cubin", "");
    nvl_parser *parser = link_parser(COUNT(argv), argv);
    nvl_link_params params = in_memory();
    params.inputs = inputs;
    params.input_count = 2;
    params.compile_ptx = compile_as;
    params.context = &cubin;
    CHECK(nvl_link(parser, &params, &result) == NVL_OK && cubin_has(result, ".text._Z5scalei"));
    nvl_result_destroy(result);
    cubin.length = 0;
    CHECK(nvl_link(parser, &params, &result) == NVL_ERROR_LINK && strstr(nvl_result_stderr(result), "said so"));
    nvl_parser_destroy(parser);
    free((void *)inputs[0].data);
    free((void *)cubin.data);
}

int main(void) {
    own_compiler();
    nvl_input twins[] = {text("k", PTX("first")), text("k", PTX("second"))};
    CHECK(link_of(NULL, twins, 2, NULL) == NVL_OK && cubin_has(result, ".text.first") && cubin_has(result, ".text.second"));
    CHECK(link_of("k", twins, 2, NULL) == NVL_OK && cubin_has(result, ".text.first") && cubin_has(result, ".text.second"));

    nvl_input bare[] = {load("main.o", "one"), load("scale.fatbin", "two")};
    uint32_t kinds[] = {NVL_INPUT_OBJECT, NVL_INPUT_FATBIN};
    CHECK(link_of(NULL, bare, 2, NULL) == NVL_OK && cubin_has(result, ".text._Z5scalei"));
    CHECK(link_of(NULL, bare, 2, kinds) == NVL_OK);
    kinds[1] = NVL_INPUT_CUBIN;
    CHECK(link_of(NULL, bare, 2, kinds) == NVL_ERROR_LINK && strstr(nvl_result_stderr(result), "'two'"));
    kinds[1] = 99;
    CHECK(link_of(NULL, bare, 2, kinds) == NVL_ERROR_ARGUMENT);

    nvl_input junk = text("junk", "neither this nor that"), stand_in = text("main.o", PTX("held"));
    CHECK(link_of(NULL, &junk, 1, NULL) == NVL_ERROR_LINK && strstr(nvl_result_stderr(result), "'junk'"));
    CHECK(link_of("./main.o", &stand_in, 1, NULL) == NVL_OK && cubin_has(result, ".text.held") && !cubin_has(result, "apply"));

    nvl_input lto[] = {load("main.lto.o", "one"), load("scale.lto.o", "two")};
    CHECK(link_of("-dlto", lto, 2, NULL) == NVL_OK && cubin_has(result, ".text._Z5applyPi"));
    nvl_result_destroy(result);
    for (int at = 0; at < 2; at++) free((void *)bare[at].data), free((void *)lto[at].data);
    return 0;
}
