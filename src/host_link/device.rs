//! The device link of one host link: its modules, its targets and its object.

use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::context::Context;
use super::handing;
use super::members::{self, Members};
use crate::config::DeviceLink;
use crate::diagnostics::{Diagnostic, Problem, Report, Result, Stop, listed};
use crate::explain::{gencode_like, list};
use crate::host::command::HostCommand;
use crate::host::file::{DEVICE_RUNTIME, File, FilePlace, is_device_runtime};
use crate::host::gather::HostReader;
use crate::host::survey::Survey;
use crate::host::{HeldModule, HostFiles, callers, scratch, targets, trial};
use crate::input::MemoryInput;
use crate::output::host_object::{self, Modules};
use crate::target::Arch;
use crate::toolkit::{self, Hints};

pub struct DeviceLinker<'d, 'c, 'a> {
    pub context: &'d mut Context<'c>,
    pub linker: &'d HostCommand,
    pub survey: &'d Survey,
    pub reader: HostReader<'c, 'a>,
    pub scratch: &'d Path,
}

/// What the real link is to have.
pub struct Plan<'a> {
    /// With the members that are handed.
    pub host: HostFiles<'a>,
    /// The members that the host linker does not take by itself.
    pub handed: HashSet<FilePlace>,
    /// Of the device link, if one is needed.
    pub object: Option<File<'a>>,
}

