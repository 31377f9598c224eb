//! Runs another process without a shell or a fork, and ends it if its result is no longer wanted.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, PipeReader, Read, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions, getpid, kill_process, pidfd_open, waitpid};

use super::family;
use super::signals::{check_file_size, without_signals};
use crate::diagnostics::Result;

pub const LOOK_UP_EVERY: Duration = Duration::from_millis(10);

/// Asked while a process runs. An error ends the process and the wait.
pub type Interrupt<'i> = &'i (dyn Fn() -> Result<()> + Sync);

pub struct Finished {
    /// `None` if the host ignores SIGCHLD or reaps children itself.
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

/// As a shell would give it.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// A file that needs no directory, and of which nothing is left however the link ends.
pub fn scratch_file(contents: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("nvlink-rs", MemfdFlags::CLOEXEC)?);
    without_signals(|| file.write_all(contents))?;
    file.rewind().map(|()| file)
}

pub fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    // A file that has reached the limit may have been cut short.
    check_file_size(file.metadata()?.len() + 1)?;
    file.rewind()?;
    file.read_to_end(&mut bytes).map(|_| bytes)
}

/// The outer error is a cancellation; the inner one means that the program could not be run.
pub fn run(
    program: impl AsRef<OsStr>,
    arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    interrupt: Interrupt,
) -> Result<io::Result<Finished>> {
    let mut command = Command::new(program);
    command.args(arguments);
    run_with(command, None, interrupt)
}

/// Its standard error is the output. Without `files` for its standard input and output, so is all that it prints.
pub fn run_with(
    mut command: Command,
    files: Option<(Stdio, &File)>,
    interrupt: Interrupt,
) -> Result<io::Result<Finished>> {
    let start = move || {
        let (reader, writer) = io::pipe()?;
        let (input, output): (Stdio, Stdio) = match files {
            Some((input, output)) => (input, output.try_clone()?.into()),
            None => (Stdio::null(), writer.try_clone()?.into()),
        };
        Ok((Child::spawn(command.stdin(input).stdout(output).stderr(writer))?, reader))
    };
    match start() {
        Ok((mut child, messages)) => watch(&mut child, messages, interrupt).map(Ok).inspect_err(|_| child.end_family()),
        Err(error) => Ok(Err(error)),
    }
}

/// The program has the streams that `command` gives it. The status is as in [`Finished`].
pub fn run_in_foreground(mut command: Command, interrupt: Interrupt) -> Result<io::Result<Option<ExitStatus>>> {
    interrupt()?;
    let mut child = match Child::spawn(&mut command) {
        Ok(child) => child,
        Err(error) => return Ok(Err(error)),
    };
    let (end, timeout) = (pidfd_open(child.id, PidfdFlags::empty()), Timespec::try_from(LOOK_UP_EVERY).ok());
    while !child.has_ended() {
        interrupt().inspect_err(|_| child.end_family())?;
        let _ = poll(&mut Vec::from_iter(end.iter().map(|end| PollFd::new(end, PollFlags::IN))), timeout.as_ref());
    }
    Ok(Ok(child.wait()))
}

/// Gathers a child's messages until it ends.
fn watch(child: &mut Child, mut messages: PipeReader, interrupt: Interrupt) -> Result<Finished> {
    let (mut output, mut buffer, mut is_over) = (Vec::new(), [0; 1 << 14], false);
    loop {
        let timeout = Timespec::try_from(if is_over { Duration::ZERO } else { LOOK_UP_EVERY }).unwrap_or_default();
        let count = match poll(&mut [PollFd::new(&messages, PollFlags::IN)], Some(&timeout)) {
            Ok(1) => messages.read(&mut buffer).unwrap_or(0),
            _ if is_over => 0,
            // Some other process may hold the pipe open, so its end is not waited for.
            _ => {
                is_over = child.has_ended();
                interrupt()?;
                continue;
            }
        };
        if count == 0 {
            return Ok(Finished { status: child.wait(), output: String::from_utf8_lossy(&output).into_owned() });
        }
        output.extend_from_slice(&buffer[..count]);
        interrupt()?;
    }
}

/// It is killed if it is dropped before it has ended.
pub struct Child {
    id: Pid,
    parent: Pid,
    /// Set once it has ended.
    status: Option<Option<ExitStatus>>,
}

impl Child {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        Ok(Child { id: Pid::from_child(&command.spawn()?), parent: getpid(), status: None })
    }

    /// In a process that was forked, it is the parent's.
    pub fn is_ours(&self) -> bool {
        self.parent == getpid()
    }

    pub fn has_ended(&mut self) -> bool {
        self.reap(WaitOptions::NOHANG).is_some()
    }

    pub fn wait(&mut self) -> Option<ExitStatus> {
        self.reap(WaitOptions::empty()).flatten()
    }

    fn end_family(&mut self) {
        if !self.has_ended() {
            family::end(self.id);
        }
    }

    fn reap(&mut self, options: WaitOptions) -> Option<Option<ExitStatus>> {
        self.status = self.status.or_else(|| match retry_on_intr(|| waitpid(Some(self.id), options)) {
            Ok(found) => found.map(|(_, status)| Some(ExitStatus::from_raw(status.as_raw()))),
            Err(_) => Some(None),
        });
        self.status
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // If the host has reaped it, its number may be another process's by now.
        if self.is_ours() && !self.has_ended() {
            let _ = kill_process(self.id, Signal::KILL);
            self.wait();
        }
    }
}
