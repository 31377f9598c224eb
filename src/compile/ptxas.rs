//! Turns PTX into a cubin by running ptxas.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use super::job::{Job, placeholder};
use super::process::{self, Child, Interrupt};
use super::{Product, Said};
use crate::cubin::elf;
use crate::diagnostics::Result;

const INPUT: &str = "/proc/self/fd/0";
const OUTPUT: &str = "/proc/self/fd/1";
/// Has glibc grow ptxas's heap in large steps, which saves a seventh of its time on a small module.
const HEAP_STEP: (&str, &str) = ("MALLOC_TOP_PAD_", "16777216");

pub fn assemble(ptxas: &Path, job: &Job, interrupt: Interrupt) -> Result<Said<Product>> {
    let start = || -> io::Result<_> {
        let (source, cubin) = (process::scratch_file(job.inputs[0])?, process::scratch_file(&[])?);
        let mut command = Command::new(ptxas);
        command.args(job.options.iter().map(|option| OsStr::from_bytes(option))).args([INPUT, "-o", OUTPUT]);
        command.envs(std::env::var_os(HEAP_STEP.0).is_none().then_some(HEAP_STEP));
        Ok((Child::start(command, Some((source.into(), &cubin)))?, cubin))
    };
    let (child, cubin) = match start() {
        Ok(started) => started,
        Err(error) => return Ok(Err(format!("could not run '{}': {error}", ptxas.display()))),
    };
    let mut finished = child.watch(interrupt)?;
    finished.output = finished.output.replace(INPUT, &placeholder(0));
    Ok(match process::contents(cubin) {
        Ok(bytes) if !finished.is_failure() && bytes.starts_with(&elf::MAGIC) => {
            Ok(Product { bytes, messages: finished.output })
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
