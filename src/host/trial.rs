//! Runs a host link with its outputs in a temporary directory, and reads from the linker which files it took.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{fs, io};

use foldhash::HashSet;
use memchr::memmem;
use tempfile::TempDir;

use super::command::{HostCommand, HostTool, expanded};
use crate::containment::process;
use crate::diagnostics::{Problem, Result, Stop};
use crate::workers::Workers;

/// GNU ld names members only if it is asked twice.
const TRACE: [&str; 3] = ["--trace", "--trace", "--strip-debug"];
/// None of these changes which members are taken.
const TOLERATE: [&str; 4] =
    ["--warn-unresolved-symbols", "--allow-multiple-definition", "--noinhibit-exec", "--no-fatal-warnings"];
/// Outputs that only some linkers have. The last such option wins.
const RARE_OUTPUTS: [&str; 6] =
    ["out-implib", "why-extract", "reproduce", "print-archive-stats", "print-symbol-counts", "time-trace-file"];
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
    /// The command has compiled some of its objects itself, and they are gone.
    pub has_passing_objects: bool,
    _directory: TempDir,
}

pub fn scratch_directory() -> Result<TempDir> {
    tempfile::Builder::new().prefix("nvlink-rs-").tempdir().map_err(scratch_failure)
}

pub fn scratch_failure(error: io::Error) -> Stop {
    Problem::WriteFailed(std::env::temp_dir().display().to_string(), error.to_string()).into()
}

pub fn run(command: &HostCommand, errors: Errors, workers: &Workers) -> Result<Trial> {
    let directory = scratch_directory()?;
    let (here, mut missing_libraries) = (directory.path(), Vec::new());
    let redirected = redirected(command, errors, here)?;
    loop {
        let (trace, mut process) = (process::scratch_file(&[]).map_err(scratch_failure)?, redirected.to_run());
        process.env("LC_ALL", "C").env("TMPDIR", here);
        let finished = process::run_with(process, Some((Stdio::null(), &trace)), &|| workers.check_cancelled())?;
        let name = || command.program[0].to_string_lossy().into();
        let finished = finished.map_err(|error| Problem::CannotRun(name()).with_note(error))?;
        // lld and mold name no input while a library is missing, so an empty one takes its place.
        let count = missing_libraries.len();
        for library in missing_in(&finished.output).filter(|_| errors == Errors::Tolerated) {
            let file = library.strip_prefix(':').map_or_else(|| format!("lib{library}.a"), String::from);
            if !file.contains('/') && !here.join(&file).exists() {
                fs::write(here.join(file), object::archive::MAGIC).map_err(scratch_failure)?;
                missing_libraries.push(format!("-l{library}"));
            }
        }
        if missing_libraries.len() == count {
            let read = |name| fs::read(here.join(name)).unwrap_or_default();
            let traced = process::contents(trace).map_err(scratch_failure)?;
            let (mut opened, taken) = read_trace(&traced, &read("map"));
            opened.extend(read_dependencies(&read("dependencies")));
            opened.retain(|path| !path.starts_with(here));
            let failure = finished.is_failure().then(|| finished.complaint());
            return Ok(Trial {
                failure,
                taken,
                opened,
                missing_libraries,
                output: here.join("output"),
                has_passing_objects: memmem::find(&traced, here.as_os_str().as_bytes()).is_some(),
                _directory: directory,
            });
        }
    }
}

fn redirected(command: &HostCommand, errors: Errors, here: &Path) -> Result<HostCommand> {
    let words = expanded(&command.arguments)?;
    let mentions = |name: &str| words.iter().any(|word| memmem::find(word.as_bytes(), name.as_bytes()).is_some());
    let file = |option: &str, name: &str| OsString::from_iter([option.as_ref(), here.join(name).as_os_str()]);
    let mut options = vec!["-o".into(), file("", "output"), file("-L", ""), file("-Map=", "map")];
    options.push(file("--dependency-file=", "dependencies"));
    options.extend(TRACE.iter().chain(TOLERATE.iter().filter(|_| errors == Errors::Tolerated)).map(OsString::from));
    let rare = RARE_OUTPUTS.iter().filter(|name| mentions(&format!("-{name}=")) || mentions(&format!("-{name},")));
    options.extend(rare.map(|name| file(&format!("--{name}="), name)));
    let mut command = command.clone();
    if command.tool == HostTool::Compiler {
        options = options.into_iter().flat_map(|option| ["-Xlinker".into(), option]).collect();
        options.extend(["-o".into(), file("", "output")]);
        options.extend(words.iter().any(|word| word.as_bytes().starts_with(b"-MF")).then(|| file("-MF", "sources")));
    }
    command.arguments.extend(options);
    Ok(command)
}

fn missing_in(messages: &str) -> impl Iterator<Item = &str> {
    let rests = messages.lines().filter_map(|line| MISSING.iter().find_map(|words| Some(line.split_once(words)?.1)));
    rests.filter_map(|rest| rest.split(": ").next())
}

fn existing(name: &[u8]) -> Option<PathBuf> {
    Some(PathBuf::from(OsStr::from_bytes(name))).filter(|path| path.is_file())
}

/// `FILE`, `(ARCHIVE)MEMBER` or `ARCHIVE(MEMBER)`. Names may hold brackets, so the file system decides where to split.
fn read_name(line: &[u8]) -> Option<Taken> {
    let member = |name: &[u8]| Some(OsStr::from_bytes(name).into());
    let leading = || {
        let rest = line.strip_prefix(b"(")?;
        memchr::memchr_iter(b')', rest).find_map(|at| Some((existing(&rest[..at])?, member(&rest[at + 1..]))))
    };
    let trailing = || {
        let rest = line.strip_suffix(b")")?;
        memchr::memchr_iter(b'(', rest).find_map(|at| Some((existing(&rest[..at])?, member(&rest[at + 1..]))))
    };
    existing(line).map(|path| (path, None)).or_else(leading).or_else(trailing)
}

/// The files that the trace names, and what was taken. mold traces all that it reads, so there the map decides.
fn read_trace(trace: &[u8], map: &[u8]) -> (Vec<PathBuf>, Vec<Taken>) {
    let mut mapped = None;
    let (mut opened, mut taken) = (Vec::new(), Vec::new());
    for line in trace.split(|&byte| byte == b'\n') {
        let of_mold = line.strip_prefix(b"trace: ");
        let Some(found) = read_name(of_mold.unwrap_or(line)) else { continue };
        opened.extend((opened.last() != Some(&found.0)).then(|| found.0.clone()));
        let is_taken = of_mold.is_none_or(|name| match mapped.get_or_insert_with(|| files_in_map(map)) {
            mapped if mapped.is_empty() => found.1.is_none(),
            mapped => mapped.contains(name),
        });
        taken.extend(is_taken.then_some(found));
    }
    (opened, taken)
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

/// Each input has a line of its own, `FILE:`. lld escapes names as make wants them, and the others do not.
fn read_dependencies(text: &[u8]) -> Vec<PathBuf> {
    let unescaped = |name: &[u8]| {
        let is_escape = |at: usize| matches!(&name[at..], [b'\\', b' ' | b'#', ..] | [b'$', b'$', ..]);
        Some(PathBuf::from(OsString::from_vec(
            (0..name.len()).filter(|&at| !is_escape(at)).map(|at| name[at]).collect(),
        )))
    };
    let names = text.split(|&byte| byte == b'\n').filter_map(|line| line.strip_suffix(b":"));
    names.filter_map(|name| existing(name).or_else(|| unescaped(name)).filter(|path| path.is_file())).collect()
}
