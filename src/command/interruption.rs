//! Lets a signal cancel the link, so that compilers are stopped, temporary files removed and
//! make's tokens returned. The process then ends by that signal.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};

/// A link that waits on a pipe never sees the flag, so an alarm ends it.
const GRACE_SECONDS: u32 = 3;

pub static REQUESTED: AtomicBool = AtomicBool::new(false);
static SIGNAL: AtomicI32 = AtomicI32::new(0);

extern "C" fn request(signal: i32) {
    if !REQUESTED.swap(true, Relaxed) {
        SIGNAL.store(signal, Relaxed);
        // SAFETY: a handler may call this.
        unsafe { libc::alarm(GRACE_SECONDS) };
    }
}

/// A signal that is ignored, as under nohup, stays so.
pub fn watch() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: calls into the C library, with a handler that only sets flags and an alarm.
        unsafe {
            if libc::signal(signal, request as *const () as libc::sighandler_t) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
}

pub fn end_if_requested() {
    if let signal @ 1.. = SIGNAL.load(Relaxed) {
        // SAFETY: calls into the C library that end the process.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}
