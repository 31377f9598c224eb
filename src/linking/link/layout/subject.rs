//! What every part of the layout starts from.

use crate::linking::dialect::Dialect;
use crate::linking::link::ids::{NodeId, SymbolId};
use crate::linking::link::liveness::Liveness;
use crate::linking::link::program::Program;
use crate::linking::link::reach::Reach;

/// What the stages before the layout have decided.
#[derive(Clone, Copy)]
pub struct Subject<'s, 'a> {
    pub dialect: &'s Dialect,
    pub program: &'s Program<'a>,
    pub live: &'s Liveness,
    pub reach: &'s Reach,
}

/// Each use of a shared variable or a texture by a function, dead or alive.
pub fn placed_symbol_uses(program: &Program) -> Vec<(NodeId, SymbolId)> {
    let mut uses = program.gather(|summary| &summary.placed_uses, |module, index| Some(program.id(module, index)));
    uses.dedup();
    uses
}
