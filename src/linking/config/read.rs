//! Turns the parsed options into a [`Task`].

use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;

use super::checks::{Request, Target, check_host_link, check_request, check_system, check_values, refuse_any};
use super::values::Values;
use super::{
    CacheOptions, Compile, CompressMode, Config, CubinKind, Destination, DeviceLink, HostLink, HostScript, InMemory,
    Inputs, Outputs, ShadowRequest, Slim, Task, WholeStep,
};
use crate::foundations::diagnostics::{Policy, Problem, Report, Result, lossy};
use crate::foundations::options::{POSITIONAL, Parser};
use crate::foundations::sys::conventions;
use crate::foundations::sys::text::os_string;
use crate::foundations::target::{Arch, Release, TargetPrefix};

/// Each value of `--cpu-arch`, with its machine number in ELF.
const MACHINES: [(&str, u16); 6] =
    [("X86", 3), ("PPC64LE", 21), ("ARMv7", 40), ("X86_64", 62), ("AARCH64", 183), ("RISCV64", 243)];

/// The `--cpu-arch` of an ELF machine.
pub fn cpu_name(machine: u16) -> &'static str {
    MACHINES.iter().find(|&&(_, number)| number == machine).map_or("unknown", |&(name, _)| name)
}

/// The release that `--cuda-release` names.
pub fn named_release(parser: &Parser) -> Option<Release> {
    Release::parse(&Values(parser).text("cuda-release")?)
}

/// Returns the task that the options ask for. It checks them against each other, in nvlink's order, and sets how
/// `report` treats messages. `presumed_release` may read inputs, so it is asked only if an option depends on it.
pub fn read(
    parser: &Parser,
    memory: InMemory,
    presumed_release: &dyn Fn() -> Option<Release>,
    report: &mut Report,
) -> Result<Task> {
    let values = Values(parser);
    if values.on("help") {
        return Ok(Task::Help);
    }
    if values.on("version") {
        return Ok(Task::Version);
    }
    check_system(&values)?;
    if let Some(directory) = values.os("shadow-toolkit") {
        return Ok(Task::ShadowToolkit(shadow_request(&values, directory)?));
    }
    if let Some(name) = values.os::<PathBuf>("tool-name") {
        report.policy.tool = name.file_stem().unwrap_or_default().to_string_lossy().into();
    }
    report.policy.target = if values.on("report-arch") { values.text("arch") } else { None };
    if values.on("check") {
        return Ok(Task::Check(arguments_of_check(&values)));
    }
    if values.on("size") {
        return Ok(Task::Size(followed_by_the_rest(&values, values.bytes(POSITIONAL))));
    }
    if values.on("host-link") {
        let targets = check_host_link(&values, memory)?;
        for &arch in &targets {
            check_values(&values, arch, presumed_release, report)?;
        }
        set_policy(&values, report);
        return Ok(Task::HostLink(host_link(&values, targets)?));
    }
    if let Some(slim) = Slim::read(&values)? {
        return Err(Problem::ConflictingOptions(slim.option(), "no --host-link or --shadow-toolkit").into());
    }
    refuse_any(&values, &["--keep-apart", "--defer-device-link"], "no --host-link")?;
    let has_files = values.given(POSITIONAL) || memory.inputs;
    if values.given("gen-host-linker-script") {
        if has_files {
            return Err(Problem::InputsWithHostScript.into());
        }
        set_policy(&values, report);
        return Ok(Task::HostScript(host_script(&values)));
    }
    link_task(&values, has_files, memory, presumed_release, report)
}

/// Checks the options of a device link, and returns the one link or the whole step that they ask for.
fn link_task(
    values: &Values,
    has_files: bool,
    memory: InMemory,
    presumed_release: &dyn Fn() -> Option<Release>,
    report: &mut Report,
) -> Result<Task> {
    // nvlink makes these checks before the options on warnings take effect.
    let Request { targets, cubin } = check_request(values, has_files, memory, report)?;
    set_policy(values, report);
    for target in &targets {
        check_values(values, target.arch, presumed_release, report)?;
    }
    let mut links =
        Vec::from_iter(targets.iter().map(|&Target { prefix, arch }| link_config(values, arch, prefix, cubin.clone())));
    Ok(if values.asks_for_whole_step() {
        Task::WholeStep(links, whole_step(values))
    } else {
        Task::Link(Box::new(links.remove(0)))
    })
}

