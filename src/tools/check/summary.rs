//! The verdict of a check, as text or as JSON.

use std::collections::BTreeSet;

use serde_json::json;

use super::examined::Examined;
use super::finding::{Asker, Finding};
use super::gpus;
use crate::foundations::diagnostics::{counted, listed, lossy, printable};
use crate::linking::explain::list;
use crate::linking::input::fatbin::Code;
use crate::linking::input::origin;
use crate::tools::host_files::file::{File, source_of};
use crate::tools::host_files::{HeldModule, HostFiles};

/// Raised only when a reader of the old form would misread the new one.
const VERSION: u32 = 1;

fn device_links<'l, 'a>(host_files: &'l HostFiles<'a>) -> impl Iterator<Item = &'l File<'a>> {
    host_files.used.iter().filter(|file| !file.covered.is_empty())
}

/// The distinct words, sorted, with commas between them.
fn joined(words: impl Iterator<Item = String>) -> String {
    Vec::from_iter(words.collect::<BTreeSet<_>>()).join(", ")
}

/// The remark on what `--slim` has taken from a module, if anything.
fn slimmed(HeldModule { module, .. }: HeldModule) -> String {
    if module.dropped.is_empty() {
        String::new()
    } else {
        format!("; --slim has removed its unlinked {}", list(&module.dropped))
    }
}

/// The verdict in one line. If `is_verbose`, a line for each module and for each thing not examined comes first.
pub fn text(&Examined { host_files, gpu, .. }: &Examined, findings: &[Finding], is_verbose: bool) -> String {
    let mut text = String::new();
    if is_verbose {
        for held in host_files.modules() {
            text += &format!("{}: {}{}\n", held.name(), list(&held.module.codes()), slimmed(held));
        }
        for name in &host_files.not_examined {
            text += &format!("not examined: {name}\n");
        }
    }
    text += &if findings.is_empty() { "ok".into() } else { counted(findings.len(), "problem") };
    text += &format!(": {} of device code", counted(host_files.modules().count(), "module"));
    let codes: Vec<Code> = host_files.modules().flat_map(|held| held.module.codes()).collect();
    if !codes.is_empty() {
        text += &format!(" ({})", list(&codes));
    }
    let targets = joined(device_links(host_files).flat_map(gpus::targets).map(|target| target.to_string()));
    if !targets.is_empty() {
        let linkers = joined(device_links(host_files).flat_map(File::linkers));
        text += &format!(
            ", device-linked for {targets} by {}",
            if linkers.is_empty() { "a linker that left no name" } else { &linkers }
        );
    }
    let slimmed_count = host_files.modules().filter(|held| !held.module.dropped.is_empty()).count();
    if slimmed_count > 0 {
        text += &format!("; {slimmed_count} slimmed");
    }
    if !host_files.not_examined.is_empty() {
        text += &format!("; not examined: {}", listed(&host_files.not_examined));
    } else if let Some(gpu) = gpu
        && findings.is_empty()
        && !codes.is_empty()
    {
        text += &format!("; it runs on {gpu}");
    }
    printable(&text) + "\n"
}

/// The verdict as JSON, with each module, device link and finding.
pub fn json<'l, 'a>(
    &Examined { host_files, ref coverage, gpu, .. }: &Examined<'l, 'a>,
    findings: &[Finding],
) -> String {
    let module = |held: HeldModule<'l, 'a>| {
        json!({
            "file": held.file.name,
            "source": held.module.id.and_then(source_of),
            "id": held.module.id.map(lossy),
            "code": Vec::from_iter(held.module.codes().iter().map(Code::to_string)),
            "release": origin::of_fatbin(&held.module.entries).map(|release| release.to_string()),
            "device_link": coverage.of(held).map(|file| &file.name),
            "runs": gpu.map(|gpu| gpus::first_without_code(held, coverage, gpu).is_none()),
            "slimmed": Vec::from_iter(held.module.dropped.iter().map(Code::to_string)),
        })
    };
    let device_link = |file: &File| {
        let targets: BTreeSet<_> = gpus::targets(file).iter().map(ToString::to_string).collect();
        json!({"file": file.name, "targets": targets, "linkers": BTreeSet::from_iter(file.linkers())})
    };
    let finding = |Finding { problem, modules, cause, nvcc, cmake, host_link, .. }: &Finding| {
        json!({
            "code": problem.code(), "message": problem.to_string(), "modules": modules,
            "cause": cause, "nvcc": nvcc, "cmake": cmake,
            "host_link": host_link.as_ref().map(|cure| cure.text(Asker::Check)),
        })
    };
    let report = json!({
        "format": "nvlink-rs-check",
        "version": VERSION,
        "ok": findings.is_empty(),
        "modules": Vec::from_iter(host_files.modules().map(module)),
        "device_links": Vec::from_iter(device_links(host_files).map(device_link)),
        "findings": Vec::from_iter(findings.iter().map(finding)),
        "not_examined": host_files.not_examined,
    });
    format!("{report:#}\n")
}
