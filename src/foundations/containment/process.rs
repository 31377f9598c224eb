//! Runs another process without a shell or a fork, and ends it if its result is no longer wanted.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use crate::foundations::diagnostics::{Result, Stop, lossy};
pub use crate::foundations::sys::process::exit_code;
use crate::foundations::sys::process::{Child, pipe, read_within};
pub use crate::foundations::sys::scratch::{contents, file as scratch_file};
use crate::foundations::sys::text;

pub const LOOK_UP_EVERY: Duration = Duration::from_millis(10);

/// Asked while a process runs. An error ends the process and the wait.
pub type Interrupt<'i> = &'i (dyn Fn() -> Result<()> + Sync);

pub struct Finished {
    /// `None` if the caller ignores SIGCHLD or reaps children itself.
    pub status: Option<ExitStatus>,
    pub output: String,
}

impl Finished {
    pub fn is_failure(&self) -> bool {
        self.status.is_some_and(|status| !status.success())
    }

    /// What it said or, if nothing, how it ended.
    pub fn complaint(self) -> String {
        match self.status {
            _ if !self.output.trim().is_empty() => self.output,
            Some(status) if !status.success() => status.to_string(),
            _ => "it gave no result".into(),
        }
    }
}

/// Why a program has not run to its end.
pub enum RunError {
    Interrupted(Stop),
    NotStarted(io::Error),
}

pub type RunResult<T> = std::result::Result<T, RunError>;

impl From<Stop> for RunError {
    fn from(stop: Stop) -> Self {
        RunError::Interrupted(stop)
    }
}

impl RunError {
    /// The stop for this error. `explain` words a failure to start.
    pub fn into_stop<S: Into<Stop>>(self, explain: impl FnOnce(io::Error) -> S) -> Stop {
        match self {
            RunError::Interrupted(stop) => stop,
            RunError::NotStarted(error) => explain(error).into(),
        }
    }
}

/// The result of a program that need not exist, or `None` if it could not be started.
pub fn if_started<T>(result: RunResult<T>) -> Result<Option<T>> {
    match result {
        Ok(finished) => Ok(Some(finished)),
        Err(RunError::NotStarted(_)) => Ok(None),
        Err(RunError::Interrupted(stop)) => Err(stop),
    }
}

/// Runs a program to its end, and gathers all that it prints.
pub fn run(
    program: impl AsRef<OsStr>,
    arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    interrupt: Interrupt,
) -> RunResult<Finished> {
    let mut command = Command::new(program);
    command.args(arguments);
    run_with(command, None, interrupt)
}

/// Runs a command to its end, and gathers its standard error. Its standard output goes to `output`, or without that
/// file is gathered too.
pub fn run_with(command: Command, output: Option<&File>, interrupt: Interrupt) -> RunResult<Finished> {
    let connect = |command: &mut Command, messages: PipeWriter| {
        let output: Stdio = match output {
            Some(file) => file.try_clone()?.into(),
            None => messages.try_clone()?.into(),
        };
        command.stdin(Stdio::null()).stdout(output).stderr(messages);
        Ok(())
    };
    run_connected(command, connect, interrupt)
}

/// Runs a command to its end, and gathers what it writes to a pipe. `connect` gets that pipe, and sets the command's
/// standard streams.
pub fn run_connected(
    mut command: Command,
    connect: impl FnOnce(&mut Command, PipeWriter) -> io::Result<()>,
    interrupt: Interrupt,
) -> RunResult<Finished> {
    // The closure drops `command`, and with it our copy of the pipe's writing end.
    let start = move || {
        let (reader, writer) = pipe()?;
        connect(&mut command, writer)?;
        Ok((Child::spawn(&mut command)?, reader))
    };
    let (mut child, messages) = start().map_err(RunError::NotStarted)?;
    Ok(watch(&mut child, messages, interrupt).inspect_err(|_| child.end_family())?)
}

/// Runs a command to its end, with the streams that it has been given. The status is as in [`Finished`].
pub fn run_in_foreground(mut command: Command, interrupt: Interrupt) -> RunResult<Option<ExitStatus>> {
    interrupt()?;
    let mut child = Child::spawn(&mut command).map_err(RunError::NotStarted)?;
    while !child.has_ended() {
        interrupt().inspect_err(|_| child.end_family())?;
        child.wait_at_most(LOOK_UP_EVERY);
    }
    Ok(child.wait())
}

/// Gathers a child's messages until it ends, and gives them with its status. An error of `interrupt` ends the wait.
fn watch(child: &mut Child, mut messages: PipeReader, interrupt: Interrupt) -> Result<Finished> {
    let mut output = Vec::new();
    let mut buffer = [0; 1 << 14];
    let mut has_ended = false;
    loop {
        // Once the child has ended, only what is already in the pipe is read.
        let timeout = if has_ended { Duration::ZERO } else { LOOK_UP_EVERY };
        let count = match read_within(&mut messages, &mut buffer, timeout) {
            Some(count) => count,
            None if has_ended => 0,
            // Nothing came. Another process may hold the pipe open, so this asks whether the child has ended.
            None => {
                has_ended = child.has_ended();
                interrupt()?;
                continue;
            }
        };
        // The pipe is closed, or the child has ended and the pipe is empty.
        if count == 0 {
            return Ok(Finished { status: child.wait(), output: lossy(&text::from_native(&output)) });
        }
        output.extend_from_slice(&buffer[..count]);
        interrupt()?;
    }
}
