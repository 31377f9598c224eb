//! `nvl_link`, its parameters, and cancellation.

use std::ffi::{c_char, c_void};
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::compiler::{self, nvl_compile_ptx_fn};
use super::helpers::nvl_helpers;
use super::nvl_status::{self, *};
use super::parser::nvl_parser;
use super::result::{OwnedDiagnostic, nvl_diagnostic, nvl_result};
use super::{c_bytes, c_slice, destroy, sized, status_of};
use crate::foundations::diagnostics::Problem;
use crate::foundations::outcome::Outcome;
use crate::foundations::sys::text::os_str;
use crate::interfaces::driver::{self, Goal, Settings};
use crate::linking::compile::{Lent, PtxCompiler};
use crate::linking::input::{InputKind, MemoryInput};

/// Keep the outputs in the result and write no file.
pub const NVL_LINK_IN_MEMORY: u32 = 1;
/// Map large inputs instead of reading them. It is faster, but a file that shrinks meanwhile raises SIGBUS.
pub const NVL_LINK_MAP_INPUTS: u32 = 2;

/// Input kind: the contents decide, and an input that is none of the kinds is refused.
pub const NVL_INPUT_ANY: u32 = 0;
pub const NVL_INPUT_CUBIN: u32 = 1;
pub const NVL_INPUT_FATBIN: u32 = 2;
pub const NVL_INPUT_PTX: u32 = 3;
pub const NVL_INPUT_LTO_IR: u32 = 4;
pub const NVL_INPUT_OBJECT: u32 = 5;
pub const NVL_INPUT_ARCHIVE: u32 = 6;

/// A flag that ends the links that watch it.
pub struct nvl_cancel(AtomicBool);

/// An input in memory. It stands in for the input of this name on the command line; if there is none, it follows
/// the named files. Several may have one name, and all of them are linked.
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
    /// For `on_diagnostic` and `compile_ptx`.
    pub context: *mut c_void,
    /// An NVL_INPUT_ value for each of `inputs`, or NULL for NVL_INPUT_ANY throughout.
    pub input_kinds: *const u32,
    /// As --cache-dir, which it yields to. NULL leaves the choice to NVLINK_RS_CACHE_DIR, and "" means no cache.
    pub cache_dir: *const c_char,
    /// Compiles PTX in place of ptxas, or NULL. Its results are not cached.
    pub compile_ptx: nvl_compile_ptx_fn,
    /// Keeps the processes that run NVIDIA's optimiser ready for the next link, or NULL.
    pub helpers: *const nvl_helpers,
}

/// The size of `nvl_link_params` in the first release.
const FIRST_PARAMS_SIZE: usize = std::mem::offset_of!(nvl_link_params, input_kinds);

/// A C string as a path, or `None` for NULL. Fails if no name on this system has these bytes.
///
/// # Safety
/// `text` is NULL, or a C string that outlives `'a`.
unsafe fn c_path<'a>(text: *const c_char) -> Result<Option<&'a Path>, nvl_status> {
    // SAFETY: by the contract above.
    let Some(bytes) = (unsafe { c_bytes(text) }) else { return Ok(None) };
    os_str(bytes).map(|name| Some(Path::new(name))).ok_or(NVL_ERROR_ARGUMENT)
}

/// The inputs in memory that `params` lists.
///
/// # Safety
/// The pointers in `params` are as the header describes.
unsafe fn memory_inputs(params: &nvl_link_params) -> Result<Vec<MemoryInput<'_>>, nvl_status> {
    // SAFETY: by the contract above.
    let convert = |index| unsafe {
        let input = sized(params.inputs.add(index), size_of::<nvl_input>())?.ok_or(NVL_ERROR_ARGUMENT)?;
        let stated = if params.input_kinds.is_null() { NVL_INPUT_ANY } else { *params.input_kinds.add(index) };
        let kind = match stated {
            NVL_INPUT_ANY => None,
            code => Some(InputKind::ALL.into_iter().find(|&kind| kind as u32 == code).ok_or(NVL_ERROR_ARGUMENT)?),
        };
        let name = c_path(input.name)?.ok_or(NVL_ERROR_ARGUMENT)?;
        Ok(MemoryInput { name, bytes: c_slice(input.data.cast(), input.length)?, kind })
    };
    (0..params.input_count).map(convert).collect()
}

