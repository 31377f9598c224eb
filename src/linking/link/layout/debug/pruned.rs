//! What is left of a debug table, and where each piece of it went.

use std::ops::Range;

use crate::formats::cubin::relocation::Relocation;

/// The pieces of a section that stay, joined.
#[derive(Default)]
pub struct Pruned {
    pub bytes: Vec<u8>,
    /// Each piece's range in the input and its start in `bytes`.
    pub(super) pieces: Vec<(Range<u64>, u64)>,
    pub is_frame_table: bool,
    /// In a frame table, where the input has each FDE's pointer to its CIE.
    pub(super) cie_pointers: Vec<u64>,
    /// Those that the input lacks.
    pub added_relocations: Vec<Relocation>,
}

impl Pruned {
    pub(super) fn keep(&mut self, data: &[u8], piece: Range<usize>) {
        self.pieces.push((piece.start as u64..piece.end as u64, self.bytes.len() as u64));
        self.bytes.extend_from_slice(&data[piece]);
    }

    /// Where the `size` bytes at `offset` went, and where their piece starts; `None` if they were cut out.
    pub fn translate(&self, offset: u64, size: usize) -> Option<(u64, u64)> {
        let (range, start) = self.pieces.get(self.pieces.partition_point(|(range, _)| range.end <= offset))?;
        (range.start <= offset && offset + size as u64 <= range.end).then(|| (start + offset - range.start, *start))
    }
}
