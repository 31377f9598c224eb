//! Gathers the words of the live functions' attributes that kernels inherit.
//!
//! Each word's position is its number in the order of the inputs. It decides the order of a kernel's records.

use crate::formats::cubin::Heritable;
use crate::formats::cubin::attribute::{self, Merge};
use crate::linking::dialect::Dialect;
use crate::linking::link::ids::{Id, NodeId, SymbolId};
use crate::linking::link::liveness::{Alias, Liveness};
use crate::linking::link::program::Program;
use crate::linking::link::reach::Reach;

/// A word of an attribute that kernels inherit.
pub struct Held {
    pub code: u8,
    pub merge: Merge,
    /// The kernels that reach this function get it.
    pub holder: NodeId,
    pub word: u32,
    pub position: u32,
}

/// An entry of a function's list of externs.
#[derive(Clone, Copy)]
pub struct Listed {
    pub function: NodeId,
    pub symbol: SymbolId,
    pub position: u32,
}

#[derive(Default)]
pub struct Words {
    pub values: Vec<Held>,
    pub externs: Vec<Listed>,
}

/// Gathers the heritable words of the live, chosen functions: their externs, and the values that kernels inherit. It
/// leaves out the values that a sole kernel overrides, and adds a sparse MMA mask for each alias if the dialect has a
/// default one.
pub fn read(dialect: &Dialect, program: &Program, live: &Liveness) -> Words {
    // nvlink gives a program's only kernel the attributes of every function, even of those that it does not reach.
    let sole_kernel_or = |node| live.sole_kernel.unwrap_or(node);
    let mut words = Words::default();
    let mut position = 0;
    for (id, module) in program.modules.entries() {
        for &Heritable { function, code, word } in &module.summary.heritable {
            if !program.is_chosen(id, function) {
                continue;
            }
            let node = program.node(id, function);
            if !live.has(node) {
                continue;
            }
            if code == attribute::EXTERNS {
                words.externs.push(Listed { function: node, symbol: program.id(id, word), position });
            } else if let Some(merge) = dialect.inheritance(attribute::known_row(code)) {
                // These values reach even a sole kernel only along its calls.
                let follows_calls = merge == Merge::Deepest
                    || is_recomputed(code)
                    || code == attribute::NUM_BARRIERS && dialect.barriers_in_section_flags;
                let holder = if follows_calls { node } else { sole_kernel_or(node) };
                words.values.push(Held { code, merge, holder, word, position });
            }
            position += 1;
        }
    }
    if let Some(only) = live.sole_kernel {
        drop_overridden(dialect, program, only, &mut words.values);
    }
    if let Some(mask) = dialect.unknown_mma_mask {
        for &Alias { alias, .. } in &live.aliases {
            words.values.push(Held {
                code: attribute::SPARSE_MMA_MASK,
                merge: Merge::Or,
                holder: sole_kernel_or(alias),
                word: mask.into(),
                position: u32::MAX,
            });
        }
    }
    words
}

/// Drops all values of `VRC_CTA_INIT_COUNT` if the sole kernel has that attribute itself. In some releases the same
/// holds for `SPARSE_MMA_MASK`, but only if there is no other kernel, not even a dead one. nvlink merges the mask
/// before it removes those.
fn drop_overridden(dialect: &Dialect, program: &Program, sole_kernel: NodeId, values: &mut Vec<Held>) {
    let keeps_mask =
        dialect.sole_kernel_keeps_mma_mask && program.nodes.iter().filter(|node| node.is_kernel).count() == 1;
    let keeps_own = |code| code == attribute::VRC_CTA_INIT_COUNT || code == attribute::SPARSE_MMA_MASK && keeps_mask;
    let has_own = |code| program.body(sole_kernel).and_then(|body| body.attribute(code)).is_some();
    values.retain(|value| !(keeps_own(value.code) && has_own(value.code)));
}

/// Whether nvlink gets this attribute by compiling the Mercury code again.
pub fn is_recomputed(code: u8) -> bool {
    attribute::known_row(code).inheritance.is_some_and(|how| how.needs_recompiling)
}

/// For each kernel, the lowest position among the `values` that it reaches, or `u32::MAX`. Each value is a function and
/// a position.
pub fn first_positions(program: &Program, reach: &Reach, values: impl Iterator<Item = (NodeId, u32)>) -> Vec<u32> {
    // The default of 0 must lose, so the positions are inverted.
    let mut own = vec![0; program.nodes.len()];
    for (holder, position) in values {
        own[holder.index()] = own[holder.index()].max(!position);
    }
    let inverted = reach.fold(|node| own.get(node.index()).copied().unwrap_or(0), u32::max, u32::max);
    inverted.into_iter().map(|position| !position).collect()
}