/// Checks the caller's arguments, runs the parsed command line for `goal`, and leaves the outcome in `*result`, unless
/// `result` is NULL. The error is the status for a wrong call or a failed run.
///
/// # Safety
/// As for `nvl_link`.
pub(super) unsafe fn run(
    parser: Option<&nvl_parser>,
    params: *const nvl_link_params,
    goal: Goal,
    result: *mut *mut nvl_result,
) -> Result<(), nvl_status> {
    let wants_result = !result.is_null();
    if wants_result {
        // SAFETY: `result` is NULL or writable.
        unsafe { result.write(null_mut()) };
    }
    let parser = parser.ok_or(NVL_ERROR_ARGUMENT)?;
    // SAFETY: the caller passes parameters as the header describes, here and below. Zeros are their defaults.
    let params = &unsafe { sized(params, FIRST_PARAMS_SIZE)?.unwrap_or(std::mem::zeroed()) };
    // SAFETY: as above.
    let (inputs, cancel, cache) =
        unsafe { (memory_inputs(params)?, params.cancel.as_ref(), c_path(params.cache_dir)?) };
    let in_memory = params.flags & NVL_LINK_IN_MEMORY != 0;
    let has_nowhere_to_go = in_memory && !wants_result && matches!(goal, Goal::Perform);
    let has_unknown_flags = params.flags & !(NVL_LINK_IN_MEMORY | NVL_LINK_MAP_INPUTS) != 0;
    if has_unknown_flags || has_nowhere_to_go {
        return Err(NVL_ERROR_ARGUMENT);
    }
    // The parser must have parsed a command line, and must have the linker's options.
    let Some(parsed) = &parser.parsed else { return Err(NVL_ERROR_ORDER) };
    if !parser.has_link_options {
        return Err(NVL_ERROR_ORDER);
    }
    // SAFETY: as above.
    let (compiler, helpers) = unsafe { (compiler::adapt(params.compile_ptx, params.context), params.helpers.as_ref()) };
    let settings = Settings {
        goal,
        inputs: &inputs,
        in_memory,
        map_inputs: params.flags & NVL_LINK_MAP_INPUTS != 0,
        threads: (params.threads > 0).then_some(params.threads as usize),
        cancelled: cancel.map(|cancel| &cancel.0),
        cache_directory: cache,
        lent: Lent {
            ptx_compiler: compiler.as_ref().map(|compiler| compiler as PtxCompiler),
            helpers: helpers.map(|helpers| &helpers.0),
        },
        ..Settings::default()
    };
    let outcome = driver::run(&parser.inner, parsed.as_ref().err(), &settings, &mut |diagnostic| {
        if let Some(callback) = params.on_diagnostic {
            // SAFETY: the caller's function, with the caller's context and a record that outlives the call.
            unsafe { callback(params.context, &OwnedDiagnostic::new(diagnostic).view) }
        }
    });
    let only_parses = parsed.is_err() || matches!(goal, Goal::CheckOptions(_));
    let status = status_of_outcome(&outcome, only_parses);
    if wants_result {
        let owned = Box::into_raw(Box::new(nvl_result::new(outcome)));
        // SAFETY: `result` is NULL or writable.
        unsafe { result.write(owned) };
    }
    status
}

/// The status for a run's outcome. `only_parses` says that the run went no further than its command line.
fn status_of_outcome(outcome: &Outcome, only_parses: bool) -> Result<(), nvl_status> {
    let ended_with = |problem: Problem| outcome.diagnostics.last().is_some_and(|last| last.code == problem.code());
    if outcome.exit_code == 0 {
        Ok(())
    } else if ended_with(Problem::Internal(String::new())) {
        Err(NVL_ERROR_INTERNAL)
    } else if only_parses {
        Err(NVL_ERROR_PARSE)
    } else if ended_with(Problem::Cancelled) {
        Err(NVL_ERROR_CANCELLED)
    } else {
        Err(NVL_ERROR_LINK)
    }
}

/// Does what the parsed command line asks. The parser needs the linker's options; any others are ignored.
///
/// With `params` and `result` NULL it reads and writes the files that the command line names. It prints nothing.
/// `params` and all that it points to are borrowed until it returns. `*result` becomes NULL if the call itself is
/// wrong; else, after a failed link or parse too, it is the caller's to free with `nvl_result_destroy`.
/// Any number of threads may link at once, with one parser or several. No thread outlives the call, and no
/// process but those that `params->helpers` keeps.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvl_link(
    parser: Option<&nvl_parser>,
    params: *const nvl_link_params,
    result: *mut *mut nvl_result,
) -> nvl_status {
    // SAFETY: the caller keeps to what is said above.
    status_of(|| unsafe { run(parser, params, Goal::Perform, result) })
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
