//! The rule that chooses between two symbols of one name.

use crate::formats::cubin::{PoolKind, Role, Symbol};
use crate::linking::link::program::Site;

/// Two symbols of one name that cannot be the same thing.
#[derive(Debug, Clone, Copy)]
pub struct Conflict<'a> {
    pub kind: ConflictKind<'a>,
    pub new: Site,
    pub old: Site,
}

#[derive(Debug, Clone, Copy)]
pub enum ConflictKind<'a> {
    Duplicate,
    Size,
    Space,
    Managed,
    /// One is a kernel and the other a device function.
    Kernel,
    ParameterBank,
    CommonTooLarge,
    Prototype {
        new: &'a [u8],
        old: &'a [u8],
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Winner {
    Old,
    New,
    /// Both are weak copies of a function, so their code decides.
    BetterCopy,
}

/// Says which of two symbols of one name counts, or why they conflict. `old` is what the name stands for so far.
pub fn choose(new: &Symbol, old: &Symbol, commons_displace_zeros: bool) -> Result<Winner, ConflictKind<'static>> {
    check_same_kind(new, old)?;
    let comes_too_late = commons_displace_zeros && new.is_common() && old.role == Role::Pool(PoolKind::Zeroed);
    if is_strong(old) && (is_strong(new) || comes_too_late) {
        return Err(ConflictKind::Duplicate);
    }
    if new.is_common() && old.is_common() {
        return Ok(if new.size > old.size { Winner::New } else { Winner::Old });
    }
    if new.is_common() && old.is_defined() {
        check_common_fits(new, old)?;
        return Ok(Winner::Old);
    }
    if old.is_common() && new.is_defined() {
        check_common_fits(old, new)?;
        return Ok(Winner::New);
    }
    let sizes_differ = new.size != old.size && new.size != 0 && old.size != 0;
    if sizes_differ && !new.is_function() {
        return Err(ConflictKind::Size);
    }
    Ok(if !new.is_defined() {
        Winner::Old
    } else if !old.is_defined() || is_strong(new) {
        Winner::New
    } else if new.is_function() && new.is_weak() && old.is_weak() {
        Winner::BetterCopy
    } else {
        Winner::Old
    })
}

/// Whether it is a definition that allows no second one: not weak, common or a dynamic shared array.
fn is_strong(symbol: &Symbol) -> bool {
    symbol.is_defined() && !symbol.is_weak() && !symbol.is_common() && !symbol.is_dynamic_shared()
}

/// Fails if the two differ in their type of texture, their memory space, or in being a function or managed.
fn check_same_kind(new: &Symbol, old: &Symbol) -> Result<(), ConflictKind<'static>> {
    if (new.is_texture_like() || old.is_texture_like()) && new.kind() != old.kind() {
        return Err(ConflictKind::Duplicate);
    }
    if new.space() != old.space() || new.is_function() != old.is_function() {
        return Err(ConflictKind::Space);
    }
    if new.is_managed() != old.is_managed() {
        return Err(ConflictKind::Managed);
    }
    Ok(())
}

/// Fails if a common variable is larger than its definition, or differs in size from a zeroed one.
fn check_common_fits(common: &Symbol, definition: &Symbol) -> Result<(), ConflictKind<'static>> {
    if definition.role == Role::Pool(PoolKind::Zeroed) && common.size != definition.size {
        return Err(ConflictKind::Size);
    }
    if common.size > definition.size {
        return Err(ConflictKind::CommonTooLarge);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::cubin::elf::{STB_GLOBAL, STB_WEAK, STT_CUDA_OBJECT, STT_FUNC};

    const DECLARED: Symbol = Symbol { info: STB_GLOBAL << 4 | STT_FUNC, ..Symbol::NULL };
    const STRONG: Symbol = Symbol { section: 1, ..DECLARED };
    const WEAK: Symbol = Symbol { info: STB_WEAK << 4 | STT_FUNC, ..STRONG };

    fn variable(kind: PoolKind, size: u64) -> Symbol<'static> {
        Symbol { info: STB_GLOBAL << 4 | STT_CUDA_OBJECT, section: 1, role: Role::Pool(kind), size, ..Symbol::NULL }
    }

    fn common(size: u64) -> Symbol<'static> {
        Symbol { section: Symbol::COMMON, role: Role::Table, ..variable(PoolKind::Zeroed, size) }
    }

    #[test]
    fn the_firmer_symbol_wins_in_either_order() {
        let initialized = variable(PoolKind::Initialized, 8);
        for (loser, winner) in
            [(DECLARED, WEAK), (DECLARED, STRONG), (WEAK, STRONG), (common(4), common(8)), (common(4), initialized)]
        {
            assert_eq!(choose(&winner, &loser, false).unwrap(), Winner::New);
            assert_eq!(choose(&loser, &winner, false).unwrap(), Winner::Old);
        }
    }

    #[test]
    fn of_two_equals_the_first_stays_unless_they_have_code() {
        assert_eq!(choose(&DECLARED, &DECLARED, false).unwrap(), Winner::Old);
        assert_eq!(choose(&common(4), &common(4), false).unwrap(), Winner::Old);
        assert_eq!(choose(&WEAK, &WEAK, false).unwrap(), Winner::BetterCopy);
    }

    #[test]
    fn what_cannot_be_one_thing_conflicts() {
        let zeros = variable(PoolKind::Zeroed, 8);
        let initialized = variable(PoolKind::Initialized, 8);
        assert!(matches!(choose(&STRONG, &STRONG, false), Err(ConflictKind::Duplicate)));
        assert!(matches!(choose(&zeros, &DECLARED, false), Err(ConflictKind::Space)));
        assert!(matches!(choose(&common(4), &zeros, false), Err(ConflictKind::Size)));
        assert!(matches!(choose(&common(16), &initialized, false), Err(ConflictKind::CommonTooLarge)));
        assert!(matches!(choose(&common(8), &zeros, true), Err(ConflictKind::Duplicate)));
    }
}
