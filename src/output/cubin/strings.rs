//! The two string tables. Each is walked twice and never stored: once for its offsets, and once to write it.

use enum_map::{EnumMap, enum_map};

use super::section::{Info, Name, Prefix};
use super::sections::Sections;
use super::symbols::{Entry, Symbols};
use crate::cubin::Plane;
use crate::cubin::elf::{SHT_REL, SHT_RELA};
use crate::link::Linked;
use crate::link::ids::{Id, ModuleId, SectionId, SymbolId, Table};
use crate::link::program::Program;
use crate::output::canvas::Canvas;
use crate::target::TableSymbols;

/// A string table that is being measured or, with a canvas, written.
pub struct Strings<'s, 'c> {
    pub size: u64,
    canvas: Option<&'s mut Canvas<'c>>,
}

impl<'s, 'c> Strings<'s, 'c> {
    pub fn new(canvas: Option<&'s mut Canvas<'c>>) -> Self {
        let mut strings = Strings { size: 0, canvas };
        strings.add("".into());
        strings
    }

    /// The offset is good if the table's size turns out to fit in 32 bits.
    pub fn add(&mut self, name: Name) -> u32 {
        let offset = self.size as u32;
        let pieces = [name.outer.text(), name.middle.text(), name.stem];
        self.size += pieces.iter().map(|piece| piece.len() as u64).sum::<u64>() + 1;
        if let Some(canvas) = &mut self.canvas {
            pieces.iter().filter(|piece| !piece.is_empty()).for_each(|piece| canvas.put(piece));
            canvas.put(&[0]);
        }
        offset
    }

    /// Adds each section's name, and gives its offset. `.text.f` is the end of `.rela.text.f`.
    pub fn add_section_names(&mut self, sections: &Sections) -> Table<SectionId, u32> {
        let mut offsets: Table<SectionId, u32> = vec![0; sections.all.len()].into();
        for (id, section) in sections.all.entries().rev().filter(|(id, _)| id.index() != 0) {
            if offsets[id] != 0 {
                continue;
            }
            offsets[id] = self.add(section.name);
            if let (Info::Section(target), SHT_REL | SHT_RELA) = (section.info, section.kind) {
                offsets[target] = offsets[id].wrapping_add(section.name.outer.text().len() as u32);
            }
        }
        offsets
    }

    /// Adds each symbol's name, and gives its offset in each plane.
    pub fn add_symbol_names(
        &mut self,
        linked: &Linked,
        sections: &Sections,
        symbols: &Symbols,
    ) -> Vec<EnumMap<Plane, u32>> {
        let mut names = vec![EnumMap::default(); symbols.entries.len()];
        for (at, entry) in symbols.entries.iter().enumerate() {
            let &Entry::Section { machine, mercury } = entry else { continue };
            let (name, twin) = (sections.all[machine].name.inner(), sections.all[mercury].name.inner());
            let is_renamed = name.middle == Prefix::Literals && linked.dialect.literal_banks_have_mercury_names;
            let name = if is_renamed { twin } else { name };
            let offset = self.add(name);
            names[at] =
                enum_map! { Plane::Mercury if machine != mercury && name != twin => self.add(twin), _ => offset };
            // A function's name is the end of its code section's.
            if let Info::Function(function, _) = sections.all[machine].info {
                let offset = offset.wrapping_add(name.middle.text().len() as u32);
                names[symbols.function_index(function) as usize] = enum_map! { _ => offset };
            }
        }
        let (numbers_tables, mut numbers) =
            (linked.dialect.table_symbols == TableSymbols::Numbered, TableNumbers::default());
        for (name, entry) in names.iter_mut().zip(&symbols.entries) {
            let offset = match *entry {
                Entry::Named(id) if numbers_tables && linked.program.symbol(id).is_literal() => {
                    let stem = numbers.stem(&linked.program, id);
                    self.add(Name { middle: Prefix::MercuryLiterals, ..Name::plain(&stem) })
                }
                Entry::Named(id) if name[Plane::Machine] == 0 => self.add(Name::plain(linked.program.symbol(id).name)),
                Entry::DynamicInstance(_) => self.add("externsharedinstance".into()),
                _ => continue,
            };
            *name = enum_map! { _ => offset };
        }
        names
    }
}

/// The indices of one module's literals, kept since its symbols come one after another.
#[derive(Default)]
struct TableNumbers(Option<ModuleId>, Vec<u32>);

impl TableNumbers {
    /// The function's name and the table's number in its module.
    fn stem(&mut self, program: &Program, id: SymbolId) -> Vec<u8> {
        let (site, symbols) = (program.symbols[id].site, &program.module_of(id).symbols);
        if self.0.replace(site.module) != Some(site.module) {
            self.1 = (0..).zip(symbols).filter(|(_, symbol)| symbol.is_literal()).map(|(index, _)| index).collect();
        }
        let number = self.1.partition_point(|&index| index <= site.index);
        [symbols[program.symbol(id).owner as usize].name, format!(".{number}").as_bytes()].concat()
    }
}
