/* libnvlink_rs: an embeddable CUDA device linker. SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * No function exits, prints, aborts or unwinds, and there is no global state to set up. */

#ifndef NVLINK_RS_H
#define NVLINK_RS_H

/* Generated from src/interfaces/capi. To refresh it: UPDATE_HEADER=1 cargo test --test header */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The list of the arguments that have no dash. */
#define NVL_POSITIONAL " "
/* The list of unknown options, with NVL_COLLECT_UNKNOWN. */
#define NVL_UNKNOWN "__internal_unknown_opt"

// The version of this header. `nvl_version` gives that of the library.
#define NVL_VERSION_MAJOR 0

#define NVL_VERSION_MINOR 4

#define NVL_VERSION_PATCH 0

#define NVL_VERSION (((NVL_VERSION_MAJOR * 1000000) + (NVL_VERSION_MINOR * 1000)) + NVL_VERSION_PATCH)

// Mode: a plain link, for a target before sm_90.
#define NVL_MODE_NORMAL 0

// Mode: a compute_ target, whose code the driver links at run time.
#define NVL_MODE_PASSTHROUGH 2

// Mode: link-time optimisation, for any sm_ target.
#define NVL_MODE_LTO 4

// Mode: a plain link, from sm_90.
#define NVL_MODE_SASS 6

// Script type: no --gen-host-linker-script.
#define NVL_SCRIPT_NONE 0

// Script type: lcs-aug, an addition to the host linker's script.
#define NVL_SCRIPT_ADDITION 1

// Script type: lcs-abs, the whole script.
#define NVL_SCRIPT_WHOLE 2

// Keep the outputs in the result and write no file.
#define NVL_LINK_IN_MEMORY 1

// Map large inputs instead of reading them. It is faster, but a file that shrinks meanwhile raises SIGBUS.
#define NVL_LINK_MAP_INPUTS 2

// Input kind: the contents decide, and an input that is none of the kinds is refused.
#define NVL_INPUT_ANY 0

#define NVL_INPUT_CUBIN 1

#define NVL_INPUT_FATBIN 2

#define NVL_INPUT_PTX 3

#define NVL_INPUT_LTO_IR 4

#define NVL_INPUT_OBJECT 5

#define NVL_INPUT_ARCHIVE 6

// Type: a list of files. Those of an option are parsed as further arguments; those of NVL_POSITIONAL are not.
#define NVL_TYPE_OPTIONS_FILE 0

#define NVL_TYPE_BOOL 1

#define NVL_TYPE_STRING 2

#define NVL_TYPE_INT 4

#define NVL_TYPE_INT64 5

#define NVL_TYPE_HEX 6

#define NVL_TYPE_HEX64 7

// Multiplicity: a boolean switch.
#define NVL_NO_VALUE 0

// Multiplicity: the last value counts.
#define NVL_ONE_VALUE 1

// Multiplicity: values, split at commas, add up to a list.
#define NVL_MANY_VALUES 2

// Flag: left out of the help and of the tkinfo string.
#define NVL_FLAG_HIDDEN 4

// Flag: unknown without NVL_ACCEPT_INTERNAL.
#define NVL_FLAG_INTERNAL 8

// Flag: the value may follow a one-letter short name directly, as in -lfoo.
#define NVL_FLAG_ATTACHED 16

// Mode: accept the options flagged NVL_FLAG_INTERNAL.
#define NVL_ACCEPT_INTERNAL 1

// Mode: keep unknown options in the list NVL_UNKNOWN instead of failing.
#define NVL_COLLECT_UNKNOWN 2

// Severity: advice that stands alone.
#define NVL_SEVERITY_NOTE 0

#define NVL_SEVERITY_INFO 1

#define NVL_SEVERITY_WARNING 2

#define NVL_SEVERITY_ERROR 3

#define NVL_SEVERITY_FATAL 4

// Output of -o: the cubin, or the PTX with --emit-ptx.
#define NVL_OUTPUT_CUBIN 0

// Output of --register-link-binaries.
#define NVL_OUTPUT_REGISTRATION 1

// Output of --dot-file.
#define NVL_OUTPUT_DOT 2

// Output of --map.
#define NVL_OUTPUT_MAP 3

