//! The checks of the options against each other, in nvlink's order.

use std::path::PathBuf;

use super::InMemory;
use super::values::Values;
use crate::foundations::diagnostics::{Problem, Report, Result};
use crate::foundations::options::{POSITIONAL, ParseError};
use crate::foundations::sys::conventions;
use crate::foundations::target::{Arch, Release, TargetName, TargetPrefix};

#[derive(Clone, Copy, PartialEq)]
pub struct Target {
    pub prefix: TargetPrefix,
    pub arch: Arch,
}

/// What a link is to make.
pub struct Request {
    pub targets: Vec<Target>,
    /// `None` if only a fatbin is to hold it.
    pub cubin: Option<PathBuf>,
}

const OPTIONS_FOR_HOST_LINKS: [&str; 8] = [
    "--slim",
    "--slim-programs",
    "--host-link",
    "--check",
    "--size",
    "--host-object",
    "--keep-apart",
    "--defer-device-link",
];

/// Refuses what this system does not have.
pub fn check_system(values: &Values) -> Result<()> {
    if !conventions::KNOWS_HOST_LINKS
        && let Some(option) = values.first_given(&OPTIONS_FOR_HOST_LINKS)
    {
        return Err(Problem::LinuxOnly(option).into());
    }
    Ok(())
}

/// Checks that a link has targets, inputs and an output, and that its options go together. Returns the targets without
/// repeats, and the name of the cubin.
pub fn check_request(values: &Values, has_files: bool, memory: InMemory, report: &mut Report) -> Result<Request> {
    let mut targets = Vec::new();
    for name in values.targets() {
        let TargetName { prefix, arch } = Arch::parse(&name).ok_or(Problem::MissingArch)?;
        if prefix == TargetPrefix::Lto {
            return Err(Problem::LtoTarget(name).into());
        }
        let target = Target { prefix, arch };
        if !targets.contains(&target) {
            targets.push(target);
        }
    }
    if targets.is_empty() {
        return Err(Problem::MissingArch.into());
    }
    if !has_files {
        return Err(Problem::NoInputs.into());
    }
    let cubin = match values.os("output-file") {
        Some(named) => Some(named),
        None if values.asks_for_whole_step() => None,
        None if memory.outputs => Some(PathBuf::new()),
        None => return Err(Problem::NoOutput.into()),
    };
    check_whole_step(values, targets.len())?;
    cross_check(values, memory, report)?;
    Ok(Request { targets, cubin })
}

/// Checks the options of `--host-link`, and returns the targets that they name.
pub fn check_host_link(values: &Values, memory: InMemory) -> Result<Vec<Arch>> {
    // The rest of the command line must hold a command, not just `--`.
    if values.0.rest.iter().all(|word| word == b"--") {
        return Err(Problem::Options(ParseError::MissingValue("--host-link".into())).into());
    }
    refuse_if(values.given(POSITIONAL) || values.given("library"), "--host-link", "inputs before it")?;
    refuse_if(memory.is_used(), "--host-link", "inputs or outputs in memory")?;
    let of_other_links = ["--output-file", "--host-object", "--relocatable-link", "--emit-ptx", "--dot-file"];
    if let Some(option) = values.first_given(&of_other_links) {
        return Err(Problem::ConflictingOptions("--host-link", option).into());
    }
    let mut targets = Vec::new();
    for name in values.targets() {
        let Some(TargetName { prefix: TargetPrefix::Machine, arch }) = Arch::parse(&name) else {
            let note = "--host-link makes machine code, so name sm_ targets";
            return Err(Problem::InvalidArgument("--targets").with_note(note));
        };
        if !targets.contains(&arch) {
            targets.push(arch);
        }
    }
    Ok(targets)
}

/// Refuses the options of the whole step in a link that is none, and those that a whole step cannot take.
fn check_whole_step(values: &Values, target_count: usize) -> Result<()> {
    refuse_if(values.given("targets") && values.given("arch"), "--targets", "--arch")?;
    if !values.asks_for_whole_step() {
        let options = ["--targets", "--compress-mode", "--compress-all", "--fatbin-ident", "--host-visibility"];
        return refuse_any(values, &options, "no --fatbin or --host-object");
    }
    refuse_any(values, &["--relocatable-link", "--emit-ptx"], "--fatbin or --host-object")?;
    if target_count > 1 {
        refuse_any(values, &["--output-file", "--dot-file"], "several --targets")?;
    }
    Ok(())
}

