//! The checks of the options against each other, in nvlink's order.

use std::path::PathBuf;

use super::values::Values;
use crate::diagnostics::{Problem, Report, Result};
use crate::target::{Arch, Release, Stage};

/// The target and the output of a link.
pub fn check_request(
    values: &Values,
    target: String,
    has_files: bool,
    report: &mut Report,
) -> Result<(Stage, Arch, PathBuf)> {
    let (stage, arch) = Arch::parse(&target).ok_or(Problem::MissingArch)?;
    if stage == Stage::Lto {
        return Err(Problem::LtoTarget(target).into());
    }
    if !has_files {
        return Err(Problem::NoInputs.into());
    }
    let cubin = values.os("output-file").ok_or(Problem::NoOutput)?;
    cross_check(values, report)?;
    Ok((stage, arch, cubin))
}

fn conflict(happens: bool, first: &'static str, second: &'static str) -> Result<()> {
    if happens { Err(Problem::ConflictingOptions(first, second).into()) } else { Ok(()) }
}

fn cross_check(values: &Values, report: &mut Report) -> Result<()> {
    let both = |first, second| values.on(first) && values.on(second);
    conflict(both("no-opt", "optimize-data-layout"), "-no-opt", "-optimize-data-layout")?;
    conflict(values.on("suppress-debug-info") && !values.on("debug"), "-suppress-debug-info", "no -g")?;
    conflict(both("dump-callgraph", "dump-callgraph-no-demangle"), "-dump-callgraph", "-dump-callgraph-no-demangle")?;
    conflict(both("use-host-info", "ignore-host-info"), "-use-host-info", "-ignore-host-info")?;
    if values.on("use-host-info") && values.names_used_symbols() {
        report.info(Problem::HostInfoOverridden);
    }
    if values.on("link-time-opt") || values.on("dlto") {
        if !values.given("nvvmpath") {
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
    if values.on("preserve-relocs") && arch.preserves_relocations_in_part() {
        report.warn(Problem::PreserveRelocations(values.text("arch").unwrap_or_default()), Vec::new);
    }
    if values.on("fdcmpt") && !values.on("uumn") {
        return Err(Problem::Options(crate::options::ParseError::UnknownOption("-fdcmpt".into())).into());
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
    let (major, minor) = version.split_once('.').ok_or(Problem::ApiVersionSyntax)?;
    match major.trim_start().parse::<u32>() {
        _ if !minor.starts_with(|c: char| c.is_ascii_digit()) => Err(Problem::ApiVersionSyntax),
        Ok(major) if major == u32::from(presumed_release().unwrap_or(Release::DEFAULT).major()) => Ok(()),
        Ok(_) => Err(Problem::ApiVersionMajor),
        Err(_) => Err(Problem::ApiVersionSyntax),
    }
}
