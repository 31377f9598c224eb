//! One batch's cubin, as ptxas wrote it.

use std::collections::BTreeMap;

use colosseum::unsync::Arena;
use foldhash::HashMap;
use object::LittleEndian as LE;
use object::elf::{FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::read::elf::FileHeader;

use super::lines::PTX_TEXT;
use crate::compile::lto::batches::ANCHOR;
use crate::cubin::elf::*;
use crate::cubin::{HasHeader, relocation, slice_at, string_at, u64_at};
use crate::ptx::Aliases;

/// A kernel's place in ptxas's order, for what belongs to one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    Program,
    Kernel(usize),
    Anchor,
    /// A batch's own variables and padding, which give way to the trunk's.
    Batch,
}

/// The ends of the names of the sections that hold variables, in both planes.
const GLOBALS: [&[u8]; 2] = [b".nv.global", b".nv.global.init"];
const CONSTANTS: [&[u8]; 2] = [b".nv.constant3", b".nv.constant.user"];
const SLOTS: [&[u8]; 2] = [b".nv.constant4", b".nv.constant.pic"];

fn ends_in(name: &[u8], ends: [&[u8]; 2]) -> bool {
    ends.iter().any(|end| name.ends_with(end))
}

#[derive(Clone, Copy)]
pub struct Section<'b> {
    pub header: SectionHeader64<LE>,
    pub name: &'b [u8],
    /// Its name without its kernel's.
    pub stem: &'b [u8],
    pub owner: Owner,
    pub data: &'b [u8],
}

impl HasHeader for Section<'_> {
    fn header(&self) -> &SectionHeader64<LE> {
        &self.header
    }
}

impl<'b> Section<'b> {
    pub fn entries(&self) -> std::slice::ChunksExact<'b, u8> {
        self.data.chunks_exact(relocation::entry_size(self.kind()))
    }

    pub fn holds_constants(&self) -> bool {
        ends_in(self.name, CONSTANTS)
    }

    pub fn fills_slots(&self) -> bool {
        self.is_relocations() && ends_in(self.name, SLOTS)
    }
}

pub struct Part<'b> {
    pub header: &'b FileHeader64<LE>,
    pub segments: &'b [ProgramHeader64<LE>],
    pub sections: Vec<Section<'b>>,
    /// How many lines its text of PTX has.
    pub ptx_lines: usize,
    real_names: RealNames<'b>,
}

/// Puts the real names back into a text.
#[derive(Clone, Copy)]
pub struct RealNames<'b>(pub &'b Aliases<'b>, pub &'b Arena<Vec<u8>>);

impl<'b> RealNames<'b> {
    fn of(self, text: &'b [u8]) -> &'b [u8] {
        self.0.restore(text).map_or(text, |restored| self.1.alloc(restored))
    }
}

/// Each kernel's place in ptxas's order.
pub type Ranks<'k> = HashMap<&'k [u8], usize>;
type SymbolTable<'p, 'b> = (&'p Section<'b>, &'b [Sym64<LE>]);

impl<'b> Part<'b> {
    pub fn parse(image: &'b [u8], real_names: RealNames<'b>, is_trunk: bool, ranks: &Ranks) -> Option<Self> {
        let header = FileHeader64::<LE>::parse(image).ok()?;
        let headers = header.section_headers(LE, image).ok().filter(|all| all.len() < SHN_LORESERVE as usize)?;
        let bytes = |header: &SectionHeader64<LE>| slice_at(image, header.sh_offset.get(LE), header.sh_size.get(LE));
        let names = bytes(headers.get(header.shstrndx(LE, image).ok()? as usize)?)?;
        let section = |&header: &SectionHeader64<LE>| {
            let name = real_names.of(string_at(names, header.sh_name.get(LE))?);
            let (stem, last) = name.split_at(memchr::memrchr(b'.', name).map_or(0, |dot| dot + 1));
            let has_kernel = header.sh_info.get(LE) != 0 && stem.len() > 1 && !name.ends_with(b".nv.info");
            let holds_variables = [GLOBALS, CONSTANTS, SLOTS].into_iter().any(|ends| ends_in(name, ends));
            let (stem, owner) = match ranks.get(last).filter(|_| has_kernel) {
                _ if last.starts_with(ANCHOR.as_bytes()) => (stem, Owner::Anchor),
                Some(&rank) => (stem, Owner::Kernel(rank)),
                None if !is_trunk && holds_variables => (name, Owner::Batch),
                None => (name, Owner::Program),
            };
            let data = if header.has_bytes() { bytes(&header)? } else { &[] };
            let data = if name.ends_with(&PTX_TEXT[1..]) { real_names.of(data) } else { data };
            // A function with code of its own would be in several parts.
            let is_stray = header.has_flag(SHF_EXECINSTR) && owner == Owner::Program;
            (!is_stray).then_some(Section { header, name, stem, owner, data })
        };
        let sections: Vec<Section> = headers.iter().map(section).collect::<Option<_>>()?;
        let is_linked = sections.iter().all(|section| section.link() < sections.len());
        let text = sections.iter().find(|section| section.name == PTX_TEXT);
        let ptx_lines = text.map_or(0, |text| memchr::memchr_iter(0, text.data).count());
        let segments = header.program_headers(LE, image).ok()?;
        is_linked.then_some(Part { header, segments, sections, ptx_lines, real_names })
    }

    pub fn named(&self, name: &[u8]) -> Option<&Section<'b>> {
        self.sections.iter().find(|section| section.name == name)
    }

    pub fn name_of(&self, table: &Section, symbol: &Sym64<LE>) -> Option<&'b [u8]> {
        string_at(self.sections[table.link()].data, symbol.st_name.get(LE)).map(|name| self.real_names.of(name))
    }

    /// By their offsets.
    pub fn relocations_of(&self, section: &Section) -> Option<BTreeMap<usize, &'b [u8]>> {
        let is_for_it =
            |table: &&Section| self.sections.get(table.info()).is_some_and(|target| target.name == section.name);
        let table = self.sections.iter().filter(|table| table.is_relocations()).find(is_for_it)?;
        table.entries().map(|entry| Some((u64_at(entry, 0)? as usize, entry))).collect()
    }

    /// The machine code's table, and Mercury's, which is empty if there is none.
    pub fn symbol_tables(&self) -> Option<[SymbolTable<'_, 'b>; 2]> {
        let table = |kind| {
            let section = self.sections.iter().find(|section| section.kind() == kind)?;
            Some((section, object::slice_from_all_bytes(section.data).ok()?))
        };
        let machine = table(SHT_SYMTAB)?;
        Some([machine, table(SHT_MERCURY_SYMTAB).unwrap_or((machine.0, &[]))])
    }
}
