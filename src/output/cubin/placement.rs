//! Gives each section its index and its place in the file.

use enum_map::Enum;

use super::file_kind::FileKind;
use super::names::Names;
use super::section::Rank;
use super::sections::Sections;
use super::segments::{SEGMENT_SIZE, Segment, Span, Spans, segments};
use crate::cubin::Plane;
use crate::cubin::elf::SHT_RESERVED_SHARED;
use crate::link::Linked;
use crate::link::ids::{Lists, SectionId, Table};
use crate::link::layout::Extent;

/// Of the ELF header, and of a section's.
pub const HEADER_SIZE: u64 = 64;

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
    pub fn new(file_kind: &dyn FileKind, linked: &Linked, sections: &Sections, names: &Names) -> Self {
        let ranks = names.order.iter().map(|&id| (sections.all[id].rank as usize, id));
        let order = Lists::group(Rank::LENGTH, ranks);
        let mut indices: Table<SectionId, u32> = vec![0; sections.all.len()].into();
        let mut offsets: Table<SectionId, u64> = vec![0; sections.all.len()].into();
        let mut spans = Spans::default();
        let (mut file, mut zeroed) = (Extent { size: HEADER_SIZE, align: 1 }, Extent::default());
        let gaps = [(sections.section_names, names.section_table.gap), (sections.strings, names.symbol_table.gap)];
        let gap_after = |id| gaps.iter().find(|&&(section, _)| section == id).map_or(0, |&(_, size)| size);
        for (index, &id) in (0..).zip(order.flat()).skip(1) {
            let section = &sections.all[id];
            indices[id] = index;
            offsets[id] = match section.alias {
                Some(twin) => offsets[twin],
                None if section.rank == Rank::Zeroed => {
                    file.append(Extent { size: 0, ..section.extent });
                    zeroed.append(section.extent);
                    file.size
                }
                // It has no contents, but before 13.5 the compiler leaves room for them.
                None if section.kind == SHT_RESERVED_SHARED => {
                    let has_room = section.plane() == Plane::Mercury && !linked.dialect.compacts_names;
                    file.append(Extent { size: if has_room { section.extent.size } else { 0 }, align: 1 })
                }
                None => file.append(Extent { size: section.extent.size + gap_after(id), ..section.extent }),
            };
            let span = spans[section.rank].get_or_insert(Span { start: offsets[id], end: 0, zeroed: 0 });
            (span.end, span.zeroed) = (file.size, if section.rank == Rank::Zeroed { zeroed.size } else { 0 });
        }
        let section_headers = file.size.next_multiple_of(if linked.dialect.compacts_names { 1 } else { 8 });
        let segment_headers = section_headers + HEADER_SIZE * sections.all.len() as u64;
        let segments =
            if file_kind.is_executable() { segments(&linked.dialect, &spans, segment_headers) } else { Vec::new() };
        Placement { order, indices, offsets, section_headers, segment_headers, segments }
    }

    pub fn file_size(&self) -> u64 {
        self.segment_headers + SEGMENT_SIZE * self.segments.len() as u64
    }
}
