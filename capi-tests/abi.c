/* The record of the released ABI. It must keep compiling and linking: add lines, and never change one. */
#include <nvlink_rs.h>

#define HOLDS(condition) __extension__ _Static_assert(condition, #condition)
#define FIELD(type, name, offset, field_type) \
    HOLDS(offsetof(type, name) == offset && __builtin_types_compatible_p(__typeof__(((type *)0)->name), field_type))

HOLDS(NVL_LINK_IN_MEMORY == 1);
HOLDS(NVL_LINK_MAP_INPUTS == 2);
HOLDS(NVL_TYPE_OPTIONS_FILE == 0);
HOLDS(NVL_TYPE_BOOL == 1);
HOLDS(NVL_TYPE_STRING == 2);
HOLDS(NVL_TYPE_INT == 4);
HOLDS(NVL_TYPE_INT64 == 5);
HOLDS(NVL_TYPE_HEX == 6);
HOLDS(NVL_TYPE_HEX64 == 7);
HOLDS(NVL_NO_VALUE == 0);
HOLDS(NVL_ONE_VALUE == 1);
HOLDS(NVL_MANY_VALUES == 2);
HOLDS(NVL_FLAG_HIDDEN == 4);
HOLDS(NVL_FLAG_INTERNAL == 8);
HOLDS(NVL_FLAG_ATTACHED == 16);
HOLDS(NVL_ACCEPT_INTERNAL == 1);
HOLDS(NVL_COLLECT_UNKNOWN == 2);
HOLDS(NVL_SEVERITY_NOTE == 0);
HOLDS(NVL_SEVERITY_INFO == 1);
HOLDS(NVL_SEVERITY_WARNING == 2);
HOLDS(NVL_SEVERITY_ERROR == 3);
HOLDS(NVL_SEVERITY_FATAL == 4);
HOLDS(NVL_OUTPUT_CUBIN == 0);
HOLDS(NVL_OUTPUT_REGISTRATION == 1);
HOLDS(NVL_OUTPUT_DOT == 2);
HOLDS(NVL_OUTPUT_MAP == 3);
HOLDS(NVL_OUTPUT_TIMES == 4);
HOLDS(NVL_OUTPUT_HOST_SCRIPT == 5);
HOLDS(NVL_OK == 0);
HOLDS(NVL_ERROR_ARGUMENT == 1);
HOLDS(NVL_ERROR_SIZE == 2);
HOLDS(NVL_ERROR_DUPLICATE == 3);
HOLDS(NVL_ERROR_ORDER == 4);
HOLDS(NVL_ERROR_NOT_FOUND == 5);
HOLDS(NVL_ERROR_PARSE == 6);
HOLDS(NVL_ERROR_LINK == 7);
HOLDS(NVL_ERROR_CANCELLED == 8);
HOLDS(NVL_ERROR_INTERNAL == 9);

FIELD(nvl_input, size, 0, size_t);
FIELD(nvl_input, name, 8, const char *);
FIELD(nvl_input, data, 16, const void *);
FIELD(nvl_input, length, 24, size_t);

FIELD(nvl_diagnostic, severity, 0, uint32_t);
FIELD(nvl_diagnostic, code, 8, const char *);
FIELD(nvl_diagnostic, message, 16, const char *);
FIELD(nvl_diagnostic, notes, 24, const char *const *);
FIELD(nvl_diagnostic, note_count, 32, size_t);
FIELD(nvl_diagnostic, text, 40, const char *);

FIELD(nvl_link_params, size, 0, size_t);
FIELD(nvl_link_params, flags, 8, uint32_t);
FIELD(nvl_link_params, threads, 12, uint32_t);
FIELD(nvl_link_params, inputs, 16, const nvl_input *);
FIELD(nvl_link_params, input_count, 24, size_t);
FIELD(nvl_link_params, cancel, 32, const nvl_cancel *);
FIELD(nvl_link_params, on_diagnostic, 40, nvl_diagnostic_fn);
FIELD(nvl_link_params, context, 48, void *);

FIELD(nvl_value, boolean, 0, bool);
FIELD(nvl_value, integer, 0, int32_t);
FIELD(nvl_value, integer64, 0, int64_t);
FIELD(nvl_value, text, 0, const char *);

FIELD(nvl_list, next, 0, const nvl_list *);
FIELD(nvl_list, value, 8, nvl_value);
FIELD(nvl_list, position, 16, uint32_t);

