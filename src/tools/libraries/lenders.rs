//! Where the sides of a process find the definitions that their kernels need.

use super::process::{Member, OWN, Process};
use crate::linking::uses::{Binding, Footprint, Item, ItemKind, Lenders, NoLenders, Outline, Roots, Scope, Site};
use crate::tools::host_files::file::source_in_id;

/// The definitions of all sides.
pub struct Libraries<'p, 'l, 'a, 'o> {
    pub process: &'p Process<'l, 'a>,
    pub outlines: &'o [&'o Outline],
    /// For each side, those that its own device link has.
    at_home: Vec<Scope<'o>>,
    pub everywhere: Scope<'o>,
}

/// The module of which `member` is a copy, or `member` itself if it is no copy or no original is found. A copy's
/// variables are not the ones that the program uses, and its code may be old. An original is a whole module in a
/// finished file. Either it has the copy's id, or it lies in a library that the copy's file has recorded, has the same
/// source file, and shares a strong definition with the copy.
fn original_of(member: usize, process: &Process, outlines: &[&Outline]) -> usize {
    let copy = &process.members[member];
    if !copy.held.module.is_copy {
        return member;
    }
    let libraries = copy.held.file.record.iter().flat_map(|record| &record.libraries);
    let files = || process.sides.iter().filter_map(|side| side.file);
    let recorded_libraries = Vec::from_iter(libraries.filter_map(|library| library.find(files())));
    let is_original = |&at: &usize| {
        let Member { held, id, side, .. } = &process.members[at];
        let is_whole = !held.module.is_copy && !held.module.is_slimmed() && !outlines[at].items.is_empty();
        if !is_whole || process.sides[*side].file.is_none() {
            return false;
        }
        // A module that is compiled in another directory gets another id.
        let is_in_recorded_library = recorded_libraries.iter().any(|&file| std::ptr::eq(file, held.file));
        let has_same_source = is_in_recorded_library && source_in_id(id) == source_in_id(copy.id);
        *id == copy.id || has_same_source && share_a_strong_definition(outlines[at], outlines[member])
    };
    (0..process.members.len()).find(is_original).unwrap_or(member)
}

/// Whether the two have a strong definition of the same name.
fn share_a_strong_definition(one: &Outline, other: &Outline) -> bool {
    let is_own = |item: &Item| item.is_defined && item.binding == Binding::Global;
    one.items.iter().any(|(name, item)| is_own(item) && other.items.get(name).is_some_and(is_own))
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
    /// Gathers the definitions of each side's own link, with each copy replaced by its original, and those of all
    /// sides. A scope keeps the first definition of a name, unless a strong one replaces a weak one, so the modules are
    /// sorted by preference.
    pub fn new(process: &'p Process<'l, 'a>, outlines: &'o [&'o Outline]) -> Self {
        let scope_of = |side: usize| {
            let sides = [side].into_iter().chain(process.linked_with(side));
            let mut members = Vec::from_iter(sides.flat_map(|side| process.sides[side].members.clone()));
            // A weak variable that a whole module has too is the side's own, and not that of a copy's original.
            members.sort_by_key(|&member| process.members[member].held.module.is_copy);
            Scope::new(outlines, members.into_iter().map(|member| original_of(member, process, outlines)))
        };
        // An original goes before a copy, and either before what is left of a slim library.
        let mut lenders = Vec::from_iter(process.sides[OWN].members.clone());
        for side in process.sides.iter().filter(|side| side.file.is_some()) {
            lenders.extend(side.members.clone());
        }
        lenders
            .sort_by_key(|&at| (process.members[at].held.module.is_slimmed(), process.members[at].held.module.is_copy));
        let everywhere = Scope::new(outlines, lenders);
        Libraries { process, outlines, at_home: (0..process.sides.len()).map(scope_of).collect(), everywhere }
    }

    /// What a side's kernels reach. Only a side that is yet to be linked can borrow.
    pub fn footprint(&self, side: usize) -> Footprint<'o> {
        let members = &self.process.members;
        let modules =
            Vec::from_iter(self.process.sides[side].members.clone().filter(|&at| !members[at].held.module.is_copy));
        let is_unlinked = self.process.is_unlinked(side);
        let is_debug = modules.iter().flat_map(|&at| &members[at].held.module.entries).any(|entry| entry.is_debug());
        let roots = Roots { modules: &modules, has_all_functions: is_unlinked && is_debug };
        Footprint::new(self.at_home[side].clone(), roots, if is_unlinked { self } else { &NoLenders })
    }

    /// Whether a side declares a variable that no side defines.
    pub fn lacks_variable(&self, side: usize) -> bool {
        let mut items = self.process.sides[side].members.clone().flat_map(|at| &self.outlines[at].items);
        items.any(|(name, item)| item.is_needed() && item.kind == ItemKind::Variable && self.anywhere(name).is_none())
    }
}
