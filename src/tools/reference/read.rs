//! Reads a linked cubin as [`Contents`]. It may be damaged in any way, and then gives `None`.

use std::ops::Range;

use foldhash::HashMap;
use object::LittleEndian as LE;
use object::elf::{FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};

use super::debug_tables;
use super::facts::{
    Attribute, Contents, Fact, Info, Relocation, SectionBytes, SectionName, Statement, SymbolName, Text,
};
use crate::formats::cubin::attribute::{self, Form, Refers};
use crate::formats::cubin::elf::*;
use crate::formats::cubin::note::{self, TOOL_NOTE_NAME};
use crate::formats::cubin::{HasHeader, relocation, string_at, u32_at, u64_at, words};

/// The names that `nvlink -r` can leave without their function's.
const NAMELESS_BANKS: [&[u8]; 2] = [b".nv.constant2.", b".rela.nv.constant2."];
/// The lists of the call graph whose entries end with a signature.
const LISTS_OF_SIGNATURES: [i32; 2] = [LIST_OF_ADDRESSES_TAKEN, LIST_OF_INDIRECT_CALLS];
/// The parts of the ELF header that are compared: from the magic number to the entry point, and the flags.
const HEADER_START: Range<usize> = 0..32;
const HEADER_FLAGS: Range<usize> = 48..52;

/// A symbol as its table has it.
struct RawSymbol<'c> {
    name: Text<'c>,
    section: u32,
    entry: &'c Sym64<LE>,
}

/// A relocation, with the index of the section that lists it.
struct Listed<'c> {
    table: usize,
    entry: Relocation<'c>,
}

struct Reader<'c> {
    cubin: &'c [u8],
    headers: &'c [SectionHeader64<LE>],
    data: Vec<&'c [u8]>,
    raw_symbols: HashMap<usize, Vec<RawSymbol<'c>>>,
    sections: Vec<SectionName<'c>>,
    symbols: HashMap<usize, Vec<SymbolName<'c>>>,
    contents: Contents<'c>,
}

pub fn contents(cubin: &[u8]) -> Option<Contents<'_>> {
    let file = FileHeader64::<LE>::parse(cubin).ok()?;
    let headers = file.section_headers(LE, cubin).ok()?;
    let data_of = |header: &SectionHeader64<LE>| {
        let has_bytes = header.has_bytes() && header.kind() != SHT_NULL;
        if has_bytes { header.data(LE, cubin).ok() } else { Some(&[][..]) }
    };
    let mut reader = Reader {
        cubin,
        headers,
        data: headers.iter().map(data_of).collect::<Option<_>>()?,
        raw_symbols: HashMap::default(),
        sections: Vec::new(),
        symbols: HashMap::default(),
        contents: Contents::default(),
    };
    reader.read_symbols()?;
    reader.name_sections(file.shstrndx(LE, cubin).ok()? as usize)?;
    reader.name_symbols();
    reader.state_file(file)?;
    reader.state_sections()?;
    Some(reader.contents)
}

/// The entries of a tool note, without the first, which is that of the tool that wrote the file.
fn later_notes(mut notes: &[u8]) -> Option<Vec<&[u8]>> {
    let mut entries = Vec::new();
    while !notes.is_empty() {
        entries.push(note::take_entry(&mut notes)?);
    }
    Some(entries.get(1..)?.to_vec())
}

impl<'c> Reader<'c> {
    /// Adds a fact about `section`.
    fn state(&mut self, section: SectionName<'c>, statement: Statement<'c>) {
        self.contents.facts.push(Fact { section, statement });
    }

    /// Reads each symbol table into `raw_symbols`, with the wide section indices looked up.
    fn read_symbols(&mut self) -> Option<()> {
        for (at, header) in self.headers.iter().enumerate().filter(|(_, header)| header.is_symbol_table()) {
            let strings = *self.data.get(header.linked_section())?;
            let wide =
                self.headers.iter().position(|other| other.kind() == SHT_SYMTAB_SHNDX && other.linked_section() == at);
            let mut symbols = Vec::new();
            for (number, entry) in header.data_as_array::<Sym64<LE>, _>(LE, self.cubin).ok()?.iter().enumerate() {
                let section = match entry.st_shndx.get(LE).0 {
                    SHN_XINDEX => u32_at(self.data[wide?], 4 * number)?,
                    short => short.into(),
                };
                symbols.push(RawSymbol { name: string_at(strings, entry.st_name.get(LE))?, section, entry });
            }
            self.raw_symbols.insert(at, symbols);
        }
        Some(())
    }

    fn is_code(&self, at: usize) -> bool {
        self.headers[at].has_flag(SHF_EXECINSTR) || self.headers[at].kind() == SHT_CAPSULE
    }

