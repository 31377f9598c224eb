//! The two string tables, and the offset in them of each section's and each symbol's name.

use enum_map::EnumMap;
use foldhash::HashMap;

use super::table::{Key, Speller, Stem, StringTable};
use crate::formats::cubin::Plane;
use crate::linking::dialect::TableSymbols;
use crate::linking::link::Linked;
use crate::linking::link::ids::{Id, ModuleId, SectionId, SymbolId, Table};
use crate::linking::output::cubin::section::Prefix;
use crate::linking::output::cubin::sections::Sections;
use crate::linking::output::cubin::symbols::Symbols;

pub struct Names<'l, 'a> {
    linked: &'l Linked<'a>,
    pub speller: Speller<'l, 'a>,
    pub section_table: StringTable,
    pub symbol_table: StringTable,
    /// Every section, in the order in which those of one rank follow each other.
    pub order: Vec<SectionId>,
    pub of_sections: Table<SectionId, u32>,
    /// By the index of the symbol.
    pub of_symbols: Vec<EnumMap<Plane, u32>>,
    signatures: HashMap<&'a [u8], u32>,
    /// The indices of one module's literals, kept since its symbols come one after another.
    literals: Vec<u32>,
    module_of_literals: Option<ModuleId>,
}

impl<'l, 'a> Names<'l, 'a> {
    /// Tables that hold only the empty name, with only the null section in the order.
    pub(super) fn new(speller: Speller<'l, 'a>, sections: &Sections, symbols: &Symbols<'l, 'a>) -> Self {
        let mut names = Names {
            linked: symbols.linked,
            speller,
            section_table: StringTable::default(),
            symbol_table: StringTable::default(),
            order: vec![SectionId::new(0)],
            of_sections: vec![0; sections.all.len()].into(),
            of_symbols: vec![EnumMap::default(); symbols.entries.len()],
            signatures: HashMap::default(),
            literals: Vec::new(),
            module_of_literals: None,
        };
        let empty = names.speller.text(&b""[..]);
        for table in [&mut names.section_table, &mut names.symbol_table] {
            table.append(empty, &names.speller, sections);
        }
        names
    }

    /// The key that spells a section's name: its prefixes, and then its function's name or else its own stem.
    pub(super) fn key_of_section(&self, sections: &Sections, id: SectionId) -> Key {
        let name = sections.all[id].name;
        let function = sections.function_of(id);
        let stem = function.map_or(Stem::Section(id), |node| Stem::Symbol(self.linked.program.nodes[node].symbol));
        Key { outer: name.outer, middle: name.middle, ..Key::plain(stem) }
    }

    /// The key of a symbol's name. Some releases name a jump table after its function and its number in its module.
    pub(super) fn key_of_symbol(&mut self, id: SymbolId) -> Key {
        let Linked { dialect, program, .. } = self.linked;
        if dialect.table_symbols != TableSymbols::Numbered || !program.symbol(id).is_literal() {
            return Key::plain(Stem::Symbol(id));
        }
        let site = program.symbols[id].site;
        let symbols = &program.module_of(id).symbols;
        if self.module_of_literals != Some(site.module) {
            self.module_of_literals = Some(site.module);
            self.literals =
                (0..).zip(symbols).filter(|(_, symbol)| symbol.is_literal()).map(|(index, _)| index).collect();
        }
        // Its place among its module's literals, counted from 1.
        let number = format!(".{}", self.literals.partition_point(|&index| index <= site.index));
        let stem = [symbols[program.symbol(id).owner as usize].name, number.as_bytes()].concat();
        Key { middle: Prefix::MercuryLiterals, ..self.speller.text(stem) }
    }

    /// Adds a name to the symbols' names, unless a namesake has, and gives its offset.
    pub(super) fn add_symbol_name(&mut self, key: Key, sections: &Sections) -> u32 {
        self.symbol_table.add(key, &self.speller, sections)
    }

    /// The offset of a signature, or of a name that belongs to no input's symbol. It is added if it is new.
    pub fn intern(&mut self, text: &'a [u8], sections: &Sections) -> u32 {
        *self.signatures.entry(text).or_insert_with(|| {
            let key = self.speller.text(text);
            self.symbol_table.append(key, &self.speller, sections)
        })
    }
}
