/* What the C tests share. They run in a directory that holds files built from examples/cuda:
 * main.o, scale.o, scale.cubin, scale.fatbin, and main.lto.o and scale.lto.o with LTO IR. */
#ifndef CHECK_H
#define CHECK_H
#include <dirent.h>
#include <nvlink_rs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

static inline bool same(const char *text, const char *wanted) { return text && !strcmp(text, wanted); }

static inline nvl_parser *link_parser(int argc, const char *const *argv) {
    nvl_parser *parser = nvl_parser_create(false);
    CHECK(nvl_register_link_options(parser) == NVL_OK);
    CHECK(nvl_parse_argv(parser, argc, argv) == NVL_OK);
    return parser;
}

static inline nvl_link_params in_memory(void) {
    nvl_link_params params;
    memset(&params, 0, sizeof params);
    params.size = sizeof params;
    params.flags = NVL_LINK_IN_MEMORY;
    return params;
}

static inline int count_entries(const char *path) {
    DIR *directory = opendir(path);
    int count = 0;
    CHECK(directory);
    for (struct dirent *entry; (entry = readdir(directory));) count += entry->d_name[0] != '.';
    closedir(directory);
    return count;
}

static inline nvl_input load(const char *path, const char *name) {
    FILE *file = fopen(path, "rb");
    char *data = (char *)malloc(1 << 20);
    CHECK(file && data);
    nvl_input input = {sizeof input, name, data, fread(data, 1, 1 << 20, file)};
    fclose(file);
    return input;
}

/* Whether the result's cubin has these bytes. */
static inline bool cubin_has(const nvl_result *result, const char *text) {
    const void *data;
    size_t length, size = strlen(text);
    CHECK(nvl_result_output(result, NVL_OUTPUT_CUBIN, &data, &length) == NVL_OK);
    for (size_t at = 0; at + size <= length; at++)
        if (!memcmp((const char *)data + at, text, size)) return true;
    return false;
}

#define PTX(kernel) ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry " kernel "() { ret; }\n"

/* Enough inputs for the link to start threads. An object without device code may be named many times. */
#define PADDING "host.o", "host.o", "host.o", "host.o", "host.o", "host.o", "host.o", "host.o"
#endif