// Output of --time.
#define NVL_OUTPUT_TIMES 4

// Output of -o with --gen-host-linker-script.
#define NVL_OUTPUT_HOST_SCRIPT 5

// --fatbin.
#define NVL_OUTPUT_FATBIN 6

// --host-object.
#define NVL_OUTPUT_HOST_OBJECT 7

// What a call came to. Later releases may add errors.
typedef enum nvl_status {
  NVL_OK = 0,
  // A NULL pointer, or a value that the function does not take.
  NVL_ERROR_ARGUMENT = 1,
  // A size that does not fit the value or the struct.
  NVL_ERROR_SIZE = 2,
  // The option's name is taken.
  NVL_ERROR_DUPLICATE = 3,
  // The call came too early or too late.
  NVL_ERROR_ORDER = 4,
  // There is no such option or output.
  NVL_ERROR_NOT_FOUND = 5,
  // The command line was refused.
  NVL_ERROR_PARSE = 6,
  // The link failed; its diagnostics say why.
  NVL_ERROR_LINK = 7,
  NVL_ERROR_CANCELLED = 8,
  // A fault in this library.
  NVL_ERROR_INTERNAL = 9,
} nvl_status;

// A flag that ends the links that watch it.
typedef struct nvl_cancel nvl_cancel;

// Where a compiler leaves its result. It is valid during the call.
typedef struct nvl_compilation nvl_compilation;

// Keeps the processes that run NVIDIA's optimiser ready between links, which makes a small LTO link much faster.
//
// Any number of threads may link with it at once. A helper that has died is replaced. After `fork` the child starts
// its own, and leaves the parent's alone.
typedef struct nvl_helpers nvl_helpers;

// A set of options and, once parsed, their values.
//
// Functions that take it as const may run on several threads at once; the others need it to themselves.
// Every pointer that it lends is valid until the next call that takes it as non-const.
typedef struct nvl_parser nvl_parser;

// The messages and outputs of one link. It never changes, so several threads may read it at once.
// Every pointer that it lends is valid until `nvl_result_destroy`.
typedef struct nvl_result nvl_result;

// An input in memory. It stands in for the input of this name on the command line; if there is none, it follows
// the named files. Several may have one name, and all of them are linked.
typedef struct nvl_input {
  // sizeof(nvl_input).
  size_t size;
  const char *name;
  const void *data;
  size_t length;
} nvl_input;

// One message of a link. Later releases may add fields at the end.
typedef struct nvl_diagnostic {
  // An NVL_SEVERITY_ value.
  uint32_t severity;
  // The kind of message, such as "undefined-reference". It stays the same in later releases.
  const char *code;
  // One line, in nvlink's words where nvlink has the same message.
  const char *message;
  const char *const *notes;
  size_t note_count;
  // All of it as the command prints it, with the final newline.
  const char *text;
} nvl_diagnostic;

// Receives each diagnostic as it arises, on the thread that called `nvl_link`. The record is valid during the
// call. The function must return: no exception and no longjmp.
typedef void (*nvl_diagnostic_fn)(void *context, const struct nvl_diagnostic *diagnostic);

// Compiles `length` bytes of PTX, which a NUL follows, with options in ptxas's spelling, and calls
// `nvl_compilation_finish`. It may be called on several threads at once, and must return.
typedef void (*nvl_compile_ptx_fn)(void *context,
                                   const char *ptx,
                                   size_t length,
                                   const char *const *options,
                                   size_t option_count,
                                   struct nvl_compilation *compilation);

// The choices that a command line cannot express. Zero it, then set `size`.
typedef struct nvl_link_params {
  // sizeof(nvl_link_params). Later releases accept every earlier size.
  size_t size;
  // NVL_LINK_ bits.
  uint32_t flags;
  // At most this many threads, the caller's included; 0 for one for each core.
  uint32_t threads;
  const struct nvl_input *inputs;
  size_t input_count;
  const struct nvl_cancel *cancel;
  nvl_diagnostic_fn on_diagnostic;
  // For `on_diagnostic` and `compile_ptx`.
  void *context;
  // An NVL_INPUT_ value for each of `inputs`, or NULL for NVL_INPUT_ANY throughout.
  const uint32_t *input_kinds;
  // As --cache-dir, which it yields to. NULL leaves the choice to NVLINK_RS_CACHE_DIR, and "" means no cache.
  const char *cache_dir;
  // Compiles PTX in place of ptxas, or NULL. Its results are not cached.
  nvl_compile_ptx_fn compile_ptx;
  // Keeps the processes that run NVIDIA's optimiser ready for the next link, or NULL.
  const struct nvl_helpers *helpers;
} nvl_link_params;

