//! What a link gives back to C.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::null;

use super::nvl_status::{self, *};
use super::{Strings, c_string, destroy};
use crate::{Diagnostic, Outcome, Output, Severity};

/// Severity: advice that stands alone.
pub const NVL_SEVERITY_NOTE: u32 = 0;
pub const NVL_SEVERITY_INFO: u32 = 1;
pub const NVL_SEVERITY_WARNING: u32 = 2;
pub const NVL_SEVERITY_ERROR: u32 = 3;
pub const NVL_SEVERITY_FATAL: u32 = 4;

/// Output of -o: the cubin, or the PTX with --emit-ptx.
pub const NVL_OUTPUT_CUBIN: u32 = 0;
/// Output of --register-link-binaries.
pub const NVL_OUTPUT_REGISTRATION: u32 = 1;
/// Output of --dot-file.
pub const NVL_OUTPUT_DOT: u32 = 2;
/// Output of --map.
pub const NVL_OUTPUT_MAP: u32 = 3;
/// Output of --time.
pub const NVL_OUTPUT_TIMES: u32 = 4;
/// Output of -o with --gen-host-linker-script.
pub const NVL_OUTPUT_HOST_SCRIPT: u32 = 5;
/// --fatbin.
pub const NVL_OUTPUT_FATBIN: u32 = 6;
/// --host-object.
pub const NVL_OUTPUT_HOST_OBJECT: u32 = 7;

/// One message of a link. Later releases may add fields at the end.
#[repr(C)]
pub struct nvl_diagnostic {
    /// An NVL_SEVERITY_ value.
    pub severity: u32,
    /// The kind of message, such as "undefined-reference". It stays the same in later releases.
    pub code: *const c_char,
    /// One line, in nvlink's words where nvlink has the same message.
    pub message: *const c_char,
    pub notes: *const *const c_char,
    pub note_count: usize,
    /// All of it as the command prints it, with the final newline.
    pub text: *const c_char,
}

/// A diagnostic for C, and the memory that it points to.
pub(super) struct OwnedDiagnostic {
    pub view: nvl_diagnostic,
    _strings: Strings,
    _notes: Vec<*const c_char>,
}

impl OwnedDiagnostic {
    pub fn new(diagnostic: &Diagnostic) -> Self {
        let mut strings = Strings::default();
        let notes: Vec<_> = diagnostic.notes.iter().map(|note| strings.lend(note.as_str())).collect();
        let view = nvl_diagnostic {
            severity: match diagnostic.severity {
                Severity::Note => NVL_SEVERITY_NOTE,
                Severity::Info => NVL_SEVERITY_INFO,
                Severity::Warning => NVL_SEVERITY_WARNING,
                Severity::Error => NVL_SEVERITY_ERROR,
                Severity::Fatal => NVL_SEVERITY_FATAL,
            },
            code: strings.lend(diagnostic.code),
            message: strings.lend(diagnostic.message.as_str()),
            notes: notes.as_ptr(),
            note_count: notes.len(),
            text: strings.lend(diagnostic.to_string()),
        };
        OwnedDiagnostic { view, _strings: strings, _notes: notes }
    }
}

/// The messages and outputs of one link. It never changes, so several threads may read it at once.
/// Every pointer that it lends is valid until `nvl_result_destroy`.
pub struct nvl_result {
    exit_code: u8,
    records: Vec<OwnedDiagnostic>,
    outputs: Vec<Output>,
    stdout: CString,
    stderr: CString,
}

impl nvl_result {
    pub(super) fn new(outcome: Outcome) -> Self {
        let printed: String = outcome.diagnostics.iter().map(Diagnostic::to_string).chain([outcome.stderr]).collect();
        nvl_result {
            exit_code: outcome.exit_code,
            records: outcome.diagnostics.iter().map(OwnedDiagnostic::new).collect(),
            outputs: outcome.outputs,
            stdout: c_string(outcome.stdout),
            stderr: c_string(printed),
        }
    }
}

/// Frees the result and all that it lent. NULL is ignored. No other thread may be using it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvl_result_destroy(result: *mut nvl_result) {
    // SAFETY: the caller gives up a pointer from `nvl_link`.
    unsafe { destroy(result) }
}

/// The status with which the command would exit; 1 for NULL. Thread-safe.
#[unsafe(no_mangle)]
pub extern "C" fn nvl_result_exit_code(result: Option<&nvl_result>) -> c_int {
    result.map_or(1, |result| result.exit_code.into())
}

/// What the command would print on standard output; "" for NULL. The result owns it. Thread-safe.
#[unsafe(no_mangle)]
pub extern "C" fn nvl_result_stdout(result: Option<&nvl_result>) -> *const c_char {
    result.map_or(c"", |result| &result.stdout).as_ptr()
}

/// What the command would print on standard error, diagnostics included; "" for NULL. The result owns it.
/// Thread-safe.
#[unsafe(no_mangle)]
pub extern "C" fn nvl_result_stderr(result: Option<&nvl_result>) -> *const c_char {
    result.map_or(c"", |result| &result.stderr).as_ptr()
}

/// The diagnostic at `index`, from 0, or NULL past the last. The result owns it. Thread-safe.
#[unsafe(no_mangle)]
pub extern "C" fn nvl_result_diagnostic(result: Option<&nvl_result>, index: usize) -> *const nvl_diagnostic {
    result.and_then(|result| result.records.get(index)).map_or(null(), |record| &record.view)
}

/// The bytes of an NVL_OUTPUT_ kind that the command line asked for, after a link with NVL_LINK_IN_MEMORY.
/// They do not end in NUL. The result owns them. Thread-safe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvl_result_output(
    result: Option<&nvl_result>,
    kind: u32,
    data: *mut *const c_void,
    length: *mut usize,
) -> nvl_status {
    let Some(result) = result else { return NVL_ERROR_ARGUMENT };
    if data.is_null() || length.is_null() {
        return NVL_ERROR_ARGUMENT;
    }
    let output = result.outputs.iter().find(|output| output.kind as u32 == kind);
    // SAFETY: the caller passes two writable places.
    unsafe {
        data.write(output.map_or(null(), |output| output.bytes.as_ptr().cast()));
        length.write(output.map_or(0, |output| output.bytes.len()));
    }
    if output.is_some() { NVL_OK } else { NVL_ERROR_NOT_FOUND }
}
