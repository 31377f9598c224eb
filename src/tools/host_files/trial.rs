//! Runs a host link with its outputs in a temporary directory, and reads from the linker which files it took.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use foldhash::HashSet;
use memchr::memmem;
use tempfile::TempDir;

use super::command::{HostCommand, HostTool};
use super::{overlay, scratch};
use crate::foundations::containment::process::{self, Finished, RunResult};
use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::workers::Workers;

/// GNU ld names members only if it is asked twice.
const TRACE: [&str; 3] = ["--trace", "--trace", "--strip-debug"];
/// None of these changes which members are taken.
const TOLERATE: [&str; 4] =
    ["--warn-unresolved-symbols", "--allow-multiple-definition", "--noinhibit-exec", "--no-fatal-warnings"];
/// What ld and gold, lld, and mold say before the name of a missing library.
const MISSING: [&str; 3] = ["cannot find -l", "unable to find library -l", "library not found: "];

#[derive(Clone, Copy, PartialEq)]
pub enum Errors {
    AsInTheRealLink,
    /// The linker is to go as far as it can, so that it names all its inputs and leaves an output.
    Tolerated,
}

/// A file that the linker took, or an archive and the name of a member.
pub type Taken = (PathBuf, Option<OsString>);

pub struct Trial {
    /// What the command said, if it failed.
    pub failure: Option<String>,
    pub taken: Vec<Taken>,
    pub opened: Vec<PathBuf>,
    pub missing_libraries: Vec<String>,
    pub output: PathBuf,
    _directory: TempDir,
}

/// The real link will follow, and write again whatever else this one writes.
pub fn run(command: &HostCommand, workers: &Workers) -> Result<Trial> {
    let interrupt = || workers.check_cancelled();
    try_link(command, Errors::Tolerated, &|command, _, trace| {
        process::run_with(command.to_run(), Some((Stdio::null(), trace)), &interrupt)
    })
}

/// It changes no file.
pub fn run_confined(command: &HostCommand, errors: Errors, workers: &Workers) -> Result<Trial> {
    let interrupt = || workers.check_cancelled();
    try_link(command, errors, &|command, here, trace| {
        overlay::run_confined(command, here, Some((Stdio::null(), trace)), &interrupt)
    })
}

/// Runs a command with its scratch directory, and the file for its standard output.
type Runner<'r> = &'r dyn Fn(HostCommand, &Path, &fs::File) -> RunResult<Finished>;

fn try_link(command: &HostCommand, errors: Errors, runner: Runner) -> Result<Trial> {
    let directory = scratch::directory()?;
    let (here, mut missing_libraries) = (directory.path(), Vec::new());
    let redirected = redirected(command, errors, here);
    loop {
        let trace = process::scratch_file(&[]).map_err(scratch::failure)?;
        let finished = runner(redirected.clone(), here, &trace);
        let not_started = |error| Problem::CannotRun(command.name()).with_note(error);
        let finished = finished.map_err(|failure| failure.into_stop(not_started))?;
        // lld and mold name no input while a library is missing, so an empty one takes its place.
        let count = missing_libraries.len();
        let complaints = if errors == Errors::Tolerated { finished.output.as_str() } else { "" };
        for library in missing_in(complaints) {
            let file = library.strip_prefix(':').map_or_else(|| format!("lib{library}.a"), String::from);
            if !file.contains('/') && !here.join(&file).exists() {
                scratch::write(&here.join(file), &object::archive::MAGIC)?;
                missing_libraries.push(format!("-l{library}"));
            }
        }
        if missing_libraries.len() == count {
            let read = |name| fs::read(here.join(name)).unwrap_or_default();
            let traced = process::contents(trace).map_err(scratch::failure)?;
            let names = Names { directory: &command.surroundings.directory };
            let (mut opened, taken) = names.in_trace(&traced, &read("map"));
            opened.extend(names.in_dependencies(&read("dependencies")));
            opened.retain(|path| !path.starts_with(here));
            let failure = if finished.is_failure() { Some(finished.complaint()) } else { None };
            let output = here.join("output");
            return Ok(Trial { failure, taken, opened, missing_libraries, output, _directory: directory });
        }
    }
}

