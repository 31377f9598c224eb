//! Turns PTX into a cubin by running ptxas.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, PipeWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::arguments::Arguments;
use super::job::{Job, placeholder};
use super::process::{self, Child, Interrupt};
use super::{Product, Said};
use crate::containment::signals::without_signals;
use crate::cubin::elf;
use crate::diagnostics::Result;

const INPUT: &str = "/proc/self/fd/0";
const OUTPUT: &str = "/proc/self/fd/1";
/// Has glibc grow ptxas's heap in large steps, which saves a seventh of its time on a small module.
const HEAP_STEP: (&str, &str) = ("MALLOC_TOP_PAD_", "16777216");

struct Run {
    child: Child,
    cubin: File,
}

impl Run {
    fn start(ptxas: &Path, options: &Arguments, source: Stdio) -> io::Result<Self> {
        let (mut command, cubin) = (Command::new(ptxas), process::scratch_file(&[])?);
        command.args(options.iter().map(|option| OsStr::from_bytes(option))).args([INPUT, "-o", OUTPUT]);
        command.envs(std::env::var_os(HEAP_STEP.0).is_none().then_some(HEAP_STEP));
        Ok(Run { child: Child::start(command, Some((source, &cubin)))?, cubin })
    }

    fn finish(self, interrupt: Interrupt) -> Result<Said<Product>> {
        let mut finished = self.child.watch(interrupt)?;
        finished.output = finished.output.replace(INPUT, &placeholder(0));
        Ok(match process::contents(self.cubin) {
            Ok(bytes) if !finished.is_failure() && bytes.starts_with(&elf::MAGIC) => {
                Ok(Product { bytes, messages: finished.output })
            }
            Err(error) => Err(format!("could not read its result: {error}")),
            _ => Err(finished.complaint()),
        })
    }
}

pub fn assemble(ptxas: &Path, job: &Job, interrupt: Interrupt) -> Result<Said<Product>> {
    match process::scratch_file(job.inputs[0]).and_then(|source| Run::start(ptxas, &job.options, source.into())) {
        Ok(run) => run.finish(interrupt),
        Err(error) => Ok(Err(format!("could not run '{}': {error}", ptxas.display()))),
    }
}

/// Runs of ptxas that wait for their PTX on a pipe, each with other options. Starting takes half of its time on a
/// small module.
#[derive(Default)]
pub struct Waiting(Vec<(Arguments, Run, PipeWriter)>);

impl Waiting {
    /// No option may ask for debug or line information, which ptxas does not make alike from a pipe.
    pub fn start(ptxas: &Path, choices: &[Arguments]) -> Self {
        let start = |options: &Arguments| -> io::Result<_> {
            let (reader, source) = io::pipe()?;
            rustix::io::ioctl_fionbio(&source, true)?;
            let run = Run::start(ptxas, options, reader.into())?;
            Ok((options.clone(), run, source))
        };
        Waiting(choices.iter().flat_map(start).collect())
    }

    /// `None` if the job has to be run in the usual way: none waits for it, it does not fit into the pipe, or it failed.
    pub fn assemble(mut self, job: &Job, interrupt: Interrupt) -> Result<Option<Product>> {
        let Some(at) = self.0.iter().position(|(options, ..)| *options == job.options) else { return Ok(None) };
        let ((_, run, mut source), ptx) = (self.0.swap_remove(at), job.inputs[0]);
        let has_lines = memchr::memmem::find(ptx, b".file").is_some();
        if has_lines || without_signals(|| source.write_all(ptx)).is_err() {
            return Ok(None);
        }
        drop(source);
        // The others end meanwhile, and so need not be waited for.
        self.0.iter().for_each(|(_, other, _)| other.child.kill());
        run.finish(interrupt).map(Said::ok)
    }
}
