//! `nvl_link`, its parameters, and cancellation.

use std::ffi::{OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::nvl_status::{self, *};
use super::parser::nvl_parser;
use super::result::{Record, nvl_diagnostic, nvl_result};
use super::{c_bytes, c_slice, destroy, status_of};
use crate::diagnostics::Problem;
use crate::driver::{self, Settings};
use crate::input::MemoryInput;

/// Keep the outputs in the result and write no file.
pub const NVL_LINK_IN_MEMORY: u32 = 1;
/// Map large inputs instead of reading them. It is faster, but a file that shrinks meanwhile raises SIGBUS.
pub const NVL_LINK_MAP_INPUTS: u32 = 2;

/// A flag that ends the links that watch it.
pub struct nvl_cancel(AtomicBool);

/// An input in memory. It stands in for the input of this name on the command line; if there is none, it follows
/// the named files. As for a file, the name's extension tells cubins, fatbins and PTX.
#[repr(C)]
pub struct nvl_input {
    /// sizeof(nvl_input).
    pub size: usize,
    pub name: *const c_char,
    pub data: *const c_void,
    pub length: usize,
}

/// Receives each diagnostic as it arises, on the thread that called `nvl_link`. The record is valid during the
/// call. The function must return: no exception and no longjmp.
pub type nvl_diagnostic_fn = Option<unsafe extern "C" fn(context: *mut c_void, diagnostic: *const nvl_diagnostic)>;

/// The choices that a command line cannot express. Zero it, then set `size`.
#[repr(C)]
pub struct nvl_link_params {
    /// sizeof(nvl_link_params). Later releases accept every earlier size.
    pub size: usize,
    /// NVL_LINK_ bits.
    pub flags: u32,
    /// At most this many threads, the caller's included; 0 for one for each core.
    pub threads: u32,
    pub inputs: *const nvl_input,
    pub input_count: usize,
    pub cancel: *const nvl_cancel,
    pub on_diagnostic: nvl_diagnostic_fn,
    pub context: *mut c_void,
}

/// # Safety
/// `item` is NULL, or starts with its size in bytes and outlives `'a`.
unsafe fn sized<'a, T>(item: *const T) -> Result<Option<&'a T>, nvl_status> {
    // SAFETY: by the contract above; the rest is read only if the size is ours.
    unsafe {
        match item.cast::<usize>().as_ref() {
            Some(&size) if size != size_of::<T>() => Err(NVL_ERROR_SIZE),
            _ => Ok(item.as_ref()),
        }
    }
}

/// # Safety
/// The pointers in `params` are as the header describes.
unsafe fn memory_inputs(params: &nvl_link_params) -> Result<Vec<MemoryInput<'_>>, nvl_status> {
    // SAFETY: by the contract above.
    let convert = |index| unsafe {
        let input = sized(params.inputs.add(index))?.ok_or(NVL_ERROR_ARGUMENT)?;
        let name = Path::new(OsStr::from_bytes(c_bytes(input.name).ok_or(NVL_ERROR_ARGUMENT)?));
        Ok(MemoryInput { name, bytes: c_slice(input.data.cast(), input.length)? })
    };
    (0..params.input_count).map(convert).collect()
}

/// Does what the parsed command line asks. The parser needs the linker's options; any others are ignored.
///
/// With `params` and `result` NULL it reads and writes the files that the command line names. It prints nothing.
/// `params` and all that it points to are borrowed until it returns. `*result` becomes NULL if the call itself is
/// wrong; else, after a failed link or parse too, it is the caller's to free with `nvl_result_destroy`.
/// Any number of threads may link at once, with one parser or several. No thread outlives the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvl_link(
    parser: Option<&nvl_parser>,
    params: *const nvl_link_params,
    result: *mut *mut nvl_result,
) -> nvl_status {
    // SAFETY: `result` is NULL or writable.
    let give = |value| (!result.is_null()).then(|| unsafe { result.write(value) }).is_some();
    status_of(|| {
        let wants_result = give(null_mut());
        let parser = parser.ok_or(NVL_ERROR_ARGUMENT)?;
        // SAFETY: the caller passes parameters as the header describes, here and below.
        let params = unsafe { sized(params) }?;
        // SAFETY: as above.
        let inputs = params.map(|params| unsafe { memory_inputs(params) }).transpose()?.unwrap_or_default();
        let flags = params.map_or(0, |params| params.flags);
        let in_memory = flags & NVL_LINK_IN_MEMORY != 0;
        if flags & !(NVL_LINK_IN_MEMORY | NVL_LINK_MAP_INPUTS) != 0 || in_memory && !wants_result {
            return Err(NVL_ERROR_ARGUMENT);
        }
        let (Some(parsed), true) = (&parser.parsed, parser.has_link_options) else { return Err(NVL_ERROR_ORDER) };
        let settings = Settings {
            inputs: &inputs,
            in_memory,
            map_inputs: flags & NVL_LINK_MAP_INPUTS != 0,
            threads: params.map(|params| params.threads as usize).filter(|&threads| threads > 0),
            // SAFETY: as above.
            cancelled: params.and_then(|params| unsafe { params.cancel.as_ref() }).map(|cancel| &cancel.0),
            ..Settings::default()
        };
        let outcome = driver::run(&parser.inner, parsed.as_ref().err(), &settings, &mut |diagnostic| {
            if let Some(&nvl_link_params { on_diagnostic: Some(callback), context, .. }) = params {
                // SAFETY: the caller's function, with the caller's context and a record that outlives the call.
                unsafe { callback(context, &Record::new(diagnostic).view) }
            }
        });
        let ended_with = |problem: Problem| outcome.diagnostics.last().is_some_and(|last| last.code == problem.code());
        let status = match outcome.exit_code {
            0 => Ok(()),
            _ if parsed.is_err() => Err(NVL_ERROR_PARSE),
            _ if ended_with(Problem::Cancelled) => Err(NVL_ERROR_CANCELLED),
            _ if ended_with(Problem::Internal(String::new())) => Err(NVL_ERROR_INTERNAL),
            _ => Err(NVL_ERROR_LINK),
        };
        if wants_result {
            give(Box::into_raw(Box::new(nvl_result::new(outcome))));
        }
        status
    })
}

/// Makes a flag that is not set. The caller frees it with `nvl_cancel_destroy`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn nvl_cancel_create() -> *mut nvl_cancel {
    Box::into_raw(Box::new(nvl_cancel(AtomicBool::new(false))))
}

/// Sets the flag for good. Links that watch it stop their compilers, write nothing and return NVL_ERROR_CANCELLED.
/// NULL is ignored. Any thread or signal handler may call it.
#[unsafe(no_mangle)]
pub extern "C" fn nvl_cancel_request(cancel: Option<&nvl_cancel>) {
    if let Some(cancel) = cancel {
        cancel.0.store(true, Relaxed);
    }
}

/// Frees the flag, which no link may still be watching. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvl_cancel_destroy(cancel: *mut nvl_cancel) {
    // SAFETY: the caller gives up a pointer from `nvl_cancel_create`.
    unsafe { destroy(cancel) }
}
