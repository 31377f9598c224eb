//! Decides for each relocation whether we fill it in, leave it for the driver, or drop it.

use super::fill::{self, Bits, Location, Overflow};
use super::placed::{Deferral, Placed};
use crate::formats::cubin::relocation::{Action, Kind, Relocation};
use crate::formats::cubin::{Flaw, Part, Plane, PoolKind, Role, Space, Symbol, Unloaded, elf};
use crate::foundations::diagnostics::{Problem, Result, lossy};
use crate::linking::link::Linked;
use crate::linking::link::ids::{NodeId, SymbolId};
use crate::linking::link::layout::UNPLACED;

const LITERAL_BANK: u64 = 2;
const USER_BANK: u64 = 3;
const ADDRESS_BANK: u64 = 4;

pub enum Decision {
    Drop,
    /// With this type.
    Keep(u32),
    Fill(Bits),
}

/// Decides for the relocations of one section.
pub struct Decider<'d, 'a> {
    linked: &'d Linked<'a>,
    deferral: &'d dyn Deferral,
    placed: &'d Placed<'d, 'a>,
    drops_losing_copies: bool,
}

impl<'d, 'a> Decider<'d, 'a> {
    pub fn new(linked: &'d Linked<'a>, deferral: &'d dyn Deferral, placed: &'d Placed<'d, 'a>) -> Self {
        // These debug tables have an entry for each copy of a function, not one that any copy can serve.
        let drops_losing_copies = !linked.dialect.relocates_losing_debug_entries
            && matches!(placed.section.unloaded(), Some(Unloaded::Frames | Unloaded::Lines));
        Decider { linked, deferral, placed, drops_losing_copies }
    }

    /// Says what becomes of `entry`, which is of this `kind` and refers to the symbol `id`. For data, it is dropped if
    /// it is only a hint or names nothing real. It is kept if the driver or another link must resolve it, and otherwise
    /// filled in.
    pub fn decide(&self, entry: &Relocation, kind: &Kind, id: SymbolId) -> Result<Decision> {
        let resolved = &self.linked.program.symbols[id];
        if let Some(node) = resolved.node {
            return Ok(self.decide_for_function(entry, kind, id, node));
        }
        let symbol = &resolved.symbol;
        // Hints, marks for removal and stray labels need nothing. There is no unified table, so an offset into it stays
        // zero.
        if matches!(kind.action, Action::Yield | Action::ClearIfRemoved)
            || symbol.is_stray_label()
            || symbol.is_unified_table()
        {
            return Ok(Decision::Drop);
        }
        if self.is_for_driver(kind, symbol) || self.defers(kind, id) {
            return Ok(Decision::Keep(entry.kind));
        }
        match (self.locate(id)?, kind.action) {
            (Some(location), _) => self.fill(entry, kind, symbol, location),
            (None, Action::Unified(plain)) if !symbol.is_texture_like() => Ok(Decision::Keep(plain)),
            (None, _) => Ok(Decision::Keep(entry.kind)),
        }
    }

    /// As [`Decider::decide`], for a relocation that refers to a function. That of a live function stays, unless it is
    /// only a hint, a mark for its removal, or in a debug entry of a copy that lost. That of a dead one is dropped, or
    /// clears its field if its kind says so.
    fn decide_for_function(&self, entry: &Relocation, kind: &Kind, id: SymbolId, node: NodeId) -> Decision {
        if self.drops_losing_copies && self.is_discarded_copy(entry, node) {
            return Decision::Drop;
        }
        match (kind.action, self.linked.live.has(node)) {
            (Action::ClearIfRemoved, false) => Decision::Fill(Bits { field: kind.field, value: 0 }),
            (Action::ClearIfRemoved | Action::Yield, true) | (_, false) => Decision::Drop,
            (Action::Unified(plain), true) if !self.defers(kind, id) => Decision::Keep(plain),
            (_, true) => Decision::Keep(entry.kind),
        }
    }

