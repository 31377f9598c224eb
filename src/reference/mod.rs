//! `NVLINK_RS_REFERENCE`: makes the same link with NVIDIA's nvlink, and compares the two cubins.

mod compare;
mod departures;
mod wide_indices;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::config::{Config, CubinKind};
use crate::containment::process;
use crate::cubin::note::TOOL_NAME;
use crate::diagnostics::{Problem, Report, Result};
use crate::host::response::response_file;
use crate::host::scratch::{directory as scratch_directory, failure as scratch_failure};
use crate::input::{InputKind, MemoryInput, memory};
use crate::workers::Workers;
use compare::Promise;
pub use departures::{Departure, departures};

pub const VARIABLE: &str = "NVLINK_RS_REFERENCE";
/// Longer arguments go into an options file.
const LONG_COMMAND: usize = 100_000;

pub struct Comparison<'c, 'a> {
    pub nvlink: &'c Path,
    pub config: &'c Config,
    pub memory: &'c [MemoryInput<'a>],
    /// Those whose cause is present in this link.
    pub departures: Vec<Departure>,
    pub is_thin: bool,
    /// LTO has heeded `-fmad=false`, which nvlink does only if it is given `-Xnvvm`.
    pub avoids_fusing: bool,
}

impl Comparison<'_, '_> {
    fn unpromised(&self) -> Option<&'static str> {
        let config = self.config;
        let cases = [
            (self.is_thin && config.compile.lto, "--thin-lto does not promise nvlink's code"),
            (
                matches!(config.kind, CubinKind::Relocatable),
                "with -r we keep relocations that nvlink applies too early",
            ),
            (config.compile.emit_ptx, "the output is PTX"),
        ];
        cases.into_iter().find(|&(holds, _)| holds).map(|(_, reason)| reason)
    }

    /// Prints one line, and fails if the cubins differ in a way that is not listed.
    pub fn run(&self, ours: &[u8], workers: &Workers, report: &mut Report) -> Result<()> {
        let name = self.nvlink.display().to_string();
        let mut say = |verdict: String| {
            report.info(Problem::Compared(name.clone(), verdict));
            Ok(())
        };
        if let Some(reason) = self.unpromised() {
            return say(format!("no sameness is promised, since {reason}"));
        }
        let scratch = scratch_directory()?;
        let (output, arguments) = (scratch.path().join("nvlink.cubin"), self.arguments(scratch.path())?);
        let mut command = Command::new(self.nvlink);
        match arguments.iter().map(|word| word.len()).sum::<usize>() > LONG_COMMAND {
            true => {
                command.arg("--options-file").arg(self.save(scratch.path(), "arguments", &response_file(&arguments))?)
            }
            false => command.args(&arguments),
        };
        // It runs the ptxas that is first on its PATH.
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path = self.nvlink.parent().map(PathBuf::from).into_iter().chain(std::env::split_paths(&inherited));
        command
            .arg("-o")
            .arg(&output)
            .env_remove(VARIABLE)
            .env("PATH", std::env::join_paths(path).unwrap_or(inherited.clone()));
        let finished = process::run_with(command, None, &|| workers.check_cancelled())?;
        let finished = finished
            .map_err(|error| Problem::CannotRun(name.clone()).with_note(format!("{VARIABLE} names it: {error}")))?;
        let Some(theirs) = fs::read(&output).ok().filter(|_| !finished.is_failure()) else {
            let words = finished.complaint();
            return say(format!(
                "nothing to compare, since it fails where we link: {}",
                words.lines().next().unwrap_or_default()
            ));
        };
        if memchr::memmem::find(&theirs, format!("\0{TOOL_NAME}\0").as_bytes()).is_some()
            && theirs.len() == ours.len()
            && self.is_ourselves(workers)?
        {
            return Err(Problem::CannotRun(name)
                .with_note(format!("{VARIABLE} must name NVIDIA's nvlink, and this is nvlink-rs")));
        }
        let config = self.config;
        let names_symbols = !config.kernels_used.is_empty() || !config.variables_used.is_empty();
        let has_own_tables = config.compile.lto
            || config.preserve_relocations
            || config.force_rela
            || names_symbols
            || config.inputs.host_section.is_some();
        let promise = if has_own_tables { Promise::CodeAndData } else { Promise::Bytes };
        match compare::cubins(&theirs, ours, promise, &self.departures, self.config.arch.is_compiled_again_by_nvlink())
        {
            Ok(verdict) if self.avoids_fusing => say(verdict + ", once it is given -Xnvvm=-fma=0 to heed -fmad=false"),
            Ok(verdict) => say(verdict),
            Err(difference) => {
                self.save(scratch.path(), "nvlink-rs.cubin", ours)?;
                self.save(scratch.path(), "arguments", &response_file(&arguments))?;
                let note = format!(
                    "both cubins and nvlink's arguments are in '{}'; please send them with a bug report",
                    scratch.keep().display()
                );
                Err(Problem::DiffersFromReference(name, difference).with_note(note))
            }
        }
    }

    fn is_ourselves(&self, workers: &Workers) -> Result<bool> {
        let version = process::run(self.nvlink, ["--version"], &|| workers.check_cancelled())?;
        Ok(version.is_ok_and(|finished| finished.output.contains(TOOL_NAME)))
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
            (self.config, |option: &str, path: &Path| OsString::from_iter([option.as_ref(), path.as_os_str()]));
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
