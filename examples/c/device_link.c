/* What nvcc -dlink does, without nvcc or a host compiler: from objects to the object that registers their code.
 *     device_link sm_80,sm_90 device.o main.o scale.o && c++ main.o scale.o device.o -lcudart_static */
#include <nvlink_rs.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    if (argc < 4) return fputs("usage: device_link TARGETS OUTPUT OBJECT...\n", stderr), 2;
    const char **arguments = calloc((size_t)argc + 2, sizeof *arguments);
    if (!arguments) return 2;
    arguments[0] = "nvlink";
    arguments[1] = "--targets";
    arguments[2] = argv[1];
    arguments[3] = "--host-object";
    for (int i = 2; i < argc; i++) arguments[i + 2] = argv[i];

    nvl_parser *parser = nvl_parser_create(false);
    nvl_result *result;
    nvl_register_link_options(parser);
    nvl_parse_argv(parser, argc + 2, arguments);
    /* With NVL_LINK_IN_MEMORY the object would be NVL_OUTPUT_HOST_OBJECT. */
    nvl_status status = nvl_link(parser, NULL, &result);
    if (result) fputs(nvl_result_stderr(result), stderr);

    nvl_result_destroy(result);
    nvl_parser_destroy(parser);
    free(arguments);
    return status != NVL_OK;
}
