//! Follows, as far as is safe, a fault in nvlink.
//!
//! When it removes unused kernels, nvlink also folds the modules' constant sections of certain small sizes
//! that have equal bytes, except a lone word of zeros, yet leaves every symbol where it was. It notes the last offset
//! in the null symbol.
//! We do the same where every variable stays in the bank and keeps its initial value, and otherwise keep the bank whole.

use foldhash::HashSet;

use super::{BANK_SIZE, Extent, Pools};
use crate::cubin::{Plane, PoolKind, Role};
use crate::link::ids::ModuleId;
use crate::link::program::Program;

const FOLDED_SIZES: [u64; 7] = [12, 16, 20, 24, 32, 48, 64];

/// Folds the user's constant bank if that is harmless. Gives the value of the null symbol, if nvlink sets it.
pub fn fold(program: &Program, pools: &mut Pools) -> Option<u64> {
    let whole_size = Some(pools.total(PoolKind::Constant)).filter(|size| (1..=BANK_SIZE).contains(size))?;
    let (mut bytes, mut bank, mut seen) = (vec![0; whole_size as usize], Extent::default(), HashSet::default());
    let mut null_symbol_value = None;
    let mut moves: Vec<(ModuleId, u32, u64, Option<u64>)> = Vec::new();
    for (id, module) in program.modules.entries() {
        for contribution in pools.of_module(id) {
            let section = &module.sections[contribution.section as usize];
            if section.role != Role::Pool(PoolKind::Constant) || section.plane() != Plane::Machine {
                continue;
            }
            let is_foldable =
                matches!((section.size, section.align), (4, 4) | (8, 8)) || FOLDED_SIZES.contains(&section.size);
            let is_zero_word = section.size <= 8 && section.data.iter().all(|&byte| byte == 0);
            let offset =
                (!is_foldable || is_zero_word || seen.insert(section.data)).then(|| bank.append(section.into()));
            if let Some(offset) = offset {
                bytes.get_mut(offset as usize..bank.size as usize)?.copy_from_slice(section.data);
                if is_foldable {
                    null_symbol_value = Some(offset);
                }
            }
            moves.push((id, contribution.section, contribution.offset, offset));
        }
    }
    let keeps_its_values = |&(id, index, old, new): &(ModuleId, u32, u64, Option<u64>)| {
        let (section, beaten) =
            (&program.modules[id].sections[index as usize], program.beaten_ranges(id, Plane::Machine, index));
        let is_same =
            |(at, byte): (u64, &u8)| old + at < bank.size && bytes[(old + at) as usize] == *byte || beaten.contains(at);
        !section.has_relocations() && (0..).zip(section.data).all(is_same) || new == Some(old)
    };
    if moves.iter().all(keeps_its_values) {
        moves.into_iter().for_each(|(module, _, _, offset)| pools.move_constants(module, offset, bank.size));
    }
    null_symbol_value
}
