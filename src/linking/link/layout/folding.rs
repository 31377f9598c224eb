//! Follows, as far as is safe, a fault in nvlink.
//!
//! When it removes unused kernels, nvlink also folds the modules' constant sections of certain small sizes
//! that have equal bytes, except a lone word of zeros, yet leaves every symbol where it was. It notes the last offset
//! in the null symbol.
//! We do the same where every variable stays in the bank and keeps its initial value, and otherwise keep the bank
//! whole.

use foldhash::HashSet;

use super::{BANK_SIZE, Extent, Pools};
use crate::formats::cubin::{Plane, PoolKind, Role, Section};
use crate::linking::link::ids::ModuleId;
use crate::linking::link::program::Program;

const FOLDED_SIZES: [u64; 7] = [12, 16, 20, 24, 32, 48, 64];

/// What nvlink does with one module's constants.
pub struct Fold {
    module: ModuleId,
    section: u32,
    pub offset: u64,
    pub size: u64,
    /// `None` if it drops them as a copy.
    pub folded_offset: Option<u64>,
    is_foldable: bool,
}

impl Fold {
    /// The module's section that holds these constants.
    fn input<'p, 'a>(&self, program: &'p Program<'a>) -> &'p Section<'a> {
        &program.modules[self.module].sections[self.section as usize]
    }

    /// Whether its variables, whose symbols do not move, still find their initial values in the `folded` bank.
    fn keeps_its_values(&self, program: &Program, folded: &[u8]) -> bool {
        if self.folded_offset == Some(self.offset) {
            return true;
        }
        let input = self.input(program);
        let beaten = program.beaten_ranges(self.module, Plane::Machine, self.section);
        // Each byte must be found at its old offset, unless it belongs to a beaten variable.
        let is_same =
            |(at, byte): (u64, &u8)| folded.get((self.offset + at) as usize) == Some(byte) || beaten.contains(at);
        !input.has_relocations() && (0..).zip(input.data).all(is_same)
    }
}

/// What nvlink's folding would do with each module's constants. A section of a foldable size is dropped if an earlier
/// one has the same bytes, unless it is a word of zeros. The others follow each other in the folded bank.
pub fn folds(program: &Program, pools: &Pools) -> Vec<Fold> {
    let mut folds = Vec::new();
    let mut bank = Extent::default();
    let mut seen = HashSet::default();
    for (id, module) in program.modules.entries() {
        for contribution in pools.of_module(id) {
            let section = &module.sections[contribution.section as usize];
            if section.role != Role::Pool(PoolKind::Constant) || section.plane() != Plane::Machine {
                continue;
            }
            let is_foldable =
                matches!((section.size, section.align), (4, 4) | (8, 8)) || FOLDED_SIZES.contains(&section.size);
            let is_zero_word = section.size <= 8 && section.data.iter().all(|&byte| byte == 0);
            let stays = !is_foldable || is_zero_word || seen.insert(section.data);
            folds.push(Fold {
                module: id,
                section: contribution.section,
                offset: contribution.offset,
                size: section.size,
                folded_offset: if stays { Some(bank.append(section.into())) } else { None },
                is_foldable,
            });
        }
    }
    folds
}

/// Folds the user's constant bank if every variable keeps its value. Either way it returns what nvlink writes into the
/// null symbol: the folded offset of the last foldable section that stays. `None` if there is no such section, or the
/// bank is empty or too large.
pub fn fold(program: &Program, pools: &mut Pools) -> Option<u64> {
    let whole_size = pools.total(PoolKind::Constant);
    if !(1..=BANK_SIZE).contains(&whole_size) {
        return None;
    }
    let folds = folds(program, pools);
    // Builds the bank as folding would leave it, to see whether each variable keeps its value.
    let mut bytes = vec![0; whole_size as usize];
    let mut size = 0;
    for fold in &folds {
        if let Some(offset) = fold.folded_offset {
            size = offset + fold.size;
            bytes.get_mut(offset as usize..size as usize)?.copy_from_slice(fold.input(program).data);
        }
    }
    if folds.iter().all(|fold| fold.keeps_its_values(program, &bytes[..size as usize])) {
        for fold in &folds {
            pools.move_constants(fold.module, fold.folded_offset, size);
        }
    }
    folds.iter().rev().filter(|fold| fold.is_foldable).find_map(|fold| fold.folded_offset)
}
