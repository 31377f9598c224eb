//! `--check`: whether the device code in a host link, or in a finished program, will be registered and found.

mod finding;
mod gpus;
mod host_faults;
mod libraries;
mod mixing;
mod nvcc;
mod outdated;
mod registration;
mod request;
mod summary;
mod unseen;

use std::ffi::OsString;

use foldhash::HashSet;

use crate::foundations::diagnostics::{Problem, Report, Result};
use crate::foundations::target::GpuList;
use crate::linking::input::MemoryInput;
use crate::linking::output::host_object::IDS_SYMBOL;
use crate::tools::host::command::{HostCommand, HostTool};
use crate::tools::host::coverage::Coverage;
use crate::tools::host::file::{File, Kind};
use crate::tools::host::gather::HostReader;
use crate::tools::host::trial::{self, Errors};
use crate::tools::host::{HeldModule, HostFiles, callers, loading, scratch, stand_in_names};
use crate::tools::libraries::Compile;
use finding::{Asker, Finding};
use nvcc::NvccLink;
use request::{Checkable, Request};

/// What is being checked.
struct Examined<'l, 'a> {
    host: &'l HostFiles<'a>,
    coverage: Coverage<'l, 'a>,
    gpu: Option<&'l GpuList>,
    link: &'l TriedLink,
    /// The modules whose host code calls a device link.
    callers: Vec<HeldModule<'l, 'a>>,
    /// The ids of the modules that are asked about, if not all are.
    concerned: Option<HashSet<&'a [u8]>>,
    lacks_libraries: bool,
}

impl<'l, 'a> Examined<'l, 'a> {
    fn new(host: &'l HostFiles<'a>, link: &'l TriedLink) -> Self {
        let mut callers = Vec::new();
        for file in host.files.iter().filter(|file| !file.modules.is_empty()) {
            let modules = file.placed().zip(callers::silent_modules(file));
            callers.extend(modules.filter(|(_, is_silent)| !is_silent).map(|(placed, _)| placed));
        }
        let (coverage, lacks_libraries) = (Coverage::new(&host.files), !host.not_examined.is_empty());
        Examined { host, coverage, gpu: None, link, callers, concerned: None, lacks_libraries }
    }

    fn concerns(&self, id: &[u8]) -> bool {
        self.concerned.as_ref().is_none_or(|ids| ids.contains(id))
    }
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
    compile: Compile,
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
    let lacks_libraries = !host.not_examined.is_empty();
    let unseen = unseen::device_code(&host);
    let (split_state, unreadable) = libraries::split_state(&Examined::new(&host, &link), compile, reader.workers)?;
    host.not_examined.extend(unseen);
    host.not_examined.extend(unreadable.into_iter().map(|name| format!("what {name} shares with other files")));
    host.not_examined.sort_unstable();
    host.not_examined.dedup();
    let examined = Examined { gpu: request.gpu.as_ref(), lacks_libraries, ..Examined::new(&host, &link) };
    let mut findings = findings(&examined, reader)?;
    if findings.iter().all(|finding| !matches!(finding.problem, Problem::NotTakenOver(..))) {
        findings.extend(split_state);
    }
    if findings.iter().all(|finding| !finding.stops_link) {
        findings.extend(host_faults::other_failure(&link));
    }
    for finding in &findings {
        finding.report(Asker::Check, report);
    }
    Ok(if request.as_json {
        summary::json(&examined, &findings)
    } else {
        summary::text(&examined, &findings, request.is_verbose)
    })
}

/// Reports what is wrong with the device code of a host link that has failed.
pub fn explain_failure(command: &HostCommand, reader: HostReader, report: &mut Report) -> Result<()> {
    let host = reader.traced_and_loaded(&trial::run(command, reader.workers)?)?;
    let link = TriedLink { was_tried: true, failure: Some(String::new()), links_device_code: false };
    let examined = Examined::new(&host, &link);
    // Only a finished file tells which modules a table has copied or joined.
    let has_table = host.objects().any(|file| file.defines.contains(&IDS_SYMBOL.as_bytes()));
    let findings = if has_table { host_faults::findings(&examined) } else { findings(&examined, reader)? };
    for finding in findings {
        finding.report(Asker::HostLink, report);
    }
    Ok(())
}