// The settings that a link would have. Later releases may add fields at the end.
typedef struct nvl_derived {
  // sizeof(nvl_derived), set by the caller. Later releases accept every earlier size.
  size_t size;
  // An NVL_MODE_ value.
  uint32_t mode;
  // The target's number, such as 90.
  uint32_t sm;
  // False for --help, --version and other requests that link nothing; all else but `script_type` is then zero.
  bool is_link;
  // Also after -dlto.
  bool link_time_opt;
  // Also after -r.
  bool force_partial_lto;
  // True unless --ignore-host-info, -r, --kernels-used or --variables-used is given.
  bool use_host_info;
  bool relocatable_link;
  // False after --suppress-debug-info.
  bool debug;
  // Also after -g.
  bool verbose_tkinfo;
  // False after --dont-reserve-null-pointer.
  bool reserve_null_pointer;
  // An NVL_SCRIPT_ value.
  uint32_t script_type;
  // Of --cuda-api-version, but at most the release's; without it, the release's. That is --cuda-release or 13.0.
  uint32_t api_major;
  uint32_t api_minor;
  // The threads of the optimiser. With --emit-ptx, those of --split-compile-extended count as these.
  int32_t split_compile;
  // The threads of the optimiser and ptxas; 1 with --emit-ptx.
  int32_t split_compile_extended;
  // From sm_100.
  bool mercury_mode;
  // From sm_90, with LTO too.
  bool sass_mode;
  // Above sm_72.
  bool new_elf_style;
  // The host objects' references decide which kernels stay.
  bool host_info_active;
  // Also after -r.
  bool ignore_host_info;
  // LTO treats its IR as a part of a program, whatever the inputs are.
  bool partial_lto_active;
  // A compute_ target.
  bool virtual_target;
  // The target has the suffix `a`.
  bool specific_target;
  bool stack_protector_specified;
  bool stack_protector_threshold_specified;
} nvl_derived;

// A value. The member to read follows from the option's type.
typedef union nvl_value {
  bool boolean;
  int32_t integer;
  int64_t integer64;
  const char *text;
} nvl_value;

// One value of a list. The empty list is NULL. Later releases may add fields at the end.
typedef struct nvl_list {
  // NULL after the last value.
  const struct nvl_list *next;
  union nvl_value value;
  // Its place among all values on the command line, from 1. It is 0 for a default, and in a parser
  // that is not numbered.
  uint32_t position;
} nvl_list;

// A read-only view of a registered option: 120 bytes. A string that was not given is NULL.
typedef struct nvl_option_entry {
  const char *long_name;
  const char *short_name;
  uint32_t type_code;
  uint32_t multiplicity;
  uint32_t flags;
  uint32_t padding;
  const char *keywords;
  const void *reserved;
  const char *default_value;
  const char *default_keyword;
  const char *placeholder;
  const char *help;
  // The last value given, or else the default, or else zero.
  union nvl_value value;
  // The values of a list option; else NULL.
  const struct nvl_list *values;
  // The option that was registered next, or NULL.
  const struct nvl_option_entry *next;
  // The next option in its bucket of the table of long names, or NULL.
  const struct nvl_option_entry *long_chain;
  // The same for short names.
  const struct nvl_option_entry *short_chain;
} nvl_option_entry;

// The options by one of their names. A name is in the bucket `nvl_name_hash(name) % bucket_count`.
typedef struct nvl_name_table {
  size_t bucket_count;
  // The first option of each, or NULL. `long_chain` or `short_chain` leads through the rest.
  const struct nvl_option_entry *const *buckets;
} nvl_name_table;

// One option's place in the order of registration: 16 bytes.
typedef struct nvl_option_link {
  const struct nvl_option_link *next;
  const struct nvl_option_entry *entry;
} nvl_option_link;

