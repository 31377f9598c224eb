//! One batch's cubin, as ptxas wrote it.

use foldhash::HashMap;
use object::LittleEndian as LE;
use object::elf::{FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::read::elf::FileHeader;

use crate::compile::lto::batches::ANCHOR;
use crate::cubin::elf::*;
use crate::cubin::{slice_at, string_at};

/// A kernel's place in ptxas's order, for what belongs to one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    Program,
    Kernel(usize),
    Anchor,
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

impl Section<'_> {
    pub fn kind(&self) -> u32 {
        self.header.sh_type.get(LE).0
    }

    pub fn has_flag(&self, flag: u32) -> bool {
        self.header.sh_flags.get(LE).0 & u64::from(flag) != 0
    }

    pub fn has_bytes(&self) -> bool {
        !matches!(self.kind(), SHT_NOBITS | SHT_GLOBAL | SHT_LOCAL | SHT_SHARED | SHT_RESERVED_SHARED)
    }

    pub fn is_symbol_table(&self) -> bool {
        matches!(self.kind(), SHT_SYMTAB | SHT_MERCURY_SYMTAB)
    }

    pub fn link(&self) -> usize {
        self.header.sh_link.get(LE) as usize
    }

    pub fn info(&self) -> usize {
        self.header.sh_info.get(LE) as usize
    }
}

pub struct Part<'b> {
    pub header: &'b FileHeader64<LE>,
    pub segments: &'b [ProgramHeader64<LE>],
    pub sections: Vec<Section<'b>>,
}

type SymbolTable<'p, 'b> = (&'p Section<'b>, &'b [Sym64<LE>]);

impl<'b> Part<'b> {
    pub fn parse(image: &'b [u8], ranks: &HashMap<&[u8], usize>) -> Option<Self> {
        let header = FileHeader64::<LE>::parse(image).ok()?;
        let headers = header.section_headers(LE, image).ok().filter(|all| all.len() < SHN_LORESERVE as usize)?;
        let bytes = |header: &SectionHeader64<LE>| slice_at(image, header.sh_offset.get(LE), header.sh_size.get(LE));
        let names = bytes(headers.get(header.shstrndx(LE, image).ok()? as usize)?)?;
        let section = |&header: &SectionHeader64<LE>| {
            let name = string_at(names, header.sh_name.get(LE))?;
            let (stem, last) = name.split_at(memchr::memrchr(b'.', name).map_or(0, |dot| dot + 1));
            let has_kernel = header.sh_info.get(LE) != 0 && stem.len() > 1 && !name.ends_with(b".nv.info");
            let (stem, owner) = match ranks.get(last).filter(|_| has_kernel) {
                _ if last.starts_with(ANCHOR.as_bytes()) => (stem, Owner::Anchor),
                Some(&rank) => (stem, Owner::Kernel(rank)),
                None => (name, Owner::Program),
            };
            let section = Section { header, name, stem, owner, data: &[] };
            // A function with code of its own would be in several parts.
            let is_stray = section.has_flag(SHF_EXECINSTR) && owner == Owner::Program;
            (!is_stray).then_some(Section { data: if section.has_bytes() { bytes(&header)? } else { &[] }, ..section })
        };
        let sections: Vec<Section> = headers.iter().map(section).collect::<Option<_>>()?;
        let is_linked = sections.iter().all(|section| section.link() < sections.len());
        is_linked.then_some(Part { header, segments: header.program_headers(LE, image).ok()?, sections })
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
