//! Finds the ties between the sides of a process, and what each must borrow.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::exports::{Exports, is_bound_to_one_copy};
use super::lenders::Libraries;
use super::outlines::{Compile, Outlines};
use super::process::{OWN, Process};
use super::tie::{Cause, Tie};
use super::weak_copies::{self, VariableCopy};
use crate::foundations::diagnostics::Result;
use crate::foundations::target::Arch;
use crate::foundations::workers::Workers;
use crate::linking::uses::{Binding, Footprint, Item, ItemKind, Outline, Scope};
use crate::tools::host_files::targets;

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
    /// Finds the ties and the loans, and makes no more outlines than it must for that. Without `named_targets` it takes
    /// those that the modules have in common.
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
        // The libraries have one link already, and either nothing waits for a link or there is no library at all.
        if is_settled && (unlinked.is_empty() || libraries.is_empty() && spare.is_empty()) {
            return Ok(ties);
        }
        // Outlines are made in three rounds, while they can still matter: the objects, the loaded sides, the spare
        // ones.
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
        // A library that is named but not loaded may have what is missing, so the search is repeated with those.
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

    /// The spare libraries that must be loaded after all, perhaps with repeats. Their state is needed, or their code is
    /// copied: only a loaded library shows at start-up that the copy is out of date.
    pub fn spare_sides(&self, process: &Process, keep_apart: &[String]) -> Vec<usize> {
        let lenders = self.loans.iter().map(|loan| process.members[loan.member].side);
        let lenders = lenders.filter(|&side| !process.is_kept_apart(side, keep_apart));
        self.all().map(|tie| tie.other).chain(lenders).filter(|&side| process.sides[side].is_spare).collect()
    }

    /// Ties two sides, unless they are one or have a firmer tie.
    fn add(&mut self, one: usize, other: usize, cause: Cause) {
        let pair = (one.min(other), one.max(other));
        if one != other && self.firmest.get(&pair).is_none_or(|earlier| earlier.cause < cause) {
            self.firmest.insert(pair, Tie { one, other, cause });
        }
    }

    /// Ties the objects to each library that holds the whole module of one of their device-only copies.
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

    /// Adds the ties that the device code shows. This says whether some unlinked side still lacks a definition, or has
    /// only a copy of one.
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
            // The original of a copy may lie in a library that has not been looked into.
            lacks_definitions |= found.borrowed.keys().any(|&member| process.members[member].held.module.is_copy);
            footprints.insert(side, found);
        }
        self.add_signatures(&footprints, &libraries);
        self.add_weak_copies(&footprints, &libraries);
        self.add_modules(process, &all);
        lacks_definitions
    }

    /// Ties a side to those whose variables it reaches or whose functions' addresses it takes, and notes what it
    /// borrows.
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

    /// Ties each side that takes a function's address to the others that call a pointer of that signature.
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

    /// Ties the sides that each have a copy of one variable.
    fn add_weak_copies(&mut self, footprints: &BTreeMap<usize, Footprint>, libraries: &Libraries) {
        let mut copies = IndexMap::<&[u8], Vec<VariableCopy>>::new();
        for (&side, found) in footprints {
            for (name, copy) in weak_copies::of_side(libraries, side, found) {
                copies.entry(name).or_default().push(copy);
            }
        }
        let mut exports = HashMap::default();
        let mut is_exported = |copy: &VariableCopy, name: &[u8]| {
            let file = libraries.process.members[copy.member].held.file;
            exports.entry(&file.name).or_insert_with(|| Exports::of(file, libraries.process)).has(name)
        };
        for (name, copies) in copies {
            for (at, one) in copies.iter().enumerate() {
                for other in &copies[at + 1..] {
                    let both_export_it = || is_exported(one, name) && is_exported(other, name);
                    if let Some(cause) = one.tie_with(other, name, both_export_it) {
                        self.add(one.side, other.side, cause);
                    }
                }
            }
        }
    }

    /// Ties the sides that hold one module with state, if the loader binds its host code to one copy. Otherwise it adds
    /// the pair to `private_copies`.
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

/// The targets on which all these sides can run.
fn targets_of(process: &Process, sides: &[usize]) -> Vec<Arch> {
    let members = sides.iter().flat_map(|&side| process.members_of(side)).filter(|member| member.is_users());
    targets::choose(&Vec::from_iter(members.map(|member| member.held.module.codes()))).targets
}

/// Whether the objects' modules can have nothing to do with those of any library: they lack no definition, have only
/// local variables, use no function pointers, and no other side has one of them.
fn is_self_contained(process: &Process, outlines: &Outlines) -> bool {
    let own = Vec::from_iter(process.members_of(OWN).iter().map(|member| outlines.of(member)));
    let scope = Scope::new(&own, 0..own.len());
    let is_private = |(name, item): (&Vec<u8>, &Item)| {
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
