/* Every field of every entry of the linker's option table, in order. */
#include "check.h"

/* These lists grow, so only a part is compared. */
#define TARGETS "*sm_90,sm_90a,compute_90,compute_90a,lto_90,lto_90a,"
#define RELEASES "*12.9,13.0,"

static const struct {
    const char *name, *short_name;
    uint32_t type, multiplicity, flags;
    const char *keywords, *default_value, *default_keyword, *placeholder;
} ROWS[] = {
    {" ", 0, 0, 2, 4, 0, 0, 0, 0},
    {"__internal_unknown_opt", 0, 2, 2, 4, 0, 0, 0, 0},
    {"suppress-stack-size-warning", "suppress-stack-size-warning", 1, 0, 0, 0, 0, 0, 0},
    {"suppress-arch-warning", "suppress-arch-warning", 1, 0, 0, 0, 0, 0, 0},
    {"output-file", "o", 2, 1, 0, 0, 0, 0, "<file name>"},
    {"debug", "g", 1, 0, 0, 0, 0, 0, 0},
    {"arch", "arch", 2, 1, 0, TARGETS, 0, 0, "<gpu architecture name>"},
    {"machine", "m", 4, 1, 16, "64", "64", 0, "<bits>"},
    {"library", "l", 2, 2, 16, 0, 0, 0, "<library>"},
    {"library-path", "L", 2, 2, 16, 0, 0, 0, "<library-path>"},
    {"register-link-binaries", 0, 2, 1, 0, 0, 0, 0, "<file name>"},
    {"verbose", "v", 1, 0, 0, 0, 0, 0, 0},
    {"preserve-relocs", "preserve-relocs", 1, 0, 0, 0, 0, 0, 0},
    {"disable-warnings", "w", 1, 0, 0, 0, 0, 0, 0},
    {"warning-as-error", "Werror", 1, 0, 0, 0, 0, 0, 0},
    {"disable-infos", "disable-infos", 1, 0, 0, 0, 0, 0, 0},
    {"keep-system-libraries", "keep-system-libraries", 1, 0, 0, 0, 0, 0, 0},
    {"kernels-used", "kernels-used", 2, 2, 0, 0, 0, 0, "<kernel>"},
    {"variables-used", "variables-used", 2, 2, 0, 0, 0, 0, "<variable>"},
    {"cpu-arch", "cpu-arch", 2, 1, 0, "unknown,X86,X86_64,ARMv7,AARCH64,PPC64LE,RISCV64", "unknown", 0, "<cpu architecture name>"},
    {"report-arch", "report-arch", 1, 0, 0, 0, 0, 0, 0},
    {"time", "time", 2, 1, 0, 0, 0, 0, "<file name>"},
    {"extra-warnings", "extrawarn", 1, 0, 0, 0, 0, 0, 0},
    {"emit-ptx", "emit-ptx", 1, 0, 0, 0, 0, 0, 0},
    {"link-time-opt", "lto", 1, 0, 0, 0, 0, 0, 0},
    {"dlto", "dlto", 1, 0, 0, 0, 0, 0, 0},
    {"nvvmpath", "nvvmpath", 2, 1, 0, 0, 0, 0, 0},
    {"split-compile", "split-compile", 4, 1, 0, 0, "1", 0, "<amount>"},
    {"split-compile-extended", "split-compile-extended", 4, 1, 0, 0, "1", 0, "<amount>"},
    {"suppress-debug-info", "suppress-debug-info", 1, 0, 0, 0, 0, 0, 0},
    {"Xptxas", "Xptxas", 2, 2, 0, 0, 0, 0, "<options>"},
    {"Xnvvm", "Xnvvm", 2, 2, 0, 0, 0, 0, "<options>"},
    {"maxrregcount", "maxrregcount", 4, 1, 0, 0, 0, 0, "<amount>"},
    {"Ofast-compile", "Ofc", 2, 1, 0, 0, "0", "0", "<0|min|mid|max>"},
    {"dump-callgraph", "dump-callgraph", 1, 0, 0, 0, 0, 0, 0},
    {"dump-callgraph-no-demangle", "dump-callgraph-no-demangle", 1, 0, 0, 0, 0, 0, 0},
    {"gen-host-linker-script", "ghls", 2, 1, 0, "lcs-aug,lcs-abs", 0, "lcs-abs", "<host linker script type>"},
    {"use-host-info", "use-host-info", 1, 0, 0, 0, 0, 0, 0},
    {"ignore-host-info", "ignore-host-info", 1, 0, 0, 0, 0, 0, 0},
    {"relocatable-link", "r", 1, 0, 0, 0, 0, 0, 0},
    {"uidx-file", "uidx", 2, 1, 0, 0, 0, 0, 0},
    {"device-stack-protector", "device-stack-protector", 1, 1, 0, 0, 0, 0, 0},
    {"help", "h", 1, 0, 0, 0, 0, 0, 0},
    {"version", "V", 1, 0, 0, 0, 0, 0, 0},
    {"options-file", "optf", 0, 2, 0, 0, 0, 0, "<file>"},
    {"dot-file", "dot", 2, 1, 4, 0, 0, 0, "<file name>"},
    {"shared", "shared", 1, 0, 4, 0, 0, 0, 0},
    {"host-linker-options", "Xlinker", 2, 2, 4, 0, 0, 0, "<options>"},
    {"host-ccbin", "host-ccbin", 2, 1, 4, 0, 0, 0, "<path>"},
    {"reserve-null-pointer", "reserve-null-pointer", 1, 0, 4, 0, 0, 0, 0},
    {"dont-reserve-null-pointer", "dont-reserve-null-pointer", 1, 0, 4, 0, 0, 0, 0},
    {"allow-undefined-globals", "allow-undefined-globals", 1, 0, 4, 0, 0, 0, 0},
    {"disable-smem-reservation", "disable-smem-reservation", 1, 1, 4, 0, "false", 0, "<true|false>"},
    {"enable-extended-smem", "enable-extended-smem", 1, 1, 4, 0, "false", 0, "<true|false>"},
    {"syscall-const-offset", "syscall-const-offset", 4, 1, 4, 0, 0, 0, "<offset>"},
    {"force-rela", "force-rela", 1, 0, 4, 0, 0, 0, 0},
    {"force-partial-lto", "force-partial-lto", 1, 0, 4, 0, 0, 0, 0},
    {"force-whole-lto", "force-whole-lto", 1, 0, 4, 0, 0, 0, 0},
    {"verbose-tkinfo", "verbose-tkinfo", 1, 1, 4, 0, "false", 0, "<true|false>"},
    {"cuda-api-version", "cuda-api-version", 2, 1, 4, 0, 0, 0, "<major.minor>"},
    {"nv-host", "nv-host", 2, 1, 4, 0, 0, 0, "<file name>"},
    {"tool-name", "tool-name", 2, 1, 4, 0, 0, 0, "<name>"},
    {"device-stack-protector-frame-size-threshold", "device-stack-protector-frame-size-threshold", 4, 1, 4, 0, 0, 0, "<bytes>"},
    {"fdcmpt", "fdcmpt", 1, 0, 4, 0, 0, 0, 0},
    {"uumn", "uumn", 1, 0, 4, 0, 0, 0, 0},
    {"edbg", "edbg", 4, 1, 8, 0, 0, 0, "<level>"},
    {"no-opt", "no-opt", 1, 0, 8, 0, 0, 0, 0},
    {"optimize-data-layout", "optimize-data-layout", 1, 0, 8, 0, 0, 0, 0},
    {"verbose-keep", "verbose-keep", 1, 0, 8, 0, 0, 0, 0},
    {"trap-into-debugger", "trap-into-debugger", 1, 0, 8, 0, 0, 0, 0},
    {"link-as-tools-patch", "astoolspatch", 1, 0, 0, 0, 0, 0, 0},
    {"nvvm-latest", "nvvm-latest", 1, 0, 0, 0, 0, 0, 0},
    {"verbose2", "v2", 1, 0, 0, 0, 0, 0, 0},
    {"threads", 0, 4, 1, 0, 0, 0, 0, "<count>"},
    {"time-phases", 0, 1, 0, 0, 0, 0, 0, 0},
    {"no-notes", 0, 1, 0, 0, 0, 0, 0, 0},
    {"why-live", 0, 2, 2, 0, 0, 0, 0, "<symbol>"},
    {"map", 0, 2, 1, 0, 0, 0, 0, "<file name>"},
    {"map-format", 0, 2, 1, 0, "text,json", 0, 0, "<format>"},
    {"cuda-home", 0, 2, 1, 0, 0, 0, 0, "<directory>"},
    {"ptxas", 0, 2, 1, 0, 0, 0, 0, "<file name>"},
    {"shadow-toolkit", 0, 2, 1, 0, 0, 0, 0, "<directory>"},
    {"cuda-release", 0, 2, 1, 0, RELEASES, 0, 0, "<major.minor>"},
    {"cache-dir", 0, 2, 1, 0, 0, 0, 0, "<directory>"},
    {"cache-size", 0, 4, 1, 0, 0, 0, 0, "<MiB>"},
    {"targets", 0, 2, 2, 0, TARGETS, 0, 0, "<target>"},
    {"fatbin", 0, 2, 1, 0, 0, 0, 0, "<file name>"},
    {"host-object", 0, 2, 1, 0, 0, 0, 0, "<file name>"},
    {"host-visibility", 0, 2, 1, 0, "default,hidden", 0, 0, "<visibility>"},
    {"compress-all", 0, 1, 0, 0, 0, 0, 0, 0},
    {"compress-mode", 0, 2, 1, 0, "default,speed,balance,size,none", 0, 0, "<mode>"},
    {"fatbin-ident", 0, 2, 1, 0, 0, 0, 0, "<text>"},
    {"check", 0, 1, 0, 0, 0, 0, 0, 0},
    {"thin-lto", 0, 1, 0, 0, 0, 0, 0, 0},
    {"host-link", 0, 1, 0, 0, 0, 0, 0, 0},
    {"slim", 0, 1, 0, 0, 0, 0, 0, 0},
    {"size", 0, 1, 0, 0, 0, 0, 0, 0},
    {"slim-programs", 0, 1, 0, 0, 0, 0, 0, 0},
    {"gpu", 0, 2, 2, 0, 0, 0, 0, "<gpu>"},
    {"drop-lto-ir", 0, 1, 0, 0, 0, 0, 0, 0},
    {"keep-apart", 0, 2, 2, 0, 0, 0, 0, "<library>"},
    {"defer-device-link", 0, 1, 0, 0, 0, 0, 0, 0},
};

