//! The file of a `-r` link: an input for another link, which is left to do whatever depends on the whole program.

use super::file_kind::{FileKind, placed};
use crate::formats::cubin::elf::*;
use crate::formats::cubin::relocation::{Action, Kind};
use crate::formats::cubin::{Part, Plane, PoolKind, Role, Space, Symbol, Unloaded};
use crate::linking::link::Linked;
use crate::linking::link::ids::SymbolId;
use crate::linking::link::layout::{DYNAMIC_ALIGN, Extent, UNPLACED};
use crate::linking::link::relocate::{Deferral, Placed};
use crate::linking::link::resources::Needs;

pub struct Relocatable;

impl Deferral for Relocatable {
    /// Whether a relocation is left to the next link. In the main, those are the ones to constants, to shared
    /// variables, and to weak or undefined data. nvlink fills in the offsets of constant and shared data, which are
    /// wrong once the output meets other modules.
    fn defers(&self, Linked { program, dialect, .. }: &Linked, placed: &Placed, kind: &Kind, id: SymbolId) -> bool {
        let symbol = program.symbol(id);
        match symbol.role {
            _ if symbol.is_function() => matches!(kind.action, Action::Unified(_)),
            Role::Pool(PoolKind::Constant | PoolKind::Addresses) | Role::Part(Part::Literals) => true,
            // From sm_100 nvlink writes the table of lines anew, so it leaves a DWARF unit's offset into it open.
            Role::Pool(PoolKind::Unloaded(Unloaded::Lines)) => {
                dialect.has_mercury && placed.section.plane() == Plane::Machine
            }
            _ if symbol.kind() == STT_SECTION => false,
            _ => symbol.space() == Space::Shared || symbol.is_weak() || !symbol.is_defined(),
        }
    }
}

impl FileKind for Relocatable {
    fn is_executable(&self) -> bool {
        false
    }

    fn section_kind(&self, input_kind: u32, _: u32) -> u32 {
        input_kind
    }

    fn has_relocation_actions(&self, _: &Linked) -> bool {
        false
    }

    fn empty_shared_size(&self, _: &Linked, extent: Extent) -> u64 {
        extent.align
    }

    fn keeps_shared_symbols(&self) -> bool {
        true
    }

    fn keeps_unplaced_symbols(&self) -> bool {
        true
    }

    fn keeps_internal_symbols(&self) -> bool {
        true
    }

    fn keeps_link_symbols(&self) -> bool {
        true
    }

    /// A symbol as the next link expects it. An undefined variable is marked as unplaced, and a shared one has its
    /// alignment for a value, unless it is an array with a fixed offset.
    fn symbol<'a>(&self, linked: &Linked<'a>, id: SymbolId, plane: Plane) -> Symbol<'a> {
        let input = linked.program.symbol_in(plane, id);
        let mut symbol = placed(linked, id, plane);
        let has_own_value =
            input.is_dynamic_shared() || input.is_bank_size() || input.is_supplied() || input.is_unified_table();
        let is_fixed_array = input.is_dynamic_shared() && linked.layout.shared.has_fixed_arrays;
        if !input.is_defined() && input.kind() == STT_CUDA_OBJECT && !has_own_value {
            symbol.value = UNPLACED;
        } else if input.space() == Space::Shared && !is_fixed_array {
            let least =
                if input.is_dynamic_shared() && linked.dialect.aligns_dynamic_shared { DYNAMIC_ALIGN } else { 0 };
            symbol.value = input.value.max(least); // its alignment
        }
        symbol
    }

    fn needs<'l>(&self, _: &'l Linked, _: usize) -> Option<&'l Needs> {
        None
    }
}
