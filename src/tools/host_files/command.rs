//! The command line of a host link. We know which program it runs and whether it links. Other options we leave to it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::response;
use super::surroundings::Surroundings;
use crate::foundations::diagnostics::{Problem, Result, Stop};
use crate::foundations::toolkit;

const COMPILERS: &str = "cc c++ gcc g++ clang clang++ gfortran f95 flang nvc nvc++ nvfortran icx icpx ifx CC ftn \
    mpicc mpicxx mpic++ mpiCC mpif90 mpifort";
const LINKERS: &str = "ld ld.bfd ld.gold ld.lld ld.mold mold";
const LAUNCHERS: [&str; 2] = ["ccache", "sccache"];
/// Options with which a compiler stops before it links.
const NOT_LINKING: [&str; 7] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only", "-###"];

#[derive(Clone, Copy, PartialEq)]
pub enum HostTool {
    Compiler,
    Linker,
    Nvcc,
    /// A build tool, a script, or whatever else may run those.
    Other,
}

#[derive(Clone)]
pub struct HostCommand {
    pub tool: HostTool,
    /// The tool's name, after those of its launchers.
    pub program: Vec<OsString>,
    pub arguments: Vec<OsString>,
    pub surroundings: Surroundings,
}

/// Which kind of tool a program's name stands for. The name may have a target before it and a version after it, as in
/// `aarch64-linux-gnu-g++-12`.
fn tool_named(word: &OsStr) -> Option<HostTool> {
    let name = Path::new(word).file_name()?.to_str()?;
    let name = [".mpich", ".openmpi", "-new"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
    let is_version = |part: &&str| part.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    // The tool is the last part of the name that is no version, and the parts before it are the target.
    let mut parts_from_end = name.split('-').rev().skip_while(is_version);
    let name = parts_from_end.next()?;
    // A target has at least three parts, so `solver-cc` is no compiler.
    if matches!(parts_from_end.count(), 1 | 2) {
        return None;
    }
    let tools = [(COMPILERS, HostTool::Compiler), (LINKERS, HostTool::Linker), ("nvcc", HostTool::Nvcc)];
    let (_, tool) = tools.into_iter().find(|(names, _)| names.split(' ').any(|known| known == name))?;
    Some(tool)
}

impl HostCommand {
    /// The command of these words, if they start with a compiler driver or a linker.
    pub fn recognise(words: &[OsString]) -> Option<Self> {
        let is_launcher = |word: &&OsString| LAUNCHERS.iter().any(|name| Path::new(word).ends_with(name));
        let (program, arguments) = words.split_at_checked(words.iter().take_while(is_launcher).count() + 1)?;
        let (tool, surroundings) = (tool_named(program.last()?)?, Surroundings::default());
        Some(HostCommand { tool, program: program.into(), arguments: arguments.into(), surroundings })
    }

    pub fn new(
        tool: HostTool,
        program: impl Into<OsString>,
        arguments: &[OsString],
        surroundings: Surroundings,
    ) -> Self {
        HostCommand { tool, program: vec![program.into()], arguments: arguments.into(), surroundings }
    }

    /// The tool as the command names it.
    pub fn name(&self) -> String {
        self.program.last().map(|name| name.to_string_lossy().into()).unwrap_or_default()
    }

    /// The arguments, with those of response files.
    pub fn words(&self) -> Result<Vec<OsString>> {
        response::expanded(&self.arguments, &self.surroundings.directory)
    }

    /// The error for a program that is no known driver or linker.
    pub fn unrecognised(word: &OsStr) -> Stop {
        Problem::UnknownHostLinker(word.to_string_lossy().into())
            .with_note(format!("these are known, with a target or a version in the name too: {COMPILERS} {LINKERS}"))
    }

    /// The file that would be run.
    pub fn executable(&self) -> Option<PathBuf> {
        let name = self.program.last()?;
        if name.as_bytes().contains(&b'/') { Some(name.into()) } else { toolkit::on_path(name).next() }
    }

    /// Whether it is a linker, or a driver that no option stops before the link. A word after `-Xlinker` is no option
    /// of the driver.
    pub fn is_link(&self) -> Result<bool> {
        let words = self.words()?;
        let stops_before_link = |(at, word): (usize, &OsString)| {
            NOT_LINKING.iter().any(|option| word == option) && (at == 0 || words[at - 1] != "-Xlinker")
        };
        Ok(self.tool == HostTool::Linker || !words.iter().enumerate().any(stops_before_link))
    }

    pub fn without_launchers(&self) -> Self {
        HostCommand { program: self.program[self.program.len() - 1..].into(), ..self.clone() }
    }

    /// The same command, with `first` before all its arguments.
    pub fn preceded_by(&self, first: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let arguments = first.into_iter().map(Into::into).chain(self.arguments.iter().cloned()).collect();
        HostCommand { arguments, ..self.clone() }
    }

    pub fn to_run(&self) -> Command {
        let mut command = Command::new(&self.program[0]);
        command.args(&self.program[1..]).args(&self.arguments);
        self.surroundings.apply_to(&mut command);
        command
    }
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