// A read-only view of a parser: 56 bytes.
typedef struct nvl_parser_view {
  const struct nvl_name_table *long_names;
  // It has only the options with a short name.
  const struct nvl_name_table *short_names;
  // The entry of NVL_POSITIONAL.
  const struct nvl_option_entry *positional;
  bool numbered;
  uint8_t padding[7];
  // The first link of the chain of all options.
  const struct nvl_option_link *head;
  // The `next` of its last link.
  const struct nvl_option_link *const *tail;
  // The entry of NVL_UNKNOWN.
  const struct nvl_option_entry *unknown;
} nvl_parser_view;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, in the form of NVL_VERSION. Any thread may call it.
uint32_t nvl_version(void);

// The library's version as "major.minor.patch". The text is static. Any thread may call it.
const char *nvl_version_string(void);

// A few words on an nvl_status. The text is static. Any thread may call it.
const char *nvl_status_text(uint32_t status);

// Hands over the cubin, or with `length` 0 a failure, and what the compiler said, which may be NULL. Both are copied.
// Only the thread that was given `compilation` may call it.
enum nvl_status nvl_compilation_finish(struct nvl_compilation *compilation,
                                       const void *cubin,
                                       size_t length,
                                       const char *messages);

// Makes the checks of the options that `nvl_link` would make with these arguments, and links nothing. If they pass,
// it fills `*derived`, which may be NULL; if not, it returns NVL_ERROR_PARSE and the diagnostics say why. The rules
// for `params`, `result` and threads are those of `nvl_link`.
enum nvl_status nvl_check_options(const struct nvl_parser *parser,
                                  const struct nvl_link_params *params,
                                  struct nvl_derived *derived,
                                  struct nvl_result **result);

// Makes a handle, and starts no process yet. The caller frees it with `nvl_helpers_destroy`. Any thread may call it.
struct nvl_helpers *nvl_helpers_create(void);

// Ends the helpers that are idle; later links start new ones. NULL is ignored. Thread-safe, during links too.
void nvl_helpers_end_idle(const struct nvl_helpers *helpers);

// Ends the helpers and frees the handle, which no link may still be using. NULL is ignored.
void nvl_helpers_destroy(struct nvl_helpers *helpers);

// Does what the parsed command line asks. The parser needs the linker's options; any others are ignored.
//
// With `params` and `result` NULL it reads and writes the files that the command line names. It prints nothing.
// `params` and all that it points to are borrowed until it returns. `*result` becomes NULL if the call itself is
// wrong; else, after a failed link or parse too, it is the caller's to free with `nvl_result_destroy`.
// Any number of threads may link at once, with one parser or several. No thread outlives the call, and no
// process but those that `params->helpers` keeps.
enum nvl_status nvl_link(const struct nvl_parser *parser,
                         const struct nvl_link_params *params,
                         struct nvl_result **result);

// Makes a flag that is not set. The caller frees it with `nvl_cancel_destroy`. Any thread may call it.
struct nvl_cancel *nvl_cancel_create(void);

// Sets the flag for good. Links that watch it stop their compilers, write nothing and return NVL_ERROR_CANCELLED.
// NULL is ignored. Any thread or signal handler may call it.
void nvl_cancel_request(const struct nvl_cancel *cancel);

// Frees the flag, which no link may still be watching. NULL is ignored.
void nvl_cancel_destroy(struct nvl_cancel *cancel);

// Makes a parser with only the lists NVL_POSITIONAL and NVL_UNKNOWN. If `numbered`, each list value carries
// its position. The caller owns it and frees it with `nvl_parser_destroy`. Any thread may call it.
struct nvl_parser *nvl_parser_create(bool numbered);

// Frees the parser and all that it lent; results stay valid. NULL is ignored. No other thread may be using it.
void nvl_parser_destroy(struct nvl_parser *parser);

// Sets NVL_ACCEPT_INTERNAL and NVL_COLLECT_UNKNOWN, before parsing. It needs the parser to itself.
enum nvl_status nvl_parser_set_mode(struct nvl_parser *parser, uint32_t mode);

