//! The command line of a host link. We know only which program it runs: what its options mean, we ask that program.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::containment::process;
use crate::diagnostics::{Problem, Result};
use crate::options::{ParseError, file::MAX_SIZE};
use crate::toolkit;
use crate::workers::Workers;

const COMPILERS: &str = "cc c++ gcc g++ clang clang++ gfortran f95 flang nvc nvc++ nvfortran icx icpx ifx CC ftn \
    mpicc mpicxx mpic++ mpiCC mpif90 mpifort";
const LINKERS: &str = "ld ld.bfd ld.gold ld.lld ld.mold mold";
const LAUNCHERS: [&str; 2] = ["ccache", "sccache"];
/// Options with which a compiler stops before it links.
const NOT_LINKING: [&str; 7] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only", "-###"];
const MAX_RESPONSE_FILES: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum HostTool {
    Compiler,
    Linker,
    Nvcc,
}

#[derive(Clone)]
pub struct HostCommand {
    pub tool: HostTool,
    /// The tool's name, after those of its launchers.
    pub program: Vec<OsString>,
    pub arguments: Vec<OsString>,
}

/// The name may have a target before it and a version after it, as in `aarch64-linux-gnu-g++-12`.
fn tool_named(word: &OsStr) -> Option<HostTool> {
    let name = Path::new(word).file_name()?.to_str()?;
    let name = [".mpich", ".openmpi", "-new"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
    let mut parts =
        name.split('-').rev().skip_while(|part| part.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.'));
    let (name, target_parts) = (parts.next()?, parts.count());
    let tools = [(COMPILERS, HostTool::Compiler), (LINKERS, HostTool::Linker), ("nvcc", HostTool::Nvcc)];
    let (_, tool) = tools.into_iter().find(|(names, _)| names.split(' ').any(|known| known == name))?;
    (target_parts == 0 || target_parts >= 3).then_some(tool)
}

impl HostCommand {
    /// `None` unless the words start with a compiler driver or a linker.
    pub fn recognise(words: &[OsString]) -> Option<Self> {
        let is_launcher = |word: &&OsString| LAUNCHERS.iter().any(|name| Path::new(word).ends_with(name));
        let (program, arguments) = words.split_at_checked(words.iter().take_while(is_launcher).count() + 1)?;
        Some(HostCommand { tool: tool_named(program.last()?)?, program: program.into(), arguments: arguments.into() })
    }

    pub fn unrecognised(word: &OsStr) -> crate::diagnostics::Stop {
        Problem::UnknownHostLinker(word.to_string_lossy().into())
            .with_note(format!("these are known, with a target or a version in the name too: {COMPILERS} {LINKERS}"))
    }

    /// The file that would be run.
    pub fn executable(&self) -> Option<PathBuf> {
        let name = self.program.last()?;
        if name.as_bytes().contains(&b'/') { Some(name.into()) } else { toolkit::on_path(name).next() }
    }

    pub fn is_link(&self) -> Result<bool> {
        let words = expanded(&self.arguments)?;
        let stops = |(at, word): (usize, &OsString)| {
            NOT_LINKING.iter().any(|option| word == option) && (at == 0 || words[at - 1] != "-Xlinker")
        };
        Ok(self.tool == HostTool::Linker || !words.iter().enumerate().any(stops))
    }

    /// With `first` before all its arguments.
    pub fn preceded_by(&self, first: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let arguments = first.into_iter().map(Into::into).chain(self.arguments.iter().cloned()).collect();
        HostCommand { arguments, ..self.clone() }
    }

    pub fn to_run(&self) -> Command {
        let mut command = Command::new(&self.program[0]);
        command.args(&self.program[1..]).args(&self.arguments);
        command
    }

    /// The host link that nvcc would run, without the objects that nvcc would first make; and whether one of those is
    /// a device link.
    pub fn of_nvcc(&self, scratch: &Path, workers: &Workers) -> Result<(HostCommand, bool)> {
        let mut dry_run = self.preceded_by(["--dryrun"]).to_run();
        dry_run.env("TMPDIR", scratch);
        let failed = |cause: String| Problem::HostLinkUnknown("nvcc".into()).with_note(cause.trim_end());
        let finished = process::run_with(dry_run, None, &|| workers.check_cancelled())?;
        let listing = finished.map_err(|error| failed(error.to_string()))?.output;
        let commands = listing.lines().filter_map(|line| shlex::split(line.strip_prefix("#$ ")?));
        let is_link = |words: &Vec<String>| words.iter().any(|word| word == "-Wl,--start-group");
        let words =
            commands.into_iter().rfind(is_link).ok_or_else(|| failed(format!("it lists no host link\n{listing}")))?;
        let (made, words): (Vec<_>, Vec<_>) = words.into_iter().partition(|word| Path::new(word).starts_with(scratch));
        let words = Vec::from_iter(words.into_iter().map(OsString::from));
        let command = HostCommand::recognise(&words).ok_or_else(|| HostCommand::unrecognised(&words[0]))?;
        Ok((command, made.iter().any(|object| object.ends_with("_dlink.o"))))
    }
}

/// With the words of each `@file` in its place. As in gcc, one that cannot be read stays as it is.
pub fn expanded(words: &[OsString]) -> Result<Vec<OsString>> {
    let (mut done, mut pending) = (Vec::new(), Vec::from_iter(words.iter().rev().cloned()));
    let (mut files, mut bytes) = (0, 0);
    while let Some(word) = pending.pop() {
        let path = word.as_bytes().strip_prefix(b"@").map(|name| Path::new(OsStr::from_bytes(name)));
        let Some((path, found)) =
            path.and_then(|path| Some((path, path.metadata().ok().filter(|found| found.is_file())?)))
        else {
            done.push(word);
            continue;
        };
        (files, bytes) = (files + 1, bytes + found.len());
        if files > MAX_RESPONSE_FILES || bytes > MAX_SIZE {
            return Err(Problem::Options(ParseError::TooManyValues).with_note("or its response files name each other"));
        }
        match std::fs::read(path).ok().and_then(|text| shlex::bytes::split(&text)) {
            Some(inner) => {
                let inner = inner.into_iter().rev().map(|word| word.strip_suffix(b"\r").unwrap_or(&word).to_vec());
                pending.extend(inner.filter(|word| !word.is_empty()).map(OsString::from_vec))
            }
            None => done.push(word),
        }
    }
    Ok(done)
}

/// The text of a response file that holds these words.
pub fn response_file(words: &[OsString]) -> Vec<u8> {
    let escaped = |&byte: &u8| b"\\'\"".contains(&byte).then_some(b'\\').into_iter().chain([byte]);
    let quoted =
        |word: &OsString| [b"\"", &Vec::from_iter(word.as_bytes().iter().flat_map(escaped))[..], b"\"\n"].concat();
    words.iter().flat_map(quoted).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tools_are_known_by_their_whole_name() {
        for name in
            ["g++", "/usr/bin/c++", "clang++-19", "aarch64-linux-gnu-g++-12", "x86_64-conda-linux-gnu-cc", "ld.lld-14"]
        {
            assert!(tool_named(name.as_ref()).is_some(), "{name}");
        }
        for name in ["app", "solver-cc", "my-own-ld", "gcc.o", "12", ""] {
            assert!(tool_named(name.as_ref()).is_none(), "{name}");
        }
    }
}
