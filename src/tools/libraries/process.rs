//! The relocatable modules of a process, by the files that hold them and the device links that they call.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use crate::tools::host_files::coverage::Coverage;
use crate::tools::host_files::file::{File, FilePlace, Kind, is_device_runtime};
use crate::tools::host_files::{HeldModule, callers};

/// The side of the objects' modules that no device link covers yet.
pub const OWN: usize = 0;
/// The side of those that one does.
pub const COVERED: usize = 1;

/// The modules that one file brings to the process.
pub struct Side<'l, 'a> {
    /// `None` for objects.
    pub file: Option<&'l File<'a>>,
    pub members: Range<usize>,
    /// The link names this library, but the output will not load it unless it is joined.
    pub is_spare: bool,
    /// The one side whose device link all its modules call, if that link then registers.
    pub home: Option<usize>,
}

pub struct Member<'l, 'a> {
    pub held: HeldModule<'l, 'a>,
    pub id: &'a [u8],
    pub side: usize,
    /// Its host code calls a device link at start-up.
    pub calls: bool,
    /// The side with that link.
    pub link: Option<usize>,
}

impl Member<'_, '_> {
    /// Whether it is the user's module, and not libcudadevrt's, which is never a reason to join.
    pub fn is_users(&self) -> bool {
        !is_device_runtime(self.id)
    }
}

pub struct Process<'l, 'a> {
    /// Of the program or library that the objects will make.
    pub output_name: String,
    pub objects: Vec<&'l File<'a>>,
    /// The symbols that a trial of the link has exported.
    pub exported_by_output: Option<HashSet<&'a [u8]>>,
    /// The libraries that `--keep-apart` has named in the links of its files.
    pub kept_apart: Vec<String>,
    pub sides: Vec<Side<'l, 'a>>,
    pub members: Vec<Member<'l, 'a>>,
    pub coverage: Coverage<'l, 'a>,
}

impl<'l, 'a> Process<'l, 'a> {
    /// Cuts a process into its sides, and finds which device link each module calls. `loaded` are the objects and then
    /// the finished files, in the loader's order. Of the objects' modules, `own` are those to be linked. The host code
    /// of the files in `left_out` will not be in the output.
    pub fn new(
        output_name: String,
        loaded: &[&'l File<'a>],
        spare: &[&'l File<'a>],
        own: &[HeldModule<'l, 'a>],
        left_out: &HashSet<FilePlace>,
    ) -> Self {
        let objects = Vec::from_iter(loaded.iter().copied().filter(|file| file.kind == Kind::Object));
        let coverage = Coverage::new(loaded.iter().copied());
        let kept_apart = loaded.iter().flat_map(|file| file.apart.kept_apart.clone()).collect();
        let mut process = Process {
            output_name,
            kept_apart,
            objects,
            exported_by_output: None,
            sides: Vec::new(),
            members: Vec::new(),
            coverage,
        };
        let own = HashSet::from_iter(own.iter().map(|held| std::ptr::from_ref(held.module)));
        let is_own = |held: HeldModule| own.contains(&std::ptr::from_ref(held.module).cast());
        let objects = process.objects.clone();
        // The first two sides are `OWN` and `COVERED`.
        process.add_side(None, &objects, is_own, left_out);
        process.add_side(None, &objects, |held| !is_own(held), left_out);
        let has_device_code = |file: &&File| file.kind != Kind::Object && file.ids().next().is_some();
        for file in loaded.iter().copied().filter(has_device_code) {
            process.add_side(Some(file), &[file], |_| true, left_out);
        }
        let first_spare = process.sides.len();
        for file in spare.iter().copied().filter(has_device_code) {
            process.add_side(Some(file), &[file], |_| true, left_out);
        }
        for side in &mut process.sides[first_spare..] {
            side.is_spare = true;
        }
        process.find_links();
        process.find_homes();
        process
    }

    /// Adds a side with those modules of the `holders` that `belong` to it.
    fn add_side(
        &mut self,
        file: Option<&'l File<'a>>,
        holders: &[&'l File<'a>],
        belongs: impl Fn(HeldModule) -> bool,
        left_out: &HashSet<FilePlace>,
    ) {
        let (side, first) = (self.sides.len(), self.members.len());
        for holder in holders.iter().filter(|holder| holder.is_linkable()) {
            for (held, is_silent) in holder.held_modules().zip(callers::silent_modules(holder)) {
                if belongs(held)
                    && let Some(id) = held.module.id
                {
                    let calls = !is_silent && !left_out.contains(&holder.origin);
                    self.members.push(Member { held, id, side, calls, link: None });
                }
            }
        }
        self.sides.push(Side { file, members: first..self.members.len(), is_spare: false, home: None });
    }

    /// Notes for each module the side whose device link it calls. The objects' own modules have none yet.
    fn find_links(&mut self) {
        for at in self.sides[OWN].members.end..self.members.len() {
            let member = &self.members[at];
            if member.calls && !self.sides[member.side].is_spare {
                self.members[at].link = self.coverage.of(member.held).and_then(|link| self.side_of(link));
            }
        }
    }

