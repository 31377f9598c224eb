//! Turns PTX into a cubin by running ptxas.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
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
