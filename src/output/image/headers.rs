//! Writes the ELF header, the section headers and the program headers.

use super::Image;
use super::placement::{HEADER_SIZE, SEGMENT_SIZE, Segment};
use super::section::Info;
use crate::cubin::elf::*;
use crate::cubin::note::BASE_RELEASE;
use crate::link::ids::SectionId;
use crate::link::layout::Extent;
use crate::output::canvas::Canvas;

impl Image<'_, '_> {
    pub(super) fn write_headers(&self, canvas: &mut Canvas) {
        let count = self.sections.all.len() as u64;
        // A count that is too large for the ELF header becomes the size of the null section.
        let (short_count, wide_count) = if count < SHN_LORESERVE.into() { (count, 0) } else { (0, count) };
        self.write_file_header(short_count, canvas);
        canvas.move_to(self.placement.section_headers);
        put(canvas, [0, 0, 0, 0, wide_count, 0, 0, 0]);
        self.placement.order.flat()[1..].iter().for_each(|&id| self.write_section_header(id, canvas));
        for &Segment { kind, flags, offset, file_size, memory_size } in &self.placement.segments {
            put(canvas, [pair(kind, flags), offset, 0, 0, file_size, memory_size, 8]);
        }
    }

    fn write_file_header(&self, section_count: u64, canvas: &mut Canvas) {
        let (arch, placement) = (self.config.arch, &self.placement);
        let kind = if self.config.relocatable { ET_REL } else { ET_EXEC };
        for field in [MAGIC, &[2, 1, 1, OS_ABI, ABI_VERSION], &[0; 7], &kind.to_le_bytes(), &EM_CUDA.to_le_bytes()] {
            canvas.put(field);
        }
        canvas.put(&1u32.to_le_bytes());
        let segment_headers = if placement.segments.is_empty() { 0 } else { placement.segment_headers };
        put(canvas, [0, segment_headers, placement.section_headers]);
        // The index gets one byte. From sm_100, release 13.0 drops its high bits; otherwise 255 stands for all larger ones.
        let index = placement.indices[self.sections.cuda_note];
        let wraps = arch.has_mercury() && self.linked.program.release() == BASE_RELEASE;
        let note_index = if wraps { index & 0xff } else { index.min(0xff) };
        canvas.put(&(note_index << 24 | arch.sm << 8 | if arch.has_mercury() { 2 } else { 4 }).to_le_bytes());
        let sizes = [HEADER_SIZE, SEGMENT_SIZE, placement.segments.len() as u64, HEADER_SIZE, section_count, 1];
        canvas.put(sizes.map(|value| (value as u16).to_le_bytes()).as_flattened());
    }

    fn write_section_header(&self, id: SectionId, canvas: &mut Canvas) {
        let (section, indices) = (&self.sections.all[id], &self.placement.indices);
        let info = match section.info {
            Info::Number(number) => number,
            Info::Section(other) => indices[other],
            Info::Function(node, top) => u32::from(top) << 24 | self.symbols.function_index(node),
        };
        let links = pair(section.link.map_or(0, |other| indices[other]), info);
        let (name_and_kind, offset) = (pair(self.section_names[id], section.kind), self.placement.offsets[id]);
        let Extent { size, align } = section.extent;
        put(canvas, [name_and_kind, section.flags.into(), 0, offset, size, links, align, section.entry_size.into()]);
    }
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn put<const N: usize>(canvas: &mut Canvas, words: [u64; N]) {
    canvas.put(words.map(u64::to_le_bytes).as_flattened());
}
