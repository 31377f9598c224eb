//! `NVLINK_RS_REFERENCE`: makes the same link with NVIDIA's nvlink, and compares the two outputs.
//!
//! Mostly they have the same bytes. If not, `read` turns each cubin into facts that name what they are about,
//! `differences` finds those that only one cubin states, and each of the `departures` excuses what its cause explains.
//! Whatever is left fails the link.

mod arguments;
mod causes;
mod debug_tables;
mod departures;
mod differences;
mod facts;
mod program;
mod read;
mod same_bytes;
mod scratch;
mod verdict;
mod wide_indices;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::formats::cubin::note::{self, TOOL_NAME};
use crate::formats::cubin::{self, Identity};
use crate::foundations::containment::process::{self, Finished};
use crate::foundations::diagnostics::{Problem, Report, Result};
use crate::foundations::options::file::text_of as options_file;
use crate::foundations::sys::{self, conventions::LONG_COMMAND};
use crate::foundations::workers::Workers;
use crate::linking::input::MemoryInput;
use crate::linking::link::Linked;
use arguments::Arguments;
use causes::Causes;
pub use causes::Setting;
use departures::refusals::{CRASHED, IGNORED_R};
pub use program::Reference;
use program::VARIABLE;
use verdict::{Cubins, Verdict};

pub struct Comparison<'c, 'a> {
    pub nvlink: &'c Path,
    pub setting: Setting<'c, 'a>,
    /// `None` if LTO left nothing to link.
    pub linked: Option<&'c Linked<'a>>,
    pub memory: &'c [MemoryInput<'c>],
    pub is_thin: bool,
    /// LTO has heeded `-fmad=false`, which nvlink does only if it is given `-Xnvvm`.
    pub avoids_fusing: bool,
}

/// The lines in which a failed run gives its causes.
fn errors(finished: &Finished) -> Vec<&str> {
    if finished.status.is_some_and(sys::process::is_crash) {
        return vec![CRASHED];
    }
    let is_error = |line: &&str| line.contains(" error   : ") || line.contains(" fatal   : ");
    finished.output.lines().filter(is_error).collect()
}

/// Adds our cubin and nvlink's arguments to `folder`, and keeps it from being removed.
fn keep_for_bug_report(folder: tempfile::TempDir, ours: &[u8], arguments: &[OsString]) -> Result<PathBuf> {
    scratch::save(folder.path(), "nvlink-rs.cubin", ours)?;
    scratch::save(folder.path(), "arguments", &options_file(arguments))?;
    Ok(folder.keep())
}

impl<'a> Comparison<'_, 'a> {
    /// Makes the same link with nvlink, and compares its output with `ours`. Prints one line, and fails if the outputs
    /// differ in a way that is not listed.
    pub fn run(&self, ours: &[u8], workers: &Workers, report: &mut Report) -> Result<()> {
        let name = self.nvlink.display().to_string();
        if self.is_thin {
            report.info(Problem::Compared(name, "nothing is compared, since --thin-lto gives other code".into()));
            return Ok(());
        }
        let folder = sys::scratch::directory().map_err(scratch::failure)?;
        let output = folder.path().join("nvlink.cubin");
        let arguments = Arguments {
            config: self.setting.config,
            memory: self.memory,
            nvlink: self.nvlink,
            avoids_fusing: self.avoids_fusing,
        };
        let arguments = arguments.words(folder.path())?;
        let finished = self.run_nvlink(&arguments, &output, workers)?;
        let theirs = if finished.is_failure() { None } else { fs::read(&output).ok() };
        let verdict = match &theirs {
            Some(theirs) => self.judge(theirs, ours)?,
            None if errors(&finished).is_empty() => Verdict::Failed(finished.complaint().trim().into()),
            None => verdict::of_refusal(&errors(&finished), &self.causes()),
        };
        match verdict {
            Verdict::Passed(words) => {
                report.info(Problem::Compared(name, words));
                Ok(())
            }
            Verdict::Failed(cause) => {
                let folder = keep_for_bug_report(folder, ours, &arguments)?;
                let (problem, kept) = match theirs {
                    Some(_) => (Problem::DiffersFromReference(name, cause), "both cubins"),
                    None => (Problem::ReferenceFails(name, cause), "our cubin"),
                };
                let folder = folder.display();
                Err(problem.with_note(format!(
                    "{kept} and nvlink's arguments are in '{folder}'; please send them with a bug report"
                )))
            }
        }
    }

    fn causes(&self) -> Causes<'a> {
        Causes::new(self.setting, self.linked)
    }

    /// Compares the two outputs, which are PTX or cubins.
    fn judge(&self, theirs: &[u8], ours: &[u8]) -> Result<Verdict> {
        let config = self.setting.config;
        if config.compile.emit_ptx {
            if theirs.strip_suffix(&[0]).unwrap_or(theirs) == ours {
                return Ok(Verdict::Passed("the same PTX".into()));
            }
            return Ok(Verdict::Failed("the PTX is another".into()));
        }
        // A script may answer `--version` in its own way.
        if note::writer(theirs) == Some(TOOL_NAME.as_bytes()) {
            return Err(program::names_ourselves(self.nvlink));
        }
        let has_ignored_r = cubin::identify(theirs) == Identity::Device { relocatable: false }
            && cubin::identify(ours) == Identity::Device { relocatable: true };
        if has_ignored_r {
            return Ok(verdict::of_refusal(&[IGNORED_R], &self.causes()));
        }
        let is_rescheduled = self.linked.is_some() && config.arch.is_compiled_again_by_nvlink();
        let cubins = Cubins { theirs, ours, is_rescheduled, avoids_fusing: self.avoids_fusing };
        Ok(verdict::of_cubins(cubins, || self.causes()))
    }

    /// Runs nvlink with these arguments, through an options file if they are long, and has it write `output`.
    fn run_nvlink(&self, arguments: &[OsString], output: &Path, workers: &Workers) -> Result<Finished> {
        let mut command = Command::new(self.nvlink);
        if arguments.iter().map(|word| word.len()).sum::<usize>() > LONG_COMMAND {
            let file = scratch::save(&output.with_file_name(""), "arguments", &options_file(arguments))?;
            command.arg("--options-file").arg(file);
        } else {
            command.args(arguments);
        }
        // It runs the ptxas that is first on its PATH.
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path = self.nvlink.parent().map(PathBuf::from).into_iter().chain(std::env::split_paths(&inherited));
        command.env("PATH", std::env::join_paths(path).unwrap_or(inherited.clone()));
        command.arg("-o").arg(output).env_remove(VARIABLE);
        process::run_with(command, None, &|| workers.check_cancelled())
            .map_err(|failure| failure.into_stop(|error| program::cannot_run(self.nvlink, error)))
    }
}
