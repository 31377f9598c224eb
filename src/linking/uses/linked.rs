//! The outline of a finished cubin, for a library whose modules are gone. All its code is live, so one made-up kernel
//! stands for it.

use object::read::elf::ElfFile64;
use object::{
    LittleEndian as LE, Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind, SymbolIndex, SymbolKind,
};

use super::names;
use super::outline::{Binding, Item, ItemKind, Outline};
use crate::formats::cubin::{string_at, words};

/// The lists of the call graph, each of which starts with 0 and its number.
const ADDRESS_TAKEN: i32 = -2;
const INDIRECT_CALLS: i32 = -3;

impl Outline {
    /// Adds the items of a finished cubin, and one made-up kernel for all its code. `None` if the cubin cannot be read.
    pub fn add_linked(&mut self, cubin: &[u8]) -> Option<()> {
        let elf = ElfFile64::<LE>::parse(cubin).ok()?;
        let mut all_code = Item::new(ItemKind::Kernel, Binding::Local, true);
        for symbol in elf.symbols().filter(|symbol| symbol.is_global() && !symbol.is_undefined()) {
            self.add_linked_symbol(&elf, symbol.index());
        }
        for section in elf.sections().filter(|section| section.kind() == SectionKind::Text) {
            for (_, relocation) in section.relocations() {
                let RelocationTarget::Symbol(index) = relocation.target() else { continue };
                let name = elf.symbol_by_index(index).ok()?.name_bytes().ok()?;
                all_code.uses.extend(self.items.get_index_of(name));
            }
        }
        self.add_linked_pointers(&elf, &mut all_code)?;
        // The number keeps the made-up kernels of several cubins apart.
        self.items.insert(format!("code {}", self.items.len()).into(), all_code);
        Some(())
    }

    /// Gives `all_code` the indirect calls and the taken addresses that the cubin's call graph lists.
    fn add_linked_pointers(&mut self, elf: &ElfFile64<LE>, all_code: &mut Item) -> Option<()> {
        let strings = elf.section_by_name(".strtab")?.data().ok()?;
        let graph = elf.section_by_name(".nv.callgraph").and_then(|section| section.data().ok()).unwrap_or_default();
        let mut list = 0;
        // In both lists a pair is a function's symbol, and the place of a signature in `strings`.
        for &[source, target] in Vec::from_iter(words(graph)).as_chunks::<2>().0 {
            if source == 0 {
                list = target as i32;
            } else if list == INDIRECT_CALLS {
                all_code.calls.insert(string_at(strings, target)?.into());
            } else if list == ADDRESS_TAKEN {
                let Some(function) = self.add_linked_symbol(elf, SymbolIndex(source as usize)) else { continue };
                self.items[function].signature = Some(string_at(strings, target)?.into());
                all_code.uses.insert(function);
                all_code.takes.insert(function);
            }
        }
        Some(())
    }

    /// The item of a defined symbol, which is added if it is new.
    fn add_linked_symbol(&mut self, elf: &ElfFile64<LE>, index: SymbolIndex) -> Option<usize> {
        let symbol = elf.symbol_by_index(index).ok()?;
        let (name, section) = (symbol.name_bytes().ok()?, elf.section_by_index(symbol.section_index()?).ok()?);
        let kind = if symbol.kind() == SymbolKind::Text {
            ItemKind::Function
        } else if names::is_weak_literal(name) || section.name().ok()?.starts_with(".nv.shared") {
            ItemKind::Stateless
        } else {
            ItemKind::Variable
        };
        let binding = if symbol.is_weak() {
            Binding::Weak
        } else if symbol.is_global() {
            Binding::Global
        } else {
            Binding::Local
        };
        let is_zeroed = section.kind() == SectionKind::UninitializedData;
        let entry = self.items.entry(name.into());
        let index = entry.index();
        entry.or_insert(Item { size: symbol.size(), is_zeroed, ..Item::new(kind, binding, true) });
        Some(index)
    }
}
