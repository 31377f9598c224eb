//! Lays out the joined file: string and symbol tables, section headers and segments.

use std::borrow::Cow;

use object::elf::{PT_PHDR, ProgramHeader64, SectionHeader64, SymbolSection};
use object::{LittleEndian as LE, bytes_of, bytes_of_slice};

use super::Joiner;
use super::part::{Part, Section};
use crate::cubin::elf::*;

const READ: u32 = 4;
const READ_EXECUTE: u32 = 5;
const READ_WRITE: u32 = 6;
/// The low bits of a code section's `sh_info`.
const SYMBOL_MASK: u32 = 0xff_ffff;

fn is_loaded(section: &Section) -> bool {
    section.has_flag(SHF_ALLOC) && !section.has_flag(SHF_MERCURY)
}

pub fn is_writable(section: &Section) -> bool {
    is_loaded(section) && section.has_flag(SHF_WRITE)
}

/// The flags of a section's segment. Before sm_90 constants share the code's, as do the program headers.
fn access(section: &Section, of_headers: u32) -> Option<u32> {
    is_loaded(section).then(|| match (section.has_flag(SHF_WRITE), section.has_flag(SHF_EXECINSTR)) {
        (true, _) => READ_WRITE,
        (_, true) => READ_EXECUTE,
        _ => of_headers,
    })
}

/// The program headers of a file with these sections, like those of `model`.
fn segments(model: &Part, sections: &[Section], table_at: u64) -> Option<Vec<ProgramHeader64<LE>>> {
    let table = model.segments.first().filter(|first| first.p_type.get(LE) == PT_PHDR)?;
    let of_headers = Some(table.p_flags.get(LE).0).filter(|flags| [READ, READ_EXECUTE].contains(flags))?;
    let is_for_table = |segment: &ProgramHeader64<LE>| segment.p_offset == table.p_offset;
    let second_at = 1 + model.segments[1..].iter().position(is_for_table)?;
    let mut all = vec![*table];
    for run in sections.chunk_by(|one, other| access(one, of_headers) == access(other, of_headers)) {
        let Some(flags) = access(&run[0], of_headers) else { continue };
        let (start, mut stored, mut loaded) = (run[0].header.sh_offset.get(LE), 0, 0);
        for section @ Section { header, .. } in run {
            let offset = if section.has_bytes() {
                header.sh_offset.get(LE) - start
            } else {
                u64::next_multiple_of(loaded, header.sh_addralign.get(LE).max(1))
            };
            loaded = offset + header.sh_size.get(LE);
            stored = if section.has_bytes() { loaded } else { stored };
        }
        let mut segment = model.segments[second_at];
        segment.p_flags.set(LE, object::elf::ProgramFlags(flags));
        segment.p_offset.set(LE, start);
        segment.p_filesz.set(LE, stored);
        segment.p_memsz.set(LE, loaded);
        all.push(segment);
    }
    let second = if second_at == 1 { 1 } else { all.len() };
    all.insert(second, model.segments[second_at]);
    let size = size_of_val(all.as_slice()) as u64;
    for at in [0, second] {
        all[at].p_offset.set(LE, table_at);
        all[at].p_filesz.set(LE, size);
        all[at].p_memsz.set(LE, size);
    }
    Some(all)
}

fn add_string(table: &mut Vec<u8>, text: &[u8]) -> u32 {
    let at = if text.is_empty() { 0 } else { table.len() as u32 };
    table.extend(text.iter().chain(&[0]));
    at
}