// Adds an option, before parsing. Names come without dashes. `keywords` lists the allowed values, separated by
// commas; `default_value` holds if the option is absent, `default_keyword` if it has no value. All strings but
// `long_name` may be NULL; they are UTF-8 and are copied. `reserved` must be NULL. It needs the parser to itself.
enum nvl_status nvl_register(struct nvl_parser *parser,
                             const char *long_name,
                             const char *short_name,
                             uint32_t type,
                             uint32_t multiplicity,
                             uint32_t flags,
                             const char *keywords,
                             const void *reserved,
                             const char *default_value,
                             const char *default_keyword,
                             const char *placeholder,
                             const char *help);

// Adds the linker's options before parsing, or none of them if one of nvlink's names is taken. The options that nvlink
// lacks give way to the driver's own, before or after, and are then spelled --nvlink-NAME. It needs the parser to itself.
enum nvl_status nvl_register_link_options(struct nvl_parser *parser);

// Adds the linker's options after a driver's own, which keep their names. Where a long name is taken, the linker's
// option gets the prefix "nvlink-", as in --nvlink-verbose; where a short one is, it has none. It needs the parser
// to itself.
enum nvl_status nvl_register_link_options_beside(struct nvl_parser *parser);

// Parses a command line, once for each parser. `argv[0]` is the program's name. The strings are copied.
// It needs the parser to itself.
enum nvl_status nvl_parse_argv(struct nvl_parser *parser, int argc, const char *const *argv);

// Why the last call that took the parser as non-const failed, or "". The parser owns the text. Thread-safe.
const char *nvl_parser_error(const struct nvl_parser *parser);

// Copies an option's value, or else its default, or else zero, after a successful parse. `size` is 1 for a bool,
// 4 for a 32-bit number, and 8 for a 64-bit number, a `const char *` or a list's `const nvl_list *`.
// The parser owns what the pointers lead to. Thread-safe.
enum nvl_status nvl_get_value(const struct nvl_parser *parser, const char *long_name, void *out, size_t size);

// Whether the command line gave the option. False for NULL or an unknown name. Nothing is kept. Thread-safe.
bool nvl_was_specified(const struct nvl_parser *parser, const char *long_name);

// The view of an option, or NULL if there is none. That of NVL_POSITIONAL is the first, and `next` leads through
// all. The parser owns it. Thread-safe.
const struct nvl_option_entry *nvl_find_option(const struct nvl_parser *parser, const char *long_name);

// The view of the parser itself; NULL for NULL. The parser owns it. Thread-safe.
const struct nvl_parser_view *nvl_view_parser(const struct nvl_parser *parser);

// The hash by which a name is placed in a table; 0 for NULL. Any thread may call it.
uint32_t nvl_name_hash(const char *name);

// The help of all visible options, sorted or as registered; NULL for NULL. The parser owns it. Thread-safe.
const char *nvl_help(const struct nvl_parser *parser, bool sorted);

// The given options as NVIDIA's tools record them in a cubin, with file names only if `verbose`; NULL for NULL.
// The parser owns the text. Thread-safe.
const char *nvl_tkinfo(const struct nvl_parser *parser, bool verbose);

// Frees the result and all that it lent. NULL is ignored. No other thread may be using it.
void nvl_result_destroy(struct nvl_result *result);

// The status with which the command would exit; 1 for NULL. Thread-safe.
int nvl_result_exit_code(const struct nvl_result *result);

// What the command would print on standard output; "" for NULL. The result owns it. Thread-safe.
const char *nvl_result_stdout(const struct nvl_result *result);

// What the command would print on standard error, diagnostics included; "" for NULL. The result owns it.
// Thread-safe.
const char *nvl_result_stderr(const struct nvl_result *result);

// The diagnostic at `index`, from 0, or NULL past the last. The result owns it. Thread-safe.
const struct nvl_diagnostic *nvl_result_diagnostic(const struct nvl_result *result, size_t index);

// The bytes of an NVL_OUTPUT_ kind that the command line asked for, after a link with NVL_LINK_IN_MEMORY.
// They do not end in NUL. The result owns them. Thread-safe.
enum nvl_status nvl_result_output(const struct nvl_result *result, uint32_t kind, const void **data, size_t *length);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* NVLINK_RS_H */
