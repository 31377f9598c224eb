/* The view of the parser, the derived settings, and which names give way. */
#include "check.h"

static int count_in(const nvl_name_table *table, const nvl_option_entry *wanted, bool is_short) {
    int found = 0;
    for (size_t bucket = 0; bucket < table->bucket_count; bucket++)
        for (const nvl_option_entry *entry = table->buckets[bucket]; entry; entry = is_short ? entry->short_chain : entry->long_chain) {
            CHECK(nvl_name_hash(is_short ? entry->short_name : entry->long_name) % table->bucket_count == bucket);
            found += entry == wanted;
        }
    return found;
}

static void parser_view(void) {
    nvl_parser *parser = nvl_parser_create(true);
    CHECK(nvl_register_link_options(parser) == NVL_OK && !nvl_view_parser(NULL));
    const nvl_parser_view *view = nvl_view_parser(parser);
    CHECK(view->numbered && same(view->positional->long_name, NVL_POSITIONAL) && same(view->unknown->long_name, NVL_UNKNOWN));
    const nvl_option_link *const *place = &view->head;
    int chained = 0;
    for (const nvl_option_entry *entry = view->positional; entry; entry = entry->next, place = &(*place)->next) {
        CHECK((*place)->entry == entry && count_in(view->long_names, entry, false) == 1);
        CHECK(count_in(view->short_names, entry, true) == !!entry->short_name);
        chained += entry->long_chain && entry->short_chain;
    }
    CHECK(place == view->tail && !*place && chained > 0);
    nvl_parser_destroy(parser);
}

#define DERIVE(...) derive(sizeof(nvl_derived), (const char *[]){"nvlink", __VA_ARGS__, NULL})
#define LINK "absent.o", "-o", "x", "-nvvmpath=."
static nvl_derived derive(size_t size, const char **argv) {
    int argc = 0;
    while (argv[argc]) argc++;
    nvl_derived derived;
    memset(&derived, 1, sizeof derived);
    derived.size = size;
    nvl_parser *parser = link_parser(argc, argv);
    CHECK(nvl_check_options(parser, NULL, &derived, NULL) == NVL_OK);
    nvl_parser_destroy(parser);
    return derived;
}

static void derived_settings(void) {
    nvl_derived found = DERIVE(LINK, "-arch=sm_72");
    CHECK(!found.mercury_mode && !found.sass_mode && !found.new_elf_style && found.host_info_active && !found.ignore_host_info);
    CHECK(found.api_major == 13 && found.api_minor == 0 && found.split_compile == 1 && found.split_compile_extended == 1);
    CHECK(!found.stack_protector_specified && !found.stack_protector_threshold_specified && found.script_type == NVL_SCRIPT_NONE);
    found = DERIVE(LINK, "-arch=sm_100a", "-dlto", "-r", "--device-stack-protector=false", "--cuda-api-version=13.7", "--cuda-release=13.2");
    CHECK(found.mercury_mode && found.sass_mode && found.new_elf_style && found.specific_target && found.partial_lto_active);
    CHECK(!found.host_info_active && found.ignore_host_info && found.api_minor == 2 && found.stack_protector_specified);
    found = DERIVE(LINK, "-arch=compute_90", "-dlto", "-emit-ptx", "-split-compile-extended=4", "--device-stack-protector-frame-size-threshold=0");
    CHECK(found.virtual_target && found.split_compile == 4 && found.split_compile_extended == 1 && found.stack_protector_threshold_specified);
#ifndef _WIN32
    CHECK(DERIVE("-ghls").script_type == NVL_SCRIPT_WHOLE && DERIVE("-ghls=lcs-aug").script_type == NVL_SCRIPT_ADDITION);
#endif
    /* Nothing is written past the size that an earlier header gave it. */
    found = derive(offsetof(nvl_derived, script_type), (const char *[]){"nvlink", LINK, "-arch=sm_90", NULL});
    CHECK(found.sm == 90 && found.script_type == 0x01010101);
}

static void every_name_of_ours_gives_way(void) {
    nvl_parser *parser = nvl_parser_create(false);
    CHECK(nvl_register(parser, "threads", NULL, NVL_TYPE_BOOL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL) == NVL_OK);
    CHECK(nvl_register_link_options(parser) == NVL_OK);
    CHECK(nvl_register(parser, "map", NULL, NVL_TYPE_BOOL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL) == NVL_OK);
    CHECK(nvl_register(parser, "arch", NULL, NVL_TYPE_BOOL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL) == NVL_ERROR_DUPLICATE);
    CHECK(nvl_find_option(parser, "nvlink-threads") && nvl_find_option(parser, "nvlink-map"));
    nvl_parser_destroy(parser);
}

int main(void) {
    parser_view();
    derived_settings();
    every_name_of_ours_gives_way();
    return 0;
}
