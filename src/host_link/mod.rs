//! `--host-link`: runs a host link, and first the device link that it needs.

mod members;
mod slim;
mod substitution;

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use crate::check;
use crate::config::{DeviceLink, HostLink};
use crate::containment::process;
use crate::diagnostics::{Diagnostic, Problem, Report, Result, Stop, listed};
use crate::explain::{gencode_like, list};
use crate::host::command::{HostCommand, HostTool};
use crate::host::file::{File, FilePlace, Kind, is_device_runtime};
use crate::host::gather::HostReader;
use crate::host::trial::{self, Errors, scratch_failure};
use crate::host::{HeldModule, HostFiles, targets};
use crate::input::MemoryInput;
use crate::outcome::Outcome;
use crate::output::host_object;
use crate::target::Arch;
use crate::toolkit::{self, Hints};
use members::Members;
use substitution::Substitution;

const DEVICE_RUNTIME: &str = "libcudadevrt.a";

/// Makes the host object of a device link.
pub type LinkDevice<'d> = &'d mut dyn FnMut(&DeviceLink, &[MemoryInput], &mut Report) -> Result<()>;

pub struct HostLinker<'h, 'a> {
    pub request: &'h HostLink,
    pub reader: HostReader<'h, 'a>,
    pub link_device: LinkDevice<'h>,
    /// The host linker may have this process's standard streams.
    pub is_command: bool,
}

/// A device link that we have made.
struct Made<'a> {
    object: File<'a>,
    /// libcudadevrt, if the host link needs it and does not have it.
    runtime: Option<(PathBuf, Vec<File<'a>>)>,
}