impl<'a> DeviceLinker<'_, '_, 'a> {
    /// `host` has what the linker took in a trial of the command as it was given.
    pub fn plan(mut self, mut host: HostFiles<'a>, report: &mut Report) -> Result<Plan<'a>> {
        let mut members = Members::default();
        let mut copies = HashSet::from_iter(members.set_copies_aside(&mut host));
        self.order_as_named(&mut host);
        let mut plan = Plan { host, handed: HashSet::default(), object: None };
        let workers = self.reader.workers;
        let mut wanted = members.needed_by(&plan.host, workers)?;
        loop {
            workers.check_cancelled()?;
            for member in wanted.iter().map(|&at| &plan.host.unused[at]) {
                if !copies.contains(&member.origin) && !members::is_called_by_library(member, &plan.host) {
                    plan.handed.insert(member.origin.clone());
                }
            }
            if members.take(&mut plan.host, &wanted) {
                self.try_again(&mut plan)?;
                copies.extend(members.set_copies_aside(&mut plan.host));
                self.order_as_named(&mut plan.host);
                wanted = members.needed_by(&plan.host, workers)?;
                continue;
            }
            if members::uncovered(&plan.host).is_empty() {
                return Ok(plan);
            }
            // Only a link can tell what PTX and LTO IR need, so its messages wait until it is the last one.
            let mut ignore = |_: &Diagnostic| {};
            let mut held_back = report.like(&mut ignore);
            let result = self.attempt(&mut plan, &mut members, &mut held_back);
            let undefined = held_back.diagnostics.iter().filter_map(Diagnostic::undefined_symbol);
            wanted = members.defining(&plan.host, undefined, workers)?;
            if wanted.is_empty() {
                self.explain_covered_definers(&mut held_back.diagnostics, &plan.host, &mut members)?;
                report.adopt(held_back.diagnostics);
                return result.map(|()| plan);
            }
        }
    }

    /// The device link never saw such a module, and would advise to add the library that is there already.
    fn explain_covered_definers(
        &self,
        diagnostics: &mut [Diagnostic],
        host: &HostFiles,
        members: &mut Members,
    ) -> Result<()> {
        for diagnostic in diagnostics.iter_mut().filter(|diagnostic| !diagnostic.notes.is_empty()) {
            let Some(name) = diagnostic.undefined_symbol() else { continue };
            if let Some(module) = members.covered_definer(host, name, self.reader.workers)? {
                diagnostic.notes.truncate(1);
                diagnostic.notes.push(format!(
                    "{module} defines it, but an earlier device link covers that module; leave that device link out"
                ));
            }
        }
        Ok(())
    }

    /// Each linker tells of its archives in another order. One that only the linker has found comes last.
    fn order_as_named(&self, host: &mut HostFiles) {
        let (mut ranks, mut of_archives) = (HashMap::default(), HashMap::default());
        for (rank, file) in self.survey.files.iter().enumerate() {
            ranks.entry(file.path.canonicalize().ok()).or_insert(rank);
        }
        host.unused.sort_by_cached_key(|File { origin: FilePlace { path, .. }, .. }| {
            let rank = || ranks.get(&path.canonicalize().ok()).copied().unwrap_or(usize::MAX);
            (*of_archives.entry(path.clone()).or_insert_with(rank), path.clone())
        });
    }

    /// The host code of the handed members needs more of the archives. The linker knows which.
    fn try_again(&self, plan: &mut Plan<'a>) -> Result<()> {
        loop {
            let is_handed = |file: &&File| plan.handed.contains(&file.origin);
            let offered =
                HashSet::from_iter(plan.host.files.iter().filter(is_handed).flat_map(|file| file.defines.clone()));
            let competitors = plan.host.objects().filter(|file| file.defines.iter().any(|name| offered.contains(name)));
            let competitors = HashSet::from_iter(competitors.map(|file| file.origin.clone()));
            plan.host = self.trial_with_handed(plan)?;
            // The linker's own choice stands, though a handed member now has the symbol for which it was made.
            let count = plan.handed.len();
            let is_displaced =
                |file: &mut File| competitors.contains(&file.origin) || plan.handed.contains(&file.origin);
            let displaced = Vec::from_iter(plan.host.unused.extract_if(.., is_displaced));
            plan.handed.extend(displaced.iter().map(|file| file.origin.clone()));
            plan.host.files.extend(displaced);
            if plan.handed.len() == count {
                return Ok(());
            }
        }
    }

    /// The members that are handed as copies count as unused in the result.
    fn trial_with_handed(&self, plan: &mut Plan<'a>) -> Result<HostFiles<'a>> {
        // In the place of our device link, this keeps the linker from seeking one for them in the archives.
        let modules = plan.host.modules().filter(|placed| plan.handed.contains(&placed.file.origin));
        let ids = Vec::from_iter(modules.clone().filter_map(|placed| placed.module.id).map(Vec::from));
        let machine = host_object::machine(modules.map(|placed| placed.file.machine).next())?;
        let modules = Modules { ids: &ids, digests: "", hides_symbols: true, draws_in_members: false };
        let placeholder = self.scratch.join("placeholder.o");
        scratch::write(&placeholder, &host_object::around(0, &modules, machine)?)?;
        let handed = handing::hand(&mut plan.host, &plan.handed, self.linker, self.survey, self.scratch)?;
        let command = handed.command.preceded_by([placeholder]);
        let mut tried = trial::run(&command, self.reader.workers)?;
        tried.opened.retain(|path| !path.starts_with(self.scratch));
        if tried.taken.is_empty() {
            return Err(Problem::HostLinkUnknown(self.linker.name()).with_note(tried.failure.unwrap_or_default()));
        }
        self.reader.traced(&tried)
    }

    /// Leaves the object in the plan, and libcudadevrt's member if the link has come to need it.
    fn attempt(&mut self, plan: &mut Plan<'a>, members: &mut Members, report: &mut Report) -> Result<()> {
        let host = &plan.host;
        let modules = members::uncovered(host);
        let own =
            Vec::from_iter(modules.iter().copied().filter(|placed| !placed.module.id.is_some_and(is_device_runtime)));
        let deciding = if own.is_empty() { &modules } else { &own };
        let targets = self.targets(deciding, report)?;
        let holders = HashSet::from_iter(own.iter().map(|placed| std::ptr::from_ref(placed.file)));
        let mut files = Vec::from_iter(host.objects().filter(|&file| holders.contains(&std::ptr::from_ref(file))));
        let codes = Vec::from_iter(deciding.iter().map(|placed| placed.module.codes()));
        let link = DeviceLink {
            lto_targets: targets.iter().copied().filter(|&target| targets::need_lto(&codes, &[target])).collect(),
            targets,
            is_packed_later: self.context.slim_for(self.survey).is_some_and(|slim| slim.compression.is_some()),
            debug: own.iter().flat_map(|placed| &placed.module.entries).any(|entry| entry.is_debug()),
            machine: modules[0].file.machine,
            object: self.scratch.join("device-link.o"),
            keeps_runtime: own.len() < modules.len(),
            keeps_kernels: members.is_used_from_outside(host, self.survey, self.reader.workers)?,
            awaits_library: files
                .iter()
                .any(|file| callers::silent_modules(file).contains(&true) || members::is_called_by_library(file, host)),
            library_paths: members::directories(host),
        };
        // The objects of earlier device links tell the linker which modules of a merged object to leave alone.
        if files.iter().any(|file| file.modules.len() > 1) {
            let others = host.objects().filter(|&file| !holders.contains(&std::ptr::from_ref(file)));
            files.extend(others.filter(|file| !file.covered.is_empty()));
        }
        let input = |name, bytes| MemoryInput { name, bytes, kind: None };
        let mut inputs = Vec::from_iter(files.iter().map(|file| input(file.name.as_ref(), file.bytes)));
        let runtime = self.device_runtime(host, &link);
        if let Some(path) = &runtime {
            inputs.push(input(path, self.reader.open(path)?.1));
        }
        (self.context.link_device)(&link, &inputs, report)?;
        let name = "the device link";
        let object = File::read(name, self.reader.open(&link.object)?.1, FilePlace::whole(&link.object));
        let object = object.map_err(|flaw| flaw.in_file(name))?;
        let is_absent = |id: &[u8]| is_device_runtime(id) && host.modules().all(|placed| placed.module.id != Some(id));
        if let Some(path) = runtime.filter(|_| object.covered.iter().any(|id| is_absent(id))) {
            for (member, _) in self.reader.read(&path, self.reader.open(&path)?.1)?.unwrap_or_default() {
                plan.handed.insert(member.origin.clone());
                plan.host.files.push(member);
            }
        }
        plan.object = Some(object);
        Ok(())
    }

    /// The one of the host link, or else that of the toolkit whose runtime it uses.
    fn device_runtime(&self, host: &HostFiles, link: &DeviceLink) -> Option<PathBuf> {
        let hints = Hints {
            cuda_home: self.context.request.cuda_home.as_deref(),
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
        if !self.context.request.targets.is_empty() {
            return Ok(self.context.request.targets.clone());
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