static bool matches(const char *text, const char *wanted) {
    return !wanted || !text ? text == wanted : wanted[0] == '*' ? !!strstr(text, wanted + 1) : same(text, wanted);
}

static bool holds_default(const nvl_option_entry *entry) {
    const char *text = entry->default_value;
    if (entry->type_code == NVL_TYPE_INT) return entry->value.integer == (text ? atoi(text) : 0);
    return entry->type_code == NVL_TYPE_BOOL ? entry->value.boolean == same(text, "true") : matches(entry->value.text, text);
}

int main(void) {
    const char *argv[] = {"nvlink"};
    nvl_parser *parser = link_parser(COUNT(argv), argv);
    const nvl_option_entry *entry = nvl_find_option(parser, NVL_POSITIONAL);
    for (int at = 0; at < COUNT(ROWS); at++, entry = entry->next) {
        CHECK(entry && entry == nvl_find_option(parser, ROWS[at].name) && same(entry->long_name, ROWS[at].name));
        CHECK(matches(entry->short_name, ROWS[at].short_name) && matches(entry->placeholder, ROWS[at].placeholder));
        CHECK(entry->type_code == ROWS[at].type && entry->multiplicity == ROWS[at].multiplicity && entry->flags == ROWS[at].flags);
        CHECK(matches(entry->keywords, ROWS[at].keywords) && matches(entry->default_value, ROWS[at].default_value));
        CHECK(matches(entry->default_keyword, ROWS[at].default_keyword) && holds_default(entry) && !entry->values);
        CHECK((at < 2 || (entry->help && *entry->help)) && !entry->padding && !entry->reserved);
    }
    CHECK(!entry);
    nvl_parser_destroy(parser);
    return 0;
}
