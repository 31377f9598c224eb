//! Runs nvJitLink in helper processes. `helper.c` is their program, and describes what is said to them.

mod pool;

pub use pool::Helpers;

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use super::job::{CompileJob, Compiled, Tool, ToolFailure, ToolResult, placeholder};
use crate::foundations::containment::memory;
use crate::foundations::containment::process::{self, Finished, Interrupt, LOOK_UP_EVERY};
use crate::foundations::containment::signals::without_signals;
use crate::foundations::diagnostics::{Problem, Result, lossy};
use crate::foundations::sys::helper::{HelperProcess, WAY_OUT};
use crate::foundations::sys::text;
use crate::foundations::target::Release;

/// From this release nvJitLink has a cache of its own, which would write files.
const FIRST_WITH_CACHE: Release = Release(126);

pub struct Helper {
    process: HelperProcess,
    /// What it prints.
    printed: File,
    pub release: Release,
    /// The file that it loaded.
    pub library: PathBuf,
    jobs_done: usize,
}

/// What came of a job.
pub enum Reply {
    Compiled(Compiled),
    /// With what the compiler said. The helper can take another job.
    Refused(String),
    /// With the helper's last words.
    Ended(String),
}

impl Reply {
    pub fn into_result(self) -> ToolResult<Compiled> {
        match self {
            Reply::Compiled(compiled) => Ok(compiled),
            Reply::Refused(said) | Reply::Ended(said) => Err(ToolFailure::Said(said)),
        }
    }
}

struct Answer {
    status: usize,
    result: Vec<u8>,
    log: Vec<u8>,
}

fn write_number(out: &mut impl Write, number: usize) -> io::Result<()> {
    out.write_all(&(number as u64).to_ne_bytes())
}

fn write_text(out: &mut impl Write, text: &[u8]) -> io::Result<()> {
    write_number(out, text.len())?;
    out.write_all(text)
}

impl Helper {
    /// Starts a helper, and waits until it has loaded `library`, which is a path or a name for the dynamic loader.
    pub fn start(library: &Path, interrupt: Interrupt) -> ToolResult<Self> {
        let start = || -> io::Result<_> {
            let printed = process::scratch_file(&[])?;
            let process = HelperProcess::start(library, &printed, LOOK_UP_EVERY)?;
            Ok(Helper { process, printed, release: Release::default(), library: library.into(), jobs_done: 0 })
        };
        let mut helper = start().map_err(|error| Problem::NoHelper(error.to_string()).with_note(WAY_OUT))?;
        // A helper's first answer has the library's release as its result, and the library's file as its log.
        let Some(Answer { result, log, .. }) = helper.answer(interrupt)? else {
            return Err(ToolFailure::Said(helper.last_words()));
        };
        helper.release =
            Release::parse(&lossy(&result)).ok_or_else(|| ToolFailure::Said("it names no release".into()))?;
        helper.library = text::os_string(log).into();
        Ok(helper)
    }

    /// Sends the helper a job, and waits for its result, its refusal or its end.
    pub fn compile(&mut self, job: &CompileJob, interrupt: Interrupt) -> Result<Reply> {
        self.send(job);
        self.jobs_done += 1;
        let Some(Answer { status, result, log }) = self.answer(interrupt)? else {
            return Ok(Reply::Ended(self.last_words()));
        };
        let messages = self.take_printed() + &lossy(&log);
        Ok(match status {
            0 if !result.is_empty() => Reply::Compiled(Compiled { bytes: result, messages }),
            _ if messages.trim().is_empty() => Reply::Refused(format!("it gave no result, with status {status}")),
            _ => Reply::Refused(messages),
        })
    }

    /// Writes the request for a job, as `helper.c` describes it.
    fn send(&mut self, job: &CompileJob) {
        let wants_cubin = job.tool == Tool::OptimizerAndAssembler;
        let mut options: Vec<&[u8]> = vec![b"-lto"];
        if !wants_cubin {
            options.push(b"-ptx");
        }
        if self.release >= FIRST_WITH_CACHE {
            options.push(b"-no-cache");
        }
        options.extend(job.options.iter().map(Vec::as_slice));
        let mut out = io::BufWriter::new(self.process.writer());
        // If this fails, the helper has ended, and the wait for its answer tells why.
        let _ = without_signals(move || {
            write_number(&mut out, wants_cubin.into())?;
            write_number(&mut out, options.len())?;
            for option in &options {
                write_text(&mut out, option)?;
            }
            write_number(&mut out, job.inputs.len())?;
            for (at, input) in job.inputs.iter().enumerate() {
                write_text(&mut out, input)?;
                write_text(&mut out, placeholder(at).as_bytes())?;
            }
            out.flush()
        });
    }

    /// Waits for the helper's next answer. `None` if the helper has ended.
    fn answer(&mut self, interrupt: Interrupt) -> Result<Option<Answer>> {
        // An answer starts with three numbers: its status, and the sizes of the result and the log that follow.
        let Some(head) = self.receive(3 * size_of::<u64>(), interrupt)? else { return Ok(None) };
        let [status, result_size, log_size] = [0, 1, 2].map(|at| u64::from_ne_bytes(head.as_chunks().0[at]) as usize);
        let Some(result) = self.receive(result_size, interrupt)? else { return Ok(None) };
        let Some(log) = self.receive(log_size, interrupt)? else { return Ok(None) };
        Ok(Some(Answer { status, result, log }))
    }

    /// Reads `size` bytes from the helper. `None` if the helper ends before it has sent so much.
    fn receive(&mut self, size: usize, interrupt: Interrupt) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        let mut filled = 0;
        memory::room(&mut bytes, size)?;
        while filled < size {
            interrupt()?;
            match self.process.read(&mut bytes[filled..]) {
                Some(count @ 1..) => filled += count,
                // Nothing came, so wait on while the helper lives. A forked copy of the caller could hold its end open.
                None if !self.process.child.has_ended() => {}
                _ => return Ok(None),
            }
        }
        Ok(Some(bytes))
    }

    /// Waits for a helper that has ended, and tells why it did.
    fn last_words(&mut self) -> String {
        let status = self.process.child.wait();
        Finished { status, output: self.take_printed() }.complaint()
    }

    /// Returns what the helper has printed since the last call, and empties the file that holds it.
    fn take_printed(&self) -> String {
        let mut file = &self.printed;
        let mut said = Vec::new();
        let _ = file.rewind().and_then(|()| file.read_to_end(&mut said));
        let _ = file.set_len(0).and_then(|()| file.rewind());
        lossy(&text::from_native(&said))
    }
}
