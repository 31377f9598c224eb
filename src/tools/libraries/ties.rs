//! The reasons for two sides of a process to have one device link.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::outlines::{Compile, Outlines};
use super::process::{Member, OWN, Process};
use crate::foundations::diagnostics::Result;
use crate::foundations::target::Arch;
use crate::foundations::workers::Workers;
use crate::linking::input::host::{REGISTER_PREFIX, WRAPPER_PREFIX};
use crate::linking::link::patterns::Patterns;
use crate::linking::uses::{Binding, Footprint, ItemKind, Lenders, NoLenders, Outline, Roots, Scope, Site, names};
use crate::tools::host::file::{File, Kind};
use crate::tools::host::record::hash_of_symbol;
use crate::tools::host::targets;

/// What a host linker defines in every output.
const LINKERS_OWN: [&str; 5] = ["_init", "_fini", "_edata", "_end", "__bss_start"];

/// Each has the name of a symbol, or the id of a module. Later ones tie more firmly.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// One side takes this function's address, and the other calls such a pointer.
    Signature(Vec<u8>),
    /// One side takes the address of the other's function.
    Address(Vec<u8>),
    /// Both have a weak copy of a variable that may be constant, or that only one of them may use.
    WeakCopy(Vec<u8>),
    /// Both hold this module, and the loader binds its host code to one copy.
    Module(Vec<u8>),
    /// Both use their weak copies of a variable that is written.
    WrittenCopy(Vec<u8>),
    /// One side has this module's device code, and the other its host code.
    HostCode(Vec<u8>),
    /// One side's kernels reach a variable that only the other defines.
    Variable(Vec<u8>),
}

impl Cause {
    pub fn is_certain(&self) -> bool {
        matches!(self, Cause::WrittenCopy(_)) || self.is_need()
    }

    /// Whether one side cannot be linked without the other.
    pub fn is_need(&self) -> bool {
        matches!(self, Cause::HostCode(_) | Cause::Variable(_))
    }
}

#[derive(Clone)]
pub struct Tie {
    pub one: usize,
    pub other: usize,
    pub cause: Cause,
}

/// A member that a side's link needs from another side.
pub struct Loan {
    pub borrower: usize,
    pub member: usize,
    pub symbol: Vec<u8>,
}

#[derive(Default)]
pub struct Ties {
    /// The firmest cause for each pair of sides.
    firmest: IndexMap<(usize, usize), Tie>,
    pub loans: Vec<Loan>,
    /// The ids of modules with state of which two sides each keep a copy to themselves.
    pub private_copies: Vec<Tie>,
}

impl Ties {
    /// Looks into no more modules than it must. `named_targets` may be empty.
    pub fn find(
        process: &Process,
        outlines: &mut Outlines,
        named_targets: &[Arch],
        compile: Compile,
        workers: &Workers,
    ) -> Result<Self> {
        let active = process.active_sides();
        let spare = Vec::from_iter((0..process.sides.len()).filter(|&side| process.sides[side].is_spare));
        let unlinked = Vec::from_iter(active.iter().copied().filter(|&side| process.is_unlinked(side)));
        let mut ties = Ties::default();
        ties.add_host_code(process);
        let libraries = Vec::from_iter(active.iter().copied().filter(|&side| side != OWN));
        let is_settled = libraries.iter().all(|&side| process.are_together(side, libraries[0]));
        if is_settled && (unlinked.is_empty() || libraries.is_empty() && spare.is_empty()) {
            return Ok(ties);
        }
        let deciding = if unlinked.is_empty() { &active } else { &unlinked };
        let targets = if named_targets.is_empty() { targets_of(process, deciding) } else { named_targets.to_vec() };
        outlines.make(process.members_of(OWN), &targets, compile, workers)?;
        if is_settled && is_self_contained(process, outlines) {
            return Ok(ties);
        }
        for &side in &active {
            outlines.make(process.members_of(side), &targets, compile, workers)?;
        }
        let lacks_definitions = ties.add_from_outlines(process, outlines);
        if lacks_definitions && !spare.is_empty() {
            for &side in &spare {
                outlines.make(process.members_of(side), &targets, compile, workers)?;
            }
            ties = Ties::default();
            ties.add_host_code(process);
            ties.add_from_outlines(process, outlines);
        }
        Ok(ties)
    }

    pub fn all(&self) -> impl Iterator<Item = &Tie> + Clone {
        self.firmest.values()
    }

