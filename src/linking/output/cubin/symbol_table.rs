//! Writes the symbol tables.

use object::elf::{Sym64, SymbolInfo, SymbolOther};
use object::{LittleEndian as LE, U16, U32, U64, bytes_of};

use super::CubinPlan;
use super::symbols::Entry;
use crate::formats::cubin::elf::*;
use crate::formats::cubin::{Plane, Symbol, file_layout};
use crate::linking::link::ids::SectionId;
use crate::linking::output::canvas::Canvas;

impl<'a> CubinPlan<'_, 'a> {
    /// Writes one plane's table, and the section indices that do not fit in it.
    pub(super) fn write_symbols(&self, plane: Plane, canvas: &mut Canvas) {
        let Some(table) = self.sections.symbol_tables[plane] else { return };
        let wide_table = self.sections.wide_tables[plane];
        let mut wide_indices = Vec::new();
        self.enter(table, canvas);
        let entries = &self.symbols.entries[..self.symbols.counts[plane].all];
        for (&entry, names) in entries.iter().zip(&self.names.of_symbols) {
            let (symbol, home) = self.symbol(entry, plane);
            let section = home.map_or(0, |home| self.placement.indices[home]);
            let file_layout::Stored { short, wide } = file_layout::section_index(section);
            canvas.put(bytes_of(&Sym64 {
                st_name: U32::new(LE, names[plane]),
                st_info: SymbolInfo(symbol.info),
                st_other: SymbolOther(symbol.other),
                st_shndx: U16::new(LE, short),
                st_value: U64::new(LE, symbol.value),
                st_size: U64::new(LE, symbol.size),
            }));
            if wide_table.is_some() {
                wide_indices.push(wide.to_le_bytes());
            }
        }
        if let Some(wide_table) = wide_table {
            self.enter(wide_table, canvas).put_patched(wide_indices.as_flattened(), []);
        }
    }

    /// An entry's fields, and its section.
    fn symbol(&self, entry: Entry, plane: Plane) -> (Symbol<'a>, Option<SectionId>) {
        match entry {
            Entry::Null => (Symbol { value: self.linked.layout.null_symbol_value, ..Symbol::NULL }, None),
            Entry::Nameless => (Symbol { info: STT_FUNC, ..Symbol::NULL }, None),
            Entry::DynamicInstance(kernel) => {
                let info = STB_WEAK << 4 | STT_CUDA_OBJECT;
                let other = STO_SHARED | STO_INTERNAL;
                (Symbol { value: self.linked.layout.shared.dynamic_offset(kernel), info, other, ..Symbol::NULL }, None)
            }
            Entry::Section { machine, mercury } => (
                Symbol { info: STT_SECTION, ..Symbol::NULL },
                Some(if plane == Plane::Machine { machine } else { mercury }),
            ),
            Entry::Named(id) => {
                (self.file_kind.symbol(self.linked, id, plane), self.symbols.home(&self.sections, id, plane))
            }
        }
    }
}