impl<'a> HostLinker<'_, 'a> {
    pub fn run(mut self, report: &mut Report, outcome: &mut Outcome) -> Result<()> {
        let words = &self.request.command;
        let command = HostCommand::recognise(words).ok_or_else(|| HostCommand::unrecognised(&words[0]))?;
        if command.tool == HostTool::Nvcc && self.request.slim {
            return Err(Problem::ConflictingOptions("--slim", "--host-link nvcc")
                .with_note("for the links of nvcc, make a shadow toolkit with --shadow-toolkit DIRECTORY --slim"));
        }
        // nvcc makes its own device link.
        if command.tool == HostTool::Nvcc || !command.is_link()? {
            return self.execute(&command, report, outcome);
        }
        let mut host = self.reader.traced(&trial::run(&command, Errors::Tolerated, self.reader.workers)?)?;
        // After -r more modules may come, so the device link is left to the last link.
        if host.output.as_ref().is_some_and(|output| output.kind == Kind::Object) {
            return self.execute(&command, report, outcome);
        }
        let scratch = trial::scratch_directory()?;
        let made = self.device_link(&command, &mut host, scratch.path(), report)?;
        let runtime = made.iter().flat_map(|made| &made.runtime);
        let added = made.iter().map(|made| &made.object.origin.path).chain(runtime.clone().map(|(path, _)| path));
        let whole = command.preceded_by(added);
        let mut substitution = Substitution::new(&whole, &host, scratch.path())?;
        if self.request.slim {
            let ours = made.iter().map(|made| &made.object).chain(runtime.flat_map(|(_, members)| members));
            slim::run(&Vec::from_iter(host.objects().chain(ours)), &mut substitution, self.request.verbose, report)?;
        }
        self.execute(&substitution.command()?, report, outcome)?;
        if outcome.exit_code == 0 {
            return substitution.mend_dependencies(made.as_ref().map(|made| made.object.origin.path.as_path()));
        }
        let has_device_code = |file: &File| {
            !file.modules.is_empty() || !file.covered.is_empty() || file.is_hidden_by_lto || file.lacks_fatbin()
        };
        if host.files.iter().any(has_device_code) {
            check::explain_failure(&whole, self.reader, report)
        } else {
            Ok(())
        }
    }

    fn execute(&self, command: &HostCommand, report: &mut Report, outcome: &mut Outcome) -> Result<()> {
        let interrupt = || self.reader.workers.check_cancelled();
        let status = match self.is_command {
            true => process::run_in_foreground(command.to_run(), &interrupt)?,
            false => process::run_with(command.to_run(), None, &interrupt)?.map(|finished| {
                outcome.stderr += &finished.output;
                finished.status
            }),
        };
        let cannot_run =
            |cause: String| Problem::CannotRun(command.program[0].to_string_lossy().into()).with_note(cause);
        let status = status.map_err(|error| cannot_run(error.to_string()))?;
        outcome.exit_code = process::exit_code(
            status.ok_or_else(|| cannot_run("its status is lost, since SIGCHLD is ignored".into()))?,
        );
        if outcome.exit_code != 0 && !self.is_command {
            report.error(Problem::HostLinkFailed, || vec![outcome.stderr.trim_end().into()]);
        }
        Ok(())
    }

    /// Leaves in `host` the files that the host link takes once it has the new object.
    fn device_link(
        &mut self,
        command: &HostCommand,
        host: &mut HostFiles<'a>,
        scratch: &Path,
        report: &mut Report,
    ) -> Result<Option<Made<'a>>> {
        let (mut members, object) = (Members::default(), scratch.join("device-link.o"));
        let mut wanted = members.needed_by(host, self.reader.workers)?;
        loop {
            if members.take(host, &wanted, self.reader.workers)? {
                // The new members need more of the host's archives. The linker knows which.
                let (modules, stand_in) = (members::uncovered(host), scratch.join("stand-in.o"));
                let ids = Vec::from_iter(modules.iter().filter_map(|placed| placed.module.id).map(Vec::from));
                let bytes = host_object::around(0, &ids, host_object::machine(Some(modules[0].file.machine))?, true)?;
                std::fs::write(&stand_in, bytes).map_err(scratch_failure)?;
                let mut again = trial::run(&command.preceded_by([&stand_in]), Errors::Tolerated, self.reader.workers)?;
                again.opened.retain(|path| *path != stand_in);
                *host = self.reader.traced(&again)?;
                wanted = members.needed_by(host, self.reader.workers)?;
                continue;
            }
            if members::uncovered(host).is_empty() {
                return Ok(None);
            }
            // Only a link can tell what PTX and LTO IR need, so its messages wait until it is the last one.
            let mut ignore = |_: &Diagnostic| {};
            let mut held_back = report.like(&mut ignore);
            let result = self.attempt(host, &mut members, &object, &mut held_back);
            wanted = members.defining(
                host,
                held_back.diagnostics.iter().filter_map(Diagnostic::undefined_symbol),
                self.reader.workers,
            )?;
            if wanted.is_empty() {
                report.adopt(held_back.diagnostics);
                return result.map(Some);
            }
        }
    }

    fn attempt(
        &mut self,
        host: &mut HostFiles<'a>,
        members: &mut Members,
        object: &Path,
        report: &mut Report,
    ) -> Result<Made<'a>> {
        let modules = members::uncovered(host);
        let own =
            Vec::from_iter(modules.iter().copied().filter(|placed| !placed.module.id.is_some_and(is_device_runtime)));
        let codes =
            Vec::from_iter(if own.is_empty() { &modules } else { &own }.iter().map(|placed| placed.module.codes()));
        let targets = self.targets(if own.is_empty() { &modules } else { &own }, report)?;
        let link = DeviceLink {
            needs_lto: targets::need_lto(&codes, &targets),
            targets,
            debug: own.iter().flat_map(|placed| &placed.module.entries).any(|entry| entry.is_debug()),
            machine: modules[0].file.machine,
            object: object.into(),
            keeps_runtime: own.len() < modules.len(),
            keeps_kernels: members.is_launched_from_outside(host, self.reader.workers)?,
            library_paths: members::directories(host),
        };
        let runtime_path = self.device_runtime(host, &link);
        let runtime_bytes =
            runtime_path.as_ref().map(|path| self.reader.open(path)).transpose()?.map(|(_, bytes)| bytes);
        let has_own = |file: &&File| own.iter().any(|placed| std::ptr::eq(placed.file, *file));
        // The objects of earlier device links tell the linker which modules to leave alone.
        let inputs = host.objects().filter(has_own).chain(host.objects().filter(|file| {
            !file.covered.is_empty() && !has_own(file) && own.iter().any(|placed| placed.file.modules.len() > 1)
        }));
        let mut inputs =
            Vec::from_iter(inputs.map(|file| MemoryInput { name: file.name.as_ref(), bytes: file.bytes, kind: None }));
        inputs.extend(runtime_path.iter().zip(runtime_bytes).map(|(name, bytes)| MemoryInput {
            name,
            bytes,
            kind: None,
        }));
        (self.link_device)(&link, &inputs, report)?;
        let read = |(_, bytes)| {
            File::read("the device link", bytes, FilePlace::whole(object))
                .map_err(|flaw| flaw.in_file("the device link"))
        };
        let made = self.reader.open(object).and_then(read)?;
        let is_runtime_absent =
            |id: &[u8]| is_device_runtime(id) && host.modules().all(|placed| placed.module.id != Some(id));
        let runtime =
            match runtime_path.zip(runtime_bytes).filter(|_| made.covered.iter().any(|id| is_runtime_absent(id))) {
                Some((path, bytes)) => {
                    let members =
                        self.reader.read(&path, bytes)?.unwrap_or_default().into_iter().map(|(file, _)| file).collect();
                    Some((path, members))
                }
                None => None,
            };
        Ok(Made { object: made, runtime })
    }

    /// The one of the host link, or else that of the toolkit whose runtime it uses.
    fn device_runtime(&self, host: &HostFiles, link: &DeviceLink) -> Option<PathBuf> {
        let hints = Hints {
            cuda_home: self.request.cuda_home.as_deref(),
            library_paths: &link.library_paths,
            ..Hints::default()
        };
        let beside_runtime = link.library_paths.iter().map(|directory| directory.join(DEVICE_RUNTIME));
        let in_toolkits = toolkit::roots(&hints)
            .flat_map(|root| ["lib64", "lib"].map(|directory| root.join(directory).join(DEVICE_RUNTIME)));
        let named = host.opened.iter().filter(|path| path.ends_with(DEVICE_RUNTIME)).cloned();
        named.chain(beside_runtime).chain(in_toolkits).find(|path| path.is_file())
    }

    fn targets(&self, modules: &[HeldModule], report: &mut Report) -> Result<Vec<Arch>> {
        if !self.request.targets.is_empty() {
            return Ok(self.request.targets.clone());
        }
        let codes = Vec::from_iter(modules.iter().map(|placed| placed.module.codes()));
        let lacking = |target: Arch| {
            let lacking = modules.iter().zip(&codes).filter(|(_, codes)| !targets::serves(codes, target));
            listed(&Vec::from_iter(lacking.map(|(placed, codes)| format!("{} ({})", placed.name(), list(codes)))))
        };
        let choice = targets::choose(&codes);
        if choice.targets.is_empty() {
            let notes = choice.left_out.iter().map(|&target| match target.is_known() {
                true => format!("{target} needs {} for {}", gencode_like(&codes.concat(), target), lacking(target)),
                false => format!("{target} is no target that this linker knows"),
            });
            return Err(Stop::Fatal(Box::new(Problem::NoCommonTarget), notes.collect()));
        }
        let mut by_cause: IndexMap<String, Vec<String>> = IndexMap::new();
        for target in choice.left_out {
            let cause = if target.is_known() {
                format!("there is no such code from {}", lacking(target))
            } else {
                "this linker knows no such target".into()
            };
            by_cause.entry(cause).or_default().push(target.to_string());
        }
        for (cause, targets) in by_cause {
            report.warn(Problem::TargetLeftOut(targets.join(", "), cause), || {
                vec!["--targets names the targets yourself".into()]
            });
        }
        Ok(choice.targets)
    }
}