impl<'b> Joiner<'_, 'b> {
    /// Each section's header with new indices, and its contents. The string and symbol tables are left empty.
    fn joined(&self) -> Option<Vec<(Section<'b>, Cow<'b, [u8]>)>> {
        let join = |sources: &Vec<super::Source<'_, 'b>>| {
            let (part, &(mut section)) = sources[0];
            let (map, info) = (&self.sections.maps[part], section.info() as u32);
            let info = match section.kind() {
                _ if section.is_symbol_table() => self.symbols.early_count as u32,
                _ if section.has_flag(SHF_EXECINSTR) || section.kind() == SHT_CAPSULE => {
                    info & !SYMBOL_MASK | self.symbols.maps[part].get((info & SYMBOL_MASK) as usize)?.0?
                }
                _ => (*map.get(section.info())?)?,
            };
            let is_table = section.is_symbol_table() || section.kind() == SHT_STRTAB;
            let contents = if is_table { Cow::default() } else { self.contents(sources)? };
            section.header.sh_link.set(LE, map[section.link()]?);
            section.header.sh_info.set(LE, info);
            Some((section, contents))
        };
        self.sections.all.iter().map(join).collect()
    }

    /// Fills the symbol tables and their strings, and adds the tables of wide section indices if they are needed.
    fn write_symbols(&self, sections: &mut Vec<(Section<'b>, Cow<'b, [u8]>)>) {
        let (mut strings, needs_wide_tables) = (vec![0], sections.len() >= SHN_LORESERVE as usize - 2);
        let mut names = Vec::new();
        for symbol in &self.symbols.all {
            let name = add_string(&mut strings, &symbol.name);
            names.push([name, symbol.twin_name.map_or(name, |twin_name| add_string(&mut strings, twin_name))]);
        }
        let planes = [(SHT_SYMTAB, &b".symtab_shndx"[..]), (SHT_MERCURY_SYMTAB, b".nv.merc.symtab_shndx")];
        for (plane, (kind, wide_name)) in planes.into_iter().enumerate() {
            let Some(at) = sections.iter().position(|(section, _)| section.kind() == kind) else { continue };
            let (mut table, mut wide) = (Vec::new(), Vec::new());
            for ((mut entry, home), &name) in
                self.symbols.all.iter().map_while(|symbol| symbol.entries[plane]).zip(&names)
            {
                let (short, long) = if home < SHN_LORESERVE { (home as u16, 0) } else { (SHN_XINDEX, home) };
                entry.st_name.set(LE, name[plane]);
                entry.st_shndx.set(LE, SymbolSection(short));
                table.extend_from_slice(bytes_of(&entry));
                wide.extend(long.to_le_bytes());
            }
            let mut section = Section { name: wide_name, ..sections[at].0 };
            (sections[section.link()].1, sections[at].1) = (strings.clone().into(), table.into());
            section.header.sh_type.set(LE, object::elf::SHT_SYMTAB_SHNDX);
            section.header.sh_link.set(LE, at as u32);
            section.header.sh_info.set(LE, 0);
            section.header.sh_entsize.set(LE, 4);
            sections.extend(needs_wide_tables.then(|| (section, wide.into())));
        }
    }

    /// The joined section whose place in the file a loaded Mercury section shares.
    fn twin(&self, at: usize) -> Option<usize> {
        let &(part, section) = self
            .sections
            .all
            .get(at)?
            .first()
            .filter(|(_, section)| section.has_flag(SHF_ALLOC) && !is_loaded(section))?;
        let is_twin = |other: &Section| {
            is_loaded(other) && other.header.sh_offset == section.header.sh_offset && other.data == section.data
        };
        Some(self.sections.maps[part][self.parts[part].sections.iter().position(is_twin)?]? as usize)
    }

    pub fn write(&self) -> Option<Vec<u8>> {
        let (model, mut sections) = (self.parts.first()?, self.joined()?);
        let flags =
            |segments: &[ProgramHeader64<LE>]| segments.iter().map(|segment| segment.p_flags).collect::<Vec<_>>();
        let is_foreseen = |part: &Part| {
            part.header.e_flags.get(LE).0 << 8 == model.header.e_flags.get(LE).0 << 8
                && segments(model, &part.sections, 0).is_some_and(|own| flags(&own) == flags(part.segments))
        };
        if !self.parts.iter().all(is_foreseen) {
            return None;
        }
        self.write_symbols(&mut sections);
        let (mut header, mut names) = (*model.header, vec![0]);
        // The top byte is the index of a note.
        let mut e_flags = header.e_flags.get(LE).0.to_le_bytes();
        e_flags[3] = (*self.sections.maps[0].get(usize::from(e_flags[3]))?)?.try_into().ok()?;
        header.e_flags.set(LE, object::elf::FileFlags(u32::from_le_bytes(e_flags)));
        sections
            .iter_mut()
            .for_each(|(section, _)| section.header.sh_name.set(LE, add_string(&mut names, section.name)));
        sections.get_mut(header.e_shstrndx.get(LE).0 as usize).filter(|(section, _)| section.kind() == SHT_STRTAB)?.1 =
            names.into();

        let mut image = vec![0; size_of_val(&header)];
        let mut placed: Vec<Section> = vec![sections[0].0];
        for (at, (mut section, contents)) in sections.into_iter().enumerate().skip(1) {
            let offset = self.twin(at).and_then(|twin| Some(placed.get(twin)?.header.sh_offset.get(LE)));
            if offset.is_none() && section.has_bytes() {
                image.resize(image.len().next_multiple_of(section.header.sh_addralign.get(LE).max(1) as usize), 0);
                section.header.sh_size.set(LE, contents.len() as u64);
            }
            section.header.sh_offset.set(LE, offset.unwrap_or(image.len() as u64));
            image.extend_from_slice(if offset.is_none() { &contents } else { &[] });
            placed.push(section);
        }
        let mut headers: Vec<SectionHeader64<LE>> = placed.iter().map(|section| section.header).collect();
        let count = headers.len() as u64;
        let is_wide = count >= SHN_LORESERVE.into();
        headers[0].sh_size.set(LE, if is_wide { count } else { 0 });
        header.e_shnum.set(LE, if is_wide { 0 } else { count as u16 });
        image.resize(image.len().next_multiple_of(8), 0);
        header.e_shoff.set(LE, image.len() as u64);
        image.extend_from_slice(bytes_of_slice(&headers));
        let segments = segments(model, &placed, image.len() as u64)?;
        header.e_phoff.set(LE, image.len() as u64);
        header.e_phnum.set(LE, segments.len() as u16);
        image.extend_from_slice(bytes_of_slice(&segments));
        image[..size_of_val(&header)].copy_from_slice(bytes_of(&header));
        Some(image)
    }
}
