//! Child processes, and the pipes from them.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions, getpid, kill_process, pidfd_open, waitpid};

use super::family;

/// SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV, as a shell gives them.
const STATUSES_OF_CRASHES: [u8; 5] = [132, 134, 135, 136, 139];

/// The status as a shell would give it: the exit code, or 128 and the signal.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

pub fn is_crash(status: ExitStatus) -> bool {
    STATUSES_OF_CRASHES.contains(&exit_code(status))
}

pub fn pipe() -> io::Result<(PipeReader, PipeWriter)> {
    io::pipe()
}

/// Reads what comes within `timeout`, and gives the count of bytes, which is 0 at the end. `None` if nothing came.
pub fn read_within(pipe: &mut PipeReader, buffer: &mut [u8], timeout: Duration) -> Option<usize> {
    let timeout = Timespec::try_from(timeout).unwrap_or_default();
    match poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&timeout)) {
        // The one descriptor is ready.
        Ok(1) => Some(pipe.read(buffer).unwrap_or(0)),
        _ => None,
    }
}

/// A child process. It is killed if it is dropped before it has ended.
pub struct Child {
    id: Pid,
    parent: Pid,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    Ended(ExitStatus),
    /// The caller ignores SIGCHLD or reaps children itself, so the status is lost.
    Gone,
}

impl Child {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        Ok(Child { id: Pid::from_child(&command.spawn()?), parent: getpid(), state: State::Running })
    }

    /// Whether this process has started it. After a fork it is still the parent's.
    pub fn is_ours(&self) -> bool {
        self.parent == getpid()
    }

    pub fn has_ended(&mut self) -> bool {
        self.reap(WaitOptions::NOHANG) != State::Running
    }

    /// Waits for its end. `None` if its status is lost.
    pub fn wait(&mut self) -> Option<ExitStatus> {
        match self.reap(WaitOptions::empty()) {
            State::Ended(status) => Some(status),
            State::Running | State::Gone => None,
        }
    }

    /// Returns when it ends, or after `timeout`.
    pub fn wait_at_most(&self, timeout: Duration) {
        // Where there is no descriptor for a process, nothing is watched, and this only sleeps.
        let end = pidfd_open(self.id, PidfdFlags::empty());
        let mut watched = Vec::from_iter(end.iter().map(|end| PollFd::new(end, PollFlags::IN)));
        let _ = poll(&mut watched, Timespec::try_from(timeout).ok().as_ref());
    }

    /// Ends it, and all that it has started.
    pub fn end_family(&mut self) {
        if !self.has_ended() {
            family::end(self.id);
        }
    }

    /// Asks the system whether it has ended, unless that is known, and gives its state.
    fn reap(&mut self, options: WaitOptions) -> State {
        if self.state == State::Running {
            self.state = match retry_on_intr(|| waitpid(Some(self.id), options)) {
                Ok(Some((_, status))) => State::Ended(ExitStatus::from_raw(status.as_raw())),
                Ok(None) => State::Running,
                Err(_) => State::Gone,
            };
        }
        self.state
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // If the caller has reaped it, its number may be another process's by now.
        if self.is_ours() && !self.has_ended() {
            let _ = kill_process(self.id, Signal::KILL);
            self.wait();
        }
    }
}
