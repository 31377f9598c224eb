//! One try at the device link, with the objects and members that are known so far: its libraries, its targets, and
//! the objects that the real link gets for it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use super::context::Context;
use super::handing::Insertion;
use super::joining::{self, LibraryInputs, Loaded, Origin};
use super::{members, targets};
use crate::foundations::diagnostics::{Diagnostic, Problem, Report, Result, Severity, Stop, listed};
use crate::foundations::toolkit::{self, Hints};
use crate::linking::config::DeviceLink;
use crate::linking::input::MemoryInput;
use crate::linking::output::host_object;
use crate::tools::host_files::file::{DEVICE_RUNTIME, File, FilePlace, is_device_runtime};
use crate::tools::host_files::gather::HostReader;
use crate::tools::host_files::survey::Survey;
use crate::tools::host_files::{HostFiles, scratch, targets as choice};
use crate::tools::libraries::{Decision, Goal, Member, OWN, Obstacle, Outlines, Process, Ties, rival_builds};

/// What a device link adds to the real link.
#[derive(Default)]
pub struct Additions<'a> {
    /// The object with the linked fatbin, and then those with copied modules.
    pub device_code: Vec<File<'a>>,
    /// The objects that register it, if that object does not itself.
    pub registration: Vec<PathBuf>,
    /// libcudadevrt's member, if the link has come to need it.
    pub members: Vec<File<'a>>,
    pub options: Vec<OsString>,
    pub insertions: Vec<Insertion>,
}

impl Additions<'_> {
    pub fn paths(&self) -> Vec<PathBuf> {
        self.device_code.iter().map(|file| file.origin.path.clone()).chain(self.registration.clone()).collect()
    }
}

pub struct Attempt<'t, 'c, 'l, 'a> {
    pub context: &'t mut Context<'c>,
    pub survey: &'t Survey,
    pub reader: HostReader<'c, 'a>,
    pub scratch: &'t Path,
    pub host_files: &'l HostFiles<'a>,
    pub loaded: &'t Loaded<'l, 'a>,
    pub process: &'t Process<'l, 'a>,
    pub ties: &'t Ties,
    pub outlines: &'t Outlines,
    /// Host code that the device link does not see may use any kernel or variable of the objects.
    pub keeps_kernels: bool,
}

