//! Prepares the device link of one host link. Its modules are those that the host linker takes, the members that their
//! device code needs, and what they need of shared libraries.

use std::collections::BTreeSet;
use std::path::Path;

use foldhash::{HashMap, HashSet};

use super::attempt::{Additions, Attempt};
use super::context::Context;
use super::handing;
use super::joining::Loaded;
use super::members::{self, Members};
use crate::foundations::diagnostics::{Diagnostic, Problem, Report, Result};
use crate::linking::output::host_object::{self, Registration};
use crate::tools::check;
use crate::tools::host_files::command::HostCommand;
use crate::tools::host_files::file::{File, FilePlace};
use crate::tools::host_files::gather::HostReader;
use crate::tools::host_files::survey::Survey;
use crate::tools::host_files::{HostFiles, scratch, trial};
use crate::tools::libraries::{OWN, Obstacle, Outlines, Process, Ties, Uncompiled};

pub struct DeviceLinker<'d, 'c, 'a> {
    pub context: &'d mut Context<'c>,
    pub linker: &'d HostCommand,
    pub survey: &'d Survey,
    pub reader: HostReader<'c, 'a>,
    pub scratch: &'d Path,
}

/// What the real link is to have.
pub struct Preparation<'a> {
    /// With the members that are handed.
    pub host_files: HostFiles<'a>,
    /// The members that the host linker does not take by itself.
    pub handed: HashSet<FilePlace>,
    /// The members that give only their device code, since a library has their host code.
    left_out: HashSet<FilePlace>,
    pub additions: Additions<'a>,
}

/// What came of a try at the device link.
enum Progress<'a> {
    Done(Additions<'a>),
    /// The places of more members in the unused files.
    Needs(Vec<usize>),
}

impl<'a> DeviceLinker<'_, '_, 'a> {
    /// Adds archive members until the device link lacks nothing, and makes that link. `host_files` has what the linker
    /// took in a trial of the command as it was given.
    pub fn prepare(mut self, mut host_files: HostFiles<'a>, report: &mut Report) -> Result<Preparation<'a>> {
        let (mut members, mut outlines) = (Members::default(), Outlines::default());
        let mut copies = HashSet::from_iter(members.set_copies_aside(&mut host_files));
        self.order_as_named(&mut host_files);
        let mut preparation = Preparation {
            host_files,
            handed: HashSet::default(),
            left_out: HashSet::default(),
            additions: Additions::default(),
        };
        let workers = self.reader.workers;
        let mut wanted = members.needed_by(&preparation.host_files, workers)?;
        loop {
            workers.check_cancelled()?;
            // A wanted member is handed to the host linker, unless a library has its host code or it is a mere copy.
            for member in wanted.iter().map(|&at| &preparation.host_files.unused[at]) {
                if members::is_called_by_library(member, &preparation.host_files) {
                    preparation.left_out.insert(member.origin.clone());
                } else if !copies.contains(&member.origin) {
                    preparation.handed.insert(member.origin.clone());
                }
            }
            // If the new members may change what the host linker takes, the trial is repeated first.
            if members.take(&mut preparation.host_files, &wanted) {
                self.try_again(&mut preparation)?;
                copies.extend(members.set_copies_aside(&mut preparation.host_files));
                self.order_as_named(&mut preparation.host_files);
                wanted = members.needed_by(&preparation.host_files, workers)?;
                continue;
            }
            match self.try_link(&preparation, &mut members, &mut outlines, report)? {
                Progress::Needs(more) => wanted = more,
                Progress::Done(mut additions) => {
                    preparation.handed.extend(additions.members.iter().map(|member| member.origin.clone()));
                    preparation.host_files.used.append(&mut additions.members);
                    return Ok(Preparation { additions, ..preparation });
                }
            }
        }
    }

    /// The process that the output will start or be part of, with every library whose state or code it needs.
    fn process<'l>(
        &self,
        preparation: &'l Preparation<'a>,
        loaded: &mut Loaded<'l, 'a>,
        outlines: &mut Outlines,
    ) -> Result<(Process<'l, 'a>, Ties)> {
        let (host_files, own) = (&preparation.host_files, members::uncovered(&preparation.host_files));
        let compile = |images: &[Uncompiled]| (self.context.compile)(images, &members::directories(host_files));
        loop {
            let name = self.survey.output.display().to_string();
            let mut process = Process::new(name, &loaded.files(), &loaded.spare(), &own, &preparation.left_out);
            process.exported_by_output =
                host_files.output.as_ref().map(|output| output.defines.iter().copied().collect());
            // The trial's output may lack the handed members, so their symbols count as exported too.
            if let Some(exported) = &mut process.exported_by_output {
                let handed = host_files.objects().filter(|file| preparation.handed.contains(&file.origin));
                exported.extend(handed.flat_map(|file| &file.defines));
            }
            let ties = Ties::find(&process, outlines, &self.context.request.targets, &compile, self.reader.workers)?;
            let spare = ties.spare_sides(&process, &self.context.request.keep_apart);
            // Libraries that are needed but would not be loaded are added, and the process is then made again.
            if spare.is_empty() {
                return Ok((process, ties));
            }
            for library in spare.into_iter().filter_map(|side| process.sides[side].file) {
                loaded.load(library);
            }
        }
    }

