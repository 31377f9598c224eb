//! `--check`: whether the device code in a host link, or in a finished program, will be registered and found.

mod dropped;
mod examined;
mod finding;
mod gpus;
mod host_faults;
mod libraries;
mod linked_cubins;
mod mixing;
mod nvcc;
mod other_twins;
mod outdated;
mod registration;
mod repeated;
mod request;
mod several_links;
mod summary;
mod tried_link;
mod unseen;

use std::ffi::OsString;

use foldhash::HashSet;

use crate::foundations::diagnostics::{Problem, Report, Result};
use crate::linking::input::MemoryInput;
use crate::linking::output::host_object::IDS_SYMBOL;
use crate::tools::host_files::command::HostCommand;
use crate::tools::host_files::file::{File, Kind};
use crate::tools::host_files::gather::HostReader;
use crate::tools::host_files::{HostFiles, loading, trial};
use crate::tools::libraries::Compile;
use examined::Examined;
use finding::{Asker, Finding};
use request::{Checkable, Request};
use tried_link::{TriedLink, try_link};

/// Carries out `--check`. Reports each finding as an error, and gives the text for standard output.
pub fn run<'a>(
    arguments: Vec<OsString>,
    memory: &[MemoryInput<'a>],
    reader: HostReader<'_, 'a>,
    compile: Compile,
    report: &mut Report,
) -> Result<String> {
    let request = Request::read(arguments, reader)?;
    let (mut host_files, link) = match &request.target {
        Checkable::Files(list) => (reader.listed(list, memory)?, TriedLink::default()),
        Checkable::Command(_) if !memory.is_empty() => {
            return Err(Problem::ConflictingOptions("--check COMMAND", "inputs in memory").into());
        }
        Checkable::Command(command) => try_link(command, reader)?,
    };
    let lacks_libraries = !host_files.not_examined.is_empty();
    let split_state = libraries::split_state(&Examined::new(&host_files, &link), compile, reader.workers)?;
    list_what_is_not_examined(&mut host_files, &split_state.unreadable);
    let examined = Examined { gpu: request.gpu.as_ref(), lacks_libraries, ..Examined::new(&host_files, &link) };
    let mut findings = findings(&examined, reader)?;
    // A library that is not taken over already explains why state is split.
    if findings.iter().all(|finding| !matches!(finding.problem, Problem::NotTakenOver(..))) {
        findings.extend(split_state.findings);
    }
    if findings.iter().all(|finding| !finding.stops_link) {
        findings.extend(host_faults::other_failure(&link));
    }
    for finding in &findings {
        finding.report(Asker::Check, report);
    }
    if request.as_json {
        return Ok(summary::json(&examined, &findings));
    }
    Ok(summary::text(&examined, &findings, request.is_verbose))
}

/// Adds device code of unknown forms, and the `unreadable` modules, to what the verdict does not cover.
fn list_what_is_not_examined(host_files: &mut HostFiles, unreadable: &[String]) {
    let unseen = unseen::device_code(host_files);
    let list = &mut host_files.not_examined;
    list.extend(unseen);
    list.extend(unreadable.iter().map(|name| format!("what {name} shares with other files")));
    list.sort_unstable();
    list.dedup();
}

/// Reports what is wrong with the device code of a host link that has failed.
pub fn explain_failure(command: &HostCommand, reader: HostReader, report: &mut Report) -> Result<()> {
    let host_files = reader.traced_and_loaded(&trial::run(command, reader.workers)?)?;
    let link = TriedLink { was_tried: true, failure: Some(String::new()), links_device_code: false };
    let examined = Examined::new(&host_files, &link);
    // Only a finished file tells which modules a table has copied or joined.
    let has_table = host_files.objects().any(|file| file.defines.contains(&IDS_SYMBOL.as_bytes()));
    let findings = if has_table { host_faults::findings(&examined) } else { findings(&examined, reader)? };
    for finding in findings {
        finding.report(Asker::HostLink, report);
    }
    Ok(())
}

