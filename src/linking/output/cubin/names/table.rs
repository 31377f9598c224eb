//! A string table whose text is never stored: a list of short keys gives the offsets, and later the bytes.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::linking::link::ids::{SectionId, SymbolId};
use crate::linking::link::program::Program;
use crate::linking::output::canvas::Canvas;
use crate::linking::output::cubin::section::{Name, Prefix};
use crate::linking::output::cubin::sections::Sections;

/// Where the last piece of a name is found.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stem {
    Symbol(SymbolId),
    Section(SectionId),
    Text(u32),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub outer: Prefix,
    pub middle: Prefix,
    pub stem: Stem,
    /// Zeros that follow the name.
    pub padding: u8,
}

impl Key {
    pub fn plain(stem: Stem) -> Self {
        Key { outer: Prefix::None, middle: Prefix::None, stem, padding: 0 }
    }
}

/// Turns keys into names.
pub struct Speller<'l, 'a> {
    program: &'l Program<'a>,
    texts: Vec<Cow<'a, [u8]>>,
    /// For each symbol that shares its name with another, the first of that name. Only local symbols bring that about.
    namesakes: HashMap<SymbolId, SymbolId>,
}

impl<'l, 'a> Speller<'l, 'a> {
    /// Makes a speller. For each name that a local symbol shares with any other symbol, it maps all the symbols of that
    /// name to the first local one.
    pub fn new(program: &'l Program<'a>) -> Self {
        let named = program
            .symbols
            .entries()
            .map(|(id, each)| (id, &each.symbol))
            .filter(|(_, symbol)| !symbol.name.is_empty());
        let mut first = HashMap::default();
        let mut namesakes = HashMap::default();
        for (id, symbol) in named.clone().filter(|(_, symbol)| symbol.is_local()) {
            let earlier = *first.entry(symbol.name).or_insert(id);
            if earlier != id {
                namesakes.extend([(id, earlier), (earlier, earlier)]);
            }
        }
        for (id, symbol) in named.filter(|(_, symbol)| !symbol.is_local()) {
            if let Some(&earlier) = first.get(symbol.name) {
                namesakes.extend([(id, earlier), (earlier, earlier)]);
            }
        }
        Speller { program, texts: Vec::new(), namesakes }
    }

    /// Stores a name that no symbol or section has, and gives its key.
    pub fn text(&mut self, text: impl Into<Cow<'a, [u8]>>) -> Key {
        self.texts.push(text.into());
        Key::plain(Stem::Text(self.texts.len() as u32 - 1))
    }

    /// The name that `key` stands for, without its padding.
    pub fn name<'n>(&'n self, key: Key, sections: &Sections<'n>) -> Name<'n> {
        let stem = match key.stem {
            Stem::Symbol(id) => self.program.symbol(id).name,
            Stem::Section(id) => sections.all[id].name.stem,
            Stem::Text(index) => &self.texts[index as usize],
        };
        Name { outer: key.outer, middle: key.middle, stem }
    }
}

#[derive(Default)]
pub struct StringTable {
    keys: Vec<Key>,
    /// The offsets of the names that several symbols have.
    shared: HashMap<Key, u32>,
    /// An offset is good if this turns out to fit in 32 bits.
    pub size: u64,
    /// The room after it that stays unused.
    pub gap: u64,
}

impl StringTable {
    /// Adds a name at the end, and gives its offset.
    pub fn append(&mut self, key: Key, speller: &Speller, sections: &Sections) -> u32 {
        self.keys.push(key);
        let offset = self.size as u32;
        self.size += speller.name(key, sections).len() as u64 + 1 + u64::from(key.padding);
        offset
    }

    /// Gives the offset of a name. It is appended, unless a symbol of the same name has added it already.
    pub fn add(&mut self, key: Key, speller: &Speller, sections: &Sections) -> u32 {
        let first = if let Stem::Symbol(id) = key.stem { speller.namesakes.get(&id) } else { None };
        let Some(key) = first.map(|&first| Key { stem: Stem::Symbol(first), ..key }) else {
            return self.append(key, speller, sections);
        };
        if let Some(&offset) = self.shared.get(&key) {
            return offset;
        }
        let offset = self.append(key, speller, sections);
        self.shared.insert(key, offset);
        offset
    }

    /// Writes each name, with its NUL and its padding.
    pub fn write(&self, speller: &Speller, sections: &Sections, canvas: &mut Canvas) {
        for &key in &self.keys {
            let Name { outer, middle, stem } = speller.name(key, sections);
            // The last piece is the NUL, and `padding` more zeros.
            for piece in [outer.text(), middle.text(), stem, &[0; 256][..=key.padding.into()]] {
                canvas.put(piece);
            }
        }
    }
}
