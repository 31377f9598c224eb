//! Turns PTX into a cubin by running ptxas.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::Command;

use super::job::{CompileJob, Compiled, ToolFailure, ToolResult, placeholder};
use crate::formats::cubin::elf;
use crate::foundations::containment::process::{self, Interrupt, RunError};
use crate::foundations::diagnostics::lossy;
use crate::foundations::sys::scratch::ToolFiles;
use crate::foundations::sys::{files, text};

/// In what it says to `--version`, and so in its file, but not in that of a wrapper.
pub const OWN_TITLE: &str = "Ptx optimizing assembler";
/// Has glibc grow ptxas's heap by large amounts, which saves a seventh of its time on a small module.
const HEAP_GROWTH_VARIABLE: &str = "MALLOC_TOP_PAD_";
const HEAP_GROWTH: &str = "16777216";

/// Runs `ptxas` on the job's PTX, and returns the cubin and the messages, with a placeholder for the input's path.
pub fn assemble(ptxas: &Path, job: &CompileJob, interrupt: Interrupt) -> ToolResult<Compiled> {
    let failed = |error: io::Error| ToolFailure::Said(format!("could not run '{}': {error}", ptxas.display()));
    let files = ToolFiles::new(job.inputs[0]).map_err(failed)?;
    let mut command = Command::new(ptxas);
    command.args(job.options.iter().map(|option| text::os_string(option.clone())));
    command.arg(files.input_path()).arg("-o").arg(files.output_path());
    if std::env::var_os(HEAP_GROWTH_VARIABLE).is_none() {
        command.env(HEAP_GROWTH_VARIABLE, HEAP_GROWTH);
    }
    let connect = |command: &mut Command, messages| files.connect(command, messages);
    let mut finished = match process::run_connected(command, connect, interrupt) {
        Ok(finished) => finished,
        Err(RunError::Interrupted(stop)) => return Err(stop.into()),
        Err(RunError::NotStarted(error)) => return Err(failed(error)),
    };
    let input = files.input_path().into_os_string();
    let as_ptxas_says = lossy(&text::from_native(&text::for_nvidia(input.as_encoded_bytes())));
    finished.output = finished.output.replace(&as_ptxas_says, &placeholder(0));
    match files.into_output() {
        Ok(bytes) if !finished.is_failure() && bytes.starts_with(&elf::MAGIC) => {
            Ok(Compiled { bytes, messages: finished.output })
        }
        Err(error) => Err(ToolFailure::Said(format!("could not read its result: {error}"))),
        _ => Err(ToolFailure::Said(finished.complaint())),
    }
}

/// The time and the size of each source file that a `.file` names, which ptxas records. `None` if a name has an escape
/// that we do not follow.
pub fn source_states(ptx: &[u8]) -> Option<Vec<[u8; 8]>> {
    let lines = memchr::memmem::find_iter(ptx, ".file").filter_map(|at| ptx[at..].split(|&byte| byte == b'\n').next());
    let mut states = Vec::new();
    // The name stands between the first two quotes of its line. A missing file has zeros as its state.
    for name in lines.filter_map(|line| line.split(|&byte| byte == b'"').nth(1)) {
        let file = std::fs::metadata(source_path(name)?);
        let state = file.map_or([0; 2], |file| [files::modified_second(&file) as u64, file.len()]);
        states.extend(state.map(u64::to_le_bytes));
    }
    Some(states)
}

/// The path that a quoted name stands for. The only escape that is followed is that of a backslash between directories.
fn source_path(quoted: &[u8]) -> Option<OsString> {
    let mut name = Vec::new();
    let mut bytes = quoted.iter().copied();
    while let Some(byte) = bytes.next() {
        if byte == b'\\' {
            let escaped = bytes.next()?;
            if escaped != b'\\' || !std::path::is_separator('\\') {
                return None;
            }
        }
        name.push(byte);
    }
    Some(text::os_string(text::from_native(&name).into()))
}
