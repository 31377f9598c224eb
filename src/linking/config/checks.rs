//! The checks of the options against each other, in nvlink's order.

use std::path::PathBuf;

use super::InMemory;
use super::values::Values;
use crate::foundations::diagnostics::{Problem, Report, Result};
use crate::foundations::sys::conventions;
use crate::foundations::target::{Arch, Release, TargetPrefix};

type Target = (TargetPrefix, Arch);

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
        && let Some(option) = OPTIONS_FOR_HOST_LINKS.into_iter().find(|option| values.given(&option[2..]))
    {
        return Err(Problem::LinuxOnly(option).into());
    }
    Ok(())
}

/// The targets and the output of a link.
pub fn check_request(
    values: &Values,
    has_files: bool,
    memory: InMemory,
    report: &mut Report,
) -> Result<(Vec<Target>, Option<PathBuf>)> {
    let mut targets = Vec::new();
    for name in values.targets() {
        match Arch::parse(&name).ok_or(Problem::MissingArch)? {
            (TargetPrefix::Lto, _) => return Err(Problem::LtoTarget(name).into()),
            target if targets.contains(&target) => {}
            target => targets.push(target),
        }
    }
    if targets.is_empty() {
        return Err(Problem::MissingArch.into());
    }
    if !has_files {
        return Err(Problem::NoInputs.into());
    }
    let cubin = match values.os("output-file") {
        None if values.asks_for_whole_step() => None,
        named => Some(named.or_else(|| memory.outputs.then(PathBuf::new)).ok_or(Problem::NoOutput)?),
    };
    check_whole_step(values, targets.len())?;
    cross_check(values, memory, report)?;
    Ok((targets, cubin))
}

/// The targets that `--host-link` is given.
pub fn check_host_link(values: &Values, memory: InMemory) -> Result<Vec<Arch>> {
    if values.0.rest.iter().all(|word| word == b"--") {
        return Err(
            Problem::Options(crate::foundations::options::ParseError::MissingValue("--host-link".into())).into()
        );
    }
    conflict(
        values.given(crate::foundations::options::POSITIONAL) || values.given("library"),
        "--host-link",
        "inputs before it",
    )?;
    conflict(memory.inputs || memory.outputs, "--host-link", "inputs or outputs in memory")?;
    let of_other_links = ["--output-file", "--host-object", "--relocatable-link", "--emit-ptx", "--dot-file"];
    of_other_links.into_iter().try_for_each(|name| conflict(values.given(&name[2..]), "--host-link", name))?;
    let mut targets = Vec::new();
    for name in values.targets() {
        let (_, arch) = Arch::parse(&name).filter(|&(prefix, _)| prefix == TargetPrefix::Machine).ok_or_else(|| {
            Problem::InvalidArgument("--targets").with_note("--host-link makes machine code, so name sm_ targets")
        })?;
        targets.extend((!targets.contains(&arch)).then_some(arch));
    }
    Ok(targets)
}

fn check_whole_step(values: &Values, target_count: usize) -> Result<()> {
    conflict(values.given("targets") && values.given("arch"), "--targets", "--arch")?;
    if !values.asks_for_whole_step() {
        let options = ["--targets", "--compress-mode", "--compress-all", "--fatbin-ident", "--host-visibility"];
        return options
            .into_iter()
            .try_for_each(|name| conflict(values.given(&name[2..]), name, "no --fatbin or --host-object"));
    }
    for name in ["--relocatable-link", "--emit-ptx"] {
        conflict(values.given(&name[2..]), name, "--fatbin or --host-object")?;
    }
    let of_one_target = ["--output-file", "--dot-file"];
    of_one_target
        .into_iter()
        .try_for_each(|name| conflict(target_count > 1 && values.given(&name[2..]), name, "several --targets"))
}

fn conflict(happens: bool, first: &'static str, second: &'static str) -> Result<()> {
    if happens { Err(Problem::ConflictingOptions(first, second).into()) } else { Ok(()) }
}

fn cross_check(values: &Values, memory: InMemory, report: &mut Report) -> Result<()> {
    let both = |first, second| values.on(first) && values.on(second);
    conflict(both("no-opt", "optimize-data-layout"), "-no-opt", "-optimize-data-layout")?;
    conflict(values.on("suppress-debug-info") && !values.on("debug"), "-suppress-debug-info", "no -g")?;
    conflict(both("dump-callgraph", "dump-callgraph-no-demangle"), "-dump-callgraph", "-dump-callgraph-no-demangle")?;
    conflict(both("use-host-info", "ignore-host-info"), "-use-host-info", "-ignore-host-info")?;
    if values.on("use-host-info") && values.names_used_symbols() {
        report.info(Problem::HostInfoOverridden);
    }
    if values.on("link-time-opt") || values.on("dlto") {
        if !values.given("nvvmpath") && !memory.inputs && !memory.outputs {
            return Err(Problem::NoNvvmPath.into());
        }
        let partial = values.on("force-partial-lto") || values.on("relocatable-link");
        conflict(partial && values.on("force-whole-lto"), "-force-partial-lto", "-force-whole-lto")?;
        if values.on("emit-ptx") && values.integer("split-compile-extended").is_some_and(|threads| threads != 1) {
            report.info(Problem::SplitWithPtx);
        }
        if values.text("Ofast-compile").is_some_and(|level| !["0", "min", "mid", "max"].contains(&level.as_str())) {
            return Err(Problem::InvalidArgument("--Ofast-compile").into());
        }
    } else {
        conflict(values.on("force-partial-lto"), "-force-partial-lto", "no -dlto")?;
        conflict(values.on("force-whole-lto"), "-force-whole-lto", "no -dlto")?;
        conflict(values.on("emit-ptx"), "-emit-ptx", "no -dlto")?;
        conflict(values.given("Ofast-compile"), "--Ofast-compile", "no -dlto")?;
    }
    Ok(())
}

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
        return Err(Problem::Options(crate::foundations::options::ParseError::UnknownOption("-fdcmpt".into())).into());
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
        if values.integer(&spelling[2..]).is_some_and(|amount| amount < 0) {
            return Err(Problem::InvalidArgument(spelling).into());
        }
    }
    if values.on("link-as-tools-patch") {
        return Err(Problem::Refused("--link-as-tools-patch", "patches for NVIDIA's tools").into());
    }
    Ok(())
}

fn check_api_version(
    version: &str,
    presumed_release: &dyn Fn() -> Option<Release>,
) -> std::result::Result<(), Problem> {
    let (major, _) = api_version(version).ok_or(Problem::ApiVersionSyntax)?;
    let is_toolkits = major == u32::from(presumed_release().unwrap_or(Release::DEFAULT).major());
    is_toolkits.then_some(()).ok_or(Problem::ApiVersionMajor)
}

/// As in nvlink, anything may follow the minor number.
pub fn api_version(text: &str) -> Option<(u32, u32)> {
    let (major, rest) = text.split_once('.')?;
    let minor = rest.split(|c: char| !c.is_ascii_digit()).next().filter(|digits| !digits.is_empty())?;
    Some((major.trim_start().parse().ok()?, minor.parse().unwrap_or(u32::MAX)))
}
