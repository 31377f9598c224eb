//! A caller's own PTX compiler.

use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::nvl_status::{self, *};
use super::{Strings, c_bytes, c_slice, status_of};
use crate::foundations::containment::memory;
use crate::foundations::diagnostics::lossy;

/// Where a compiler leaves its result. It is valid during the call.
#[derive(Default)]
pub struct nvl_compilation {
    cubin: Vec<u8>,
    messages: String,
}

/// Compiles `length` bytes of PTX, which a NUL follows, with options in ptxas's spelling, and calls
/// `nvl_compilation_finish`. It may be called on several threads at once, and must return.
pub type nvl_compile_ptx_fn = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        ptx: *const c_char,
        length: usize,
        options: *const *const c_char,
        option_count: usize,
        compilation: *mut nvl_compilation,
    ),
>;

/// Hands over the cubin, or with `length` 0 a failure, and what the compiler said, which may be NULL. Both are copied.
/// Only the thread that was given `compilation` may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvl_compilation_finish(
    compilation: Option<&mut nvl_compilation>,
    cubin: *const c_void,
    length: usize,
    messages: *const c_char,
) -> nvl_status {
    status_of(|| {
        let compilation = compilation.ok_or(NVL_ERROR_ARGUMENT)?;
        // SAFETY: the caller passes `length` bytes, and a C string or NULL.
        let (cubin, messages) = unsafe { (c_slice(cubin.cast::<u8>(), length)?, c_bytes(messages)) };
        *compilation = nvl_compilation { cubin: Vec::new(), messages: lossy(messages.unwrap_or_default()) };
        memory::room(&mut compilation.cubin, length).or(Err(NVL_ERROR_SIZE))?.copy_from_slice(cubin);
        Ok(())
    })
}

/// Wraps the caller's C function, if there is one, as a PTX compiler for a link.
///
/// # Safety
/// `callback` may be called with `context` from any thread, for as long as the result lasts.
#[allow(clippy::type_complexity)]
pub(super) unsafe fn adapt(
    callback: nvl_compile_ptx_fn,
    context: *mut c_void,
) -> Option<impl Fn(&[u8], &[&str], &mut String) -> Option<Vec<u8>> + Sync> {
    let callback = callback?;
    // Unlike a raw pointer, this can be shared between threads.
    let context = AtomicPtr::new(context);
    Some(move |ptx: &[u8], options: &[&str], messages: &mut String| {
        let mut strings = Strings::default();
        let options: Vec<_> = options.iter().map(|&option| strings.lend(option)).collect();
        // The callback gets a copy of the PTX with a NUL after it.
        let mut text = Vec::new();
        memory::room(&mut text, ptx.len() + 1).ok()?[..ptx.len()].copy_from_slice(ptx);
        let mut compilation = nvl_compilation::default();
        // SAFETY: by the contract above, and all that is lent outlives the call.
        unsafe {
            let context = context.load(Relaxed);
            callback(context, text.as_ptr().cast(), ptx.len(), options.as_ptr(), options.len(), &mut compilation)
        };
        *messages = compilation.messages;
        // An empty cubin means that the compiler has failed.
        Some(compilation.cubin).filter(|cubin| !cubin.is_empty())
    })
}