impl<'l, 'a> Attempt<'_, '_, 'l, 'a> {
    /// Decides on the libraries, and makes the device link. Libraries that only may share state are joined if that
    /// works, and else left apart with a warning.
    pub fn run(mut self, report: &mut Report) -> Result<Additions<'a>> {
        let (request, library_name) = (self.context.request, self.survey.library_name());
        let mut goal = Goal {
            is_program: !self.survey.is_shared(),
            library_name: &library_name,
            keep_apart: &request.keep_apart,
            is_for_other_cpu: self.machine().is_some_and(|machine| !joining::is_for_this_cpu(machine)),
            against_suspicions: None,
        };
        let decision = Decision::new(self.process, self.ties, &goal);
        if !decision.follows_suspicion {
            return self.carry_out(&decision, &goal, report);
        }
        goal.against_suspicions = self.lost_targets(&decision);
        if goal.against_suspicions.is_none() {
            // Try with the suspected libraries joined, and show the messages only if that works.
            let mut ignore = |_: &Diagnostic| {};
            let mut held_back = report.like(&mut ignore);
            match self.carry_out(&decision, &goal, &mut held_back) {
                Ok(additions) => {
                    report.adopt(held_back.diagnostics);
                    return Ok(additions);
                }
                Err(stop) => held_back.add_stop(stop),
            }
            self.reader.workers.check_cancelled()?;
            let error = held_back.diagnostics.into_iter().find(|found| found.severity >= Severity::Error);
            goal.against_suspicions = Some(Obstacle::LinkFails(error.map(|error| error.message).unwrap_or_default()));
        }
        self.carry_out(&Decision::new(self.process, self.ties, &goal), &goal, report)
    }

    /// The host CPU of the modules, as ELF numbers it.
    fn machine(&self) -> Option<u16> {
        self.process.members.first().map(|member| member.held.file.machine)
    }

    /// The modules whose kernels will run from the link.
    fn whole_modules(&self, decision: &Decision) -> Vec<&Member<'l, 'a>> {
        let sides = [OWN].into_iter().chain(decision.joined_sides());
        sides.flat_map(|side| self.process.members_of(side)).filter(|member| !member.held.module.is_copy).collect()
    }

    /// The obstacle to joining the suspected libraries, if one link of all would lose a target. It compares with the
    /// targets that the objects would get alone, or, if they have no modules, that each joined library would. `None` if
    /// the user has named the targets.
    fn lost_targets(&self, decision: &Decision) -> Option<Obstacle> {
        let chosen = |members: Vec<&Member>| choice::choose(&targets::codes_of(&members)).targets;
        let together = chosen(self.whole_modules(decision));
        let sides = if self.process.members_of(OWN).is_empty() { decision.joined_sides() } else { vec![OWN] };
        let alone = sides.into_iter().flat_map(|side| chosen(self.process.members_of(side).iter().collect()));
        let lost = BTreeSet::from_iter(alone.filter(|target| !together.contains(target)));
        if lost.is_empty() || !self.context.request.targets.is_empty() {
            return None;
        }
        Some(Obstacle::LosesTarget(listed(&Vec::from_iter(lost.iter().map(ToString::to_string)))))
    }

    /// Reports what the link should do and cannot. It fails where the program would certainly be wrong.
    fn report_problems(&self, decision: &Decision, report: &mut Report) -> Result<()> {
        for split in &decision.splits {
            if split.is_certain() {
                report.error(split.problem(self.process), || split.notes(self.process));
            } else {
                report.warn(split.problem(self.process), || split.notes(self.process));
            }
        }
        if let Some(tie) = &decision.merged_copies {
            report.warn(tie.merging(self.process), || vec!["put that module into one shared library only".into()]);
        }
        if let Some(rivals) = rival_builds::find(self.process, decision, self.outlines) {
            report.warn(rivals.problem(self.process), || rivals.notes(self.process));
        }
        let unreadable = self.outlines.unreadable();
        if !unreadable.is_empty() {
            let note = "PTX and LTO IR need NVIDIA's compilers, which --cuda-home names";
            report.warn(Problem::NotLookedInto(listed(&unreadable)), || vec![note.into()]);
        }
        report.check()
    }

    /// Makes the device link that the decision asks for, if any, and the objects that go with it.
    fn carry_out(&mut self, decision: &Decision, goal: &Goal, report: &mut Report) -> Result<Additions<'a>> {
        self.report_problems(decision, report)?;
        let Some(machine) = self.machine() else { return Ok(Additions::default()) };
        let mut additions = Additions::default();
        if !self.whole_modules(decision).is_empty() {
            let link = self.request(decision, goal, machine, report)?;
            if self.context.request.verbose {
                for used in &link.libraries {
                    report.info(Problem::Statistics(used.to_string()));
                }
            }
            additions = self.link(decision, goal, link, report)?;
        }
        // Later links and --check must know of the option too.
        if additions.registration.is_empty() && !goal.keep_apart.is_empty() {
            let (record, path) = (joining::record_of_options(goal), self.scratch.join("record.o"));
            scratch::write(&path, &joining::record_object(&record, host_object::machine(Some(machine))?)?)?;
            additions.registration.push(path);
        }
        Ok(additions)
    }

    /// Chooses the targets of the device link, reports on that choice, and returns all the link's settings.
    fn request(&self, decision: &Decision, goal: &Goal, machine: u16, report: &mut Report) -> Result<DeviceLink> {
        let whole = self.whole_modules(decision);
        let copied = Vec::from_iter(decision.copied.iter().map(|copied| &self.process.members[copied.member]));
        let targets = targets::choose(&self.context.request.targets, &whole, &copied, report)?;
        let codes = targets::codes_of(&[&whole[..], &copied].concat());
        let needs_lto = |target: &_| choice::need_lto(&codes, &[*target]);
        let users = whole.iter().filter(|member| member.is_users());
        let takes_from_libraries = !decision.joined.is_empty() || !copied.is_empty();
        Ok(DeviceLink {
            lto_targets: targets.iter().copied().filter(needs_lto).collect(),
            targets,
            is_packed_later: self.context.slim_for(self.survey).is_some_and(|slim| slim.compression.is_some()),
            debug: users.flat_map(|member| &member.held.module.entries).any(|entry| entry.is_debug()),
            machine,
            object: self.scratch.join("device-link.o"),
            keeps_runtime: self.process.members_of(OWN).iter().any(|member| !member.is_users()),
            keeps_kernels: self.keeps_kernels && copied.is_empty(),
            awaits_library: self.process.members_of(OWN).iter().any(|member| !member.calls),
            registers_by_table: !goal.is_for_other_cpu && (takes_from_libraries || !goal.is_program),
            library_paths: members::directories(self.host_files),
            libraries: decision.uses(self.process),
        })
    }

    /// Runs the device link on the objects, the modules of libraries and libcudadevrt. It gives all that the host link
    /// gains: the linked object, libcudadevrt's member if needed, the objects that register the link, and one for each
    /// copied module.
    fn link(
        &mut self,
        decision: &Decision,
        goal: &Goal,
        mut link: DeviceLink,
        report: &mut Report,
    ) -> Result<Additions<'a>> {
        let machine = host_object::machine(Some(link.machine))?;
        let mut runtime = self.device_runtime(&link.library_paths)?;
        let whole = self.whole_modules(decision);
        // A library's copy of libcudadevrt's module will call the link, so the link must have that very module.
        if !link.keeps_runtime
            && let Some(held) = whole.iter().find(|member| !member.is_users())
        {
            runtime.retain(|file| file.ids().any(|id| id == held.id));
            link.keeps_runtime = !runtime.is_empty();
        }
        let runtime_ids = HashSet::from_iter(whole.iter().map(|member| member.id).filter(|id| is_device_runtime(id)));
        let has_runtime = link.keeps_runtime && runtime_ids.len() == 1;
        let (process, outlines) = (self.process, self.outlines);
        let lent = LibraryInputs { process, decision, outlines, has_runtime, keeps_own: self.keeps_kernels, machine }
            .make()?;
        let input = |name, bytes| MemoryInput { name, bytes, kind: None };
        let own = self.own_files();
        let mut inputs = Vec::from_iter(own.iter().map(|file| input(file.name.as_ref(), file.bytes)));
        inputs.extend(lent.iter().map(|lent| input(lent.name.as_ref(), &lent.bytes)));
        if let Some(File { origin: FilePlace { path, .. }, .. }) = runtime.first() {
            inputs.push(input(path, self.reader.open(path)?.bytes));
        }
        (self.context.link_device)(&link, &inputs, report)?;
        let object = self.read(&link.object, "the device link")?;
        // The host link gains libcudadevrt's member only if the device link took it and no file has it yet.
        runtime.retain(|file| runtime_ids.is_empty() && file.ids().any(|id| object.covered.contains(&id)));
        let mut additions = Additions { device_code: vec![object], members: runtime, ..Additions::default() };
        if link.registers_by_table {
            self.add_registration(decision, goal, &mut additions)?;
        }
        for (number, copy) in lent.iter().filter(|lent| lent.is_copy).enumerate() {
            let path = self.scratch.join(format!("copy-{number}.o"));
            scratch::write(&path, &copy.bytes)?;
            additions.device_code.push(self.read(&path, &copy.name)?);
        }
        Ok(additions)
    }

    /// Reads an object that we have written.
    fn read(&self, path: &Path, name: &str) -> Result<File<'a>> {
        let bytes = self.reader.open(path)?.bytes;
        File::read(name, bytes, FilePlace::whole(path)).map_err(|flaw| flaw.in_file(name))
    }

    /// The objects that are inputs of the device link: those with a module of the user's that is yet to be linked. If
    /// one of them has several modules, the objects of earlier device links follow.
    fn own_files(&self) -> Vec<&'l File<'a>> {
        let own = self.process.members_of(OWN).iter().filter(|member| member.is_users());
        let holders = HashSet::from_iter(own.map(|member| std::ptr::from_ref(member.held.file)));
        let (mut files, others): (Vec<_>, Vec<_>) =
            self.host_files.objects().partition(|&file| holders.contains(&std::ptr::from_ref(file)));
        // The objects of earlier device links tell the linker which modules of a merged object to leave alone.
        if files.iter().any(|file| file.modules.len() > 1) {
            files.extend(others.into_iter().filter(|file| !file.covered.is_empty()));
        }
        files
    }

    /// The libraries that the output must load: those that it joins, and those from which it copies code unless they
    /// are kept apart.
    fn needed_sides(&self, decision: &Decision, goal: &Goal) -> BTreeSet<usize> {
        let lenders = decision.copied.iter().map(|copied| self.process.members[copied.member].side);
        let lenders = lenders.filter(|&side| !self.process.is_kept_apart(side, goal.keep_apart));
        lenders.chain(decision.joined_sides()).collect()
    }

    /// Adds the table and the code that register the link at load time. It also adds the options that keep the needed
    /// libraries loaded, and that export the entries which those libraries call.
    fn add_registration(&self, decision: &Decision, goal: &Goal, additions: &mut Additions<'a>) -> Result<()> {
        let object = &additions.device_code[0];
        let description = joining::describe(&Origin {
            process: self.process,
            decision,
            goal,
            loaded: self.loaded,
            object,
            added: &additions.members,
            exports_all: self.context.request.exports_entries,
        });
        let table = description.object(host_object::machine(Some(object.machine))?)?;
        for (name, bytes) in [("registration-table.o", &table[..]), ("registration-code.o", joining::RUNTIME)] {
            scratch::write(&self.scratch.join(name), bytes)?;
            additions.registration.push(self.scratch.join(name));
        }
        let needed = self.needed_sides(decision, goal).into_iter().filter_map(|side| self.process.sides[side].file);
        additions.insertions = needed.filter_map(|library| self.loaded.insist_on(library)).collect();
        let exports = Vec::from_iter(description.exports());
        if !exports.is_empty()
            && let Some(script) = &self.survey.version_script
        {
            additions.insertions.extend(joining::exports::in_version_script(script, &exports, self.scratch)?);
        }
        if goal.is_program {
            additions.options.extend(exports.iter().map(|name| format!("--export-dynamic-symbol={name}").into()));
        } else if !decision.joined.is_empty() {
            // The joined libraries can outlast a dlclose of this one, and their kernels must too.
            additions.options.extend(["-z".into(), "nodelete".into()]);
        }
        Ok(())
    }

    /// The members of libcudadevrt: that of the host link, or else that of the toolkit whose runtime it uses.
    fn device_runtime(&self, library_paths: &[PathBuf]) -> Result<Vec<File<'a>>> {
        let hints = Hints { cuda_home: self.context.request.cuda_home.as_deref(), library_paths, ..Hints::default() };
        let beside_runtime = library_paths.iter().map(|directory| directory.join(DEVICE_RUNTIME));
        let in_toolkits = toolkit::roots(&hints)
            .flat_map(|root| ["lib64", "lib"].map(|directory| root.join(directory).join(DEVICE_RUNTIME)));
        let named = self.host_files.opened.iter().filter(|path| path.ends_with(DEVICE_RUNTIME)).cloned();
        let Some(path) = named.chain(beside_runtime).chain(in_toolkits).find(|path| path.is_file()) else {
            return Ok(Vec::new());
        };
        let members = self.reader.read(&path, self.reader.open(&path)?.bytes)?;
        let members = members.ok_or_else(|| Stop::from(Problem::UnreadableInput(path.display().to_string())))?;
        Ok(members.into_iter().map(|member| member.file).collect())
    }
}