    /// Makes the device link, or finds the members that it still needs. A library that defers its device link to the
    /// program gets only the words that keep its lenders loaded.
    fn try_link(
        &mut self,
        preparation: &Preparation<'a>,
        members: &mut Members,
        outlines: &mut Outlines,
        report: &mut Report,
    ) -> Result<Progress<'a>> {
        let (host_files, workers) = (&preparation.host_files, self.reader.workers);
        let handed = Vec::from_iter(host_files.objects().filter(|file| preparation.handed.contains(&file.origin)));
        let mut loaded = Loaded::new(host_files, self.survey, &handed);
        let (process, ties) = self.process(preparation, &mut loaded, outlines)?;
        // An archive's definition goes before a shared library's.
        if ties.loans.iter().any(|loan| loan.borrower == OWN) {
            let items = process.members_of(OWN).iter().flat_map(|member| &outlines.of(member).items);
            let needs = items.filter(|(_, item)| item.is_needed()).map(|(name, _)| name.as_slice());
            let wanted = members.defining(host_files, needs, workers)?;
            if !wanted.is_empty() {
                return Ok(Progress::Needs(wanted));
            }
        }
        if self.context.defers(self.survey) {
            // The program's link must find the libraries whose device code this one needs.
            let loans = ties.loans.iter().filter(|loan| loan.borrower == OWN);
            let lenders = BTreeSet::from_iter(loans.map(|loan| process.members[loan.member].side));
            let insertions =
                lenders.into_iter().filter_map(|side| loaded.insist_on(process.sides[side].file?)).collect();
            return Ok(Progress::Done(Additions { insertions, ..Additions::default() }));
        }
        let attempt = Attempt {
            context: self.context,
            survey: self.survey,
            reader: self.reader,
            scratch: self.scratch,
            host_files,
            loaded: &loaded,
            process: &process,
            ties: &ties,
            outlines,
            keeps_kernels: !process.members_of(OWN).is_empty() && members.is_used_from_outside(host_files, self.survey),
        };
        // Only a link can tell what PTX and LTO IR need, so its messages wait until it is the last one.
        let mut ignore = |_: &Diagnostic| {};
        let mut held_back = report.like(&mut ignore);
        let result = attempt.run(&mut held_back);
        let undefined = held_back.diagnostics.iter().filter_map(Diagnostic::undefined_symbol);
        let wanted = members.defining(host_files, undefined, workers)?;
        if !wanted.is_empty() {
            return Ok(Progress::Needs(wanted));
        }
        self.explain_covered_definers(&mut held_back.diagnostics, host_files, members)?;
        explain_slim_libraries(&mut held_back.diagnostics, host_files);
        report.adopt(held_back.diagnostics);
        if result.is_err() {
            check::explain_replaced_libraries(host_files, report);
        }
        result.map(Progress::Done)
    }

    /// Rewrites the advice on each undefined symbol that a module of an earlier device link defines. The device link
    /// never saw such a module, and would advise to add the library that is there already.
    fn explain_covered_definers(
        &self,
        diagnostics: &mut [Diagnostic],
        host_files: &HostFiles,
        members: &mut Members,
    ) -> Result<()> {
        for diagnostic in diagnostics.iter_mut().filter(|diagnostic| !diagnostic.notes.is_empty()) {
            let Some(name) = diagnostic.undefined_symbol() else { continue };
            if let Some(module) = members.covered_definer(host_files, name, self.reader.workers)? {
                diagnostic.notes.truncate(1);
                diagnostic.notes.push(format!(
                    "{module} defines it, but an earlier device link covers that module; leave that device link out"
                ));
            }
        }
        Ok(())
    }

    /// Sorts the unused members by the order of their archives on the command line. Each linker tells of its archives
    /// in another order. One that only the linker has found comes last.
    fn order_as_named(&self, host_files: &mut HostFiles) {
        let (mut ranks, mut of_archives) = (HashMap::default(), HashMap::default());
        for (rank, file) in self.survey.files.iter().enumerate() {
            ranks.entry(file.path.canonicalize().ok()).or_insert(rank);
        }
        host_files.unused.sort_by_cached_key(|File { origin: FilePlace { path, .. }, .. }| {
            let rank = || ranks.get(&path.canonicalize().ok()).copied().unwrap_or(usize::MAX);
            (*of_archives.entry(path.clone()).or_insert_with(rank), path.clone())
        });
    }

    /// Replaces the preparation's `host_files` with those of a new trial with the handed members, whose host code may
    /// need more of the archives. A member that the linker then no longer takes, because a handed one has its symbol,
    /// is handed too. The trial is repeated until no more members are handed.
    fn try_again(&self, preparation: &mut Preparation<'a>) -> Result<()> {
        loop {
            let is_handed = |file: &&File| preparation.handed.contains(&file.origin);
            // The competitors are the objects that define a symbol which a handed member defines too.
            let offered = HashSet::from_iter(
                preparation.host_files.used.iter().filter(is_handed).flat_map(|file| file.defines.clone()),
            );
            let competitors =
                preparation.host_files.objects().filter(|file| file.defines.iter().any(|name| offered.contains(name)));
            let competitors = HashSet::from_iter(competitors.map(|file| file.origin.clone()));
            preparation.host_files = self.trial_with_handed(preparation)?;
            let count = preparation.handed.len();
            // Handed members and competitors that this trial lists as unused go back to the used files, all as handed.
            // So what the linker took before stays in the link.
            let is_displaced =
                |file: &mut File| competitors.contains(&file.origin) || preparation.handed.contains(&file.origin);
            let displaced = Vec::from_iter(preparation.host_files.unused.extract_if(.., is_displaced));
            preparation.handed.extend(displaced.iter().map(|file| file.origin.clone()));
            preparation.host_files.used.extend(displaced);
            // The members that give only their device code go back too.
            preparation.host_files.used.extend(
                preparation.host_files.unused.extract_if(.., |file| preparation.left_out.contains(&file.origin)),
            );
            if preparation.handed.len() == count {
                return Ok(());
            }
        }
    }

    /// Tries the link with the handed members. Those that are handed as copies count as unused in the result.
    fn trial_with_handed(&self, preparation: &mut Preparation<'a>) -> Result<HostFiles<'a>> {
        // In the place of our device link, this keeps the linker from seeking one for them in the archives.
        let modules = preparation.host_files.modules().filter(|held| preparation.handed.contains(&held.file.origin));
        let ids = Vec::from_iter(modules.clone().filter_map(|held| held.module.id).map(Vec::from));
        let machine = host_object::machine(modules.map(|held| held.file.machine).next())?;
        let modules = Registration {
            ids: &ids,
            digests: "",
            hides_symbols: true,
            draws_in_members: false,
            is_registered_by_table: false,
        };
        let placeholder = self.scratch.join("placeholder.o");
        scratch::write(&placeholder, &host_object::around(0, &modules, machine)?)?;
        let handed = handing::hand(
            &mut preparation.host_files,
            &preparation.handed,
            &[],
            self.linker,
            self.survey,
            self.scratch,
        )?;
        let command = handed.command.preceded_by([placeholder]);
        let mut tried = trial::run(&command, self.reader.workers)?;
        tried.opened.retain(|path| !path.starts_with(self.scratch));
        if tried.taken.is_empty() {
            return Err(Problem::HostLinkUnknown(self.linker.name()).with_note(tried.failure.unwrap_or_default()));
        }
        self.reader.traced_with_needed(&tried, &self.survey.directories)
    }
}

/// Adds to each undefined symbol that a slim library may define it. Nothing tells what a slim library defined and did
/// not use itself.
fn explain_slim_libraries(diagnostics: &mut [Diagnostic], host_files: &HostFiles) {
    let Some(library) = host_files.used.iter().find(|file| file.modules.iter().any(|module| module.is_slimmed()))
    else {
        return;
    };
    let obstacle = Obstacle::Slimmed(library.name.clone());
    for diagnostic in
        diagnostics.iter_mut().filter(|found| !found.notes.is_empty() && found.undefined_symbol().is_some())
    {
        diagnostic.notes.push(format!("{}; if that defines it, {}", obstacle.cause(), obstacle.cure()));
    }
}
