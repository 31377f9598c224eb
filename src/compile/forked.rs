//! Calls into NVIDIA's libraries in a copy of this process. They can print, exit or crash, cannot be cancelled,
//! and keep their memory; in a child none of that reaches the host.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, PipeWriter, Write};
use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{Pid, Signal, set_parent_process_death_signal};

use super::process::{self, Child, Interrupt};
use super::{Product, Said};
use crate::diagnostics::Result;
use crate::{heap, workers};

/// LLVM recurses deeply, and the caller's stack may be small.
const STACK_SIZE: usize = 256 << 20;
/// Ends a whole result. The exit status cannot tell, since the host may take it.
const END: &[u8] = b"\0end";
const RESULT_DESCRIPTOR: i32 = 3;

/// `work` must take no lock that another thread of the host could hold, but for the C library's own.
pub fn call(work: &(dyn Fn() -> Said<Product> + Sync), interrupt: Interrupt) -> Result<Said<Product>> {
    let failed = |error: io::Error| Ok(Err(format!("no process could be started for it: {error}")));
    let fork_and_watch = || {
        let (result, (reader, writer)) = match process::scratch_file(&[]).and_then(|file| Ok((file, io::pipe()?))) {
            Ok(made) => made,
            Err(error) => return failed(error),
        };
        // SAFETY: the child never returns to the caller, and runs only `work`.
        let child = match unsafe { libc::fork() } {
            0 => be_child(work, &result, &writer),
            child => Pid::from_raw(child.max(0)),
        };
        let Some(child) = child else { return failed(io::Error::last_os_error()) };
        drop(writer);
        let finished = Child::new(child, reader).watch(interrupt)?;
        Ok(match process::contents(result) {
            Ok(mut bytes) if bytes.ends_with(END) => {
                bytes.truncate(bytes.len() - END.len());
                Ok(Product { bytes, messages: finished.output })
            }
            _ => Err(finished.complaint()),
        })
    };
    std::thread::scope(|scope| {
        match std::thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, fork_and_watch) {
            Ok(thread) => workers::finish(thread),
            Err(_) => fork_and_watch(),
        }
    })
}

fn be_child(work: &dyn Fn() -> Said<Product>, result: &File, messages: &PipeWriter) -> ! {
    extern "C" fn leave() {
        // SAFETY: it ends the child before the host's exit handlers run a second time.
        unsafe { libc::_exit(1) }
    }
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    // SAFETY: these change only the child, which has one thread. It gives up the host's handlers and files, and
    // nothing that owned one of those is used or dropped again.
    let [mut log, mut out] = unsafe {
        libc::atexit(leave);
        (1..libc::SIGRTMIN()).for_each(|signal| _ = libc::signal(signal, libc::SIG_DFL));
        let [result, messages] = [result.as_raw_fd(), messages.as_raw_fd()]
            .map(|old| libc::fcntl(old, libc::F_DUPFD, RESULT_DESCRIPTOR + 1));
        for (old, new) in [(messages, 1), (messages, 2), (result, RESULT_DESCRIPTOR)] {
            libc::dup2(old, new);
        }
        libc::syscall(libc::SYS_close_range, RESULT_DESCRIPTOR + 1, u32::MAX, 0);
        [2, RESULT_DESCRIPTOR].map(|own| <File as std::os::fd::FromRawFd>::from_raw_fd(own))
    };
    heap::COMPILER.apply();
    let written = match catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("internal error".into())) {
        Ok(Product { bytes, messages }) => {
            log.write_all(messages.as_bytes()).and_then(|()| out.write_all(&bytes)).and_then(|()| out.write_all(END))
        }
        Err(complaint) => log.write_all(complaint.as_bytes()),
    };
    // SAFETY: as in `leave`.
    unsafe { libc::_exit(written.is_err().into()) }
}
