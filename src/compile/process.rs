//! Runs another process without a shell, and ends it if its result is no longer wanted.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, PipeReader, Read, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::containment::signals::{check_file_size, without_signals};
use crate::diagnostics::Result;
use crate::workers::Workers;

const LOOK_UP_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };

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
    workers: &Workers,
) -> Result<io::Result<Finished>> {
    let mut command = Command::new(program);
    command.args(arguments);
    match Child::start(command, None) {
        Ok(child) => child.watch(&|| workers.check_cancelled()).map(Ok),
        Err(error) => Ok(Err(error)),
    }
}

/// It is killed if it is dropped before it has ended.
pub struct Child {
    id: Pid,
    messages: PipeReader,
    has_ended: bool,
}

impl Child {
    pub fn new(id: Pid, messages: PipeReader) -> Self {
        Child { id, messages, has_ended: false }
    }

    /// Its standard error is the output. Without `files` for its standard input and output, so is all that it prints.
    pub fn start(mut command: Command, files: Option<(Stdio, &File)>) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let (input, output): (Stdio, Stdio) = match files {
            Some((input, output)) => (input, output.try_clone()?.into()),
            None => (Stdio::null(), writer.try_clone()?.into()),
        };
        Ok(Child::new(Pid::from_child(&command.stdin(input).stdout(output).stderr(writer).spawn()?), reader))
    }

    /// Gathers its messages until it ends.
    pub fn watch(mut self, interrupt: Interrupt) -> Result<Finished> {
        let (mut output, mut buffer) = (Vec::new(), [0; 1 << 14]);
        let (mut status, mut is_open) = (None, true);
        loop {
            let mut watched = [PollFd::new(&self.messages, PollFlags::IN)];
            let timeout = if self.has_ended { Timespec::default() } else { LOOK_UP_EVERY };
            if is_open && poll(&mut watched, Some(&timeout)) == Ok(1) {
                let count = self.messages.read(&mut buffer).unwrap_or(0);
                output.extend_from_slice(&buffer[..count]);
                is_open = count > 0;
            } else if self.has_ended {
                return Ok(Finished { status, output: String::from_utf8_lossy(&output).into_owned() });
            } else {
                // Some other process may hold the pipe open, so its end is not waited for.
                status = self.wait(if is_open { WaitOptions::NOHANG } else { WaitOptions::empty() });
            }
            if !self.has_ended {
                interrupt()?;
            }
        }
    }

    /// It may have ended by itself just now; either way it is still to be reaped.
    pub fn kill(&self) {
        let _ = kill_process(self.id, Signal::KILL);
    }

    fn wait(&mut self, options: WaitOptions) -> Option<ExitStatus> {
        let found = retry_on_intr(|| waitpid(Some(self.id), options));
        self.has_ended = !matches!(found, Ok(None));
        found.ok()?.map(|(_, status)| ExitStatus::from_raw(status.as_raw()))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.has_ended {
            self.kill();
            self.wait(WaitOptions::empty());
        }
    }
}