    /// The libraries that must be loaded after all, since their state is needed.
    pub fn spare_sides(&self, process: &Process) -> Vec<usize> {
        self.all().map(|tie| tie.other).filter(|&side| process.sides[side].is_spare).collect()
    }

    fn add(&mut self, one: usize, other: usize, cause: Cause) {
        let pair = (one.min(other), one.max(other));
        if one != other && self.firmest.get(&pair).is_none_or(|earlier| earlier.cause < cause) {
            self.firmest.insert(pair, Tie { one, other, cause });
        }
    }

    /// A device-only copy waits for the library that holds the whole module.
    fn add_host_code(&mut self, process: &Process) {
        let mut holders = HashMap::default();
        for member in process.members.iter().filter(|member| member.calls && member.is_users()) {
            holders.entry(member.id).or_insert(member.side);
        }
        for member in process.members_of(OWN).iter().filter(|member| !member.calls) {
            if let Some(&holder) = holders.get(member.id) {
                self.add(OWN, holder, Cause::HostCode(member.id.into()));
            }
        }
    }

    /// Says whether some unlinked side still lacks a definition.
    fn add_from_outlines(&mut self, process: &Process, outlines: &Outlines) -> bool {
        let all = Vec::from_iter(process.members.iter().map(|member| outlines.of(member)));
        let libraries = Libraries::new(process, &all);
        let mut footprints = BTreeMap::new();
        let mut lacks_definitions = false;
        for side in process.active_sides() {
            let found = libraries.footprint(side);
            self.add_reached(side, &found, &libraries);
            lacks_definitions |=
                process.is_unlinked(side) && (!found.missing.is_empty() || libraries.lacks_variable(side));
            footprints.insert(side, found);
        }
        self.add_signatures(&footprints, &libraries);
        self.add_weak_copies(&footprints, &libraries);
        self.add_modules(process, &all);
        lacks_definitions
    }

    fn add_reached(&mut self, side: usize, found: &Footprint, libraries: &Libraries) {
        let (members, scope) = (&libraries.process.members, &libraries.everywhere);
        for &site in found.reached.iter().filter(|&&site| scope.item(site).kind == ItemKind::Variable) {
            self.add(side, members[site.module].side, Cause::Variable(scope.name(site).into()));
        }
        for &site in found.taken.keys() {
            let holder = members[site.module].side;
            if !libraries.process.sides[holder].is_spare {
                self.add(side, holder, Cause::Address(scope.name(site).into()));
            }
        }
        for (&member, &symbol) in &found.borrowed {
            self.loans.push(Loan { borrower: side, member, symbol: symbol.into() });
        }
    }

    fn add_signatures(&mut self, footprints: &BTreeMap<usize, Footprint>, libraries: &Libraries) {
        for (&taker, found) in footprints {
            for (&caller, other) in footprints.iter().filter(|(caller, _)| **caller != taker) {
                if let Some((&site, _)) =
                    found.taken.iter().find(|(_, signature)| other.called.contains_key(*signature))
                {
                    self.add(caller, taker, Cause::Signature(libraries.everywhere.name(site).into()));
                }
            }
        }
    }

    fn add_weak_copies(&mut self, footprints: &BTreeMap<usize, Footprint>, libraries: &Libraries) {
        let mut copies = IndexMap::<&[u8], Vec<VariableCopy>>::new();
        for (&side, found) in footprints {
            for (name, copy) in libraries.variables_of(side, found) {
                copies.entry(name).or_default().push(copy);
            }
        }
        for (name, copies) in copies {
            for (at, one) in copies.iter().enumerate() {
                for other in &copies[at + 1..] {
                    if let Some(cause) = one.tie_with(other, name) {
                        self.add(one.side, other.side, cause);
                    }
                }
            }
        }
    }

    fn add_modules(&mut self, process: &Process, outlines: &[&Outline]) {
        let mut holders = IndexMap::<&[u8], Vec<usize>>::new();
        for (at, member) in process.members.iter().enumerate() {
            if member.calls && member.is_users() && !process.sides[member.side].is_spare {
                holders.entry(member.id).or_default().push(at);
            }
        }
        holders.retain(|_, copies| copies.len() > 1 && copies.iter().any(|&at| outlines[at].has_state()));
        let mut exports = HashMap::default();
        for &at in holders.values().flatten() {
            let file = process.members[at].held.file;
            exports.entry(&file.name).or_insert_with(|| Exports::of(file, process));
        }
        for (id, copies) in holders {
            for (place, &one) in copies.iter().enumerate() {
                for &other in &copies[place + 1..] {
                    let pair = [&process.members[one], &process.members[other]];
                    let tie = Tie { one: pair[0].side, other: pair[1].side, cause: Cause::Module(id.into()) };
                    if is_bound_to_one_copy(pair, pair.map(|member| &exports[&member.held.file.name]), outlines[one]) {
                        self.add(tie.one, tie.other, tie.cause);
                    } else {
                        self.private_copies.push(tie);
                    }
                }
            }
        }
    }
}