fn shadow_request(values: &Values, directory: PathBuf) -> Result<ShadowRequest> {
    Ok(ShadowRequest {
        directory,
        cuda_home: values.os("cuda-home"),
        cache: values.os("cache-dir"),
        thin_lto: values.on("thin-lto"),
        slim: Slim::read(values)?,
    })
}

/// The arguments for `--check`'s own parser: the inputs and GPUs that stand before it, and all that follows it.
fn arguments_of_check(values: &Values) -> Vec<OsString> {
    let flags = [(POSITIONAL, ""), ("library-path", "-L"), ("library", "-l"), ("arch", "--gpu="), ("gpu", "--gpu=")];
    let mut words = Vec::new();
    for (name, flag) in flags {
        words.extend(values.bytes(name).iter().map(|value| [flag.as_bytes(), value].concat()));
    }
    followed_by_the_rest(values, words)
}

/// Adds `-v`, if it is given, and the arguments after the option that takes them all.
fn followed_by_the_rest(values: &Values, mut words: Vec<Vec<u8>>) -> Vec<OsString> {
    if values.on("verbose") {
        words.push(b"-v".into());
    }
    words.into_iter().chain(values.0.rest.iter().cloned()).map(os_string).collect()
}

fn host_link(values: &Values, targets: Vec<Arch>) -> Result<HostLink> {
    let parser = values.0;
    Ok(HostLink {
        command: parser.rest.iter().skip_while(|word| *word == b"--").cloned().map(os_string).collect(),
        targets,
        options: options_for_each_link(parser),
        slim: Slim::read(values)?,
        keep_apart: values.bytes("keep-apart").iter().map(|name| lossy(name)).collect(),
        defers_libraries: values.on("defer-device-link"),
        exports_entries: values.text("host-visibility").is_some_and(|visibility| visibility == "default"),
        cache: cache_options(values),
        verbose: values.on("verbose"),
        threads: values.threads(),
        cuda_home: values.os("cuda-home"),
    })
}

fn host_script(values: &Values) -> HostScript {
    HostScript {
        whole: values.text("gen-host-linker-script").is_some_and(|kind| kind == "lcs-abs"),
        output: values.os("output-file"),
        compiler: values.os("host-ccbin").unwrap_or_else(|| "gcc".into()),
        linker_options: values.list("host-linker-options"),
        shared: values.on("shared"),
        relocatable: values.on("relocatable-link"),
    }
}

fn cache_options(values: &Values) -> CacheOptions {
    CacheOptions { directory: values.os("cache-dir"), mebibytes: values.integer("cache-size").map(i64::unsigned_abs) }
}

/// Our name and our options as they were typed, without `--host-link`. An options file is replaced by its options.
fn options_for_each_link(parser: &Parser) -> Vec<OsString> {
    let left_out = ["host-link", "options-file"].map(|name| parser.index_of_wish(name));
    let typed = parser.typed.iter().filter(|typed| !left_out.contains(&Some(typed.entry))).map(|typed| &typed.word);
    [&parser.program_path].into_iter().chain(typed).cloned().map(os_string).collect()
}

/// Sets from the options whether `report` shows warnings and notes, and whether warnings are errors.
fn set_policy(values: &Values, report: &mut Report) {
    report.policy = Policy {
        warnings_are_errors: values.on("warning-as-error"),
        // In nvlink it is --disable-infos that hides warnings; -w hides nothing.
        warnings: !values.on("disable-infos"),
        notes: !values.on("no-notes") && !values.on("disable-warnings"),
        ..report.policy.clone()
    };
}

/// The links and the whole step that `--host-link` needs: what the options say, amended by what is `wanted`. By default
/// the object's symbols are hidden, so no other library's modules can be bound to them.
pub fn device_link(parser: &Parser, wanted: &DeviceLink) -> (Vec<Config>, WholeStep) {
    let values = Values(parser);
    let link = |&arch: &Arch| {
        let mut config = link_config(&values, arch, TargetPrefix::Machine, None);
        config.compile.lto |= wanted.lto_targets.contains(&arch);
        config.debug |= wanted.debug && !values.on("suppress-debug-info");
        config.debug_requested |= wanted.debug;
        config.use_host_info &= !wanted.keeps_kernels;
        config.inputs.host_machine = Some(wanted.machine);
        config.inputs.keep_system_libraries |= wanted.keeps_runtime;
        config.inputs.skips_covered_modules = true;
        config.inputs.records_digests = true;
        config.inputs.library_paths.extend_from_slice(&wanted.library_paths);
        config.outputs.libraries = wanted.libraries.clone();
        config
    };
    let mut whole_step = whole_step(&values);
    whole_step.host_object = Some(wanted.object.clone());
    whole_step.hides_symbols |= !values.given("host-visibility") && !wanted.awaits_library;
    whole_step.draws_in_members = false;
    whole_step.registers_by_table = wanted.registers_by_table;
    whole_step.compresses_all |= wanted.debug;
    if wanted.is_packed_later {
        whole_step.compression = None;
    }
    (wanted.targets.iter().map(link).collect(), whole_step)
}

