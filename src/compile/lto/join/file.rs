//! Lays out the joined file: string and symbol tables, section headers and segments.

use std::borrow::Cow;

use object::elf::{PF_R, ProgramHeader64};
use object::{LittleEndian as LE, bytes_of, bytes_of_slice};

use super::Joiner;
use super::part::{Part, Section};
use crate::cubin::HasHeader;
use crate::cubin::elf::*;
use crate::cubin::file_layout::{FileLayout, Trailer, add_string, section_count, section_index};

/// The low bits of a code section's `sh_info`.
const SYMBOL_MASK: u32 = 0xff_ffff;

/// Gives each section its offset, or that of its `twin`. The segments are of the kind that `model` has.
fn lay_out(sections: &mut [Section], twin: impl Fn(usize) -> Option<usize>, model: &Part) -> Option<Trailer> {
    let mut file = FileLayout::default();
    for at in 1..sections.len() {
        let section @ Section { header, .. } = &sections[at];
        let area = file.area_of(section);
        let size = if section.has_bytes() || area.is_some() { section.size() } else { 0 };
        let shared = twin(at).and_then(|twin| Some(sections[..at].get(twin)?.header.sh_offset.get(LE)));
        let offset = shared.unwrap_or_else(|| file.place(area, size, header.sh_addralign.get(LE)));
        sections[at].header.sh_offset.set(LE, offset);
    }
    Some(file.finish(sections.len(), 8, Some(model.segments.first()?.p_flags.get(LE) == PF_R)))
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
            let entries = self.symbols.all.iter().map_while(|symbol| symbol.entries[plane]);
            for ((mut entry, home), &name) in entries.zip(&names) {
                let (short, long) = section_index(home);
                entry.st_name.set(LE, name[plane]);
                entry.st_shndx.set(LE, short);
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
        let &(part, section) = self.sections.all.get(at)?.first()?;
        (section.has_flag(SHF_ALLOC) && !section.is_loaded()).then_some(())?;
        let is_twin = |other: &Section| {
            other.is_loaded() && other.header.sh_offset == section.header.sh_offset && other.data == section.data
        };
        Some(self.sections.maps[part][self.parts[part].sections.iter().position(is_twin)?]? as usize)
    }

    pub fn write(&self) -> Option<Vec<u8>> {
        let (model, mut sections) = (self.parts.first()?, self.joined()?);
        let flags = |all: &[ProgramHeader64<LE>]| Vec::from_iter(all.iter().map(|segment| segment.p_flags));
        for part in self.parts {
            let is_alike = part.header.e_flags.get(LE).0 << 8 == model.header.e_flags.get(LE).0 << 8;
            let foreseen = lay_out(&mut part.sections.clone(), |_| None, model)?.segments;
            (is_alike && flags(&foreseen) == flags(part.segments)).then_some(())?;
        }
        self.write_symbols(&mut sections);
        let (mut sections, mut contents): (Vec<_>, Vec<_>) = sections.into_iter().unzip();
        let (mut header, mut names) = (*model.header, vec![0]);
        // The top byte is the index of a note.
        let mut e_flags = header.e_flags.get(LE).0.to_le_bytes();
        e_flags[3] = (*self.sections.maps[0].get(usize::from(e_flags[3]))?)?.try_into().ok()?;
        header.e_flags.set(LE, object::elf::FileFlags(u32::from_le_bytes(e_flags)));
        sections.iter_mut().for_each(|section| section.header.sh_name.set(LE, add_string(&mut names, section.name)));
        let names_at = header.e_shstrndx.get(LE).0 as usize;
        *contents.get_mut(names_at).filter(|_| sections[names_at].kind() == SHT_STRTAB)? = names.into();
        let stored = sections.iter_mut().zip(&contents).filter(|(section, _)| section.has_bytes());
        stored.for_each(|(section, contents)| section.header.sh_size.set(LE, contents.len() as u64));
        let Trailer { section_headers, segment_headers, segments } = lay_out(&mut sections, |at| self.twin(at), model)?;
        let (short_count, wide_count) = section_count(sections.len());
        sections[0].header.sh_size.set(LE, wide_count);
        header.e_shnum.set(LE, short_count);
        header.e_shoff.set(LE, section_headers);
        header.e_phoff.set(LE, segment_headers);
        header.e_phnum.set(LE, segments.len() as u16);
        let mut image = vec![0; section_headers as usize];
        let mut put = |at: u64, bytes: &[u8]| image[at as usize..][..bytes.len()].copy_from_slice(bytes);
        put(0, bytes_of(&header));
        let own = (0..sections.len()).filter(|&at| self.twin(at).is_none_or(|twin| twin >= at));
        own.for_each(|at| put(sections[at].header.sh_offset.get(LE), &contents[at]));
        image.extend(sections.iter().flat_map(|section| bytes_of(&section.header)).chain(bytes_of_slice(&segments)));
        Some(image)
    }
}
