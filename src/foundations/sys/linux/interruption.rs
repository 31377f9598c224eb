//! Lets a signal cancel the link, so that children are stopped, temporary files removed and make's tokens returned.
//! The process then ends by that signal.
#![allow(unsafe_code)]

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

const SIGNALS: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
/// A link that waits on a pipe never sees the flag, so an alarm ends it.
const GRACE_SECONDS: u32 = 3;

/// Whether the link is to end.
pub static REQUESTED: AtomicBool = AtomicBool::new(false);
static SIGNAL: AtomicI32 = AtomicI32::new(0);

/// The handler of the signals. The first of them sets the flag and the alarm.
extern "C" fn request(signal: i32) {
    if SIGNAL.compare_exchange(0, signal, Relaxed, Relaxed).is_ok() {
        REQUESTED.store(true, Relaxed);
        // SAFETY: a handler may call these, and so may the alarm's handler what it calls.
        unsafe {
            libc::signal(libc::SIGALRM, end_now as *const () as libc::sighandler_t);
            libc::alarm(GRACE_SECONDS);
        }
    }
}

extern "C" fn end_now(_: i32) {
    end_if_requested();
}

/// Gives each of the signals this handler. One that is ignored, as under nohup, stays so.
fn handle_with(handler: libc::sighandler_t) {
    for signal in SIGNALS {
        // SAFETY: calls into the C library, with a handler that only sets flags and an alarm.
        unsafe {
            let mut present: libc::sigaction = std::mem::zeroed();
            if libc::sigaction(signal, std::ptr::null(), &mut present) == 0 && present.sa_sigaction != libc::SIG_IGN {
                libc::signal(signal, handler);
            }
        }
    }
}

/// Makes each of the signals set [`REQUESTED`] from now on.
pub fn watch() {
    handle_with(request as *const () as libc::sighandler_t);
}

/// Gives the signals their default action again, and acts on a request. It is called before another program takes this
/// process's place, which would lose the request.
pub fn stop_watching() {
    handle_with(libc::SIG_DFL);
    end_if_requested();
}

/// Removes `directory` shortly before the alarm would end the process.
pub fn remove_if_stuck(directory: &Path) {
    let directory = directory.to_owned();
    let _ = thread::Builder::new().spawn(move || {
        while !REQUESTED.load(Relaxed) {
            thread::sleep(Duration::from_millis(200));
        }
        thread::sleep(Duration::from_secs((GRACE_SECONDS - 1).into()));
        std::fs::remove_dir_all(directory)
    });
}

/// Ends the process if there has been such a signal.
pub fn end_if_requested() {
    if let signal @ 1.. = SIGNAL.load(Relaxed) {
        // SAFETY: calls into the C library that end the process.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}