FIELD(nvl_option_entry, long_name, 0, const char *);
FIELD(nvl_option_entry, short_name, 8, const char *);
FIELD(nvl_option_entry, type_code, 16, uint32_t);
FIELD(nvl_option_entry, multiplicity, 20, uint32_t);
FIELD(nvl_option_entry, flags, 24, uint32_t);
FIELD(nvl_option_entry, padding, 28, uint32_t);
FIELD(nvl_option_entry, keywords, 32, const char *);
FIELD(nvl_option_entry, reserved, 40, const void *);
FIELD(nvl_option_entry, default_value, 48, const char *);
FIELD(nvl_option_entry, default_keyword, 56, const char *);
FIELD(nvl_option_entry, placeholder, 64, const char *);
FIELD(nvl_option_entry, help, 72, const char *);
FIELD(nvl_option_entry, value, 80, nvl_value);
FIELD(nvl_option_entry, values, 88, const nvl_list *);
FIELD(nvl_option_entry, next, 96, const nvl_option_entry *);
FIELD(nvl_option_entry, long_chain, 104, const nvl_option_entry *);
FIELD(nvl_option_entry, short_chain, 112, const nvl_option_entry *);

HOLDS(sizeof(nvl_option_entry) == 120 && sizeof(nvl_value) == 8 && sizeof(nvl_status) == 4);

/* A declaration that differs from the header's is an error. */
uint32_t nvl_version(void);
const char *nvl_version_string(void);
const char *nvl_status_text(uint32_t);
nvl_status nvl_link(const nvl_parser *, const nvl_link_params *, nvl_result **);
nvl_cancel *nvl_cancel_create(void);
void nvl_cancel_request(const nvl_cancel *);
void nvl_cancel_destroy(nvl_cancel *);
nvl_parser *nvl_parser_create(bool);
void nvl_parser_destroy(nvl_parser *);
nvl_status nvl_parser_set_mode(nvl_parser *, uint32_t);
nvl_status nvl_register(nvl_parser *, const char *, const char *, uint32_t, uint32_t, uint32_t, const char *, const
    void *, const char *, const char *, const char *, const char *);
nvl_status nvl_register_link_options(nvl_parser *);
nvl_status nvl_parse_argv(nvl_parser *, int, const char *const *);
const char *nvl_parser_error(const nvl_parser *);
nvl_status nvl_get_value(const nvl_parser *, const char *, void *, size_t);
bool nvl_was_specified(const nvl_parser *, const char *);
const nvl_option_entry *nvl_find_option(const nvl_parser *, const char *);
const char *nvl_help(const nvl_parser *, bool);
const char *nvl_tkinfo(const nvl_parser *, bool);
void nvl_result_destroy(nvl_result *);
int nvl_result_exit_code(const nvl_result *);
const char *nvl_result_stdout(const nvl_result *);
const char *nvl_result_stderr(const nvl_result *);
const nvl_diagnostic *nvl_result_diagnostic(const nvl_result *, size_t);
nvl_status nvl_result_output(const nvl_result *, uint32_t, const void **, size_t *);

/* Since 0.2. */
HOLDS(NVL_OUTPUT_FATBIN == 6 && NVL_OUTPUT_HOST_OBJECT == 7);
HOLDS(NVL_INPUT_ANY == 0 && NVL_INPUT_CUBIN == 1 && NVL_INPUT_FATBIN == 2 && NVL_INPUT_PTX == 3);
HOLDS(NVL_INPUT_LTO_IR == 4 && NVL_INPUT_OBJECT == 5 && NVL_INPUT_ARCHIVE == 6);
HOLDS(NVL_MODE_NORMAL == 0 && NVL_MODE_PASSTHROUGH == 2 && NVL_MODE_LTO == 4 && NVL_MODE_SASS == 6);
FIELD(nvl_link_params, input_kinds, 56, const uint32_t *);
FIELD(nvl_link_params, cache_dir, 64, const char *);
FIELD(nvl_link_params, compile_ptx, 72, void (*)(void *, const char *, size_t, const char *const *, size_t, nvl_compilation *));
FIELD(nvl_derived, size, 0, size_t);
FIELD(nvl_derived, mode, 8, uint32_t);
FIELD(nvl_derived, sm, 12, uint32_t);
FIELD(nvl_derived, is_link, 16, bool);
FIELD(nvl_derived, link_time_opt, 17, bool);
FIELD(nvl_derived, force_partial_lto, 18, bool);
FIELD(nvl_derived, use_host_info, 19, bool);
FIELD(nvl_derived, relocatable_link, 20, bool);
FIELD(nvl_derived, debug, 21, bool);
FIELD(nvl_derived, verbose_tkinfo, 22, bool);
FIELD(nvl_derived, reserve_null_pointer, 23, bool);
nvl_status nvl_check_options(const nvl_parser *, const nvl_link_params *, nvl_derived *, nvl_result **);
nvl_status nvl_compilation_finish(nvl_compilation *, const void *, size_t, const char *);
nvl_status nvl_register_link_options_beside(nvl_parser *);

