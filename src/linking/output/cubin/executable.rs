//! The file of a final link, as the driver loads it.

use super::file_kind::{FileKind, placed};
use crate::formats::cubin::elf::*;
use crate::formats::cubin::relocation::Kind;
use crate::formats::cubin::{Plane, Space, Symbol};
use crate::linking::config::Config;
use crate::linking::link::Linked;
use crate::linking::link::ids::SymbolId;
use crate::linking::link::layout::{Extent, Place, SharedHome};
use crate::linking::link::relocate::{Deferral, Placed};
use crate::linking::link::resources::Needs;

pub struct Executable<'c>(pub &'c Config);

impl Deferral for Executable<'_> {
    fn defers(&self, _: &Linked, _: &Placed, _: &Kind, _: SymbolId) -> bool {
        false
    }
}

impl Executable<'_> {
    /// Moves a shared variable past the system's reserve, makes it local if it is one kernel's own, and marks it as
    /// internal unless the link is for debugging.
    fn finish_shared_variable(&self, linked: &Linked, id: SymbolId, plane: Plane, symbol: &mut Symbol) {
        let shared = &linked.layout.shared;
        // Before sm_100, nvlink moves a dynamic array only if static variables lie before it.
        let lies_past_reserve = !linked.program.symbol_in(plane, id).is_dynamic_shared()
            || linked.dialect.reserves_after_removal
            || shared.overlay.is_some_and(|overlay| overlay.size > 0);
        if lies_past_reserve && plane == Plane::Machine {
            symbol.value = symbol.value.wrapping_add(shared.reserve);
        }
        let is_one_kernels = || matches!(shared.place(id), Some(Place { home: SharedHome::Kernel(_), .. }));
        if linked.dialect.localizes_kernel_variables && is_one_kernels() {
            // As in nvlink, it keeps its place among the global symbols, which ELF forbids.
            symbol.info = STB_LOCAL << 4 | symbol.kind();
        }
        if !self.0.debug {
            symbol.other |= STO_INTERNAL;
        }
    }
}

impl FileKind for Executable<'_> {
    fn is_executable(&self) -> bool {
        true
    }

    fn section_kind(&self, _: u32, loaded_kind: u32) -> u32 {
        loaded_kind
    }

    fn has_relocation_actions(&self, linked: &Linked) -> bool {
        linked.dialect.has_relocation_actions
    }

    /// The system's reserve where that is added even to an empty section, and otherwise 0.
    fn empty_shared_size(&self, linked: &Linked, _: Extent) -> u64 {
        if linked.dialect.reserves_after_removal { linked.layout.shared.reserve } else { 0 }
    }

    fn keeps_shared_symbols(&self) -> bool {
        self.0.debug || self.0.preserve_relocations
    }

    fn keeps_unplaced_symbols(&self) -> bool {
        self.0.debug
    }

    fn keeps_internal_symbols(&self) -> bool {
        self.0.preserve_relocations
    }

    fn keeps_link_symbols(&self) -> bool {
        false
    }

    /// A symbol as the driver expects it. In machine code, a variable of the program becomes a plain ELF object,
    /// without a memory space.
    fn symbol<'a>(&self, linked: &Linked<'a>, id: SymbolId, plane: Plane) -> Symbol<'a> {
        let input = linked.program.symbol_in(plane, id);
        let mut symbol = placed(linked, id, plane);
        if input.space() == Space::Shared {
            self.finish_shared_variable(linked, id, plane, &mut symbol);
        }
        let keeps_its_type = || input.is_supplied() && !input.is_bank_size();
        if symbol.kind() == STT_CUDA_OBJECT && plane == Plane::Machine && !keeps_its_type() {
            symbol.info = symbol.binding() << 4 | STT_OBJECT;
            symbol.other &= !STO_SPACE;
        }
        symbol
    }

    fn needs<'l>(&self, linked: &'l Linked, kernel: usize) -> Option<&'l Needs> {
        Some(&linked.needs[kernel])
    }
}
