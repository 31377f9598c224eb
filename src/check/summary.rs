//! The verdict of a check, as text or as JSON.

use std::collections::BTreeSet;

use serde_json::json;

use super::command::Command;
use super::file::{File, source_of};
use super::findings::{Coverage, Finding, Placed, modules};
use super::gather::Link;
use super::gpus;
use crate::diagnostics::{counted, lossy};
use crate::explain::list;
use crate::input::fatbin::Code;
use crate::input::origin;

/// Raised only when a reader of the old form would misread the new one.
const VERSION: u32 = 1;

fn device_links<'l, 'a>(link: &'l Link<'a>) -> impl Iterator<Item = &'l File<'a>> {
    link.files.iter().filter(|file| !file.covered.is_empty())
}

fn joined(words: impl Iterator<Item = String>) -> String {
    Vec::from_iter(words.collect::<BTreeSet<_>>()).join(", ")
}

pub fn text(command: &Command, link: &Link, findings: &[Finding]) -> String {
    let mut text = String::new();
    if command.is_verbose {
        text.extend(modules(link).map(|placed| format!("{}: {}\n", placed.name(), list(&placed.module.codes()))));
        text.extend(link.not_found.iter().map(|name| format!("not examined: {name}\n")));
    }
    text += &if findings.is_empty() { "ok".into() } else { counted(findings.len(), "problem") };
    text += &format!(": {} of device code", counted(modules(link).count(), "module"));
    let codes: Vec<Code> = modules(link).flat_map(|placed| placed.module.codes()).collect();
    if !codes.is_empty() {
        text += &format!(" ({})", list(&codes));
    }
    let targets = joined(device_links(link).flat_map(gpus::targets).map(|target| target.to_string()));
    if !targets.is_empty() {
        let linkers = joined(device_links(link).flat_map(File::linkers));
        text += &format!(
            ", device-linked for {targets} by {}",
            if linkers.is_empty() { "a linker that left no name" } else { &linkers }
        );
    }
    if let Some(gpu) = command.gpu.filter(|_| findings.is_empty()) {
        text += &format!("; it runs on sm_{}", gpu.sm);
    }
    text + "\n"
}

pub fn json(command: &Command, link: &Link, findings: &[Finding]) -> String {
    let coverage = Coverage::new(&link.files);
    let module = |placed: Placed| {
        json!({
            "file": placed.file.name,
            "source": placed.module.id.and_then(source_of),
            "id": placed.module.id.map(lossy),
            "code": Vec::from_iter(placed.module.codes().iter().map(Code::to_string)),
            "release": origin::of_fatbin(&placed.module.entries).map(|release| release.to_string()),
            "device_link": coverage.of(placed).map(|file| &file.name),
            "runs": command.gpu.map(|gpu| gpus::runs(placed, &coverage, gpu)),
        })
    };
    let device_link = |file: &File| {
        let targets: BTreeSet<_> = gpus::targets(file).iter().map(ToString::to_string).collect();
        json!({"file": file.name, "targets": targets, "linkers": BTreeSet::from_iter(file.linkers())})
    };
    let finding = |Finding { problem, modules, cause, nvcc, cmake }: &Finding| json!({"code": problem.code(), "message": problem.to_string(), "modules": modules, "cause": cause, "nvcc": nvcc, "cmake": cmake});
    let report = json!({
        "format": "nvlink-rs-check",
        "version": VERSION,
        "ok": findings.is_empty(),
        "modules": Vec::from_iter(modules(link).map(module)),
        "device_links": Vec::from_iter(device_links(link).map(device_link)),
        "findings": Vec::from_iter(findings.iter().map(finding)),
        "not_examined": link.not_found,
    });
    format!("{report:#}\n")
}
