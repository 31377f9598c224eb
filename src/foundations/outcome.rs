//! What a run gives back.

use std::path::PathBuf;

use crate::foundations::diagnostics::Diagnostic;

/// The result of [`Link::run`](crate::Link::run).
#[derive(Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct Outcome {
    /// nvlink's exit status: 0 on success, 1 after a fatal error, 255 after other errors. After a host link that
    /// has failed, it is the status of that command.
    pub exit_code: u8,
    /// Every message, in order.
    pub diagnostics: Vec<Diagnostic>,
    /// What the command prints on standard output: help, the version, `--why-live`, and files named `-`.
    pub stdout: String,
    /// What it prints on standard error beside the diagnostics: the call graph, and what ptxas said.
    pub stderr: String,
    /// The files of a successful link, if they were to be kept in memory.
    pub outputs: Vec<Output>,
}

impl Outcome {
    /// The contents of the output of this kind, if it was made and kept in memory.
    pub fn output(&self, kind: OutputKind) -> Option<&[u8]> {
        self.outputs.iter().find(|output| output.kind == kind).map(|output| output.bytes.as_slice())
    }
}

/// A file that was kept in memory.
#[derive(Debug)]
#[non_exhaustive]
pub struct Output {
    /// Which option asked for it.
    pub kind: OutputKind,
    /// The name that the command line gave it.
    pub path: PathBuf,
    /// Its contents.
    pub bytes: Vec<u8>,
}

/// The kinds of file that a run can write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputKind {
    /// `-o`: the cubin, or the PTX with `--emit-ptx`.
    Cubin = 0,
    /// `--register-link-binaries`.
    Registration = 1,
    /// `--dot-file`.
    Dot = 2,
    /// `--map`.
    Map = 3,
    /// `--time`.
    Times = 4,
    /// `-o` with `--gen-host-linker-script`.
    HostScript = 5,
    /// `--fatbin`.
    Fatbin = 6,
    /// `--host-object`.
    HostObject = 7,
}
