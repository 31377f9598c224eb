/* What a compiler driver needs: the checks alone, options of its own, the whole step, and --check. */
#include "check.h"

static nvl_status derive(const char *option, const char *other, nvl_derived *derived) {
    const char *argv[] = {"nvlink", "-arch=sm_80", "absent.o", "-o", "x", "-nvvmpath=.", option, other};
    nvl_parser *parser = link_parser(COUNT(argv) - !other, argv);
    derived->size = sizeof *derived;
    nvl_status status = nvl_check_options(parser, NULL, derived, NULL);
    nvl_parser_destroy(parser);
    return status;
}

static void checks_alone(void) {
    nvl_derived found;
    CHECK(derive("-v", NULL, &found) == NVL_OK && found.mode == NVL_MODE_NORMAL && found.use_host_info && found.sm == 80);
    CHECK(derive("-dlto", NULL, &found) == NVL_OK && found.link_time_opt && found.mode == NVL_MODE_LTO);
    CHECK(derive("-r", NULL, &found) == NVL_OK && !found.use_host_info && found.relocatable_link);
    CHECK(derive("-arch=sm_90", NULL, &found) == NVL_OK && found.mode == NVL_MODE_SASS);
    CHECK(derive("-arch=compute_80", NULL, &found) == NVL_OK && found.mode == NVL_MODE_PASSTHROUGH);
    CHECK(derive("-use-host-info", "-ignore-host-info", &found) == NVL_ERROR_PARSE);
}

static void own(nvl_parser *parser, const char *name, const char *short_name) {
    CHECK(nvl_register(parser, name, short_name, NVL_TYPE_BOOL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL) == NVL_OK);
}

static void link_quietly(nvl_parser *parser, int argc, const char **argv) {
    nvl_link_params params = in_memory();
    nvl_result *result;
    CHECK(nvl_parse_argv(parser, argc, argv) == NVL_OK && nvl_link(parser, &params, &result) == NVL_OK);
    CHECK(cubin_has(result, "apply") && !*nvl_result_stdout(result) && !*nvl_result_stderr(result));
    nvl_result_destroy(result);
    nvl_parser_destroy(parser);
}

static void own_options(void) {
    const char *argv[] = {"cc", "-arch=sm_90", "main.o", "scale.o", "--help", "-v", "--threads", "--nvlink-threads=1"};
    nvl_parser *parser = nvl_parser_create(false);
    own(parser, "help", "h"), own(parser, "verbose", "v"), own(parser, "threads", NULL);
    CHECK(nvl_register_link_options(parser) == NVL_ERROR_DUPLICATE);
    CHECK(nvl_register_link_options_beside(parser) == NVL_OK);
    link_quietly(parser, COUNT(argv), argv);
}

/* A driver that was written before the linker had these names. */
static void names_that_came_later(void) {
    const char *argv[] = {"cc", "-arch=sm_90", "--check", "--fatbin", "main.o", "scale.o"};
    nvl_parser *parser = nvl_parser_create(false);
    own(parser, "check", NULL);
    CHECK(nvl_register_link_options(parser) == NVL_OK);
    own(parser, "fatbin", NULL);
    link_quietly(parser, COUNT(argv), argv);
}

#ifdef _WIN32
static void whole_step_and_check(void) {
    const char *link[] = {"nvlink", "--targets=sm_90", "main.o", "scale.o", "--fatbin=d.fatbin"};
    const char *check[] = {"nvlink", "--check", "main.o", "scale.o"};
    nvl_parser *linker = link_parser(COUNT(link), link), *checker = link_parser(COUNT(check), check);
    nvl_link_params params = in_memory();
    nvl_result *linked, *checked;
    const void *data;
    size_t length;
    CHECK(nvl_link(linker, &params, &linked) == NVL_OK);
    CHECK(nvl_result_output(linked, NVL_OUTPUT_FATBIN, &data, &length) == NVL_OK && length > 1000);
    CHECK(nvl_link(checker, &params, &checked) == NVL_ERROR_LINK);
    CHECK(same(nvl_result_diagnostic(checked, 0)->code, "unsupported"));
    nvl_result_destroy(checked), nvl_result_destroy(linked);
    nvl_parser_destroy(checker), nvl_parser_destroy(linker);
}
#else
static void whole_step_and_check(void) {
    const char *link[] = {"nvlink", "--targets=sm_90", "main.o", "scale.o", "--host-object=d.o"};
    const char *check[] = {"nvlink", "--check", "main.o", "scale.o", "--json"};
    nvl_parser *linker = link_parser(COUNT(link), link), *checker = link_parser(COUNT(check), check);
    nvl_link_params params = in_memory();
    nvl_result *linked, *checked;
    nvl_input object = {sizeof object, "d.o", NULL, 0};
    CHECK(nvl_link(checker, &params, &checked) == NVL_ERROR_LINK);
    CHECK(same(nvl_result_diagnostic(checked, 0)->code, "not-device-linked"));
    nvl_result_destroy(checked);
    CHECK(nvl_link(linker, &params, &linked) == NVL_OK);
    CHECK(nvl_result_output(linked, NVL_OUTPUT_HOST_OBJECT, &object.data, &object.length) == NVL_OK);
    params.inputs = &object;
    params.input_count = 1;
    CHECK(nvl_link(checker, &params, &checked) == NVL_OK && strstr(nvl_result_stdout(checked), "\"ok\": true"));
    nvl_result_destroy(checked), nvl_result_destroy(linked);
    nvl_parser_destroy(checker), nvl_parser_destroy(linker);
}
#endif

int main(void) {
    checks_alone();
    own_options();
    names_that_came_later();
    whole_step_and_check();
    return 0;
}
