//! What every part of the layout starts from.

use crate::formats::cubin::Mention;
use crate::linking::dialect::Dialect;
use crate::linking::link::ids::{NodeId, SymbolId};
use crate::linking::link::liveness::Liveness;
use crate::linking::link::program::Program;
use crate::linking::link::reach::Reach;

/// What is decided before the layout.
#[derive(Clone, Copy)]
pub struct Subject<'s, 'a> {
    pub dialect: &'s Dialect,
    pub program: &'s Program<'a>,
    pub live: &'s Liveness,
    pub reach: &'s Reach,
}

/// The code of `user` refers to `symbol`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SymbolUse {
    pub user: NodeId,
    pub symbol: SymbolId,
}

/// Each use of a shared variable or a texture by a chosen function, dead or alive, in the order of the functions.
pub fn placed_symbol_uses(program: &Program) -> Vec<SymbolUse> {
    let mut uses = Vec::new();
    for (id, module) in program.modules.entries() {
        for &Mention { user, used: index } in &module.summary.placed_uses {
            if program.is_chosen(id, user) {
                uses.push(SymbolUse { user: program.node(id, user), symbol: program.id(id, index) });
            }
        }
    }
    uses.sort_by_key(|each| each.user);
    uses.dedup();
    uses
}