/// Refuses the first of `options` that is given, as one that does not go with the `circumstance`.
pub fn refuse_any(values: &Values, options: &[&'static str], circumstance: &'static str) -> Result<()> {
    match values.first_given(options) {
        Some(option) => Err(Problem::ConflictingOptions(option, circumstance).into()),
        None => Ok(()),
    }
}

/// Fails with a conflict between `first` and `second` if `happens` is true.
fn refuse_if(happens: bool, first: &'static str, second: &'static str) -> Result<()> {
    if happens { Err(Problem::ConflictingOptions(first, second).into()) } else { Ok(()) }
}

/// Refuses the options that contradict each other, and checks those of LTO.
fn cross_check(values: &Values, memory: InMemory, report: &mut Report) -> Result<()> {
    let both = |first, second| values.on(first) && values.on(second);
    refuse_if(both("no-opt", "optimize-data-layout"), "-no-opt", "-optimize-data-layout")?;
    refuse_if(values.on("suppress-debug-info") && !values.on("debug"), "-suppress-debug-info", "no -g")?;
    refuse_if(both("dump-callgraph", "dump-callgraph-no-demangle"), "-dump-callgraph", "-dump-callgraph-no-demangle")?;
    refuse_if(both("use-host-info", "ignore-host-info"), "-use-host-info", "-ignore-host-info")?;
    if values.on("use-host-info") && values.names_used_symbols() {
        report.info(Problem::HostInfoOverridden);
    }
    if values.asks_for_lto() { check_lto_options(values, memory, report) } else { refuse_lto_options(values) }
}

/// Checks the options of a link with LTO: it needs `--nvvmpath` unless it is in memory, and the rest must be valid.
fn check_lto_options(values: &Values, memory: InMemory, report: &mut Report) -> Result<()> {
    if !values.given("nvvmpath") && !memory.is_used() {
        return Err(Problem::NoNvvmPath.into());
    }
    refuse_if(values.forces_partial_lto() && values.on("force-whole-lto"), "-force-partial-lto", "-force-whole-lto")?;
    if values.on("emit-ptx") && values.integer("split-compile-extended").is_some_and(|threads| threads != 1) {
        report.info(Problem::SplitWithPtx);
    }
    if values.text("Ofast-compile").is_some_and(|level| !["0", "min", "mid", "max"].contains(&level.as_str())) {
        return Err(Problem::InvalidArgument("--Ofast-compile").into());
    }
    Ok(())
}

/// Refuses the options that need `-dlto`, in a link without it.
fn refuse_lto_options(values: &Values) -> Result<()> {
    refuse_if(values.on("force-partial-lto"), "-force-partial-lto", "no -dlto")?;
    refuse_if(values.on("force-whole-lto"), "-force-whole-lto", "no -dlto")?;
    refuse_if(values.on("emit-ptx"), "-emit-ptx", "no -dlto")?;
    refuse_if(values.given("Ofast-compile"), "--Ofast-compile", "no -dlto")
}

/// Checks the values of single options, for a link for `arch`.
pub fn check_values(
    values: &Values,
    arch: Arch,
    presumed_release: &dyn Fn() -> Option<Release>,
    report: &mut Report,
) -> Result<()> {
    if values.on("preserve-relocs") && arch.has_sass_mode() {
        report.warn(Problem::PreserveRelocations(values.text("arch").unwrap_or_else(|| arch.to_string())), Vec::new);
    }
    if values.on("fdcmpt") && !values.on("uumn") {
        return Err(Problem::Options(ParseError::UnknownOption("-fdcmpt".into())).into());
    }
    if let Some(version) = values.text("cuda-api-version") {
        check_api_version(&version, presumed_release)?;
    }
    // nvlink passes these on in at most three characters.
    for (name, spelling, least) in [
        ("maxrregcount", "-maxrregcount", i64::MIN),
        ("device-stack-protector-frame-size-threshold", "--device-stack-protector-frame-size-threshold", -99),
        ("split-compile", "-split-compile", -99),
    ] {
        if values.integer(name).is_some_and(|value| !(least..=999).contains(&value)) {
            return Err(Problem::InvalidArgument(spelling).into());
        }
    }
    for spelling in ["--threads", "--cache-size"] {
        if values.integer(spelling.trim_start_matches('-')).is_some_and(|amount| amount < 0) {
            return Err(Problem::InvalidArgument(spelling).into());
        }
    }
    if values.on("link-as-tools-patch") {
        return Err(Problem::Refused("--link-as-tools-patch", "patches for NVIDIA's tools").into());
    }
    Ok(())
}

/// Refuses a `--cuda-api-version` that is malformed, or of another major release than the link's.
fn check_api_version(
    version: &str,
    presumed_release: &dyn Fn() -> Option<Release>,
) -> std::result::Result<(), Problem> {
    let asked = ApiVersion::parse(version).ok_or(Problem::ApiVersionSyntax)?;
    let is_toolkits = asked.major == u32::from(presumed_release().unwrap_or(Release::DEFAULT).major());
    if is_toolkits { Ok(()) } else { Err(Problem::ApiVersionMajor) }
}

/// The value of `--cuda-api-version`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ApiVersion {
    pub major: u32,
    pub minor: u32,
}

impl ApiVersion {
    /// Reads `major.minor`. As in nvlink, anything may follow the minor number.
    pub fn parse(text: &str) -> Option<Self> {
        let (major, rest) = text.split_once('.')?;
        let minor = rest.split(|c: char| !c.is_ascii_digit()).next().filter(|digits| !digits.is_empty())?;
        Some(ApiVersion { major: major.trim_start().parse().ok()?, minor: minor.parse().unwrap_or(u32::MAX) })
    }
}
