//! What the `nvlink-rs` command needs to print, to be interrupted, and to stand in for nvcc and the host linker.
//! It is no part of the API.

use std::io;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::foundations::containment::process;
pub use crate::foundations::containment::process::exit_code;
use crate::foundations::diagnostics::{Problem, Result};
pub use crate::foundations::sys::conventions::MESSAGES_GO_TO_STDOUT;
pub use crate::foundations::sys::interruption;
pub use crate::foundations::sys::text::{messages_take_escapes, with_native_lines};
#[cfg(target_os = "linux")]
pub use crate::tools::host_link::{LinkerCall, sign_receipt};
pub use crate::tools::shadow::{GATHERED_MAPS, Shadow};

fn cancellation_check(cancelled: &AtomicBool) -> impl Fn() -> Result<()> {
    || if cancelled.load(Relaxed) { Err(Problem::Cancelled.into()) } else { Ok(()) }
}

/// Runs a program, and gives all that it printed if it succeeded and that is valid text.
pub fn run_quietly(command: Command, cancelled: &AtomicBool) -> Option<String> {
    let finished = process::run_with(command, None, &cancellation_check(cancelled)).ok()?;
    let is_garbled = finished.output.contains(char::REPLACEMENT_CHARACTER);
    if finished.is_failure() || is_garbled { None } else { Some(finished.output) }
}

/// Runs a program with this process's standard streams.
pub fn run_in_foreground(command: Command, cancelled: &AtomicBool) -> io::Result<ExitStatus> {
    match process::run_in_foreground(command, &cancellation_check(cancelled)) {
        Ok(status) => status.ok_or_else(|| io::Error::other("its status is lost, since SIGCHLD is ignored")),
        Err(process::RunError::Interrupted(_)) => Err(io::ErrorKind::Interrupted.into()),
        Err(process::RunError::NotStarted(error)) => Err(error),
    }
}
