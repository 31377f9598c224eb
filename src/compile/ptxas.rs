//! Turns PTX into a cubin by running ptxas.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use super::job::{CompileJob, Compiled, ToolResult, placeholder};
use crate::containment::process::{self, Interrupt};
use crate::cubin::elf;
use crate::diagnostics::Result;

/// In what it says to `--version`, and so in its file, but not in that of a wrapper.
pub const OWN_TITLE: &str = "Ptx optimizing assembler";
const INPUT: &str = "/proc/self/fd/0";
const OUTPUT: &str = "/proc/self/fd/1";
/// Has glibc grow ptxas's heap in large steps, which saves a seventh of its time on a small module.
const HEAP_STEP: (&str, &str) = ("MALLOC_TOP_PAD_", "16777216");

pub fn assemble(ptxas: &Path, job: &CompileJob, interrupt: Interrupt) -> Result<ToolResult<Compiled>> {
    let files = process::scratch_file(job.inputs[0]).and_then(|source| Ok((source, process::scratch_file(&[])?)));
    let failed = |error: io::Error| Ok(Err(format!("could not run '{}': {error}", ptxas.display())));
    let (source, cubin) = match files {
        Ok(files) => files,
        Err(error) => return failed(error),
    };
    let mut command = Command::new(ptxas);
    command.args(job.options.iter().map(|option| OsStr::from_bytes(option))).args([INPUT, "-o", OUTPUT]);
    command.envs(std::env::var_os(HEAP_STEP.0).is_none().then_some(HEAP_STEP));
    let mut finished = match process::run_with(command, Some((source.into(), &cubin)), interrupt)? {
        Ok(finished) => finished,
        Err(error) => return failed(error),
    };
    finished.output = finished.output.replace(INPUT, &placeholder(0));
    Ok(match process::contents(cubin) {
        Ok(bytes) if !finished.is_failure() && bytes.starts_with(&elf::MAGIC) => {
            Ok(Compiled { bytes, messages: finished.output })
        }
        Err(error) => Err(format!("could not read its result: {error}")),
        _ => Err(finished.complaint()),
    })
}

/// ptxas records the time and the size of each source file that a `.file` names. `None` if a name has an escape.
pub fn source_states(ptx: &[u8]) -> Option<Vec<[u8; 8]>> {
    let lines = memchr::memmem::find_iter(ptx, ".file").filter_map(|at| ptx[at..].split(|&byte| byte == b'\n').next());
    let mut states = Vec::new();
    for name in lines.filter_map(|line| line.split(|&byte| byte == b'"').nth(1)) {
        let file = (!name.contains(&b'\\')).then(|| std::fs::metadata(OsStr::from_bytes(name)))?;
        states.extend(file.map_or([0; 2], |file| [file.mtime() as u64, file.len()]).map(u64::to_le_bytes));
    }
    Some(states)
}
