//! Keeps our own panics from printing inside a C caller, and leaves those of a Rust caller to its hook.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, set_hook, take_hook};
use std::sync::Once;

thread_local! {
    static IS_QUIET: Cell<bool> = const { Cell::new(false) };
}

/// Runs `body`, and catches a panic in it without printing. `None` if it panicked.
pub fn contain<T>(body: impl FnOnce() -> T) -> Option<T> {
    static WRAP_HOOK: Once = Once::new();
    // The hook is wrapped once, to be silent on quiet threads. A thread that is panicking may not change it.
    if !std::thread::panicking() {
        WRAP_HOOK.call_once(|| {
            let earlier = take_hook();
            set_hook(Box::new(move |panic| {
                if !IS_QUIET.get() {
                    earlier(panic)
                }
            }));
        });
    }
    let was_quiet = IS_QUIET.replace(true);
    let result = catch_unwind(AssertUnwindSafe(body)).ok();
    IS_QUIET.set(was_quiet);
    result
}

/// Wraps `work` for a new thread, so that its panics are as quiet as those of this one.
pub fn inherited<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let is_quiet = IS_QUIET.get();
    move || {
        IS_QUIET.set(is_quiet);
        work()
    }
}
