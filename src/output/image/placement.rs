//! Gives each section its index and its place in the file, and groups the loaded ones into segments.

use super::section::Rank;
use super::sections::Sections;
use crate::config::Config;
use crate::cubin::elf::SHT_RESERVED_SHARED;
use crate::link::ids::{Id, Lists, SectionId, Table};
use crate::link::layout::Extent;

/// Of the ELF header, and of a section's.
pub const HEADER_SIZE: u64 = 64;
pub const SEGMENT_SIZE: u64 = 56;
const PT_LOAD: u32 = 1;
const PT_PHDR: u32 = 6;
const READ: u32 = 4;
const READ_EXECUTE: u32 = 5;
const READ_WRITE: u32 = 6;

#[derive(Clone, Copy)]
pub struct Segment {
    pub kind: u32,
    pub flags: u32,
    pub offset: u64,
    pub file_size: u64,
    pub memory_size: u64,
}

/// Where the sections of one rank lie in the file, and the zeroed memory that they add.
#[derive(Clone, Copy)]
struct Span {
    start: u64,
    end: u64,
    zeroed: u64,
}

/// The file ends with the section headers and then the segments' headers.
pub struct Placement {
    pub order: Lists<SectionId>,
    pub indices: Table<SectionId, u32>,
    pub offsets: Table<SectionId, u64>,
    pub section_headers: u64,
    pub segment_headers: u64,
    pub segments: Vec<Segment>,
}

impl Placement {
    pub fn new(config: &Config, sections: &Sections) -> Self {
        let ranks = sections.all.iter().enumerate().map(|(id, section)| (section.rank as usize, SectionId::new(id)));
        let order = Lists::group(Rank::COUNT, ranks);
        let mut indices: Table<SectionId, u32> = vec![0; sections.all.len()].into();
        let mut offsets: Table<SectionId, u64> = vec![0; sections.all.len()].into();
        let mut spans = [None; Rank::COUNT];
        let (mut file, mut zeroed) = (Extent { size: HEADER_SIZE, align: 1 }, Extent::default());
        for (index, &id) in (0..).zip(order.flat()).skip(1) {
            let section = &sections.all[id];
            indices[id] = index;
            offsets[id] = match section.alias {
                Some(twin) => offsets[twin],
                None if section.rank == Rank::Zeroed => {
                    if spans[Rank::Zeroed as usize].is_none() {
                        file.append(Extent { size: 0, ..section.extent });
                    }
                    zeroed.append(section.extent);
                    file.size
                }
                None if section.kind == SHT_RESERVED_SHARED => file.size,
                None => file.append(section.extent),
            };
            let span = spans[section.rank as usize].get_or_insert(Span { start: offsets[id], end: 0, zeroed: 0 });
            (span.end, span.zeroed) = (file.size, if section.rank == Rank::Zeroed { zeroed.size } else { 0 });
        }
        let section_headers = file.size.next_multiple_of(8);
        let segment_headers = section_headers + HEADER_SIZE * sections.all.len() as u64;
        let segments = if config.relocatable { Vec::new() } else { segments(config, &spans, segment_headers) };
        Placement { order, indices, offsets, section_headers, segment_headers, segments }
    }

    pub fn file_size(&self) -> u64 {
        self.segment_headers + SEGMENT_SIZE * self.segments.len() as u64
    }
}

fn segments(config: &Config, spans: &[Option<Span>], table_offset: u64) -> Vec<Segment> {
    let load = |flags: u32, ranks: &[Rank]| {
        let spans = ranks.iter().filter_map(|&rank| spans[rank as usize]);
        let Span { start, end, zeroed } = spans.reduce(|first, last| Span { start: first.start, ..last })?;
        Some(Segment { kind: PT_LOAD, flags, offset: start, file_size: end - start, memory_size: end - start + zeroed })
    };
    let data = load(READ_WRITE, &[Rank::Initialized, Rank::Zeroed]);
    let loads = if config.arch.has_mercury() {
        [load(READ, &[Rank::Constant]), load(READ_EXECUTE, &[Rank::Code]), data, load(READ, &[Rank::Parameters])]
    } else {
        [load(READ_EXECUTE, &[Rank::Constant, Rank::Code]), data, None, None]
    };
    let mut segments: Vec<_> = loads.into_iter().flatten().collect();
    let size = SEGMENT_SIZE * (segments.len() as u64 + 2);
    let (flags, position) = if config.arch.has_mercury() { (READ, 0) } else { (READ_EXECUTE, segments.len()) };
    let table = Segment { kind: PT_LOAD, flags, offset: table_offset, file_size: size, memory_size: size };
    segments.insert(position, table);
    segments.insert(0, Segment { kind: PT_PHDR, ..table });
    segments
}