    /// The section that this one's `sh_info` names.
    fn parent(&self, at: usize) -> Option<usize> {
        let header = &self.headers[at];
        let names_one = header.has_flag(SHF_INFO_LINK) || matches!(header.kind(), SHT_REL | SHT_RELA | SHT_INFO);
        let parent = header.info();
        if names_one && !self.is_code(at) && parent < self.headers.len() { Some(parent) } else { None }
    }

    /// The code section of the function that a section belongs to. It is at most two parents up, as from a bank's
    /// relocations by way of the bank.
    fn code_of(&self, at: usize) -> Option<usize> {
        std::iter::successors(Some(at), |&at| self.parent(at)).take(3).find(|&at| self.is_code(at))
    }

    /// The index of the symbol of the function whose code is the section `code`.
    fn function_index(&self, code: usize) -> usize {
        self.headers[code].info() % (1 << FUNCTION_SYMBOL_BITS)
    }

    fn function_name(&self, code: usize) -> Option<Text<'c>> {
        let symbols = self.raw_symbols.get(&self.headers[code].linked_section())?;
        Some(symbols.get(self.function_index(code))?.name)
    }

    /// Gives each section a name that does not depend on its index. `names` is the section that has their texts.
    fn name_sections(&mut self, names: usize) -> Option<()> {
        let mut counts = HashMap::<Text, u32>::default();
        for (at, header) in self.headers.iter().enumerate() {
            let text = string_at(self.data.get(names)?, header.sh_name.get(LE))?;
            let count = counts.entry(text).or_default();
            let owner = match self.code_of(at) {
                Some(code) => Some(self.function_name(code)?),
                None => None,
            };
            let is_mercury = header.has_flag(SHF_MERCURY);
            self.sections.push(SectionName { text, namesakes: *count, kind: header.kind(), is_mercury, owner });
            *count += 1;
        }
        // A function's sections are told from those of its namesakes by the count of its code.
        for at in 0..self.sections.len() {
            let Some(code) = self.code_of(at) else { continue };
            self.sections[at].namesakes = self.sections[code].namesakes;
            self.drop_function_from_bank_name(at);
        }
        Some(())
    }

    /// Cuts the name of a bank of literals down to the stem that `nvlink -r` can leave, if the rest is its owner's
    /// name, and notes if it was only that stem already.
    fn drop_function_from_bank_name(&mut self, at: usize) {
        let section = &mut self.sections[at];
        let Some(&stem) = NAMELESS_BANKS.iter().find(|stem| section.text.starts_with(stem)) else { return };
        let function = &section.text[stem.len()..];
        self.contents.has_nameless_banks |= function.is_empty();
        if function.is_empty() || Some(function) == section.owner {
            section.text = stem;
        }
    }

    /// Gives each symbol a name that does not depend on its index. Namesakes are counted in the order of their values.
    fn name_symbols(&mut self) {
        for (&table, raw) in &self.raw_symbols {
            let mut names = vec![SymbolName::default(); raw.len()];
            let mut counts = HashMap::<(Text, u32), u32>::default();
            let mut order = Vec::from_iter(0..raw.len());
            order.sort_by_key(|&at| raw[at].entry.st_value.get(LE));
            for at in order {
                let RawSymbol { name, section, entry } = raw[at];
                let home = self.sections.get(section as usize).copied().unwrap_or_default();
                let is_named_as_bank = NAMELESS_BANKS.contains(&home.text) && entry.st_info.0 == STT_SECTION;
                let text = if is_named_as_bank { home.text } else { name };
                let count = counts.entry((text, section)).or_default();
                names[at] =
                    SymbolName { text, home, namesakes: *count, info: entry.st_info.0, other: entry.st_other.0 };
                *count += 1;
            }
            self.symbols.insert(table, names);
        }
    }

    /// A symbol of the table that a section links to.
    fn symbol(&self, section: usize, index: u32) -> Option<SymbolName<'c>> {
        self.symbols.get(&self.headers[section].linked_section())?.get(index as usize).copied()
    }

    /// States the ELF header and the segments.
    fn state_file(&mut self, file: &FileHeader64<LE>) -> Option<()> {
        let header = [self.cubin.get(HEADER_START)?, self.cubin.get(HEADER_FLAGS)?].concat();
        self.state(SectionName::default(), Statement::FileHeader(header));
        for segment in file.program_headers(LE, self.cubin).ok()? {
            self.state_segment(segment, file.e_phoff(LE))?;
        }
        Some(())
    }

    /// States which sections a segment loads, and then its own header, with whether it has room for them.
    fn state_segment(&mut self, segment: &ProgramHeader64<LE>, program_headers_at: u64) -> Option<()> {
        let (start, stored) = segment.file_range(LE);
        let end = start.checked_add(stored)?;
        let flags = segment.p_flags(LE).0;
        let is_of_headers = start == program_headers_at;
        // The segment needs memory for its bytes in the file, and for its sections that have none there.
        let mut needed = stored;
        for (at, header) in self.headers.iter().enumerate() {
            let offset = header.sh_offset(LE);
            let is_inside = if header.has_bytes() {
                start <= offset && offset.checked_add(header.size())? <= end
            } else {
                (start..=end).contains(&offset) && segment.p_memsz(LE) > stored
            };
            let takes_memory = header.has_flag(SHF_ALLOC) && header.size() > 0;
            if is_inside && takes_memory && !is_of_headers {
                self.state(self.sections[at], Statement::Loaded(flags));
                if !header.has_bytes() && !header.has_flag(SHF_MERCURY) {
                    needed = needed.checked_add(header.size())?;
                }
            }
        }
        let has_room = needed <= segment.p_memsz(LE) && end <= self.cubin.len() as u64;
        let (kind, address, align) = (segment.p_type(LE).0, segment.p_vaddr(LE), segment.p_align(LE));
        self.state(SectionName::default(), Statement::Segment { kind, flags, address, align, has_room });
        Some(())
    }

    /// The relocations, by the index of the section that they apply to.
    fn relocations_by_section(&self) -> Option<HashMap<usize, Vec<Listed<'c>>>> {
        let mut relocations = HashMap::<usize, Vec<Listed>>::default();
        for at in (1..self.headers.len()).filter(|&at| self.sections[at].is_relocations()) {
            let entries = self.relocations(at)?.into_iter().map(|entry| Listed { table: at, entry });
            relocations.entry(self.headers[at].info()).or_default().extend(entries);
        }
        Some(relocations)
    }

    /// States each section's header, its contents and its relocations.
    fn state_sections(&mut self) -> Option<()> {
        let mut relocations = self.relocations_by_section()?;
        for at in 0..self.headers.len() {
            let mut own = relocations.remove(&at).unwrap_or_default();
            if at > 0 && self.sections[at].kind != SHT_SYMTAB_SHNDX {
                self.state_header(at)?;
                self.state_debug_entries_or_contents(at, &mut own)?;
            }
            for Listed { table, entry } in own {
                self.state(self.sections[table], Statement::Relocation(entry));
            }
        }
        // Any that are left apply to no section.
        if relocations.is_empty() { Some(()) } else { None }
    }

    /// States a debug table entry by entry, and any other section as a whole. The entries take the relocations that
    /// are yet to be applied out of `relocations`.
    fn state_debug_entries_or_contents(&mut self, at: usize, relocations: &mut Vec<Listed<'c>>) -> Option<()> {
        let section = self.sections[at];
        let is_applied = |listed: &Listed| self.sections[listed.table].is_applied_relocations();
        let pending = relocations.iter().filter(|listed| !is_applied(listed)).map(|listed| listed.entry);
        let Some(entries) = debug_tables::entries(section, self.data[at], pending.collect()) else {
            return self.state_contents(at);
        };
        relocations.retain(is_applied);
        for entry in entries {
            self.state(section, Statement::Debug(entry));
        }
        Some(())
    }

    /// States a section's header and its alignment, and for code its count of registers.
    fn state_header(&mut self, at: usize) -> Option<()> {
        let (header, section) = (&self.headers[at], self.sections[at]);
        let info = if self.is_code(at) {
            self.state(section, Statement::Registers(header.info() as u32 >> FUNCTION_SYMBOL_BITS));
            Info::Function(self.symbol(at, self.function_index(at) as u32)?)
        } else if header.is_symbol_table() {
            // It counts the local symbols, which depends on their order. So only whether it is in range is stated.
            Info::Number(u32::from(header.info() <= self.raw_symbols[&at].len()))
        } else {
            self.parent(at).map_or(Info::Number(header.info() as u32), |parent| Info::Section(self.sections[parent]))
        };
        let (flags, address, entry_size) = (header.sh_flags(LE).0, header.sh_addr(LE), header.sh_entsize(LE));
        let link = self.sections.get(header.linked_section())?.text;
        self.state(section, Statement::Header { flags, address, entry_size, link, info });
        self.state(section, Statement::Align(header.sh_addralign(LE)));
        Some(())
    }

    /// States what a section holds: a table entry by entry, and anything else as a size and bytes. Strings and
    /// relocations are left out, since they are stated with what they belong to.
    fn state_contents(&mut self, at: usize) -> Option<()> {
        let section = self.sections[at];
        let mut data = self.data[at];
        let statements = match section.kind {
            SHT_STRTAB => Vec::new(),
            _ if section.is_relocations() => Vec::new(),
            SHT_SYMTAB | SHT_MERCURY_SYMTAB => self.definitions(at),
            SHT_INFO | SHT_MERCURY_INFO | SHT_COMPAT => self.attributes(at)?,
            SHT_CALLGRAPH | SHT_MERCURY_CALLGRAPH => self.calls(at, 0)?,
            SHT_PROTOTYPE | SHT_MERCURY_PROTOTYPE => self.calls(at, LIST_OF_ADDRESSES_TAKEN)?,
            _ if section.text == TOOL_NOTE_NAME.as_bytes() => {
                later_notes(data)?.into_iter().map(Statement::Note).collect()
            }
            _ => {
                let mut statements = vec![Statement::Size(self.headers[at].size())];
                // A capsule starts with the index of its code.
                if section.kind == SHT_CAPSULE {
                    statements.push(Statement::Describes(*self.sections.get(u32_at(data, 0)? as usize)?));
                }
                if !self.headers[at].has_bytes() {
                    data = &[];
                }
                self.contents.bytes.push(SectionBytes { section, bytes: data });
                statements
            }
        };
        for statement in statements {
            self.state(section, statement);
        }
        Some(())
    }

    /// A statement for each symbol of a table.
    fn definitions(&self, table: usize) -> Vec<Statement<'c>> {
        let state = |(raw, &symbol): (&RawSymbol, _)| Statement::Symbol {
            symbol,
            special_index: if raw.section as usize >= self.sections.len() { raw.section } else { 0 },
            value: raw.entry.st_value.get(LE),
            size: raw.entry.st_size.get(LE),
        };
        self.raw_symbols[&table].iter().zip(&self.symbols[&table]).map(state).collect()
    }

    /// Decodes a section of relocations, with names in place of its symbols' indices.
    fn relocations(&self, table: usize) -> Option<Vec<Relocation<'c>>> {
        let entries = self.data[table].chunks(relocation::entry_size(self.headers[table].kind()));
        let read = |entry: &[u8]| {
            let (offset, kind, symbol_index) = (u64_at(entry, 0)?, u32_at(entry, 8)?, u32_at(entry, 12)?);
            let addend = if self.headers[table].kind() == SHT_REL { None } else { Some(u64_at(entry, 16)? as i64) };
            Some(Relocation { offset, kind, symbol: self.symbol(table, symbol_index)?, addend })
        };
        entries.map(read).collect()
    }

    /// A statement for each attribute of a section, with names in place of its symbols' indices.
    fn attributes(&self, at: usize) -> Option<Vec<Statement<'c>>> {
        // This only checks that the records are well formed.
        attribute::visit(self.data[at], |_| Ok(())).ok()?;
        let mut statements = Vec::new();
        for found in attribute::records(self.data[at]) {
            let (code, form) = (found.code, found.form as u8);
            let mut values = Vec::from_iter(words(found.payload));
            let (_, odd_bytes) = found.payload.as_chunks::<4>();
            values.extend(odd_bytes.iter().map(|&byte| u32::from(byte)));
            let row = if self.headers[at].kind() == SHT_COMPAT { None } else { attribute::row(code) };
            // The attribute's row says how many of its first words are indices of symbols.
            let symbol_count = match row.map(|row| row.refers) {
                Some(Refers::EveryWord) => values.len(),
                Some(Refers::FirstWord) => values.len().min(1),
                _ => 0,
            };
            let mut symbols =
                values.drain(..symbol_count).map(|index| self.symbol(at, index)).collect::<Option<Vec<_>>>()?;
            symbols.sort_by_key(|symbol| symbol.text);
            if found.form != Form::Sized {
                values.push(found.short.into());
            }
            statements.push(Statement::Attribute(Attribute { code, form, symbols, values }));
        }
        Some(statements)
    }

    /// A statement for each entry of a call graph or a table of prototypes. The first entries belong to `list`, and an
    /// entry `(0, -n)` opens the list `-n`.
    fn calls(&self, at: usize, mut list: i32) -> Option<Vec<Statement<'c>>> {
        let symbol_table = self.headers.get(self.headers[at].linked_section())?;
        let strings = *self.data.get(symbol_table.linked_section())?;
        let mut statements = Vec::new();
        for entry in self.data[at].chunks(8) {
            let (first, second) = (u32_at(entry, 0)?, u32_at(entry, 4)?);
            let (mut to, mut signature) = (SymbolName::default(), Text::default());
            if first == 0 && (second as i32) < 0 {
                list = second as i32;
            } else if LISTS_OF_SIGNATURES.contains(&list) {
                signature = string_at(strings, second)?;
            } else {
                to = self.symbol(at, second)?;
            }
            let from = if first == 0 { SymbolName::default() } else { self.symbol(at, first)? };
            statements.push(Statement::Call { list, from, to, signature });
        }
        Some(statements)
    }
}