/// The settings for a quick compile of one module, which keeps all that it defines. The user's options say where the
/// tools are.
pub fn for_outline(parser: &Parser, arch: Arch, is_lto: bool, library_paths: &[PathBuf]) -> Config {
    let mut config = link_config(&Values(parser), arch, TargetPrefix::Machine, None);
    config.compile = Compile {
        lto: is_lto,
        force_partial: true,
        force_whole: false,
        ptxas_options: vec!["-O0".into()],
        keep_files: false,
        ..config.compile
    };
    config.use_host_info = false;
    config.kernels_used.clear();
    config.variables_used.clear();
    config.inputs.library_paths.extend_from_slice(library_paths);
    config
}

fn whole_step(values: &Values) -> WholeStep {
    let mode = values.text("compress-mode");
    WholeStep {
        fatbin: values.os("fatbin"),
        host_object: values.os("host-object"),
        compression: CompressMode::named(mode.as_deref().unwrap_or("default")),
        compresses_all: values.on("compress-all") || values.on("debug") || mode.as_deref() == Some("size"),
        ident: values.bytes("fatbin-ident").pop().unwrap_or_default(),
        hides_symbols: values.text("host-visibility").is_some_and(|visibility| visibility == "hidden"),
        draws_in_members: true,
        registers_by_table: false,
    }
}

/// The settings that the options give a link for one target, whose output is `cubin`.
fn link_config(values: &Values, arch: Arch, prefix: TargetPrefix, cubin: Option<PathBuf>) -> Config {
    let parser = values.0;
    let relocatable = values.on("relocatable-link");
    let debug = values.on("debug") && !values.on("suppress-debug-info");
    let verbose_note = values.integer("verbose-tkinfo").map_or(values.on("debug"), |value| value == 1);
    let mut files: Vec<PathBuf> = values.list(POSITIONAL);
    // On some systems a library that is named like a file is searched for, after those of `-l`.
    let searched = Vec::from_iter(files.extract_if(.., |file| conventions::is_searched_for(file)).map(OsString::from));
    Config {
        nvlink_arguments: nvlink_arguments(parser),
        program_path: os_string(parser.program_path.clone()).into(),
        arch,
        virtual_target: prefix == TargetPrefix::Virtual,
        release: named_release(parser),
        kind: if relocatable { CubinKind::Relocatable } else { CubinKind::Executable },
        inputs: inputs(values, files, &searched),
        outputs: outputs(values, cubin),
        compile: compile(values),
        debug,
        debug_requested: values.on("debug"),
        preserve_relocations: values.on("preserve-relocs"),
        force_rela: values.on("force-rela"),
        allow_undefined_globals: values.on("allow-undefined-globals"),
        reserve_null_pointer: values.on("reserve-null-pointer") && !values.on("dont-reserve-null-pointer"),
        reserve_system_shared: !values.on("disable-smem-reservation"),
        extended_shared: values.on("enable-extended-smem"),
        optimize_layout: !values.on("no-opt"),
        use_host_info: !values.on("ignore-host-info") && !relocatable && !values.names_used_symbols(),
        ignore_host_info: values.on("ignore-host-info") || relocatable,
        kernels_used: values.bytes("kernels-used"),
        variables_used: values.bytes("variables-used"),
        warn_missing_arch: !values.on("suppress-arch-warning"),
        warn_unknown_stack: !values.on("suppress-stack-size-warning"),
        verbose: values.on("verbose") || values.on("verbose2"),
        list_modules: values.on("verbose2") || values.integer("edbg").is_some_and(|level| level > 0),
        time_phases: values.on("time-phases"),
        threads: values.threads(),
        recorded_options: recorded_options(values, arch, &searched, verbose_note),
        verbose_note,
    }
}

