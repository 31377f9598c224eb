//! Gives each section its index and its place in the file.

use enum_map::Enum;

use super::file_kind::FileKind;
use super::names::Names;
use super::section::Rank;
use super::sections::Sections;
use crate::formats::cubin::Plane;
use crate::formats::cubin::elf::SHT_RESERVED_SHARED;
use crate::formats::cubin::file_layout::{Area, FileLayout, SEGMENT_SIZE, Segments, Trailer};
use crate::linking::link::Linked;
use crate::linking::link::ids::{Lists, SectionId, Table};

/// The order, the indices and the offsets of the sections. The file ends with the section headers and then the
/// segments' headers.
pub struct Placement {
    pub order: Lists<SectionId>,
    pub indices: Table<SectionId, u32>,
    pub offsets: Table<SectionId, u64>,
    pub trailer: Trailer,
}

/// The area of memory that the sections of a rank are loaded into, if they are loaded.
fn area(rank: Rank) -> Option<Area> {
    match rank {
        Rank::Constant => Some(Area::Constant),
        Rank::Code => Some(Area::Code),
        Rank::Initialized => Some(Area::Initialized),
        Rank::Zeroed => Some(Area::Zeroed),
        Rank::Parameters => Some(Area::Parameters),
        _ => None,
    }
}

impl Placement {
    /// Orders the sections by rank, gives each its index and its offset, and places the headers after them.
    pub fn new(file_kind: &dyn FileKind, linked: &Linked, sections: &Sections, names: &Names) -> Self {
        let ranks = names.order.iter().map(|&id| (sections.all[id].rank as usize, id));
        let order = Lists::group(Rank::LENGTH, ranks);
        let mut indices: Table<SectionId, u32> = vec![0; sections.all.len()].into();
        let mut offsets: Table<SectionId, u64> = vec![0; sections.all.len()].into();
        let dialect = &linked.dialect;
        let mut file = FileLayout::default();
        let wide_table_has_moved = dialect.wide_table_follows_debug && !dialect.has_mercury;
        // The room that the wide table leaves empty after the symbol table, where it has moved away.
        let vacated = match sections.wide_tables[Plane::Machine] {
            Some(table) if wide_table_has_moved => sections.all[table].extent.size,
            _ => 0,
        };
        let gap_after = |id| match id {
            _ if id == sections.section_names => names.section_table.gap,
            _ if id == sections.strings => names.symbol_table.gap,
            _ if Some(id) == sections.symbol_tables[Plane::Machine] => vacated,
            _ => 0,
        };
        for (index, &id) in (0..).zip(order.flat()).skip(1) {
            let section = &sections.all[id];
            indices[id] = index;
            offsets[id] = match section.alias {
                Some(twin) => {
                    if dialect.aligns_after_shared_bytes {
                        file.place(None, 0, section.extent.align);
                    }
                    offsets[twin]
                }
                // It has no contents, but before 13.5 the compiler leaves room for them.
                None if section.kind == SHT_RESERVED_SHARED && section.rank != Rank::Zeroed => {
                    let has_room = section.plane() == Plane::Mercury && !dialect.compacts_names;
                    if has_room {
                        file.place(None, section.extent.size, section.extent.align)
                    } else {
                        file.place(None, 0, 1)
                    }
                }
                None => file.place(area(section.rank), section.extent.size + gap_after(id), section.extent.align),
            };
        }
        let segments = if !file_kind.is_executable() {
            Segments::None
        } else if dialect.separates_segments {
            Segments::Separate
        } else {
            Segments::Joined
        };
        let headers_align = if dialect.compacts_names { 1 } else { 8 };
        let trailer = file.finish(sections.all.len(), headers_align, segments);
        Placement { order, indices, offsets, trailer }
    }

    pub fn file_size(&self) -> u64 {
        self.trailer.segment_headers + SEGMENT_SIZE * self.trailer.segments.len() as u64
    }
}
