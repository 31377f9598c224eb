//! Starts the program that runs nvJitLink, and talks to it through two pipes.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::process::{self, Child};
use super::scratch::{self, SharedDirectory};

const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/helper.exe"));
const NAME: &str = "nvlink-rs-helper.exe";
const DIRECTORY: &str = "NVLINK_RS_HELPER_DIR";
pub const WAY_OUT: &str = "it is written to the temporary directory and run from there; where the system forbids that, set \
    NVLINK_RS_HELPER_DIR to a directory in which this user can write a program and run it";

pub struct HelperProcess {
    pub child: Child,
    requests: PipeWriter,
    answers: PipeReader,
    timeout: Duration,
    /// Dropped after the child, since a program cannot be removed while it runs.
    _home: SharedDirectory,
}

impl HelperProcess {
    /// Starts the helper for `library`. What it prints goes to `printed`, and a read waits for at most `timeout`.
    pub fn start(library: &Path, printed: &File, timeout: Duration) -> io::Result<Self> {
        // Windows looks for libraries beside a program, so it gets a directory to itself.
        let home = SharedDirectory(match std::env::var_os(DIRECTORY).filter(|directory| !directory.is_empty()) {
            Some(directory) => tempfile::Builder::new().prefix("nvlink-rs-").tempdir_in(directory)?,
            None => scratch::directory()?,
        });
        let program = home.0.path().join(NAME);
        fs::write(&program, PROGRAM)?;
        let (their_requests, requests) = process::pipe()?;
        let (answers, their_answers) = process::pipe()?;
        let mut command = Command::new(program);
        command.arg(library).stdin(their_requests).stdout(their_answers).stderr(printed.try_clone()?);
        Ok(HelperProcess { child: Child::spawn(&mut command)?, requests, answers, timeout, _home: home })
    }

    pub fn writer(&self) -> impl Write {
        &self.requests
    }

    /// Reads some of its answer, and gives the count of bytes, which is 0 at the end. `None` if nothing came in time.
    pub fn read(&mut self, buffer: &mut [u8]) -> Option<usize> {
        process::read_within(&mut self.answers, buffer, self.timeout)
    }
}
