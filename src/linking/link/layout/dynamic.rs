//! Dynamic shared memory. It follows a kernel's static variables, and a function's code holds its offset, so
//! the kernels that reach one user of it must agree on where it starts.

use foldhash::{HashMap, HashSet};

use super::shared::DYNAMIC;
use super::starts;
use super::{DYNAMIC_ALIGN, Extent, Place, Shared, Subject, UNPLACED};
use crate::formats::cubin::Mention;
use crate::foundations::groups::Groups;
use crate::linking::config::Config;
use crate::linking::link::ids::{NodeId, SymbolId};
use crate::linking::link::item_set::ItemSet;
use crate::linking::link::program::Program;

#[derive(Clone, Copy)]
struct Use {
    function: NodeId,
    array: SymbolId,
    /// What this function's own module declares; 0 if nothing records it.
    declared_align: u64,
}

/// The chosen functions' uses of the dynamic `arrays`, in the order of the inputs' relocations.
fn uses(program: &Program, arrays: &HashSet<SymbolId>) -> Vec<Use> {
    let mut uses = Vec::new();
    for (id, module) in program.modules.entries() {
        for &Mention { user, used: index } in &module.summary.placed_uses {
            let array = program.id(id, index);
            if arrays.contains(&array) && program.is_chosen(id, user) {
                // The value of a -r link's internal symbol is an offset, of which only the alignment counts.
                let value = module.symbols[index as usize].value;
                let declared_align = value & value.wrapping_neg(); // its lowest set bit
                uses.push(Use { function: program.node(id, user), array, declared_align });
            }
        }
    }
    uses
}

/// Groups the uses that must agree on their start. `sets` has those that each kernel reaches.
fn group(config: &Config, uses: &[Use], sets: &[ItemSet]) -> Groups {
    let mut groups = starts::groups_by_kernel(sets, uses.len());
    if config.debug {
        // The debugger needs one address for each array.
        let mut first_by_array = HashMap::default();
        for (item, found) in uses.iter().enumerate() {
            groups.join(item, *first_by_array.entry(found.array).or_insert(item));
        }
    }
    groups
}

/// A start that nvlink would misalign, moved to where every use of its group wants it.
#[derive(Clone, Copy)]
struct Mended {
    start: u64,
    align: u64,
}

/// Gives an aligned start for each group that nvlink would misalign for one of its uses. The map's keys are the groups'
/// first uses. Uses of internal symbols do not count. `nvlink_starts` has a start for each use, counted from the end of
/// the system's `reserve`.
fn mend(
    program: &Program,
    uses: &[Use],
    nvlink_starts: &[Option<u64>],
    groups: &mut Groups,
    reserve: u64,
) -> HashMap<usize, Mended> {
    let mut mended = HashMap::default();
    for (item, found) in uses.iter().enumerate().filter(|(_, found)| !program.symbol(found.array).is_internal()) {
        let Some(start) = nvlink_starts[item] else { continue };
        if !(reserve + start).is_multiple_of(found.declared_align.max(1)) {
            let group = mended.entry(groups.first(item)).or_insert(Mended { start, align: 1 });
            group.align = found.declared_align.max(group.align);
        }
    }
    for group in mended.values_mut() {
        group.start = (reserve + group.start).next_multiple_of(group.align) - reserve;
    }
    mended
}

impl Shared {
    /// Decides where dynamic memory starts, for each kernel and for each function that uses one of the `arrays`. It
    /// grows the kernels' memory up to there, places the arrays in the overlay, and notes what it had to realign. Gives
    /// the kernels that reach an array.
    pub(super) fn place_dynamic(
        &mut self,
        config: &Config,
        subject: Subject,
        arrays: &HashSet<SymbolId>,
    ) -> Vec<usize> {
        let Subject { dialect, program, live, reach } = subject;
        if arrays.is_empty() {
            return Vec::new();
        }
        let uses = uses(program, arrays);
        let sets = reach.collect(&uses.iter().map(|found| found.function).zip(0..).collect::<Vec<_>>());
        let mut groups = group(config, &uses, &sets);
        // An array has the alignment of its first declaration.
        let align_of = |item: usize| {
            if dialect.aligns_dynamic_shared {
                program.symbol(uses[item].array).value.max(DYNAMIC_ALIGN)
            } else {
                DYNAMIC_ALIGN
            }
        };
        let ends = self.kernels.iter().map(|extent| extent.map_or(0, |extent| extent.size));
        let starts = starts::of_uses(&mut groups, &sets, ends);
        // nvlink aligns a group's start for its first use alone.
        let nvlink_start = |item: usize| Some(starts[item]?.next_multiple_of(align_of(groups.first(item))));
        let nvlink_starts = Vec::from_iter((0..uses.len()).map(nvlink_start));
        let mended = mend(program, &uses, &nvlink_starts, &mut groups, self.reserve);

        // Each kernel's memory grows up to its group's start.
        let mut users = Vec::new();
        let mut aligns = HashMap::default();
        for (kernel, set) in sets.iter().enumerate() {
            // All the uses that a kernel reaches are in one group, so the first stands for them.
            let Some(item) = set.iter().next() else { continue };
            let Some(start) = starts[item] else { continue };
            let align = *aligns.entry(set).or_insert_with(|| set.iter().map(align_of).fold(1, u64::max));
            let extent = self.kernels[kernel].get_or_insert_default();
            extent.cover(start.next_multiple_of(align), Extent { size: 0, align });
            if let Some(&Mended { start, align }) = mended.get(&groups.first(item)) {
                extent.cover(start, Extent { size: 0, align });
                self.realigned.push(live.kernels[kernel]);
            }
            users.push(kernel);
        }

        // Each use gets its group's start.
        let unplaced = if config.debug { 0 } else { UNPLACED };
        self.has_dynamic = true;
        self.places.extend(arrays.iter().map(|&array| (array, Place::in_overlay(unplaced))));
        self.overlay.get_or_insert_default().cover(0, DYNAMIC);
        for (item, found) in uses.iter().enumerate() {
            let mut start = nvlink_starts[item].unwrap_or(unplaced);
            if let Some(group) = mended.get(&groups.first(item)) {
                start = group.start;
                self.realigned.push(found.function);
            }
            self.dynamic_offsets.insert(found.function, start);
            if config.debug {
                self.places.insert(found.array, Place::in_overlay(start));
            }
        }
        users
    }
}