/* Since 0.3. */
HOLDS(NVL_SCRIPT_NONE == 0 && NVL_SCRIPT_ADDITION == 1 && NVL_SCRIPT_WHOLE == 2);
HOLDS(sizeof(nvl_parser_view) == 56 && sizeof(nvl_option_link) == 16);
FIELD(nvl_link_params, helpers, 80, const nvl_helpers *);
FIELD(nvl_parser_view, long_names, 0, const nvl_name_table *);
FIELD(nvl_parser_view, short_names, 8, const nvl_name_table *);
FIELD(nvl_parser_view, positional, 16, const nvl_option_entry *);
FIELD(nvl_parser_view, numbered, 24, bool);
FIELD(nvl_parser_view, head, 32, const nvl_option_link *);
FIELD(nvl_parser_view, tail, 40, const nvl_option_link *const *);
FIELD(nvl_parser_view, unknown, 48, const nvl_option_entry *);
FIELD(nvl_option_link, next, 0, const nvl_option_link *);
FIELD(nvl_option_link, entry, 8, const nvl_option_entry *);
FIELD(nvl_name_table, bucket_count, 0, size_t);
FIELD(nvl_name_table, buckets, 8, const nvl_option_entry *const *);
FIELD(nvl_derived, script_type, 24, uint32_t);
FIELD(nvl_derived, api_major, 28, uint32_t);
FIELD(nvl_derived, api_minor, 32, uint32_t);
FIELD(nvl_derived, split_compile, 36, int32_t);
FIELD(nvl_derived, split_compile_extended, 40, int32_t);
FIELD(nvl_derived, mercury_mode, 44, bool);
FIELD(nvl_derived, sass_mode, 45, bool);
FIELD(nvl_derived, new_elf_style, 46, bool);
FIELD(nvl_derived, host_info_active, 47, bool);
FIELD(nvl_derived, ignore_host_info, 48, bool);
FIELD(nvl_derived, partial_lto_active, 49, bool);
FIELD(nvl_derived, virtual_target, 50, bool);
FIELD(nvl_derived, specific_target, 51, bool);
FIELD(nvl_derived, stack_protector_specified, 52, bool);
FIELD(nvl_derived, stack_protector_threshold_specified, 53, bool);
nvl_helpers *nvl_helpers_create(void);
void nvl_helpers_end_idle(const nvl_helpers *);
void nvl_helpers_destroy(nvl_helpers *);
const nvl_parser_view *nvl_view_parser(const nvl_parser *);
uint32_t nvl_name_hash(const char *);

static void (*volatile exported)(void);
#define EXPORTS(name) exported = (void (*)(void))name

int main(void) {
    EXPORTS(nvl_version);
    EXPORTS(nvl_version_string);
    EXPORTS(nvl_status_text);
    EXPORTS(nvl_link);
    EXPORTS(nvl_cancel_create);
    EXPORTS(nvl_cancel_request);
    EXPORTS(nvl_cancel_destroy);
    EXPORTS(nvl_parser_create);
    EXPORTS(nvl_parser_destroy);
    EXPORTS(nvl_parser_set_mode);
    EXPORTS(nvl_register);
    EXPORTS(nvl_register_link_options);
    EXPORTS(nvl_parse_argv);
    EXPORTS(nvl_parser_error);
    EXPORTS(nvl_get_value);
    EXPORTS(nvl_was_specified);
    EXPORTS(nvl_find_option);
    EXPORTS(nvl_help);
    EXPORTS(nvl_tkinfo);
    EXPORTS(nvl_result_destroy);
    EXPORTS(nvl_result_exit_code);
    EXPORTS(nvl_result_stdout);
    EXPORTS(nvl_result_stderr);
    EXPORTS(nvl_result_diagnostic);
    EXPORTS(nvl_result_output);
    EXPORTS(nvl_check_options);
    EXPORTS(nvl_compilation_finish);
    EXPORTS(nvl_register_link_options_beside);
    EXPORTS(nvl_helpers_create);
    EXPORTS(nvl_helpers_end_idle);
    EXPORTS(nvl_helpers_destroy);
    EXPORTS(nvl_view_parser);
    EXPORTS(nvl_name_hash);
    return nvl_version() < 1000;
}
