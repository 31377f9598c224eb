//! Writes the symbol tables.

use super::Image;
use super::symbols::Entry;
use crate::config::Config;
use crate::cubin::elf::*;
use crate::cubin::{Plane, Space, Symbol};
use crate::link::Linked;
use crate::link::ids::{SectionId, SymbolId};
use crate::link::layout::UNPLACED;
use crate::output::canvas::Canvas;

impl<'a> Image<'_, 'a> {
    /// Writes one plane's table, and the section indices that do not fit in it.
    pub(super) fn write_symbols(&self, plane: Plane, canvas: &mut Canvas) {
        let Some(table) = self.sections.symbol_tables[plane as usize] else { return };
        let (wide_table, mut wide_indices) = (self.sections.wide_tables[plane as usize], Vec::new());
        self.enter(table, canvas);
        let entries = &self.symbols.entries[..self.symbols.counts[plane as usize].0];
        for (&entry, names) in entries.iter().zip(&self.symbol_names) {
            let (symbol, home) = self.symbol(entry, plane);
            let section = home.map_or(0, |home| self.placement.indices[home]);
            let (short, wide) = if section < SHN_LORESERVE { (section as u16, 0) } else { (SHN_XINDEX, section) };
            let mut bytes = [0; SYMBOL_SIZE];
            bytes[..4].copy_from_slice(&names[plane as usize].to_le_bytes());
            bytes[4..6].copy_from_slice(&[symbol.info, symbol.other]);
            bytes[6..8].copy_from_slice(&short.to_le_bytes());
            bytes[8..16].copy_from_slice(&symbol.value.to_le_bytes());
            bytes[16..].copy_from_slice(&symbol.size.to_le_bytes());
            canvas.put(&bytes);
            wide_indices.extend(wide_table.map(|_| wide.to_le_bytes()));
        }
        if let Some(wide_table) = wide_table {
            self.enter(wide_table, canvas).put_patched(wide_indices.as_flattened(), []);
        }
    }

    /// An entry's fields, and its section.
    fn symbol(&self, entry: Entry, plane: Plane) -> (Symbol<'a>, Option<SectionId>) {
        match entry {
            Entry::Null => (Symbol { value: self.linked.layout.null_symbol_value, ..Symbol::NULL }, None),
            Entry::DynamicInstance(kernel) => {
                let (info, other) = (STB_WEAK << 4 | STT_CUDA_OBJECT, STO_SHARED | STO_INTERNAL);
                (Symbol { value: self.linked.layout.shared.dynamic_offset(kernel), info, other, ..Symbol::NULL }, None)
            }
            Entry::Section(twins) => (Symbol { info: STT_SECTION, ..Symbol::NULL }, Some(twins[plane as usize])),
            Entry::Named(id) => {
                (converted(self.config, self.linked, id, plane), self.symbols.home(&self.sections, id, plane))
            }
        }
    }
}

/// A symbol as the output has it. The driver expects plain ELF objects, without memory spaces.
pub fn converted<'a>(config: &Config, linked: &Linked<'a>, id: SymbolId, plane: Plane) -> Symbol<'a> {
    let Linked { program, layout, .. } = linked;
    let mut symbol = *program.symbol_in(plane, id);
    let is_shared = symbol.space() == Space::Shared;
    if !(is_shared && config.relocatable) {
        // nvlink moves the symbols past the reserve only in a section that has variables.
        let has_variables =
            !symbol.is_dynamic_shared() || layout.shared.overlay.is_some_and(|overlay| overlay.size > 0);
        let reserve = if is_shared && has_variables && plane == Plane::Machine { config.reserved_shared() } else { 0 };
        symbol.value = layout.offset(program, id, plane).wrapping_add(reserve);
    }
    if config.relocatable && !symbol.is_defined() && symbol.kind() == STT_CUDA_OBJECT && !symbol.is_dynamic_shared() {
        symbol.value = UNPLACED;
    }
    if symbol.is_bank_size() {
        (symbol.value, symbol.info) = (layout.bank_size(), STT_CUDA_OBJECT);
    }
    if is_shared && !config.debug && !config.relocatable {
        symbol.other |= STO_INTERNAL;
    }
    if symbol.is_reserved_shared() || symbol.is_unified_table() {
        symbol.info = STB_GLOBAL << 4 | if config.arch.has_mercury() { STT_CUDA_OBJECT } else { STT_OBJECT };
    } else if symbol.kind() == STT_CUDA_OBJECT && plane == Plane::Machine && !config.relocatable {
        symbol.info = symbol.binding() << 4 | STT_OBJECT;
        symbol.other &= !STO_SPACE;
    }
    symbol
}
