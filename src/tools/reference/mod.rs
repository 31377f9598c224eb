//! `NVLINK_RS_REFERENCE`: makes the same link with NVIDIA's nvlink, and compares the two outputs.
//!
//! Mostly they have the same bytes. If not, `read` turns each cubin into facts that name what they are about,
//! `differences` finds those that only one cubin states, and each of the `departures` excuses what its cause explains.
//! Whatever is left fails the link.

mod causes;
mod debug_tables;
mod departures;
mod differences;
mod facts;
mod program;
mod read;
mod same_bytes;
mod verdict;
mod wide_indices;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::formats::cubin::note::{self, TOOL_NAME};
use crate::formats::cubin::{self, Identity};
use crate::foundations::containment::process::{self, Finished};
use crate::foundations::diagnostics::{Problem, Report, Result, Stop};
use crate::foundations::options::file::text_of as options_file;
use crate::foundations::sys::{self, conventions::LONG_COMMAND};
use crate::foundations::workers::Workers;
use crate::linking::input::{InputKind, MemoryInput, memory};
use crate::linking::link::Linked;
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

fn scratch_failure(error: std::io::Error) -> Stop {
    Problem::WriteFailed(std::env::temp_dir().display().to_string(), error.to_string()).into()
}

/// The lines in which a failed run gives its causes.
fn errors(finished: &Finished) -> Vec<&str> {
    if finished.status.is_some_and(sys::process::is_crash) {
        return vec![CRASHED];
    }
    let is_error = |line: &&str| line.contains(" error   : ") || line.contains(" fatal   : ");
    finished.output.lines().filter(is_error).collect()
}

impl<'a> Comparison<'_, 'a> {
    /// Prints one line, and fails if the outputs differ in a way that is not listed.
    pub fn run(&self, ours: &[u8], workers: &Workers, report: &mut Report) -> Result<()> {
        let name = self.nvlink.display().to_string();
        if self.is_thin {
            report.info(Problem::Compared(name, "nothing is compared, since --thin-lto gives other code".into()));
            return Ok(());
        }
        let scratch = sys::scratch::directory().map_err(scratch_failure)?;
        let output = scratch.path().join("nvlink.cubin");
        let arguments = self.arguments(scratch.path())?;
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
                self.save(scratch.path(), "nvlink-rs.cubin", ours)?;
                self.save(scratch.path(), "arguments", &options_file(&arguments))?;
                let (problem, kept) = match theirs {
                    Some(_) => (Problem::DiffersFromReference(name, cause), "both cubins"),
                    None => (Problem::ReferenceFails(name, cause), "our cubin"),
                };
                let folder = scratch.keep();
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
            return Err(program::is_ourselves(self.nvlink));
        }
        let identities = [theirs, ours].map(cubin::identify);
        if identities == [false, true].map(|relocatable| Identity::Device { relocatable }) {
            return Ok(verdict::of_refusal(&[IGNORED_R], &self.causes()));
        }
        let is_rescheduled = self.linked.is_some() && config.arch.is_compiled_again_by_nvlink();
        let cubins = Cubins { theirs, ours, is_rescheduled, avoids_fusing: self.avoids_fusing };
        Ok(verdict::of_cubins(cubins, || self.causes()))
    }

    fn run_nvlink(&self, arguments: &[OsString], output: &Path, workers: &Workers) -> Result<Finished> {
        let mut command = Command::new(self.nvlink);
        if arguments.iter().map(|word| word.len()).sum::<usize>() > LONG_COMMAND {
            let file = self.save(&output.with_file_name(""), "arguments", &options_file(arguments))?;
            command.arg("--options-file").arg(file);
        } else {
            command.args(arguments);
        }
        // It runs the ptxas that is first on its PATH.
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path = self.nvlink.parent().map(PathBuf::from).into_iter().chain(std::env::split_paths(&inherited));
        command.env("PATH", std::env::join_paths(path).unwrap_or(inherited.clone()));
        command.arg("-o").arg(output).env_remove(VARIABLE);
        process::run_with(command, None, &|| workers.check_cancelled())?.map_err(|error| {
            Problem::CannotRun(self.nvlink.display().to_string()).with_note(format!("{VARIABLE} names it: {error}"))
        })
    }

    fn save(&self, directory: &Path, name: impl AsRef<Path>, contents: &[u8]) -> Result<PathBuf> {
        let path = directory.join(name);
        fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| fs::write(&path, contents))
            .map_err(scratch_failure)?;
        Ok(path)
    }

    /// The options as they were typed, with what `--targets` and `--host-link` imply, and every output in `scratch`.
    fn arguments(&self, scratch: &Path) -> Result<Vec<OsString>> {
        let (config, joined) =
            (self.setting.config, |option: &str, path: &Path| OsString::from_iter([option.as_ref(), path.as_os_str()]));
        let mut arguments = config.nvlink_arguments.clone();
        arguments.push(format!("--arch={}", config.target_name()).into());
        let implied = [
            (config.compile.lto, "-dlto"),
            (config.debug_requested, "-g"),
            (config.inputs.keep_system_libraries, "--keep-system-libraries"),
            (
                !config.use_host_info && config.kernels_used.is_empty() && config.variables_used.is_empty(),
                "--ignore-host-info",
            ),
        ];
        let implied =
            implied.into_iter().filter(|&(holds, _)| holds && !self.memory.is_empty()).map(|(_, option)| option);
        arguments.extend(implied.chain(self.avoids_fusing.then_some("-Xnvvm=-fma=0")).map(OsString::from));
        if config.compile.lto && config.compile.nvvm_path.is_none() {
            arguments.push(joined("-nvvmpath=", &self.nvlink.with_file_name("../nvvm")));
        }
        arguments.extend(
            config
                .inputs
                .skips_covered_modules
                .then(|| joined("--register-link-binaries=", &scratch.join("modules.c"))),
        );
        for (at, input) in memory::arrange(&config.inputs.files, self.memory).into_iter().enumerate() {
            let Some(MemoryInput { bytes, kind, .. }) = input.held.map(|held| held.input) else {
                arguments.push(input.path.into());
                continue;
            };
            // nvlink knows a file's kind by its extension.
            let extension = kind
                .or(InputKind::of_contents(bytes))
                .or(InputKind::of_name(input.path))
                .map_or("o", InputKind::extension);
            let name = Path::new(input.path.file_name().unwrap_or(OsStr::new("input"))).with_extension(extension);
            arguments.push(self.save(&scratch.join(at.to_string()), name, bytes)?.into());
        }
        Ok(arguments)
    }
}
