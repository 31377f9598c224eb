//! Runs a host link with its outputs in a temporary directory, and reads from the linker which files it took.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::command::{HostCommand, HostTool};
use super::trace::{Names, Taken, Trace};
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

pub struct Trial {
    /// What the command said, if it failed.
    pub failure: Option<String>,
    pub taken: Vec<Taken>,
    pub opened: Vec<PathBuf>,
    pub missing_libraries: Vec<String>,
    pub output: PathBuf,
    _directory: TempDir,
}

/// Tries a link. The real link will follow, and write again whatever else this one writes.
pub fn run(command: &HostCommand, workers: &Workers) -> Result<Trial> {
    let interrupt = || workers.check_cancelled();
    try_link(command, Errors::Tolerated, &|command, _, trace| {
        process::run_with(command.to_run(), Some(trace), &interrupt)
    })
}

/// Tries a link so that it changes no file.
pub fn run_confined(command: &HostCommand, errors: Errors, workers: &Workers) -> Result<Trial> {
    let interrupt = || workers.check_cancelled();
    try_link(command, errors, &|command, here, trace| overlay::run_confined(command, here, Some(trace), &interrupt))
}

/// Runs a command with its scratch directory, and the file for its standard output.
type Runner<'r> = &'r dyn Fn(HostCommand, &Path, &fs::File) -> RunResult<Finished>;

/// Runs the link in a scratch directory, and reads what the linker has told. lld and mold name no input while a library
/// is missing. So if errors are tolerated, the link is repeated with an empty library in its place.
fn try_link(command: &HostCommand, errors: Errors, runner: Runner) -> Result<Trial> {
    let directory = scratch::directory()?;
    let (here, mut missing_libraries) = (directory.path(), Vec::new());
    let redirected = redirected(command, errors, here);
    loop {
        let trace = process::scratch_file(&[]).map_err(scratch::failure)?;
        let finished = runner(redirected.clone(), here, &trace);
        let not_started = |error| Problem::CannotRun(command.name()).with_note(error);
        let finished = finished.map_err(|failure| failure.into_stop(not_started))?;
        let count = missing_libraries.len();
        if errors == Errors::Tolerated {
            missing_libraries.extend(supply_missing_libraries(&finished.output, here)?);
        }
        // No library had to be supplied, so this run was the last.
        if missing_libraries.len() == count {
            let read = |name| fs::read(here.join(name)).unwrap_or_default();
            let traced = process::contents(trace).map_err(scratch::failure)?;
            let names = Names { directory: &command.surroundings.directory };
            let Trace { mut opened, taken } = names.in_trace(&traced, &read("map"));
            opened.extend(names.in_dependencies(&read("dependencies")));
            opened.retain(|path| !path.starts_with(here));
            let failure = if finished.is_failure() { Some(finished.complaint()) } else { None };
            let output = here.join("output");
            return Ok(Trial { failure, taken, opened, missing_libraries, output, _directory: directory });
        }
    }
}

/// Puts an empty archive into `directory` for each library that the linker has missed, and gives their options.
fn supply_missing_libraries(complaints: &str, directory: &Path) -> Result<Vec<String>> {
    let mut supplied = Vec::new();
    for library in missing_in(complaints) {
        let file = library.strip_prefix(':').map_or_else(|| format!("lib{library}.a"), String::from);
        if !file.contains('/') && !directory.join(&file).exists() {
            scratch::write(&directory.join(file), &object::archive::MAGIC)?;
            supplied.push(format!("-l{library}"));
        }
    }
    Ok(supplied)
}

/// The command with its outputs in `here`, and with the options that make the linker name its inputs. Of each of these
/// options the last one counts, so the command's own stay as they are.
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

/// The libraries that a linker says it cannot find, as `-l` names them.
fn missing_in(messages: &str) -> impl Iterator<Item = &str> {
    let rests = messages.lines().filter_map(|line| MISSING.iter().find_map(|words| Some(line.split_once(words)?.1)));
    rests.filter_map(|rest| rest.split(": ").next())
}