    /// The side of a file that has a device link. For any object that is [`COVERED`].
    pub fn side_of(&self, file: &File) -> Option<usize> {
        if file.kind == Kind::Object {
            return Some(COVERED);
        }
        self.sides.iter().position(|side| side.file.is_some_and(|own| std::ptr::eq(own, file)))
    }

    /// Gives a side a home if all its modules call one device link, and that link registers. It does so once each of
    /// its modules has called it as often as it expects.
    fn find_homes(&mut self) {
        // This counts the calls that each side's link gets for each module id.
        let mut calls = HashMap::<(usize, &[u8]), usize>::default();
        for member in &self.members {
            if let Some(link) = member.link {
                *calls.entry((link, member.id)).or_default() += 1;
            }
        }
        let calls_of = |side, id| calls.get(&(side, id)).copied().unwrap_or(0);
        let present = HashSet::from_iter(self.loaded_members().filter(|member| member.calls).map(|member| member.id));
        // A link registers if each of its modules that is present calls it as often as it expects.
        let registers = |side: usize| {
            let is_served = |file: &&File<'a>| {
                let mut awaited = file.covered.iter().filter(|id| present.contains(*id));
                awaited.all(|id| calls_of(side, id) == file.expected_calls(id))
            };
            self.files_of(side).iter().all(is_served)
        };
        let registering = Vec::from_iter((0..self.sides.len()).map(registers));
        for side in 0..self.sides.len() {
            let mut links = Vec::from_iter(self.callers(side).map(|member| member.link));
            links.dedup();
            if let [Some(link)] = links[..]
                && registering[link]
            {
                self.sides[side].home = Some(link);
            }
        }
    }

    pub fn files_of(&self, side: usize) -> Vec<&'l File<'a>> {
        self.sides[side].file.map_or_else(|| self.objects.clone(), |file| vec![file])
    }

    pub fn members_of(&self, side: usize) -> &[Member<'l, 'a>] {
        &self.members[self.sides[side].members.clone()]
    }

    /// The modules of a side that call a device link.
    pub fn callers(&self, side: usize) -> impl Iterator<Item = &Member<'l, 'a>> {
        self.members_of(side).iter().filter(|member| member.calls)
    }

    pub fn loaded_members(&self) -> impl Iterator<Item = &Member<'l, 'a>> {
        self.members.iter().filter(|member| !self.sides[member.side].is_spare)
    }

    /// The sides that are loaded and have modules of the user's.
    pub fn active_sides(&self) -> Vec<usize> {
        let is_active =
            |&side: &usize| !self.sides[side].is_spare && self.members_of(side).iter().any(Member::is_users);
        (0..self.sides.len()).filter(is_active).collect()
    }

    /// Whether a side has modules that wait for a device link.
    pub fn is_unlinked(&self, side: usize) -> bool {
        let has_own = side == OWN && !self.sides[OWN].members.is_empty();
        has_own || !self.sides[side].is_spare && self.callers(side).any(|member| member.link.is_none())
    }

    /// Whether the kernels of two sides are in one cubin already.
    pub fn are_together(&self, one: usize, other: usize) -> bool {
        self.sides[one].home.is_some() && self.sides[one].home == self.sides[other].home
    }

    /// The other sides whose modules went into a side's own device link. With a record, they are the libraries that it
    /// has joined. Without one, they are the sides with a module that the link covers and this side lacks.
    pub fn linked_with(&self, side: usize) -> Vec<usize> {
        if side == OWN {
            return Vec::new();
        }
        let files = self.files_of(side);
        let held = HashSet::from_iter(self.members_of(side).iter().map(|member| member.id));
        let covered = HashSet::from_iter(files.iter().flat_map(|file| &file.covered).filter(|id| !held.contains(*id)));
        let recorded = self.sides[side].file.filter(|file| file.record.is_some());
        let joined = recorded.map(|file| file.joined(&Vec::from_iter(self.sides.iter().filter_map(|side| side.file))));
        let is_linked = |&other: &usize| match &joined {
            Some(joined) => joined.iter().any(|library| self.side_of(library) == Some(other)),
            None => self.callers(other).any(|member| member.is_users() && covered.contains(&member.id)),
        };
        (0..self.sides.len()).filter(|&other| other != side && other != OWN).filter(is_linked).collect()
    }

    /// As [`Process::name_of`], but the covered objects go by their device link, to tell them from the others.
    pub fn name_of_link(&self, side: usize) -> &str {
        match self.objects.iter().find(|file| !file.covered.is_empty()) {
            Some(link) if side == COVERED => &link.name,
            _ => self.name_of(side),
        }
    }

    /// The name of a side's file; for the objects, that of the output.
    pub fn name_of(&self, side: usize) -> &str {
        self.sides[side].file.map_or(&self.output_name, |file| &file.name)
    }
}
