//! `--check`: whether the device code in a host link, or in a finished program, will be registered and found.

mod command;
mod file;
mod findings;
mod gather;
mod gpus;
mod summary;

use std::ffi::OsString;

use crate::diagnostics::{Report, Result};
use crate::input::{MemoryInput, Storage};
use crate::workers::Workers;

/// Reports each finding as an error, and gives the text for standard output.
pub fn run<'a>(
    arguments: Vec<OsString>,
    memory: &[MemoryInput<'a>],
    storage: &'a Storage,
    workers: &Workers,
    report: &mut Report,
) -> Result<String> {
    let command = command::Command::parse(arguments)?;
    let link = gather::gather(&command, memory, storage, workers)?;
    let findings = findings::all(&command, &link);
    for finding in &findings {
        report.error(finding.problem.clone(), || finding.notes());
    }
    Ok(if command.as_json {
        summary::json(&command, &link, &findings)
    } else {
        summary::text(&command, &link, &findings)
    })
}
