//! Describes a finished device link: the record for later links, and what its table needs beyond that.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use object::{Object, ObjectSection};
use xxhash_rust::xxh3::Xxh3;

use super::loaded::Loaded;
use crate::foundations::diagnostics::lossy;
use crate::linking::input::host::REGISTER_PREFIX;
use crate::tools::host_files::file::{File, source_in_id};
use crate::tools::host_files::record::{Apart, Fingerprint, Record, RecordedLibrary, RecordedModule, hash_of_symbol};
use crate::tools::libraries::{Decision, Goal, Joined, Member, OWN, Process, is_named};

/// How a device link came about.
pub struct Origin<'o, 'l, 'a> {
    pub process: &'o Process<'l, 'a>,
    pub decision: &'o Decision,
    pub goal: &'o Goal<'o>,
    pub loaded: &'o Loaded<'l, 'a>,
    /// The object with the linked fatbin.
    pub object: &'o File<'a>,
    /// The members that the host link gains for it.
    pub added: &'o [File<'a>],
    pub exports_all: bool,
}

pub struct Description {
    pub name: String,
    pub record: Record,
    /// For each library of the record.
    pub libraries: Vec<LibraryAtLoad>,
    pub own_calls: usize,
    /// The ids of the modules that call this file.
    pub entries: BTreeMap<String, Entry>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    Hidden,
    /// A library that we did not link finds it by its symbol.
    Exported,
}

pub struct LibraryAtLoad {
    pub calls: usize,
    /// Of its `__cudaRegisterLinkedBinary` symbols.
    pub entry_count: usize,
    /// It needs the output in turn, so its constructors may run after the output's.
    pub may_come_later: bool,
    /// For each fatbin of the record.
    pub places: Vec<Place>,
}

pub struct Place {
    pub address: u64,
    pub id: String,
}

/// A record with only what `--keep-apart` says, as for an output without a device link of ours.
pub fn record_of_options(goal: &Goal) -> Record {
    let stays_apart = goal.keep_apart.iter().any(|name| is_named(goal.library_name, name));
    Record { apart: Apart { stays_apart, kept_apart: goal.keep_apart.to_vec() }, ..Record::default() }
}

/// Describes a device link: its modules, the libraries that it has joined or copied from, and its identity.
pub fn describe(origin: &Origin) -> Description {
    let Origin { process, decision, goal, .. } = *origin;
    let joined = decision.joined_sides();
    let mut description = Description {
        name: goal.library_name.into(),
        record: Record {
            has_runtime: process.needs_own_runtime(&joined) || !origin.added.is_empty(),
            ..record_of_options(goal)
        },
        libraries: Vec::new(),
        own_calls: 0,
        entries: BTreeMap::new(),
    };
    description.add_modules(origin);
    for joined in &decision.joined {
        description.add_library(origin, joined.side, process.members_of(joined.side).iter(), Some(joined.circle));
    }
    let copied = Vec::from_iter(decision.copied.iter().map(|copied| &process.members[copied.member]));
    // Each library that lends code without being joined is recorded too.
    for members in copied.chunk_by(|one, next| one.side == next.side) {
        if !joined.contains(&members[0].side) {
            description.add_library(origin, members[0].side, members.iter().copied(), None);
            description.add_origins_of_copies(members);
        }
    }
    description.record.identity = identity(origin, &description);
    description
}

impl Description {
    /// Adds each module of the link, with the number of calls that it will make, and the entries for those calls.
    fn add_modules(&mut self, Origin { process, decision, goal, object, added, exports_all, .. }: &Origin) {
        let mut calls = HashMap::<&[u8], usize>::default();
        let own_entry = if *exports_all { Entry::Exported } else { Entry::Hidden };
        for id in process.callers(OWN).map(|member| member.id).chain(added.iter().flat_map(File::ids)) {
            *calls.entry(id).or_default() += 1;
            self.entries.insert(lossy(id), own_entry);
            self.own_calls += 1;
        }
        // A joined module that calls no recorded link of its own library must find ours by an exported symbol.
        for member in decision.joined.iter().flat_map(|joined| process.callers(joined.side)) {
            *calls.entry(member.id).or_default() += 1;
            if !member.held.file.records(member.held.module) {
                self.entries.insert(lossy(member.id), Entry::Exported);
            }
        }
        let copied = BTreeSet::from_iter(decision.copied.iter().map(|copied| process.members[copied.member].id));
        let holders = HashMap::from_iter(process.callers(OWN).map(|member| (member.id, member.held.file)));
        for &id in BTreeSet::from_iter(&object.covered) {
            // The check of the output tells of a module whose host code is nowhere.
            let calls = if copied.contains(id) { 0 } else { calls.get(id).copied().unwrap_or(1) };
            // Only a library records the host symbols of its modules.
            let holder = if goal.is_program { None } else { holders.get(id) };
            let symbols = holder.map(|file| file.distinctive_definitions()).unwrap_or_default();
            let host_symbols = symbols.into_iter().map(hash_of_symbol).collect();
            self.record.modules.push(RecordedModule { id: lossy(id), calls, host_symbols });
        }
    }

