//! Gives every variable its offset.

mod banks;
mod debug;
mod dynamic;
mod extent;
pub mod fixed;
mod folding;
mod order;
mod overlay;
mod pools;
mod relocatable;
mod shared;
mod starts;
mod subject;

pub use banks::{BANK_SIZE, Banks, Literals, LiteralsPart, SLOT_SIZE, Slot};
pub use debug::{Pruned, PrunedTables, prune};
pub use extent::{Extent, UNPLACED};
pub use folding::{Fold, folds};
pub use pools::{Contribution, Pool, Pools};
pub use shared::{DYNAMIC_ALIGN, Place, Shared, SharedHome};
pub use subject::{Subject, SymbolUse, placed_symbol_uses};

use super::ids::SymbolId;
use super::program::Program;
use crate::formats::cubin::{Part, Plane, Role, Space};
use crate::foundations::diagnostics::Result;
use crate::foundations::invariant::Invariant;
use crate::linking::config::Config;

pub struct Layout<'a> {
    pub pools: Pools<'a>,
    pub shared: Shared,
    pub banks: Banks,
    /// nvlink writes the offsets of variables that have no symbol into the null symbol, and the last stays there.
    pub null_symbol_value: u64,
}

impl<'a> Layout<'a> {
    /// The layout of a final link.
    pub fn executable(config: &Config, subject: Subject<'_, 'a>, pruned: PrunedTables) -> Result<Self> {
        let Subject { dialect, program, live, .. } = subject;
        let uses = placed_symbol_uses(program);
        let banks = Banks::new(subject, &uses);
        let shared = Shared::new(config, subject, &uses);
        let mut pools = Pools::new(dialect, program, pruned)?;
        let folds = dialect.folds_constants && live.follows_host && !config.debug && !pools.is_reordered;
        let last_folded = if folds { folding::fold(program, &mut pools) } else { None };
        // The null symbol stands for the nameless shared variables, and so moves past the reserve with them.
        let moved = if shared.has_nameless_variables && !dialect.reserves_after_removal { shared.reserve } else { 0 };
        let null_symbol_value = last_folded.unwrap_or(banks.last_losing_copy) + moved;
        Ok(Layout { pools, shared, banks, null_symbol_value })
    }

    /// What nvlink writes for `.nv.ptx.const0.size`: the size of the user's constant bank, if there is one.
    pub fn bank_size(&self) -> u64 {
        self.pools.named(b".nv.constant3").map_or(UNPLACED, |pool| self.pools.pools[pool].extent.size)
    }

    /// A symbol's offset in its output section. `None` for a variable or section that the output has no room for, since
    /// no function uses it or another copy took its place.
    pub fn offset(&self, program: &Program, id: SymbolId, plane: Plane) -> Option<u64> {
        let symbol = program.symbol_in(plane, id);
        // A variable that is placed by itself returns its offset at once. Any other lies at its value past `base`.
        let base = match (symbol.space(), symbol.role) {
            _ if symbol.is_common() => return Some(self.pools.single_offset(id).or_broken("a common has a place")),
            (Space::Global, _) if self.pools.single_offset(id).is_some() => return self.pools.single_offset(id),
            (Space::Reserved, _) => return Some(self.pools.single_offset(id)? + self.pools.reserved_start(plane)),
            (Space::Shared | Space::Local, _) => return self.shared.place(id).map(|place| place.offset),
            (_, Role::Pool(_)) => self.pools.contribution(program.symbols[id].site.module, symbol.section)?.offset,
            (_, Role::Part(Part::Literals)) => self.banks.literals.get(&program.owner(id)?.function)?.offset,
            _ => 0,
        };
        Some(base + symbol.value)
    }
}
