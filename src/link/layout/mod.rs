//! Gives every variable its offset.

mod banks;
mod debug;
mod folding;
mod order;
mod overlay;
mod pools;
mod shared;
mod starts;

pub use banks::{BANK_SIZE, Banks, SLOT_SIZE};
pub use debug::{Pruned, PrunedTables, prune};
pub use pools::{Contribution, Pool, Pools};
pub use shared::{DYNAMIC_ALIGN, Shared, SharedHome};

use super::ids::{NodeId, SymbolId};
use super::liveness::Liveness;
use super::program::Program;
use super::reach::Reach;
use crate::config::Config;
use crate::cubin::note::BASE_RELEASE;
use crate::cubin::{Part, Plane, Role, Space};
use crate::diagnostics::Result;
use starts::agree_on_starts;

/// What nvlink writes for an offset that no kernel decides.
pub const UNPLACED: u64 = u64::MAX;

/// The size and alignment of a region that is being filled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Extent {
    pub size: u64,
    pub align: u64,
}

impl Default for Extent {
    fn default() -> Self {
        Extent { size: 0, align: 1 }
    }
}

impl Extent {
    /// Appends `item`, and gives its offset.
    pub fn append(&mut self, item: Extent) -> u64 {
        let offset = self.size.next_multiple_of(item.align);
        self.cover(offset, item);
        offset
    }

    /// Grows to hold `item` at `offset`.
    pub fn cover(&mut self, offset: u64, item: Extent) {
        // The cap is far beyond every limit that is checked later, and keeps further sums from overflowing.
        self.size = self.size.max(offset + item.size).min(1 << 60);
        self.align = self.align.max(item.align);
    }
}

impl From<&crate::cubin::Section<'_>> for Extent {
    fn from(section: &crate::cubin::Section) -> Self {
        Extent { size: section.size, align: section.align.into() }
    }
}

pub struct Layout<'a> {
    pub pools: Pools<'a>,
    pub shared: Shared,
    pub banks: Banks,
    /// nvlink writes the offsets of constants that have no symbol into the null symbol, and the last stays there.
    pub null_symbol_value: u64,
}

impl<'a> Layout<'a> {
    pub fn new(
        config: &Config,
        program: &Program<'a>,
        live: &Liveness,
        reach: &Reach,
        pruned: PrunedTables,
    ) -> Result<Self> {
        let uses = placed_symbol_uses(program);
        let banks = Banks::new(config, program, &live.kernels, reach, &uses);
        let shared = Shared::new(config, program, live, reach, &uses);
        let mut pools = Pools::new(config, program, pruned)?;
        let folds = live.follows_host && !config.debug && !config.relocatable && program.release() == BASE_RELEASE;
        let last_folded = folds.then(|| folding::fold(program, &mut pools)).flatten();
        Ok(Layout { pools, null_symbol_value: last_folded.unwrap_or(banks.last_losing_copy), shared, banks })
    }

    /// What nvlink writes for `.nv.ptx.const0.size`: the size of the user's constant bank, if there is one.
    pub fn bank_size(&self) -> u64 {
        self.pools.named(b".nv.constant3").map_or(UNPLACED, |pool| self.pools.pools[pool].extent.size)
    }

    /// A symbol's offset in its output section.
    pub fn offset(&self, program: &Program, id: SymbolId, plane: Plane) -> u64 {
        let symbol = program.symbol_in(plane, id);
        if symbol.is_common() {
            return self.pools.single_offset(id);
        }
        if symbol.space() == Space::Reserved {
            return self.pools.single_offset(id) + self.pools.reserved_start(plane);
        }
        if matches!(symbol.space(), Space::Shared | Space::Local) {
            return self.shared.place(id).map_or(0, |(_, offset)| offset);
        }
        let base = match symbol.role {
            Role::Pool(_) => {
                self.pools.contribution(program.symbols[id].site.module, symbol.section).map_or(0, |part| part.offset)
            }
            Role::Part(Part::Literals) => program.owner(id).map_or(0, |(owner, _)| self.banks.literal_offset(owner)),
            _ => 0,
        };
        base + symbol.value
    }
}

/// Each use of a shared variable or a texture by a function, dead or alive.
pub fn placed_symbol_uses(program: &Program) -> Vec<(NodeId, SymbolId)> {
    let mut uses = program.gather(|summary| &summary.placed_uses, |module, index| Some(program.id(module, index)));
    uses.dedup();
    uses
}