/// Those on which all these sides can run.
fn targets_of(process: &Process, sides: &[usize]) -> Vec<Arch> {
    let members = sides.iter().flat_map(|&side| process.members_of(side)).filter(|member| member.is_users());
    targets::choose(&Vec::from_iter(members.map(|member| member.held.module.codes()))).targets
}

/// Whether the objects' modules can have nothing to do with those of any library.
fn is_self_contained(process: &Process, outlines: &Outlines) -> bool {
    let own = Vec::from_iter(process.members_of(OWN).iter().map(|member| outlines.of(member)));
    let scope = Scope::new(&own, 0..own.len());
    let is_private = |(name, item): (&Vec<u8>, &crate::linking::uses::Item)| {
        let may_be_copy = item.kind == ItemKind::Variable && item.binding != Binding::Local;
        let is_missing = item.is_needed() && scope.get(name).is_none();
        !may_be_copy && !is_missing && item.calls.is_empty() && item.takes.is_empty()
    };
    let ids =
        HashSet::from_iter(process.members_of(OWN).iter().filter(|member| member.is_users()).map(|member| member.id));
    let others = &process.members[process.sides[OWN].members.end..];
    own.iter().flat_map(|outline| &outline.items).all(is_private)
        && !others.iter().any(|member| ids.contains(member.id))
}

/// The definitions of all sides.
struct Libraries<'p, 'l, 'a, 'o> {
    process: &'p Process<'l, 'a>,
    outlines: &'o [&'o Outline],
    /// For each side, those that its own device link has.
    at_home: Vec<Scope<'o>>,
    everywhere: Scope<'o>,
}

impl Lenders for Libraries<'_, '_, '_, '_> {
    fn beside(&self, module: usize, name: &[u8]) -> Option<Site> {
        self.at_home[self.process.members[module].side].get(name)
    }

    fn anywhere(&self, name: &[u8]) -> Option<Site> {
        self.everywhere.get(name)
    }
}

impl<'p, 'l, 'a, 'o> Libraries<'p, 'l, 'a, 'o> {
    fn new(process: &'p Process<'l, 'a>, outlines: &'o [&'o Outline]) -> Self {
        let at_home = |side: usize| {
            let sides = [side].into_iter().chain(process.linked_with(side));
            Scope::new(outlines, sides.flat_map(|side| process.sides[side].members.clone()))
        };
        // An original goes before a copy, and either before what is left of a slim library.
        let mut lenders = Vec::from_iter(process.sides[OWN].members.clone());
        for side in process.sides.iter().filter(|side| side.file.is_some()) {
            lenders.extend(side.members.clone());
        }
        lenders
            .sort_by_key(|&at| (process.members[at].held.module.is_slimmed(), process.members[at].held.module.is_copy));
        let everywhere = Scope::new(outlines, lenders);
        Libraries { process, outlines, at_home: (0..process.sides.len()).map(at_home).collect(), everywhere }
    }

    fn footprint(&self, side: usize) -> Footprint<'o> {
        let members = &self.process.members;
        let modules =
            Vec::from_iter(self.process.sides[side].members.clone().filter(|&at| !members[at].held.module.is_copy));
        let is_unlinked = self.process.is_unlinked(side);
        let is_debug = modules.iter().flat_map(|&at| &members[at].held.module.entries).any(|entry| entry.is_debug());
        let roots = Roots { modules: &modules, has_all_functions: is_unlinked && is_debug };
        Footprint::new(self.at_home[side].clone(), roots, if is_unlinked { self } else { &NoLenders })
    }

    fn lacks_variable(&self, side: usize) -> bool {
        let mut items = self.process.sides[side].members.clone().flat_map(|at| &self.outlines[at].items);
        items.any(|(name, item)| item.is_needed() && item.kind == ItemKind::Variable && self.anywhere(name).is_none())
    }

