//! Gives each section its index and its place in the file.

use enum_map::{Enum, EnumMap};

use super::form::Form;
use super::section::Rank;
use super::sections::Sections;
use crate::cubin::elf::SHT_RESERVED_SHARED;
use crate::link::Linked;
use crate::link::ids::{Id, Lists, SectionId, Table};
use crate::link::layout::Extent;

/// Of the ELF header, and of a section's.
pub const HEADER_SIZE: u64 = 64;
pub const SEGMENT_SIZE: u64 = 56;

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
pub struct Span {
    pub start: u64,
    pub end: u64,
    pub zeroed: u64,
}

pub type Spans = EnumMap<Rank, Option<Span>>;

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
    pub fn new(form: &dyn Form, linked: &Linked, sections: &Sections) -> Self {
        let ranks = sections.all.iter().enumerate().map(|(id, section)| (section.rank as usize, SectionId::new(id)));
        let order = Lists::group(Rank::LENGTH, ranks);
        let mut indices: Table<SectionId, u32> = vec![0; sections.all.len()].into();
        let mut offsets: Table<SectionId, u64> = vec![0; sections.all.len()].into();
        let mut spans = Spans::default();
        let (mut file, mut zeroed) = (Extent { size: HEADER_SIZE, align: 1 }, Extent::default());
        for (index, &id) in (0..).zip(order.flat()).skip(1) {
            let section = &sections.all[id];
            indices[id] = index;
            offsets[id] = match section.alias {
                Some(twin) => offsets[twin],
                None if section.rank == Rank::Zeroed => {
                    if spans[Rank::Zeroed].is_none() {
                        file.append(Extent { size: 0, ..section.extent });
                    }
                    zeroed.append(section.extent);
                    file.size
                }
                None if section.kind == SHT_RESERVED_SHARED => file.size,
                None => file.append(section.extent),
            };
            let span = spans[section.rank].get_or_insert(Span { start: offsets[id], end: 0, zeroed: 0 });
            (span.end, span.zeroed) = (file.size, if section.rank == Rank::Zeroed { zeroed.size } else { 0 });
        }
        let section_headers = file.size.next_multiple_of(8);
        let segment_headers = section_headers + HEADER_SIZE * sections.all.len() as u64;
        let segments = form.segments(linked, &spans, segment_headers);
        Placement { order, indices, offsets, section_headers, segment_headers, segments }
    }

    pub fn file_size(&self) -> u64 {
        self.segment_headers + SEGMENT_SIZE * self.segments.len() as u64
    }
}
