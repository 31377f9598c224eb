//! `--check`: whether the device code in a host link, or in a finished program, will be registered and found.

mod coverage;
mod finding;
mod gpus;
mod host_faults;
mod mixing;
mod outdated;
mod registration;
mod request;
mod summary;
mod unseen;

use std::ffi::OsString;

use crate::diagnostics::{Problem, Report, Result};
use crate::host::HostFiles;
use crate::host::command::{HostCommand, HostTool};
use crate::host::gather::HostReader;
use crate::host::trial::{self, Errors};
use crate::input::MemoryInput;
use crate::target::Arch;
use coverage::Coverage;
use finding::Finding;
use request::{Checkable, Request};

/// What is being checked.
struct Examined<'l, 'a> {
    host: &'l HostFiles<'a>,
    coverage: Coverage<'l, 'a>,
    gpu: Option<Arch>,
    link: &'l TriedLink,
}

/// What is known of the host link itself.
#[derive(Default)]
struct TriedLink {
    was_tried: bool,
    failure: Option<String>,
    /// It is nvcc's, which makes a device link of what no other covers.
    links_device_code: bool,
}

/// Reports each finding as an error, and gives the text for standard output.
pub fn run<'a>(
    arguments: Vec<OsString>,
    memory: &[MemoryInput<'a>],
    reader: HostReader<'_, 'a>,
    report: &mut Report,
) -> Result<String> {
    let request = Request::read(arguments, reader)?;
    let (mut host, link) = match &request.target {
        Checkable::Files(list) => (reader.listed(list, memory)?, TriedLink::default()),
        Checkable::Command(_) if !memory.is_empty() => {
            return Err(Problem::ConflictingOptions("--check COMMAND", "inputs in memory").into());
        }
        Checkable::Command(command) => try_link(command, reader)?,
    };
    let unseen = unseen::device_code(&host);
    host.not_examined.extend(unseen);
    host.not_examined.sort_unstable();
    host.not_examined.dedup();
    let examined = Examined { host: &host, coverage: Coverage::new(&host.files), gpu: request.gpu, link: &link };
    let mut findings = findings(&examined, reader)?;
    if findings.iter().all(|finding| !finding.stops_link) {
        findings.extend(host_faults::other_failure(&link));
    }
    findings.iter().for_each(|finding| finding.report(report));
    Ok(if request.as_json {
        summary::json(&examined, &findings)
    } else {
        summary::text(&examined, &findings, request.is_verbose)
    })
}

/// Reports what is wrong with the device code of a host link that has failed.
pub fn explain_failure(command: &HostCommand, reader: HostReader, report: &mut Report) -> Result<()> {
    let host = reader.traced_and_loaded(&trial::run(command, Errors::Tolerated, reader.workers)?)?;
    let link = TriedLink { was_tried: true, failure: Some(String::new()), links_device_code: false };
    let examined = Examined { host: &host, coverage: Coverage::new(&host.files), gpu: None, link: &link };
    findings(&examined, reader)?.iter().for_each(|finding| finding.report(report));
    Ok(())
}

fn findings(examined: &Examined, reader: HostReader) -> Result<Vec<Finding>> {
    let rules = [mixing::findings, host_faults::findings, registration::findings, gpus::findings];
    let mut findings = Vec::from_iter(rules.into_iter().flat_map(|rule| rule(examined)));
    findings.extend(outdated::findings(examined, reader.workers)?);
    Ok(findings)
}

fn try_link<'a>(command: &HostCommand, reader: HostReader<'_, 'a>) -> Result<(HostFiles<'a>, TriedLink)> {
    let unknown = || Problem::HostLinkUnknown(command.program[0].to_string_lossy().into());
    let scratch = trial::scratch_directory()?;
    let (host_command, links_device_code) = match command.tool {
        HostTool::Nvcc => command.of_nvcc(scratch.path(), reader.workers)?,
        _ if !command.is_link()? => return Err(unknown().with_note("this command does not link")),
        _ => (command.clone(), false),
    };
    let compiled = Vec::from_iter(command.arguments.iter().filter(|word| word.as_encoded_bytes().ends_with(b".cu")));
    // Without the objects that nvcc would make, the link is not the real one.
    let is_whole = !links_device_code && compiled.is_empty();
    let mut tried =
        trial::run(&host_command, if is_whole { Errors::AsInTheRealLink } else { Errors::Tolerated }, reader.workers)?;
    let mut failure = tried.failure.take();
    if is_whole && failure.is_some() {
        tried = trial::run(&host_command, Errors::Tolerated, reader.workers)?;
    }
    if tried.taken.is_empty() {
        return Err(unknown().with_note(failure.as_deref().unwrap_or("its linker named no input").trim_end()));
    }
    let mut host = reader.traced_and_loaded(&tried)?;
    host.not_examined.extend(compiled.iter().map(|source| format!("the source file '{}'", source.display())));
    failure = failure.filter(|_| is_whole);
    Ok((host, TriedLink { was_tried: is_whole, failure, links_device_code }))
}
