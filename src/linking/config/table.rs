//! The linker's options, one row each. The order is the one in which nvlink records them in its note.

use crate::foundations::options::flags::{ATTACHED, HIDDEN, INTERNAL};
use crate::foundations::options::{Count, Kind, Spec};
use crate::foundations::sys::conventions::ABSENT_OPTIONS;
use crate::foundations::target::{Arch, Release};

/// What an option is called by if a driver has its name.
pub const PREFIX: &str = "nvlink-";

type Literal = &'static str;

fn text(long: Literal, short: Literal, placeholder: Literal, help: Literal) -> Spec {
    Spec::single(Kind::Text, long, short, placeholder, help)
}

fn integer(long: Literal, short: Literal, placeholder: Literal, help: Literal) -> Spec {
    Spec::single(Kind::Integer, long, short, placeholder, help)
}

/// A hidden option whose short name is its long name. It takes a value only if it has a `placeholder`.
fn hidden(kind: Kind, name: Literal, placeholder: Literal, help: Literal) -> Spec {
    let count = if placeholder.is_empty() { Count::None } else { Count::One };
    Spec { count, ..Spec::single(kind, name, name, placeholder, help).flags(HIDDEN) }
}

/// nvlink's options: those of release 13.0, then the three that 13.5 adds.
#[rustfmt::skip]
pub fn nvlink_options() -> Vec<Spec> {
    use Kind::{Boolean, Integer, Text};
    let (switch, list) = (Spec::switch, Spec::list);
    let specs = vec![
        switch("suppress-stack-size-warning", "suppress-stack-size-warning", "Do not warn about kernels whose stack has no static bound."),
        switch("suppress-arch-warning", "suppress-arch-warning", "Do not warn about objects that hold no code for the target."),
        text("output-file", "o", "<file name>", "Write the linked cubin to this file."),
        switch("debug", "g", "Link for debugging: keep unused functions and the symbols of shared variables."),
        text("arch", "arch", "<gpu architecture name>", "The GPU to link for. A compute_ target writes only the registration file.").keywords(Arch::option_values()),
        integer("machine", "m", "<bits>", "The width of an address.").keywords("64").or("64").flags(ATTACHED),
        list("library", "l", "<library>", "Link lib<library>.a from the search path.").flags(ATTACHED),
        list("library-path", "L", "<library-path>", "Search this directory for libraries, before those in LIBRARY_PATH.").flags(ATTACHED),
        text("register-link-binaries", "", "<file name>", "Write the C macros that register each linked module with the CUDA runtime."),
        switch("verbose", "v", "Report the memory and registers that each kernel uses."),
        switch("preserve-relocs", "preserve-relocs", "Record the relocations that were applied, and keep unused functions."),
        switch("disable-warnings", "w", "Print no notes. As in nvlink 13.0, the warnings themselves stay."),
        switch("warning-as-error", "Werror", "Fail on any warning."),
        switch("disable-infos", "disable-infos", "As in nvlink 13.0, print no warnings, even with -Werror. Info lines stay."),
        switch("keep-system-libraries", "keep-system-libraries", "Link libcudadevrt even if nothing needs it."),
        list("kernels-used", "kernels-used", "<kernel>", "Keep only the kernels whose names contain one of these patterns."),
        list("variables-used", "variables-used", "<variable>", "Tell LTO which variables the host uses, by parts of their names. Kernels then stay only if --kernels-used names them."),
        text("cpu-arch", "cpu-arch", "<cpu architecture name>", "Skip libraries on the search path that were built for another CPU.").keywords("unknown,X86,X86_64,ARMv7,AARCH64,PPC64LE,RISCV64").or("unknown"),
        switch("report-arch", "report-arch", "End each message with the target."),
        text("time", "time", "<file name>", "Append the time that each compiler run took to a CSV file, or to standard output for '-'."),
        switch("extra-warnings", "extrawarn", "nvlink was seen to ignore it too."),
        switch("emit-ptx", "emit-ptx", "With LTO, write the optimised PTX in place of a cubin."),
        switch("link-time-opt", "lto", "Optimise the inputs' LTO IR together."),
        switch("dlto", "dlto", "The same as --link-time-opt."),
        text("nvvmpath", "nvvmpath", "", "The toolkit's nvvm directory; LTO looks beside it for nvJitLink."),
        integer("split-compile", "split-compile", "<amount>", "Threads for the LTO optimiser; 0 means one for each core.").or("1"),
        integer("split-compile-extended", "split-compile-extended", "<amount>", "Threads for the LTO optimiser and the assembler; 0 means one for each core.").or("1"),
        switch("suppress-debug-info", "suppress-debug-info", "With -g, keep unused functions but compile PTX and LTO IR without debug information."),
        list("Xptxas", "Xptxas", "<options>", "Pass options to ptxas."),
        list("Xnvvm", "Xnvvm", "<options>", "Pass options to the LTO optimiser."),
        integer("maxrregcount", "maxrregcount", "<amount>", "Limit the registers of code compiled by LTO."),
        Spec { default_keyword: Some("0".into()), ..text("Ofast-compile", "Ofc", "<0|min|mid|max>", "Trade the quality of LTO's code for compile time, from not at all (0) to the most (max).").or("0") },
        switch("dump-callgraph", "dump-callgraph", "Print the call graph."),
        switch("dump-callgraph-no-demangle", "dump-callgraph-no-demangle", "The same: nvlink 13.0 demangles here too. --dot-file has the mangled names."),
        Spec { default_keyword: Some("lcs-abs".into()), ..text("gen-host-linker-script", "ghls", "<host linker script type>", "Do not link; write a host linker script that gathers fatbins: whole (lcs-abs) or as an addition (lcs-aug).").keywords("lcs-aug,lcs-abs") },
        switch("use-host-info", "use-host-info", "Remove kernels that no host object names. This is the default."),
        switch("ignore-host-info", "ignore-host-info", "Keep kernels that no host object names."),
        switch("relocatable-link", "r", "Write a cubin that can be linked again."),
        text("uidx-file", "uidx", "", "An index of unified functions. It is refused: such tables are not supported."),
        Spec::single(Boolean, "device-stack-protector", "device-stack-protector", "", "Compile PTX and LTO IR with stack canaries (true or false)."),
        switch("help", "h", "Print this text."),
        switch("version", "V", "Print the version."),
        Spec { kind: Kind::FileList, ..list("options-file", "optf", "<file>", "Read more arguments from a file, as @file does.") },
        text("dot-file", "dot", "<file name>", "Write the call graph for Graphviz.").flags(HIDDEN),
        hidden(Boolean, "shared", "", "Make the host linker script one for a shared library."),
        list("host-linker-options", "Xlinker", "<options>", "Options that select the host linker's script.").flags(HIDDEN),
        hidden(Text, "host-ccbin", "<path>", "The host compiler that is asked for the linker's options."),
        hidden(Boolean, "reserve-null-pointer", "", "Place no shared variable at offset 0."),
        hidden(Boolean, "dont-reserve-null-pointer", "", "Cancel --reserve-null-pointer."),
        hidden(Boolean, "allow-undefined-globals", "", "Leave undefined global variables for the driver."),
        hidden(Boolean, "disable-smem-reservation", "<true|false>", "Do not add the system's reserved bytes to shared memory.").or("false"),
        hidden(Boolean, "enable-extended-smem", "<true|false>", "Allow static shared memory beyond 48 KiB.").or("false"),
        hidden(Integer, "syscall-const-offset", "<offset>", "nvlink was seen to ignore it too."),
        hidden(Boolean, "force-rela", "", "Write every relocation with an addend."),
        hidden(Boolean, "force-partial-lto", "", "Treat the LTO IR as part of a program."),
        hidden(Boolean, "force-whole-lto", "", "Treat the LTO IR as the whole program."),
        hidden(Boolean, "verbose-tkinfo", "<true|false>", "Record file names in the tool note. -g does so by default.").or("false"),
        hidden(Text, "cuda-api-version", "<major.minor>", "The CUDA version that compiled code assumes; the major number must be the toolkit's."),
        hidden(Text, "nv-host", "<file name>", "Copy a file into the section .nv.host."),
        hidden(Text, "tool-name", "<name>", "Start messages with this name."),
        hidden(Integer, "device-stack-protector-frame-size-threshold", "<bytes>", "Give canaries only to frames at least this large."),
        hidden(Boolean, "fdcmpt", "", "Accepted with --uumn. nvlink was seen to ignore it too."),
        hidden(Boolean, "uumn", "", "Allows --fdcmpt. nvlink was seen to ignore it too."),
        hidden(Integer, "edbg", "<level>", "Above 0, list each module that is linked.").flags(INTERNAL),
        hidden(Boolean, "no-opt", "", "Lay out shared variables in the inputs' order, without overlaying them.").flags(INTERNAL),
        hidden(Boolean, "optimize-data-layout", "", "Sort and overlay shared variables. This is the default.").flags(INTERNAL),
        hidden(Boolean, "verbose-keep", "", "Print each compiler command and keep its files.").flags(INTERNAL),
        hidden(Boolean, "trap-into-debugger", "", "Make the command stop with SIGABRT on an internal error.").flags(INTERNAL),
        switch("link-as-tools-patch", "astoolspatch", "Refused: patches for NVIDIA's tools are not supported."),
        switch("nvvm-latest", "nvvm-latest", "Ask LTO for the newest optimiser. It needs the nvJitLink of CUDA 13.5."),
        switch("verbose2", "v2", "As --verbose, and list each module that is linked."),
    ];
    specs.into_iter().map(|spec| Spec { is_absent: ABSENT_OPTIONS.contains(&&*spec.long), ..spec }).collect()
}

