//! A write past the limit on file sizes, or to a pipe without a reader, raises a signal that kills by default.

use std::io;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::process::{Resource, getrlimit};

/// Runs `write` with SIGPIPE and SIGXFSZ blocked, and discards the one that it raises, so that it only fails. No
/// handler and no other thread is affected.
pub fn without_signals<T>(write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let earlier = (Signal::SIGPIPE | Signal::SIGXFSZ).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let result = write();
    let raised = match result.as_ref().map_err(io::Error::kind) {
        Err(io::ErrorKind::BrokenPipe) => Some(Signal::SIGPIPE),
        Err(io::ErrorKind::FileTooLarge) => Some(Signal::SIGXFSZ),
        _ => None,
    };
    if let Some(signal) = raised {
        // If it cannot be taken it stays blocked, which harms less than its delivery.
        SignalFd::with_flags(&SigSet::from(signal), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?.read_signal()?;
    }
    earlier.thread_set_mask()?;
    result
}

/// Fails as a write would that makes a file of `size` bytes.
pub fn check_file_size(size: u64) -> io::Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(limit) if size > limit => Err(rustix::io::Errno::FBIG.into()),
        _ => Ok(()),
    }
}
