//! What all the links below one `--host-link` have in common, and how they run the host's programs.

use std::path::PathBuf;

use crate::foundations::containment::process;
use crate::foundations::diagnostics::{Problem, Report, Result, lossy};
use crate::foundations::outcome::Outcome;
use crate::foundations::workers::Workers;
use crate::linking::compile::Cache;
use crate::linking::config::{DeviceLink, HostLink, Slim};
use crate::linking::input::MemoryInput;
use crate::tools::host_files::command::HostCommand;
use crate::tools::host_files::scratch;
use crate::tools::host_files::survey::Survey;
use crate::tools::libraries::Uncompiled;

/// Makes the host object of a device link.
pub type LinkDevice<'d> = &'d mut dyn FnMut(&DeviceLink, &[MemoryInput], &mut Report) -> Result<()>;

/// As [`crate::tools::libraries::Compile`], with the directories near which NVIDIA's compilers may lie.
pub type CompileNear<'c> = &'c dyn Fn(&[Uncompiled], &[PathBuf]) -> Result<Vec<Option<Vec<u8>>>>;

pub struct Context<'c> {
    pub request: &'c HostLink,
    pub workers: &'c Workers<'c>,
    pub link_device: LinkDevice<'c>,
    pub compile: CompileNear<'c>,
    pub cache: Option<Cache>,
    pub maps_inputs: bool,
    /// The host's programs may have this process's standard streams.
    pub is_command: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Streams {
    Inherited,
    /// Its standard output goes into the outcome.
    OnlyErrorsInherited,
    /// All that it prints does.
    Captured,
}

impl<'c> Context<'c> {
    /// The options of `--slim` for this link; `None` if its output is to stay whole.
    pub fn slim_for(&self, link: &Survey) -> Option<&'c Slim> {
        self.request.slim.as_ref().filter(|slim| !(slim.spares_libraries && link.is_shared()))
    }

    /// Whether this link leaves its device link to the program.
    pub fn defers(&self, link: &Survey) -> bool {
        self.request.defers_libraries && link.is_shared()
    }

    /// Runs a command. A library never prints, whatever the `streams`.
    pub fn execute(&self, command: &HostCommand, streams: Streams, outcome: &mut Outcome) -> Result<()> {
        execute(command, if self.is_command { streams } else { Streams::Captured }, self.workers, outcome)
    }
}

/// Runs a command, whose status becomes that of the outcome.
pub fn execute(command: &HostCommand, streams: Streams, workers: &Workers, outcome: &mut Outcome) -> Result<()> {
    let (interrupt, mut process) = (|| workers.check_cancelled(), command.to_run());
    let status = if streams == Streams::Inherited {
        process::run_in_foreground(process, &interrupt)
    } else {
        let printed = process::scratch_file(&[]).map_err(scratch::failure)?;
        let status = if streams == Streams::Captured {
            let finished = process::run_with(process, Some(&printed), &interrupt);
            outcome.stderr.extend(finished.iter().map(|finished| finished.output.as_str()));
            finished.map(|finished| finished.status)
        } else {
            process.stdout(printed.try_clone().map_err(scratch::failure)?);
            process::run_in_foreground(process, &interrupt)
        };
        outcome.stdout += &lossy(&process::contents(printed).map_err(scratch::failure)?);
        status
    };
    let cannot_run = |cause: String| Problem::CannotRun(command.program[0].to_string_lossy().into()).with_note(cause);
    let status = status.map_err(|failure| failure.into_stop(|error| cannot_run(error.to_string())))?;
    let status = status.ok_or_else(|| cannot_run("its status is lost, since SIGCHLD is ignored".into()))?;
    outcome.exit_code = process::exit_code(status);
    Ok(())
}
