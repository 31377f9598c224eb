//! Writes the ELF header, the section headers and the program headers.

use object::elf::{self, FileHeader64, Ident, SectionHeader64};
use object::{LittleEndian as LE, U16, U32, U64, bytes_of};

use super::CubinPlan;
use super::section::{Info, Section};
use crate::formats::cubin::elf::*;
use crate::formats::cubin::file_layout::{self, HEADER_SIZE, SEGMENT_SIZE};
use crate::foundations::target::Variant;
use crate::linking::dialect::{Header, NoteIndex};
use crate::linking::link::ids::SectionId;
use crate::linking::output::canvas::Canvas;

impl CubinPlan<'_, '_> {
    /// Writes the ELF header at the file's start, and the section and program headers at its end.
    pub(super) fn write_headers(&self, canvas: &mut Canvas) {
        let file_layout::Stored { short: short_count, wide: wide_count } =
            file_layout::section_count(self.sections.all.len());
        canvas.put(bytes_of(&self.file_header(short_count)));
        canvas.move_to(self.placement.trailer.section_headers);
        for (index, &id) in self.placement.order.flat().iter().enumerate() {
            let mut header = self.section_header(id);
            // The null section holds a count that is too large for the ELF header.
            if index == 0 {
                header.sh_size.set(LE, wide_count);
            }
            canvas.put(bytes_of(&header));
        }
        for segment in &self.placement.trailer.segments {
            canvas.put(bytes_of(segment));
        }
    }

    fn file_header(&self, section_count: u16) -> FileHeader64<LE> {
        let dialect = &self.linked.dialect;
        let placement = &self.placement;
        let (os_abi, abi_version) = dialect.header.abi();
        let version = if dialect.header == Header::Bare { dialect.release.0.into() } else { 1 };
        FileHeader64 {
            e_ident: Ident {
                magic: MAGIC,
                class: elf::ELFCLASS64,
                data: elf::ELFDATA2LSB,
                version: elf::EV_CURRENT,
                os_abi: elf::OsAbi(os_abi),
                abi_version,
                padding: [0; 7],
            },
            e_type: U16::new(LE, elf::FileType(if self.file_kind.is_executable() { ET_EXEC } else { ET_REL })),
            e_machine: U16::new(LE, elf::Machine(EM_CUDA)),
            e_version: U32::new(LE, version),
            e_entry: U64::new(LE, 0),
            e_phoff: U64::new(
                LE,
                if placement.trailer.segments.is_empty() { 0 } else { placement.trailer.segment_headers },
            ),
            e_shoff: U64::new(LE, placement.trailer.section_headers),
            e_flags: U32::new(LE, elf::FileFlags(self.file_flags())),
            e_ehsize: U16::new(LE, HEADER_SIZE as u16),
            e_phentsize: U16::new(LE, SEGMENT_SIZE as u16),
            e_phnum: U16::new(LE, placement.trailer.segments.len() as u16),
            e_shentsize: U16::new(LE, HEADER_SIZE as u16),
            e_shnum: U16::new(LE, section_count),
            e_shstrndx: U16::new(LE, elf::SymbolSection(placement.indices[self.sections.section_names] as u16)),
        }
    }

    /// The ELF header's flags: the target and its variant, and either the virtual target or the index of the CUDA note.
    fn file_flags(&self) -> u32 {
        let dialect = &self.linked.dialect;
        let if_specific = |flag| if dialect.arch.variant == Variant::Specific { flag } else { 0 };
        let Some(notes) = &self.sections.notes else {
            let kind = EF_BARE_64_BITS | EF_BARE_UNIFIED_TEXTURES | if_specific(EF_BARE_SPECIFIC);
            return u32::from(self.linked.virtual_sm()) << 16 | kind | dialect.arch.sm;
        };
        let note_index = match dialect.note_index {
            NoteIndex::Wraps => self.placement.indices[notes.cuda] & 0xff,
            NoteIndex::Saturates => self.placement.indices[notes.cuda].min(0xff),
        };
        let specific = if dialect.header == Header::VersionNote { if_specific(EF_SPECIFIC) } else { 0 };
        let form = if dialect.has_mercury { EF_MERCURY } else { EF_MACHINE_CODE };
        note_index << 24 | dialect.arch.sm << 8 | specific | form
    }

    fn section_header(&self, id: SectionId) -> SectionHeader64<LE> {
        let &Section { kind, flags, extent, link, info, entry_size, .. } = &self.sections.all[id];
        let indices = &self.placement.indices;
        let info = match info {
            Info::Number(number) => number,
            Info::Section(other) => indices[other],
            Info::Function(node, top) => u32::from(top) << 24 | self.symbols.function_index(node),
        };
        SectionHeader64 {
            sh_name: U32::new(LE, self.names.of_sections[id]),
            sh_type: U32::new(LE, elf::SectionType(kind)),
            sh_flags: U64::new(LE, elf::SectionFlags(flags.into())),
            sh_addr: U64::new(LE, 0),
            sh_offset: U64::new(LE, self.placement.offsets[id]),
            sh_size: U64::new(LE, extent.size),
            sh_link: U32::new(LE, link.map_or(0, |other| indices[other])),
            sh_info: U32::new(LE, info),
            sh_addralign: U64::new(LE, extent.align),
            sh_entsize: U64::new(LE, entry_size.into()),
        }
    }
}