    /// Those that another side can have too.
    fn variables_of(&self, side: usize, found: &Footprint) -> IndexMap<&'o [u8], VariableCopy<'a>> {
        let files = self.process.files_of(side);
        let named_by_host = Patterns::from_iter(files.iter().flat_map(|file| &file.recorded_uses).copied());
        // --gc-sections drops the record from a finished file.
        let knows_host = files.iter().all(|file| file.kind == Kind::Object);
        let reached = HashSet::from_iter(found.reached.iter().map(|&site| self.everywhere.name(site)));
        let mut variables = IndexMap::new();
        for at in self.process.sides[side].members.clone() {
            let member = &self.process.members[at];
            for (name, item) in &self.outlines[at].items {
                if item.kind != ItemKind::Variable || !item.is_defined || item.binding == Binding::Local {
                    continue;
                }
                let is_named = named_by_host.matches(name);
                let may_be_named = !knows_host && !names::is_unknown_to_host(name) && item.size > 1;
                let usage = if is_named || reached.contains(name.as_slice()) {
                    Usage::Used
                } else if !member.held.module.is_copy && (may_be_named || member.held.module.is_slimmed()) {
                    Usage::Unknown
                } else {
                    continue;
                };
                let is_written = is_named || item.is_zeroed && item.size > 1;
                let is_weak = item.binding == Binding::Weak;
                variables.entry(name.as_slice()).or_insert(VariableCopy {
                    side,
                    module: member.id,
                    is_weak,
                    is_written,
                    usage,
                });
            }
        }
        variables
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Usage {
    Used,
    /// Host code that we cannot see may use it.
    Unknown,
}

/// One side's definition of a variable.
struct VariableCopy<'a> {
    side: usize,
    module: &'a [u8],
    is_weak: bool,
    /// No constant is named by the host or lacks a value.
    is_written: bool,
    usage: Usage,
}

impl VariableCopy<'_> {
    /// Two strong variables only have a name in common. For a module in two files, its host code decides.
    fn tie_with(&self, other: &Self, name: &[u8]) -> Option<Cause> {
        if !self.is_weak && !other.is_weak || self.module == other.module {
            return None;
        }
        match (self.usage, other.usage) {
            (Usage::Used, Usage::Used) if self.is_written || other.is_written => Some(Cause::WrittenCopy(name.into())),
            (Usage::Unknown, Usage::Unknown) => None,
            _ => Some(Cause::WeakCopy(name.into())),
        }
    }
}

/// The host symbols that a file offers to the loader.
struct Exports<'a> {
    all: HashSet<&'a [u8]>,
    /// Those that inline code of other modules cannot define too.
    distinctive: HashSet<&'a [u8]>,
}

impl<'a> Exports<'a> {
    fn of(file: &File<'a>, process: &Process<'_, 'a>) -> Self {
        let mut all = HashSet::from_iter(file.visible_definitions());
        if let Some(exported) = process.exported_by_output.as_ref().filter(|_| file.kind == Kind::Object) {
            all.retain(|name| exported.contains(name));
        }
        let is_plumbing = |name: &[u8]| {
            let is_nvccs =
                [WRAPPER_PREFIX, REGISTER_PREFIX, "hostRef"].iter().any(|start| name.starts_with(start.as_bytes()));
            is_nvccs || LINKERS_OWN.iter().any(|own| own.as_bytes() == name)
        };
        all.retain(|name| !is_plumbing(name));
        Exports {
            distinctive: file.distinctive_definitions().into_iter().filter(|name| all.contains(name)).collect(),
            all,
        }
    }
}

/// A library does not say which of its symbols are a module's, unless we have linked it.
fn is_bound_to_one_copy(pair: [&Member; 2], exports: [&Exports; 2], outline: &Outline) -> bool {
    let recorded = pair.iter().find_map(|member| member.held.file.record.as_ref()?.module(member.id));
    let recorded = recorded.map(|module| HashSet::from_iter(module.host_symbols.iter().copied()));
    let is_modules = |name: &[u8]| match &recorded {
        Some(hashes) => hashes.contains(&hash_of_symbol(name)),
        None => exports[0].distinctive.contains(name),
    };
    let is_twin =
        |name: &[u8]| outline.items.get(name).is_some_and(|item| item.is_defined && item.kind != ItemKind::Function);
    exports[0].all.intersection(&exports[1].all).any(|name| is_modules(name) || is_twin(name))
}