    /// Whether a debug relocation goes because its weak copy of the function lost. A copy that lost to an earlier
    /// definition loses them all. One that a later definition replaced loses only those with addends, and only if the
    /// function is among the program's `purged`.
    fn is_discarded_copy(&self, entry: &Relocation, node: NodeId) -> bool {
        let program = &self.linked.program;
        let module = self.placed.module;
        let is_purged = || !program.is_chosen(module, entry.symbol) && program.purged.contains(&node);
        program.is_beaten(module, entry.symbol) || entry.addend.is_some() && is_purged()
    }

    /// Whether the relocation is left for another link.
    fn defers(&self, kind: &Kind, id: SymbolId) -> bool {
        self.deferral.defers(self.linked, self.placed, kind, id)
    }

    /// Whether the driver must resolve it, though the symbol has a place already.
    fn is_for_driver(&self, kind: &Kind, symbol: &Symbol) -> bool {
        if symbol.is_texture_like() {
            kind.action == Action::Driver
        } else {
            symbol.space() == Space::Reserved && self.placed.section.kind == elf::SHT_CAPSULE
        }
    }

    /// Where the link has put a symbol; `None` if only the driver knows.
    fn locate(&self, id: SymbolId) -> Result<Option<Location>> {
        let Linked { program, layout, .. } = self.linked;
        let symbol = program.symbol(id);
        let plane = self.placed.section.plane();
        let is_debug_information = self.placed.section.unloaded().is_some();
        let (offset, bank) = match (symbol.space(), symbol.role) {
            _ if symbol.is_texture_like() => {
                return Ok(layout.banks.slot(id, plane).map(|offset| Location { offset, bank: 0 }));
            }
            _ if symbol.is_bank_size() => (Some(layout.bank_size()), 0),
            (Space::Shared, _) if symbol.is_dynamic_shared() && !is_debug_information => {
                (Some(self.placed.function.map_or(UNPLACED, |function| layout.shared.array_offset(function, id))), 0)
            }
            (Space::Shared | Space::Local, _) => (layout.offset(program, id, Plane::Machine), 0),
            (_, Role::Pool(PoolKind::Constant)) => (layout.offset(program, id, Plane::Machine), USER_BANK),
            (_, Role::Pool(PoolKind::Addresses)) => (layout.offset(program, id, Plane::Machine), ADDRESS_BANK),
            (_, Role::Part(Part::Literals)) => (layout.offset(program, id, Plane::Machine), LITERAL_BANK),
            (_, Role::Part(Part::Parameters) | Role::Pool(PoolKind::Unloaded(_) | PoolKind::ReservedShared)) => {
                (layout.offset(program, id, plane), 0)
            }
            _ => return Ok(None),
        };
        match offset {
            Some(offset) => Ok(Some(Location { offset, bank })),
            // Debug information also describes what no code uses, and nvlink gives that the offset 0.
            None if is_debug_information => Ok(Some(Location { offset: 0, bank })),
            None => {
                let cause = format!("a relocation needs the place of '{}', which has none", lossy(symbol.name));
                Err(Flaw::Unsupported(cause).in_file(&program.modules[self.placed.module].name))
            }
        }
    }

    /// Decides for a relocation whose symbol is at `location`. It is filled in, unless its kind is left to the driver
    /// or code takes a constant's address by it. It fails if the value does not fit the field.
    fn fill(&self, entry: &Relocation, kind: &Kind, symbol: &Symbol, location: Location) -> Result<Decision> {
        let code_takes_address = matches!(kind.action, Action::Slice(_)) && self.placed.function.is_some();
        if code_takes_address && symbol.space() == Space::Constant {
            return Ok(Decision::Keep(entry.kind));
        }
        match fill::bits(entry, kind, location, self.placed.section.data) {
            Ok(Some(bits)) => Ok(Decision::Fill(bits)),
            Ok(None) => Ok(Decision::Keep(entry.kind)),
            Err(Overflow(value)) => {
                let file = self.linked.program.modules[self.placed.module].name.clone();
                Err(Problem::RelocationOverflow(kind.name.into(), lossy(symbol.name), file, value).into())
            }
        }
    }
}