/// A library that was built against an earlier one can be why a device link has failed.
pub fn explain_replaced_libraries(host: &HostFiles, report: &mut Report) {
    for finding in libraries::replaced(&Examined::new(host, &TriedLink::default())) {
        finding.report(Asker::HostLink, report);
    }
}

/// Fails for inputs of a host link whose device code would be lost without a trace in the output.
pub fn examine_inputs(host: &HostFiles, report: &mut Report) -> Result<()> {
    if let Some(finding) = host_faults::lost_offloading(host) {
        finding.report(Asker::HostLink, report);
    }
    report.check()
}

/// Fails if what a host link has made would not register its device code. `libraries` are those that the link read.
pub fn examine_output<'a>(
    output: File<'a>,
    libraries: Vec<File<'a>>,
    reader: HostReader<'_, 'a>,
    report: &mut Report,
) -> Result<()> {
    // What a shared library's own libraries lack, the program may yet supply.
    let concerned = (output.kind == Kind::Shared).then(|| output.whole_ids().collect());
    let mut host = HostFiles { files: vec![output], ..HostFiles::default() };
    loading::follow(&mut host, libraries, &[], reader.storage)?;
    let link = TriedLink::default();
    let examined = Examined { concerned, ..Examined::new(&host, &link) };
    let rules = [registration::findings, libraries::findings, outdated::by_digests];
    for finding in rules.into_iter().flat_map(|rule| rule(&examined)) {
        finding.report(Asker::HostLink, report);
    }
    report.check()
}

fn findings(examined: &Examined, reader: HostReader) -> Result<Vec<Finding>> {
    let rules = [
        mixing::findings,
        host_faults::findings,
        registration::findings,
        libraries::findings,
        gpus::findings,
        outdated::by_digests,
    ];
    let mut findings = Vec::from_iter(rules.into_iter().flat_map(|rule| rule(examined)));
    findings.extend(outdated::by_code(examined, reader.workers)?);
    if examined.link.was_tried {
        findings.extend(host_faults::lost_offloading(examined.host));
    }
    Ok(findings)
}

fn try_link<'a>(command: &HostCommand, reader: HostReader<'_, 'a>) -> Result<(HostFiles<'a>, TriedLink)> {
    let unknown = || Problem::HostLinkUnknown(command.name());
    let scratch = scratch::directory()?;
    let NvccLink { command: mut host_command, links_device_code } = match command.tool {
        HostTool::Nvcc => nvcc::host_link(&command.without_launchers(), scratch.path(), reader.workers)?,
        _ if !command.is_link()? => return Err(unknown().with_note("this command does not link")),
        _ => NvccLink { command: command.without_launchers(), links_device_code: false },
    };
    // Below --host-link, it is still the plain link that is asked about.
    stand_in_names::leave(&mut host_command.surroundings);
    let compiled = Vec::from_iter(command.arguments.iter().filter(|word| word.as_encoded_bytes().ends_with(b".cu")));
    // Without the objects that nvcc would make, the link is not the real one.
    let is_whole = !links_device_code && compiled.is_empty();
    let errors = if is_whole { Errors::AsInTheRealLink } else { Errors::Tolerated };
    let mut tried = trial::run_confined(&host_command, errors, reader.workers)?;
    let mut failure = tried.failure.take();
    if is_whole && failure.is_some() {
        tried = trial::run_confined(&host_command, Errors::Tolerated, reader.workers)?;
    }
    if tried.taken.is_empty() {
        return Err(unknown().with_note(failure.as_deref().unwrap_or("its linker named no input").trim_end()));
    }
    let mut host = reader.traced_and_loaded(&tried)?;
    host.not_examined.extend(compiled.iter().map(|source| format!("the source file '{}'", source.display())));
    failure = failure.filter(|_| is_whole);
    Ok((host, TriedLink { was_tried: is_whole, failure, links_device_code }))
}
