//! Finds the symbols whose offsets an earlier link has filled in.

use foldhash::HashSet;

use crate::formats::cubin::{Module, PoolKind, Role, Symbol};
use crate::foundations::target::Release;

/// From this release nvlink's `-r` leaves shared offsets open.
pub const OPEN_SHARED_SINCE: Release = Release(132);

/// The symbols whose offsets an earlier link may have filled in, with their indices. Each has a name, is not weak, and
/// is named by no relocation of code or data. A module without fixed addresses has none.
pub fn fixed_symbols<'m, 'a>(module: &'m Module<'a>) -> impl Iterator<Item = (u32, &'m Symbol<'a>)> {
    let mut symbols = &[][..];
    let mut open = HashSet::default();
    if module.summary.has_fixed_addresses {
        symbols = &module.symbols;
        for section in module.sections.iter().filter(|section| section.unloaded().is_none()) {
            open.extend(module.relocations_of(section).map(|entry| entry.symbol));
        }
    }
    (0..)
        .zip(symbols)
        .filter(move |(index, symbol)| !open.contains(index) && !symbol.is_weak() && !symbol.name.is_empty())
}

/// Whether a module's code holds offsets into its pool of this kind already.
pub fn has_fixed_pool(module: &Module, kind: PoolKind) -> bool {
    fixed_symbols(module).any(|(_, symbol)| symbol.role == Role::Pool(kind))
}
