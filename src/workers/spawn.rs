//! Starts a thread so that it runs at once.
//!
//! Linux often queues a new thread behind its creator, above all in a virtual machine, and moves it to an idle
//! core only milliseconds later. That is as long as a phase of a mid-size link.

use std::thread::{self, Scope, ScopedJoinHandle};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::containment::panics;

/// `None` if no thread can be created.
pub fn spawn<'s, T: Send + 's>(
    scope: &'s Scope<'s, '_>,
    work: impl FnOnce() -> T + Send + 's,
) -> Option<ScopedJoinHandle<'s, T>> {
    let (creators_core, work) = (current_core(), panics::inherited(work));
    let thread = thread::Builder::new().spawn_scoped(scope, move || {
        if let Some(core) = creators_core.filter(|&core| current_core() == Some(core)) {
            // If this fails, the thread only stays where it is.
            let _ = leave(core);
        }
        work()
    });
    thread::yield_now();
    thread.ok()
}

/// rustix has this too, but reads the vDSO for it, which crashes under valgrind.
#[allow(unsafe_code)]
fn current_core() -> Option<usize> {
    // SAFETY: a call into the C library that takes nothing and changes nothing.
    usize::try_from(unsafe { libc::sched_getcpu() }).ok().filter(|&core| core < CpuSet::MAX_CPU)
}

/// Moves the calling thread off `core`, and leaves it free to return.
fn leave(core: usize) -> rustix::io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let mut others = allowed;
    others.unset(core);
    sched_setaffinity(None, &others)?;
    sched_setaffinity(None, &allowed)
}

/// The thread's result. Its panic goes on in the caller.
pub fn finish<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
