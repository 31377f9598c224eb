//! The part of writing a cubin that is plain ELF: where sections go, which segments load them, and how indices past
//! 16 bits are stored.

use enum_map::{Enum, EnumMap};
use object::elf::{self, ProgramFlags, ProgramHeader64, SectionHeader64, SymbolSection};
use object::{LittleEndian as LE, U32, U64};

use super::elf::{SHN_LORESERVE, SHN_XINDEX};

/// The size of the ELF header, and of a section's.
pub const HEADER_SIZE: u64 = size_of::<SectionHeader64<LE>>() as u64;
pub const SEGMENT_SIZE: u64 = size_of::<ProgramHeader64<LE>>() as u64;
const READ_EXECUTE: ProgramFlags = ProgramFlags(elf::PF_R.0 | elf::PF_X.0);
const READ_WRITE: ProgramFlags = ProgramFlags(elf::PF_R.0 | elf::PF_W.0);

/// The kinds of loaded section, in the order of the file.
#[derive(Clone, Copy, PartialEq, Enum)]
pub enum Area {
    Constant,
    Code,
    Initialized,
    Zeroed,
    Parameters,
}

/// Where the sections of one area lie in the file, and the zeroed memory that they add.
#[derive(Clone, Copy)]
struct Span {
    start: u64,
    end: u64,
    zeroed: u64,
}

pub struct FileLayout {
    size: u64,
    spans: EnumMap<Area, Option<Span>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Segments {
    /// The file is not for the driver.
    None,
    /// Constants share the code's segment, and the program headers have that one's flags.
    Joined,
    Separate,
}

/// What ends the file.
pub struct Trailer {
    pub section_headers: u64,
    pub segment_headers: u64,
    pub segments: Vec<ProgramHeader64<LE>>,
}

impl Default for FileLayout {
    fn default() -> Self {
        FileLayout { size: HEADER_SIZE, spans: EnumMap::default() }
    }
}

impl FileLayout {
    /// Places the next section, extends its `area` over it, and gives its offset in the file. A zeroed one takes
    /// memory, and no room in the file.
    pub fn place(&mut self, area: Option<Area>, size: u64, align: u64) -> u64 {
        // The cap is far beyond the limit on an output's size, and keeps further sums from overflowing.
        const CAP: u64 = 1 << 60;
        // Where this section ends if it is put at the first aligned place from `start` on.
        let end_from = |start: u64| (start.next_multiple_of(align.max(1)) + size).min(CAP);
        let offset = self.size.next_multiple_of(align.max(1));
        self.size = if area == Some(Area::Zeroed) { offset } else { end_from(offset) };
        if let Some(area) = area {
            let span = self.spans[area].get_or_insert(Span { start: offset, end: 0, zeroed: 0 });
            span.end = self.size;
            span.zeroed = if area == Area::Zeroed { end_from(span.zeroed) } else { 0 };
        }
        offset
    }

    /// Places the tables of section and program headers after the last section.
    pub fn finish(&self, section_count: usize, align: u64, segments: Segments) -> Trailer {
        let section_headers = self.size.next_multiple_of(align);
        let segment_headers = section_headers + HEADER_SIZE * section_count as u64;
        let segments = self.program_headers(segments, segment_headers);
        Trailer { section_headers, segment_headers, segments }
    }

    /// The table of program headers, which will lie at `table_offset`. It has a `PT_PHDR`, the segments that load the
    /// sections, and one that loads the table itself. It is empty for [`Segments::None`].
    fn program_headers(&self, style: Segments, table_offset: u64) -> Vec<ProgramHeader64<LE>> {
        let data = self.load(READ_WRITE, &[Area::Initialized, Area::Zeroed]);
        let loads = match style {
            Segments::None => return Vec::new(),
            Segments::Joined => [self.load(READ_EXECUTE, &[Area::Constant, Area::Code]), data, None, None],
            Segments::Separate => [
                self.load(elf::PF_R, &[Area::Constant]),
                self.load(READ_EXECUTE, &[Area::Code]),
                data,
                self.load(elf::PF_R, &[Area::Parameters]),
            ],
        };
        let mut segments = Vec::from_iter(loads.into_iter().flatten());
        let table_size = SEGMENT_SIZE * (segments.len() as u64 + 2);
        let table = Span { start: table_offset, end: table_offset + table_size, zeroed: 0 };
        // The segment that loads the table itself comes before separate segments, and after joined ones.
        let (flags, position) =
            if style == Segments::Separate { (elf::PF_R, 0) } else { (READ_EXECUTE, segments.len()) };
        segments.insert(position, segment(elf::PT_LOAD, flags, table));
        segments.insert(0, segment(elf::PT_PHDR, flags, table));
        segments
    }

    /// The segment that loads these neighbouring areas. `None` if they have no sections.
    fn load(&self, flags: ProgramFlags, areas: &[Area]) -> Option<ProgramHeader64<LE>> {
        let spans = areas.iter().filter_map(|&area| self.spans[area]);
        let whole = spans.reduce(|first, last| Span { start: first.start, ..last })?;
        Some(segment(elf::PT_LOAD, flags, whole))
    }
}

fn segment(kind: elf::ProgramType, flags: ProgramFlags, Span { start, end, zeroed }: Span) -> ProgramHeader64<LE> {
    ProgramHeader64 {
        p_type: U32::new(LE, kind),
        p_flags: U32::new(LE, flags),
        p_offset: U64::new(LE, start),
        p_vaddr: U64::new(LE, 0),
        p_paddr: U64::new(LE, 0),
        p_filesz: U64::new(LE, end - start),
        p_memsz: U64::new(LE, end - start + zeroed),
        p_align: U64::new(LE, 8),
    }
}

/// A number as ELF stores it: in a field of 16 bits, or if it is too large for that, in a wide one elsewhere.
pub struct Stored<Short, Wide> {
    pub short: Short,
    pub wide: Wide,
}

/// A symbol's `st_shndx`, and its entry in the table of wide indices.
pub fn section_index(index: u32) -> Stored<SymbolSection, u32> {
    if index < SHN_LORESERVE {
        Stored { short: SymbolSection(index as u16), wide: 0 }
    } else {
        Stored { short: SymbolSection(SHN_XINDEX), wide: index }
    }
}

/// `e_shnum`, and the size of the null section, which holds a count that is too large for that.
pub fn section_count(count: usize) -> Stored<u16, u64> {
    if count < SHN_LORESERVE as usize {
        Stored { short: count as u16, wide: 0 }
    } else {
        Stored { short: 0, wide: count as u64 }
    }
}
