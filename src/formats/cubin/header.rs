//! What a section's header says, for code that reads a cubin without parsing it for a link.

use object::LittleEndian as LE;
use object::elf::SectionHeader64;

use super::elf::*;

pub trait HasHeader {
    fn header(&self) -> &SectionHeader64<LE>;

    fn kind(&self) -> u32 {
        self.header().sh_type.get(LE).0
    }

    fn has_flag(&self, flag: u32) -> bool {
        self.header().sh_flags.get(LE).0 & u64::from(flag) != 0
    }

    fn size(&self) -> u64 {
        self.header().sh_size.get(LE)
    }

    fn linked_section(&self) -> usize {
        self.header().sh_link.get(LE) as usize
    }

    fn info(&self) -> usize {
        self.header().sh_info.get(LE) as usize
    }

    /// Whether the file holds its contents.
    fn has_bytes(&self) -> bool {
        !matches!(self.kind(), SHT_NOBITS | SHT_GLOBAL | SHT_LOCAL | SHT_SHARED | SHT_RESERVED_SHARED)
    }

    fn is_symbol_table(&self) -> bool {
        matches!(self.kind(), SHT_SYMTAB | SHT_MERCURY_SYMTAB)
    }
}

impl HasHeader for SectionHeader64<LE> {
    fn header(&self) -> &SectionHeader64<LE> {
        self
    }
}
