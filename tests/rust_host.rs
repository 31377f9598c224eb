//! A Rust program that also calls the C API keeps its panic hook.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[allow(unsafe_code)]
unsafe extern "C" {
    safe fn nvl_parser_create(numbered: bool) -> *mut c_void;
}

#[test]
fn panic_hook_of_the_host_still_runs() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    std::panic::set_hook(Box::new(|_| HAS_RUN.store(true, Relaxed)));
    assert!(!nvl_parser_create(false).is_null());
    assert_eq!(nvlink_rs::Link::new(["nvlink", "--version"]).run().exit_code, 0);
    assert!(std::panic::catch_unwind(|| panic!("the host's own")).is_err());
    assert!(HAS_RUN.load(Relaxed));
}