    /// Adds the libraries from which the members' own library had copied them, each with only those fatbins. A copy of
    /// a copy is out of date as soon as the library that it first came from has changed.
    fn add_origins_of_copies(&mut self, members: &[&Member]) {
        let copies = members.iter().filter(|member| member.held.module.is_copy);
        let copies = HashSet::from_iter(copies.map(|member| Fingerprint::of(member.held.module.fatbin)));
        for library in members[0].held.file.record.iter().flat_map(|record| &record.libraries) {
            let mut library = RecordedLibrary { is_joined: false, is_needed: false, circle: 0, ..library.clone() };
            library.fatbins.retain(|fatbin| copies.contains(fatbin));
            if library.fatbins.is_empty() {
                continue;
            }
            let places = library.fatbins.iter().map(|_| Place { address: 0, id: String::new() }).collect();
            self.libraries.push(LibraryAtLoad { calls: 0, entry_count: 0, may_come_later: false, places });
            self.record.libraries.push(library);
        }
    }

    /// Adds a library, with the fatbins that the link has from it. `circle` is `None` if the members are copied.
    fn add_library<'m, 'l: 'm, 'a: 'l>(
        &mut self,
        origin: &Origin<'_, 'l, 'a>,
        side: usize,
        members: impl Iterator<Item = &'m Member<'l, 'a>>,
        circle: Option<usize>,
    ) {
        let Some(file) = origin.process.sides[side].file else { return };
        // What turns an address in our memory into one in the library.
        let shift = file.elf().and_then(|elf| {
            let section = elf.section_by_name("__nv_relfatbin")?;
            Some(section.address().wrapping_sub(section.data().ok()?.as_ptr().addr() as u64))
        });
        let (mut fatbins, mut places) = (Vec::new(), Vec::new());
        for Member { held, id, .. } in members {
            let address = shift.unwrap_or(0).wrapping_add(held.module.fatbin.as_ptr().addr() as u64);
            fatbins.push(Fingerprint::of(held.module.fatbin));
            places.push(Place { address, id: lossy(id) });
        }
        let is_apart_in_circle = |other: &Joined| {
            Some(other.circle) == circle && other.side != side && !origin.process.are_together(side, other.side)
        };
        let source = places.first().map(|place| lossy(source_in_id(place.id.as_bytes()))).unwrap_or_default();
        self.record.libraries.push(RecordedLibrary {
            name: file.library_name(),
            identity: file.record.as_ref().map_or(0, |record| record.identity),
            is_joined: circle.is_some(),
            circle: circle.unwrap_or(0),
            // It shares state with the objects, or with a library that no other link brings it together with.
            is_needed: circle == Some(0) || origin.decision.joined.iter().any(is_apart_in_circle),
            source,
            fatbins,
        });
        let names = file.needs.iter().chain(&file.defines);
        self.libraries.push(LibraryAtLoad {
            calls: if circle.is_some() { origin.process.callers(side).count() } else { 0 },
            entry_count: names.filter(|name| name.starts_with(REGISTER_PREFIX.as_bytes())).count(),
            may_come_later: !origin.goal.is_program && origin.loaded.depends_on(file, origin.goal.library_name),
            places,
        });
    }
}

/// A hash of the output's name and of all the device code that went into the link. It is never 0, which stands for a
/// library without a record.
fn identity(origin: &Origin, description: &Description) -> u64 {
    let mut hasher = Xxh3::new();
    hasher.update(description.name.as_bytes());
    for module in origin.process.objects.iter().copied().chain(origin.added).flat_map(|file| &file.modules) {
        hasher.update(module.id.unwrap_or_default());
        hasher.update(module.fatbin);
    }
    for library in &description.record.libraries {
        hasher.update(library.name.as_bytes());
        for fatbin in &library.fatbins {
            hasher.update(&fatbin.hash.to_le_bytes());
        }
    }
    hasher.digest() | 1
}
