//! The handle that keeps helpers between links.

use super::{contain, destroy};
use crate::linking::compile::Helpers;

/// Keeps the processes that run NVIDIA's optimiser ready between links, which makes a small LTO link much faster.
///
/// Any number of threads may link with it at once. A helper that has died is replaced. After `fork` the child starts
/// its own, and leaves the parent's alone.
pub struct nvl_helpers(pub(super) Helpers);

/// Makes a handle, and starts no process yet. The caller frees it with `nvl_helpers_destroy`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn nvl_helpers_create() -> *mut nvl_helpers {
    Box::into_raw(Box::new(nvl_helpers(Helpers::new())))
}

/// Ends the helpers that are idle; later links start new ones. NULL is ignored. Thread-safe, during links too.
#[unsafe(no_mangle)]
pub extern "C" fn nvl_helpers_end_idle(helpers: Option<&nvl_helpers>) {
    if let Some(helpers) = helpers {
        contain(|| helpers.0.end_idle());
    }
}

/// Ends the helpers and frees the handle, which no link may still be using. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvl_helpers_destroy(helpers: *mut nvl_helpers) {
    // SAFETY: the caller gives up a pointer from `nvl_helpers_create`.
    unsafe { destroy(helpers) }
}