/// Reports the libraries that were linked against another build of one of these. That can be why a device link has
/// failed.
pub fn explain_replaced_libraries(host_files: &HostFiles, report: &mut Report) {
    for finding in libraries::replaced(&Examined::new(host_files, &TriedLink::default())) {
        finding.report(Asker::HostLink, report);
    }
}

/// Reports the faults of a host link's inputs that would leave no trace in its output, and fails for them. These are
/// device code that clang's wrapper has not linked, and the faults of a device link that the build has made itself.
pub fn examine_inputs(
    host_files: &HostFiles,
    stays_apart: bool,
    reader: HostReader,
    report: &mut Report,
) -> Result<()> {
    let mut findings = Vec::from_iter(host_faults::lost_offloading(host_files));
    findings.extend(of_earlier_device_links(host_files, stays_apart, reader)?);
    for finding in findings {
        finding.report(Asker::HostLink, report);
    }
    report.check()
}

/// The faults of the device links among the objects: old code, a dropped kernel, a variable or a module that two of
/// them have, and a module that one has left out. `stays_apart` accepts the doubled variables.
fn of_earlier_device_links(host_files: &HostFiles, stays_apart: bool, reader: HostReader) -> Result<Vec<Finding>> {
    let linked_ids = HashSet::from_iter(host_files.objects().flat_map(|file| &file.covered).copied());
    if linked_ids.is_empty() {
        return Ok(Vec::new());
    }
    let link = TriedLink::default();
    let examined = Examined { concerned: Some(linked_ids), ..Examined::new(host_files, &link) };
    let mut findings = outdated::by_code(&examined, reader.workers)?;
    findings.extend(dropped::findings(&examined));
    if !stays_apart {
        findings.extend(several_links::findings(&examined));
    }
    // With --allow-multiple-definition the host linker has no objection.
    findings.extend(registration::covered_twice_in_one_link(&examined.coverage));
    // The driver may yet link a module that was left out, so that is only a warning.
    findings.extend(gpus::findings(&examined).into_iter().map(|finding| Finding { is_suspicion: true, ..finding }));
    Ok(findings)
}

/// Fails if what a host link has made would not register its device code. `libraries` are those that the link read.
pub fn examine_output<'a>(
    output: File<'a>,
    libraries: Vec<File<'a>>,
    reader: HostReader<'_, 'a>,
    report: &mut Report,
) -> Result<()> {
    // What a shared library's own libraries lack, the program may yet supply.
    let concerned = if output.kind == Kind::Shared { Some(output.whole_ids().collect()) } else { None };
    let mut host_files = HostFiles { used: vec![output], ..HostFiles::default() };
    loading::follow(&mut host_files, libraries, &[], reader.storage)?;
    let link = TriedLink::default();
    let examined = Examined { concerned, ..Examined::new(&host_files, &link) };
    let rules =
        [registration::findings, libraries::findings, outdated::by_digests, other_twins::findings, repeated::findings];
    for finding in rules.into_iter().flat_map(|rule| rule(&examined)) {
        finding.report(Asker::HostLink, report);
    }
    report.check()
}

/// Applies all the rules that do not look for split state.
fn findings(examined: &Examined, reader: HostReader) -> Result<Vec<Finding>> {
    let rules = [
        mixing::findings,
        host_faults::findings,
        registration::findings,
        libraries::findings,
        gpus::findings,
        outdated::by_digests,
        dropped::findings,
        several_links::findings,
        other_twins::findings,
        repeated::findings,
    ];
    let mut findings = Vec::from_iter(rules.into_iter().flat_map(|rule| rule(examined)));
    findings.extend(outdated::by_code(examined, reader.workers)?);
    if examined.link.was_tried {
        findings.extend(host_faults::lost_offloading(examined.host_files));
    }
    Ok(findings)
}