/// The options that nvlink does not have. They have long names only and are not recorded in the output. One whose name
/// a driver's option has is called by [`PREFIX`] and that name.
#[rustfmt::skip]
pub fn own_options() -> Vec<Spec> {
    let specs = [
        integer("threads", "", "<count>", "Use at most this many threads. By default: the cores that the process may use, within a make jobserver's limit."),
        Spec::switch("time-phases", "", "Report how long each phase of the link took."),
        Spec::switch("no-notes", "", "Do not follow errors and warnings with explanations."),
        Spec::list("why-live", "", "<symbol>", "Print the chain that keeps a symbol in the output. Takes a mangled or a demangled name."),
        text("map", "", "<file name>", "Write a link map, or print it for '-'."),
        text("map-format", "", "<format>", "The form of the map. By default JSON for a name that ends in .json, else text.").keywords("text,json"),
        text("cuda-home", "", "<directory>", "The CUDA toolkit whose compilers are used, or that --shadow-toolkit mirrors."),
        text("ptxas", "", "<file name>", "The ptxas to run."),
        text("shadow-toolkit", "", "<directory>", "Do not link; make a toolkit of symbolic links in which nvlink is this program."),
        text("cuda-release", "", "<major.minor>", "Write what the nvlink of this CUDA release writes. By default the newest input decides.").keywords(Release::option_values()),
        text("cache-dir", "", "<directory>", "Keep the results of compiling PTX and LTO IR here, and reuse them. With --shadow-toolkit: for every link through it."),
        integer("cache-size", "", "<MiB>", "Prune the cache to this size; 2048 by default."),
        Spec::list("targets", "", "<target>", "Link for each of these, in place of --arch. It needs --fatbin or --host-object.").keywords(Arch::option_values()),
        text("fatbin", "", "<file name>", "Write a fatbin with the cubin of each target."),
        text("host-object", "", "<file name>", "Write the object that holds and registers that fatbin, as nvcc -dlink does. --cpu-arch names its CPU."),
        text("host-visibility", "", "<visibility>", "Of the host object's symbols.").keywords("default,hidden"),
        Spec::switch("compress-all", "", "Compress all the fatbin's cubins, as --debug and --compress-mode=size do, and not only those above 10 MB."),
        text("compress-mode", "", "<mode>", "How they are compressed, as with nvcc. With --slim: pack all the device code that stays.").keywords("default,speed,balance,size,none"),
        text("fatbin-ident", "", "<text>", "The identifier of the fatbin's entries."),
        Spec { takes_rest: true, ..Spec::switch("check", "", "Do not link; check the host link that the remaining arguments give: its files, its command line, or a finished program. Among them may be --gpu <gpus>, --json and -v.") },
        Spec::switch("thin-lto", "", "With LTO, optimise each module as a job of its own, for fast links after an edit. The code may differ from nvlink's. With --shadow-toolkit: for every link through it."),
        Spec { takes_rest: true, ..Spec::switch("host-link", "", "Run the command that the remaining arguments give, a link or a whole build. Each host link in it gets the device link that it needs. Our other options go before this one.") },
        Spec::switch("slim", "", "Make a smaller program: leave out the unlinked device code that no GPU can come to need. It goes with --host-link, or with --shadow-toolkit for every host link of its nvcc."),
        Spec { takes_rest: true, ..Spec::switch("size", "", "Do not link; show where the bytes of a file go and what would save most, or with two files, what grew. Among the remaining arguments may be --json, --top <count> and -v.") },
        Spec::switch("slim-programs", "", "As --slim, but shared libraries stay whole."),
        Spec::list("gpu", "", "<gpu>", "With --slim: keep only the device code that these GPUs use, as in sm_86,sm_90+. A + adds all later GPUs, present and future."),
        Spec::switch("drop-lto-ir", "", "With --slim: a shared library loses its LTO IR, as a program does."),
        Spec::list("keep-apart", "", "<library>", "With --host-link: never join this shared library's device link with another. It may be the output itself."),
        Spec::switch("defer-device-link", "", "With --host-link: a shared library gets no device link, and leaves that to the program."),
    ];
    specs.into_iter().map(|spec| Spec { yields_with: Some(PREFIX), ..spec }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An option's row in the Markdown table of `docs/options.md`.
    fn row(spec: &Spec) -> String {
        let usage = format!("--{} {}", spec.long, spec.placeholder);
        let short = if spec.short.is_empty() { String::new() } else { format!("`-{}`", spec.short) };
        let kind =
            [(HIDDEN, " *Hidden.*"), (INTERNAL, " *Internal.*")].into_iter().find(|(flag, _)| spec.flags & flag != 0);
        let cells = [
            format!("`{}`", usage.trim_end()),
            short,
            format!("{}{}", spec.help.replace('<', "\\<"), kind.unwrap_or_default().1),
        ];
        format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
    }

    #[test]
    fn documented_table_is_current() {
        const HEADING: &str = "| Option | Short | Effect |\n|---|---|---|\n";
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/options.md");
        let page = std::fs::read_to_string(path).unwrap();
        let mut specs = [nvlink_options(), own_options()];
        specs[0].sort_by_key(|spec| spec.long.to_lowercase());
        let rows: String = specs.iter().flatten().map(row).collect();
        // The table ends the page, so only the text before its heading is kept.
        let wanted = [page.split(HEADING).next().unwrap(), HEADING, &rows].concat();
        if std::env::var_os("UPDATE_DOCS").is_some() {
            return std::fs::write(path, wanted).unwrap();
        }
        assert!(page == wanted, "stale: run UPDATE_DOCS=1 cargo test --lib");
    }
}
