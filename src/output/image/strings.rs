//! The two string tables. Each is walked twice and never stored: once for its offsets, and once to write it.

use super::section::{Info, Name};
use super::sections::Sections;
use super::symbols::{Entry, Symbols};
use crate::cubin::elf::{SHT_REL, SHT_RELA};
use crate::cubin::note::BASE_RELEASE;
use crate::link::ids::{Id, SectionId, Table};
use crate::link::program::Program;
use crate::output::canvas::Canvas;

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
    pub fn add_symbol_names(&mut self, program: &Program, sections: &Sections, symbols: &Symbols) -> Vec<[u32; 2]> {
        let mut names = vec![[0; 2]; symbols.entries.len()];
        for (at, entry) in symbols.entries.iter().enumerate() {
            let &Entry::Section([machine, mercury]) = entry else { continue };
            let (name, twin) = (sections.all[machine].name.inner(), sections.all[mercury].name.inner());
            // Later releases call a bank that the layout creates by its Mercury name in both tables.
            let name = if at >= symbols.first_created && program.release() > BASE_RELEASE { twin } else { name };
            let offset = self.add(name);
            names[at] = [offset, if machine == mercury || name == twin { offset } else { self.add(twin) }];
            // A function's name is the end of its code section's.
            if let Info::Function(function, _) = sections.all[machine].info {
                let offset = offset.wrapping_add(name.middle.text().len() as u32);
                names[symbols.function_index(function) as usize] = [offset; 2];
            }
        }
        for (name, entry) in names.iter_mut().zip(&symbols.entries) {
            match *entry {
                Entry::Named(id) if name[0] == 0 => *name = [self.add(Name::plain(program.symbol(id).name)); 2],
                Entry::DynamicInstance(_) => *name = [self.add("externsharedinstance".into()); 2],
                _ => {}
            }
        }
        names
    }
}