/// Of each of these options the last one counts, so the command's own stay as they are.
fn redirected(command: &HostCommand, errors: Errors, here: &Path) -> HostCommand {
    let file = |option: &str, name: &str| OsString::from_iter([option.as_ref(), here.join(name).as_os_str()]);
    let mut options = vec!["-o".into(), file("", "output"), file("-L", ""), file("-Map=", "map")];
    options.push(file("--dependency-file=", "dependencies"));
    options.extend(TRACE.map(OsString::from));
    if errors == Errors::Tolerated {
        options.extend(TOLERATE.map(OsString::from));
    }
    let mut command = command.clone();
    for option in options {
        if command.tool == HostTool::Compiler {
            command.arguments.push("-Xlinker".into());
        }
        command.arguments.push(option);
    }
    command.surroundings.set("LC_ALL", "C");
    command.surroundings.set("TMPDIR", here);
    command
}

/// Whether a failed trial's complaint is about one of the options that we have added.
pub fn refuses_our_options(complaint: &str) -> bool {
    TRACE.iter().chain(&TOLERATE).chain(&["-Map", "--dependency-file"]).any(|option| complaint.contains(option))
}

fn missing_in(messages: &str) -> impl Iterator<Item = &str> {
    let rests = messages.lines().filter_map(|line| MISSING.iter().find_map(|words| Some(line.split_once(words)?.1)));
    rests.filter_map(|rest| rest.split(": ").next())
}

/// Reads the names of files in what a linker has written.
struct Names<'n> {
    directory: &'n Path,
}

impl Names<'_> {
    fn file(&self, name: &[u8]) -> Option<PathBuf> {
        Some(self.directory.join(OsStr::from_bytes(name))).filter(|path| path.is_file())
    }

    /// `FILE`, `(ARCHIVE)MEMBER` or `ARCHIVE(MEMBER)`. Names may hold brackets, so the file system decides where to split.
    fn file_or_member(&self, line: &[u8]) -> Option<Taken> {
        let member = |name: &[u8]| Some(OsStr::from_bytes(name).into());
        let leading = || {
            let rest = line.strip_prefix(b"(")?;
            memchr::memchr_iter(b')', rest).find_map(|at| Some((self.file(&rest[..at])?, member(&rest[at + 1..]))))
        };
        let trailing = || {
            let rest = line.strip_suffix(b")")?;
            memchr::memchr_iter(b'(', rest).find_map(|at| Some((self.file(&rest[..at])?, member(&rest[at + 1..]))))
        };
        self.file(line).map(|path| (path, None)).or_else(leading).or_else(trailing)
    }

    /// The files that the trace names, and what was taken. mold traces all that it reads, so there the map decides.
    fn in_trace(&self, trace: &[u8], map: &[u8]) -> (Vec<PathBuf>, Vec<Taken>) {
        let mut mapped = None;
        let (mut opened, mut taken) = (Vec::new(), Vec::new());
        for line in trace.split(|&byte| byte == b'\n') {
            let of_mold = line.strip_prefix(b"trace: ");
            let Some(found) = self.file_or_member(of_mold.unwrap_or(line)) else { continue };
            if opened.last() != Some(&found.0) {
                opened.push(found.0.clone());
            }
            let is_taken = of_mold.is_none_or(|name| match mapped.get_or_insert_with(|| files_in_map(map)) {
                mapped if mapped.is_empty() => found.1.is_none(),
                mapped => mapped.contains(name),
            });
            if is_taken {
                taken.push(found);
            }
        }
        (opened, taken)
    }

    /// Each input has a line of its own, `FILE:`. lld escapes names as make wants them, and the others do not.
    fn in_dependencies(&self, text: &[u8]) -> Vec<PathBuf> {
        let unescaped = |name: &[u8]| {
            let is_escape = |at: usize| matches!(&name[at..], [b'\\', b' ' | b'#', ..] | [b'$', b'$', ..]);
            self.file(&Vec::from_iter((0..name.len()).filter(|&at| !is_escape(at)).map(|at| name[at])))
        };
        let names = text.split(|&byte| byte == b'\n').filter_map(|line| line.strip_suffix(b":"));
        names.filter_map(|name| self.file(name).or_else(|| unescaped(name))).collect()
    }
}

/// mold's map has lines of an address, a size, an alignment and `FILE:(SECTION)`.
fn files_in_map(map: &[u8]) -> HashSet<&[u8]> {
    fn file(line: &[u8]) -> Option<&[u8]> {
        let after_number =
            |text: &'_ [u8]| text.trim_ascii_start().splitn(2, |&byte| byte == b' ').nth(1).map(<[u8]>::len);
        let rest = (0..3).try_fold(line, |rest, _| Some(&rest[rest.len() - after_number(rest)?..]))?.trim_ascii_start();
        rest.get(..memmem::rfind(rest, b":(")?)
    }
    map.split(|&byte| byte == b'\n').filter_map(file).collect()
}
