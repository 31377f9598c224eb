//! Finds the nvlink to compare with, and makes sure that it is not nvlink-rs itself.

use std::path::{Path, PathBuf};

use crate::formats::cubin::note::TOOL_NAME;
use crate::foundations::containment::process;
use crate::foundations::diagnostics::{Problem, Result, Stop};
use crate::foundations::target::Release;
use crate::foundations::toolkit;
use crate::foundations::workers::Workers;
use crate::linking::config::Config;

pub const VARIABLE: &str = "NVLINK_RS_REFERENCE";

/// What the variable asks for.
pub enum Reference {
    Named(PathBuf),
    /// `1`: an nvlink from the search for a toolkit.
    Searched,
}

/// The error for a reference that is nvlink-rs itself.
pub fn names_ourselves(name: &Path) -> Stop {
    Problem::CannotRun(name.display().to_string())
        .with_note(format!("{VARIABLE} must name NVIDIA's nvlink, and this is nvlink-rs"))
}

pub fn cannot_run(nvlink: &Path, error: std::io::Error) -> Stop {
    Problem::CannotRun(nvlink.display().to_string()).with_note(format!("{VARIABLE} names it: {error}"))
}

/// What a program says to `--version`.
fn version(nvlink: &Path, workers: &Workers) -> Result<String> {
    let finished = process::run(nvlink, ["--version"], &|| workers.check_cancelled());
    Ok(finished.map_err(|failure| failure.into_stop(|error| cannot_run(nvlink, error)))?.output)
}

/// Whether this answer to `--version` is ours. Its first word is only the name that the program was called by.
fn is_our_version(said: &str) -> bool {
    said.contains(&format!(": {TOOL_NAME} "))
}

impl Reference {
    /// Reads the variable. `None` if no comparison is asked for. A named program is checked at once, whether or not a
    /// link will need it.
    pub fn from_environment(workers: &Workers) -> Result<Option<Self>> {
        let value = std::env::var_os(VARIABLE).unwrap_or_default();
        if value.is_empty() || value == "0" {
            return Ok(None);
        }
        if value == "1" {
            return Ok(Some(Reference::Searched));
        }
        let named = PathBuf::from(value);
        if is_our_version(&version(&named, workers)?) {
            Err(names_ourselves(&named))
        } else {
            Ok(Some(Reference::Named(named)))
        }
    }

    /// The path of the nvlink to compare with. Unless one is named, it searches the toolkits and then `PATH` for
    /// NVIDIA's nvlink of this `release`, and else takes the first of any release. `shadowed` is the real toolkit of a
    /// shadow, which is tried first.
    pub fn nvlink(
        &self,
        config: &Config,
        shadowed: Option<&Path>,
        release: Release,
        workers: &Workers,
    ) -> Result<PathBuf> {
        if let Reference::Named(named) = self {
            return Ok(named.clone());
        }
        let roots = shadowed.map(PathBuf::from).into_iter().chain(toolkit::roots(&config.toolkit_hints()));
        let mut first = None;
        let candidates = roots.map(|root| toolkit::program_in(&root, "nvlink")).chain(toolkit::on_path("nvlink"));
        for path in candidates.filter(|path| path.is_file()) {
            let said = version(&path, workers).unwrap_or_default();
            let found = if is_our_version(&said) { None } else { Release::of_banner(&said) };
            match found {
                Some(found) if found == release => return Ok(path),
                Some(_) => first = first.or(Some(path)),
                None => workers.check_cancelled()?,
            }
        }
        let advice = format!("{VARIABLE}=1 found no toolkit that has it; name one with --cuda-home, or give its path");
        first.ok_or_else(|| Problem::CannotRun("nvlink".into()).with_note(advice))
    }
}