fn inputs(values: &Values, files: Vec<PathBuf>, searched: &[OsString]) -> Inputs {
    let cpu = values.text("cpu-arch");
    Inputs {
        files,
        options_files: values.0.files.iter().map(|name| os_string(name.clone()).into()).collect(),
        libraries: [&values.list("library"), searched].concat(),
        library_paths: values.list("library-path"),
        host_machine: MACHINES.iter().find(|(name, _)| cpu.as_deref() == Some(name)).map(|&(_, machine)| machine),
        keep_system_libraries: values.on("keep-system-libraries"),
        skips_covered_modules: values.given("register-link-binaries") || values.given("host-object"),
        records_digests: values.given("host-object"),
        borrows_code: false,
        host_section: values.os("nv-host"),
        unified_index: values.os("uidx-file"),
    }
}

/// The options as nvlink would record them in the cubin's note, without those that only we have. A target from
/// `--targets` is recorded as `-arch`. If `-l` is given, the `searched` libraries are added to its values.
fn recorded_options(values: &Values, arch: Arch, searched: &[OsString], verbose_note: bool) -> Vec<u8> {
    let parser = values.0;
    let arch_name = arch.to_string();
    let implied_arch =
        if values.given("arch") { None } else { parser.index_of_wish("arch").zip(Some(arch_name.as_str())) };
    let more_values = |index| {
        if Some(index) != parser.index_of_wish("library") {
            return Vec::new();
        }
        searched.iter().map(|name| name.as_encoded_bytes().into()).collect()
    };
    let nvlink_rows = nvlink_rows(parser);
    parser.recorded_options(verbose_note, implied_arch, more_values, |index| nvlink_rows.contains(&Some(index)))
}

/// The indices of the options that nvlink has too: from the first of its rows in the table to the first of our own.
fn nvlink_rows(parser: &Parser) -> Range<Option<usize>> {
    parser.index_of_wish("suppress-stack-size-warning")..parser.index_of_wish("threads")
}

/// The options that nvlink has too, as they were typed, without the target, options files and those that make files.
fn nvlink_arguments(parser: &Parser) -> Vec<OsString> {
    let nvlink_rows = nvlink_rows(parser);
    let left_out =
        ["arch", "output-file", "register-link-binaries", "dot-file", "time", "options-file", "verbose-keep"];
    let left_out = left_out.map(|name| parser.index_of_wish(name));
    let is_passed_on = |&index: &usize| nvlink_rows.contains(&Some(index)) && !left_out.contains(&Some(index));

    parser.typed.iter().filter(|typed| is_passed_on(&typed.entry)).map(|typed| os_string(typed.word.clone())).collect()
}

fn outputs(values: &Values, cubin: Option<PathBuf>) -> Outputs {
    let destination = |name| {
        let path: PathBuf = values.os(name)?;
        Some(if path.as_os_str() == "-" { Destination::Stdout } else { Destination::File(path) })
    };
    let map_is_named_json =
        values.os::<PathBuf>("map").is_some_and(|path| path.extension().is_some_and(|end| end == "json"));
    Outputs {
        cubin,
        registration: values.os("register-link-binaries"),
        dot: values.os("dot-file"),
        times: destination("time"),
        map: destination("map"),
        map_as_json: values.text("map-format").map_or(map_is_named_json, |format| format == "json"),
        libraries: Vec::new(),
        dump_call_graph: values.on("dump-callgraph") || values.on("dump-callgraph-no-demangle"),
        why_live: values.bytes("why-live"),
    }
}

fn compile(values: &Values) -> Compile {
    Compile {
        lto: values.asks_for_lto(),
        thin_lto: values.on("thin-lto"),
        force_partial: values.forces_partial_lto(),
        force_whole: values.on("force-whole-lto"),
        emit_ptx: values.on("emit-ptx"),
        nvvm_path: values.os("nvvmpath"),
        nvvm_latest: values.on("nvvm-latest"),
        cuda_home: values.os("cuda-home"),
        ptxas: values.os("ptxas"),
        ptxas_options: values.list("Xptxas"),
        nvvm_options: values.list("Xnvvm"),
        max_registers: values.integer("maxrregcount").filter(|&count| count > 0),
        fast_compile: values.text("Ofast-compile").filter(|level| level != "0"),
        split: values.integer("split-compile").filter(|&threads| threads != 1),
        split_extended: values.integer("split-compile-extended").filter(|&threads| threads != 1),
        stack_protector: values.integer("device-stack-protector").map(|value| value == 1),
        stack_protector_threshold: values.integer("device-stack-protector-frame-size-threshold"),
        api_version: values.text("cuda-api-version"),
        keep_files: values.on("verbose-keep"),
        cache: cache_options(values),
    }
}
