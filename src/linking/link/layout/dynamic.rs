//! Dynamic shared memory. It follows a kernel's static variables, and a function's code holds its offset, so
//! the kernels that reach one user of it must agree on where it starts.

use foldhash::{HashMap, HashSet};

use super::shared::DYNAMIC;
use super::starts::Groups;
use super::{DYNAMIC_ALIGN, Extent, Shared, SharedHome, Subject, UNPLACED};
use crate::linking::config::Config;
use crate::linking::link::ids::{NodeId, SymbolId};
use crate::linking::link::program::Program;

#[derive(Clone, Copy)]
struct Use {
    function: NodeId,
    array: SymbolId,
    /// What this function's own module declares; 0 if nothing records it.
    declared_align: u64,
}

/// In the order of the inputs' relocations.
fn uses(program: &Program, arrays: &HashSet<SymbolId>) -> Vec<Use> {
    let mut uses = Vec::new();
    for (id, module) in program.modules.entries() {
        for &(user, index) in &module.summary.placed_uses {
            let array = program.id(id, index);
            if arrays.contains(&array) && program.is_chosen(id, user) {
                // The value of a -r link's internal symbol is an offset, of which only the alignment counts.
                let value = module.symbols[index as usize].value;
                let declared_align = value & value.wrapping_neg();
                uses.push(Use { function: program.node(id, user), array, declared_align });
            }
        }
    }
    uses
}

impl Shared {
    /// Gives the kernels that reach one of the `arrays`.
    pub(super) fn place_dynamic(
        &mut self,
        config: &Config,
        subject: Subject,
        arrays: &HashSet<SymbolId>,
    ) -> Vec<usize> {
        let Subject { dialect, program, reach, .. } = subject;
        if arrays.is_empty() {
            return Vec::new();
        }
        let uses = uses(program, arrays);
        let sets = reach.collect(&uses.iter().map(|found| found.function).zip(0..).collect::<Vec<_>>());
        let mut groups = Groups::new(&sets, uses.len());
        if config.debug {
            // The debugger needs one address for each array.
            let mut first_by_array = HashMap::default();
            for (item, found) in uses.iter().enumerate() {
                groups.join(item, *first_by_array.entry(found.array).or_insert(item));
            }
        }
        // An array has the alignment of its first declaration.
        let align = |item: usize| match dialect.aligns_dynamic_shared {
            true => program.symbol(uses[item].array).value.max(DYNAMIC_ALIGN),
            false => DYNAMIC_ALIGN,
        };
        let ends = self.kernels.iter().map(|extent| extent.map_or(0, |extent| extent.size));
        let starts = groups.starts(&sets, ends);
        // nvlink aligns a group's start for its first use alone.
        let nvlinks =
            |item: usize, groups: &mut Groups| Some(starts[item]?.next_multiple_of(align(groups.first(item))));
        let mut mended = HashMap::default();
        for (item, found) in uses.iter().enumerate().filter(|(_, found)| !program.symbol(found.array).is_internal()) {
            let Some(start) = nvlinks(item, &mut groups) else { continue };
            if !(self.reserve + start).is_multiple_of(found.declared_align.max(1)) {
                let (_, align) = mended.entry(groups.first(item)).or_insert((start, 1));
                *align = found.declared_align.max(*align);
            }
        }
        let reserve = self.reserve;
        let mended = |item: usize, groups: &mut Groups| {
            let &(start, align) = mended.get(&groups.first(item))?;
            Some(Extent { size: (reserve + start).next_multiple_of(align) - reserve, align })
        };
        let (mut users, mut aligns) = (Vec::new(), HashMap::default());
        for (kernel, set) in sets.iter().enumerate() {
            let Some(start) = set.iter().next().and_then(|item| starts[item]) else { continue };
            let align = *aligns.entry(set).or_insert_with(|| set.iter().map(align).fold(1, u64::max));
            self.kernels[kernel]
                .get_or_insert_default()
                .cover(start.next_multiple_of(align), Extent { size: 0, align });
            if let Some(extent) = set.iter().next().and_then(|item| mended(item, &mut groups)) {
                self.kernels[kernel].get_or_insert_default().cover(0, extent);
                self.realigned.push(subject.live.kernels[kernel]);
            }
            users.push(kernel);
        }
        let unplaced = if config.debug { 0 } else { UNPLACED };
        self.has_dynamic = true;
        self.places.extend(arrays.iter().map(|&array| (array, (SharedHome::Overlay, unplaced))));
        self.overlay.get_or_insert_default().cover(0, DYNAMIC);
        for (item, found) in uses.iter().enumerate() {
            let mended = mended(item, &mut groups).map(|extent| extent.size);
            self.realigned.extend(mended.map(|_| found.function));
            let start = mended.or_else(|| nvlinks(item, &mut groups));
            self.dynamic_offsets.insert(found.function, start.unwrap_or(unplaced));
            if config.debug {
                self.places.insert(found.array, (SharedHome::Overlay, start.unwrap_or(unplaced)));
            }
        }
        users
    }
}
