//! What is left of a debug table, and where each piece of it went.

use std::ops::Range;

use crate::formats::cubin::relocation::Relocation;

/// The pieces of a section that stay, joined.
#[derive(Default)]
pub struct Pruned {
    pub bytes: Vec<u8>,
    pub(super) pieces: Vec<Piece>,
    pub is_frame_table: bool,
    /// In a frame table, where the input has each FDE's pointer to its CIE.
    pub(super) cie_pointers: Vec<u64>,
    /// Those that the input lacks.
    pub added_relocations: Vec<Relocation>,
}

pub(super) struct Piece {
    pub input: Range<u64>,
    /// In [`Pruned::bytes`].
    pub start: u64,
}

/// Offsets in [`Pruned::bytes`].
pub struct Moved {
    pub offset: u64,
    pub piece_start: u64,
}

impl Pruned {
    /// Appends a `piece` of the input `data`, and notes where it went.
    pub(super) fn keep(&mut self, data: &[u8], piece: Range<usize>) {
        self.pieces.push(Piece { input: piece.start as u64..piece.end as u64, start: self.bytes.len() as u64 });
        self.bytes.extend_from_slice(&data[piece]);
    }

    /// Where the `size` bytes at `offset` went; `None` if they were cut out.
    pub fn translate(&self, offset: u64, size: usize) -> Option<Moved> {
        let Piece { input, start } = self.pieces.get(self.pieces.partition_point(|piece| piece.input.end <= offset))?;
        let is_inside = input.start <= offset && offset + size as u64 <= input.end;
        is_inside.then(|| Moved { offset: start + offset - input.start, piece_start: *start })
    }
}
