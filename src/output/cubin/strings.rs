//! The two string tables. Their texts are never stored: a list of short keys gives the offsets, and later the bytes.

use super::section::{Name, Prefix};
use super::sections::Sections;
use crate::link::ids::{SectionId, SymbolId};
use crate::link::program::Program;
use crate::output::canvas::Canvas;

/// Where the last piece of a name is found.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stem {
    Symbol(SymbolId),
    Section(SectionId),
    /// An index into [`Strings::texts`].
    Text(u32),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub outer: Prefix,
    pub middle: Prefix,
    pub stem: Stem,
    /// Zeros after the name, where nvlink has written it over a longer one.
    pub padding: u8,
}

impl Key {
    pub fn plain(stem: Stem) -> Self {
        Key { outer: Prefix::None, middle: Prefix::None, stem, padding: 0 }
    }
}

#[derive(Default)]
pub struct Table {
    keys: Vec<Key>,
    /// An offset is good if this turns out to fit in 32 bits.
    pub size: u64,
}

impl Table {
    pub fn add(&mut self, key: Key, name: Name) -> u32 {
        self.keys.push(key);
        let offset = self.size as u32;
        self.size += name.len() as u64 + 1 + u64::from(key.padding);
        offset
    }
}

#[derive(Default)]
pub struct Strings<'a> {
    pub section_names: Table,
    pub symbol_names: Table,
    texts: Vec<std::borrow::Cow<'a, [u8]>>,
}

impl<'a> Strings<'a> {
    pub fn text(&mut self, text: impl Into<std::borrow::Cow<'a, [u8]>>) -> Key {
        self.texts.push(text.into());
        Key::plain(Stem::Text(self.texts.len() as u32 - 1))
    }

    fn name<'n>(texts: &'n [std::borrow::Cow<[u8]>], key: Key, program: &Program<'n>, sections: &Sections<'n>) -> Name<'n> {
        let stem = match key.stem {
            Stem::Symbol(id) => program.symbol(id).name,
            Stem::Section(id) => sections.all[id].name.stem,
            Stem::Text(index) => &texts[index as usize],
        };
        Name { outer: key.outer, middle: key.middle, stem }
    }

    pub fn length(&self, key: Key, program: &Program, sections: &Sections) -> usize {
        Self::name(&self.texts, key, program, sections).len()
    }

    pub fn add_section_name(&mut self, key: Key, program: &Program, sections: &Sections) -> u32 {
        self.section_names.add(key, Self::name(&self.texts, key, program, sections))
    }

    pub fn add_symbol_name(&mut self, key: Key, program: &Program, sections: &Sections) -> u32 {
        self.symbol_names.add(key, Self::name(&self.texts, key, program, sections))
    }

    pub fn write(&self, table: &Table, program: &Program, sections: &Sections, canvas: &mut Canvas) {
        for &key in &table.keys {
            let Name { outer, middle, stem } = Self::name(&self.texts, key, program, sections);
            [outer.text(), middle.text(), stem, &[0; 256][..=key.padding.into()]].into_iter().for_each(|piece| canvas.put(piece));
        }
    }
}
