//! The pieces that one module adds to the output's sections.

use std::ops::Range;

use super::section::Companion;
use crate::cubin::Packed;
use crate::link::ids::SectionId;
use crate::link::relocate::Patch;

#[derive(Clone, Copy)]
pub enum Bytes<'l> {
    Lent(&'l [u8]),
    /// A range of [`Contents::bytes`], or of the image of [`Contents::packed`].
    Held {
        is_packed: bool,
        start: u32,
        size: u32,
    },
}

impl Bytes<'_> {
    pub fn len(self) -> usize {
        match self {
            Bytes::Lent(bytes) => bytes.len(),
            Bytes::Held { size, .. } => size as usize,
        }
    }
}

/// Bytes for a section.
#[derive(Clone)]
pub struct Piece<'l> {
    pub section: SectionId,
    pub offset: u64,
    pub bytes: Bytes<'l>,
    /// A range of [`Contents::patches`].
    pub patches: Range<u32>,
    /// It goes at the end of the section or of its companion, so its offset is found later.
    pub is_appended: bool,
    pub companion: Option<Companion>,
}

#[derive(Default, Clone)]
pub struct Contents<'l> {
    pub pieces: Vec<Piece<'l>>,
    pub bytes: Vec<u8>,
    pub patches: Vec<Patch>,
    /// The module's name and its compressed cubin, if a piece is in there.
    pub packed: Option<(&'l str, Packed<'l>)>,
}

impl<'l> Contents<'l> {
    pub fn append(&mut self, section: SectionId, companion: Option<Companion>, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len() as u32;
        write(&mut self.bytes);
        let size = self.bytes.len() as u32 - start;
        self.append_bytes(section, companion, Bytes::Held { is_packed: false, start, size });
    }

    pub fn append_bytes(&mut self, section: SectionId, companion: Option<Companion>, bytes: Bytes<'l>) {
        self.pieces.push(Piece { section, offset: 0, bytes, patches: 0..0, is_appended: true, companion });
    }

    pub fn packed_size(&self) -> usize {
        self.packed.map_or(0, |(_, packed)| packed.size)
    }

    /// Moves everything into vectors of the exact size, and keeps the grown ones for the next module.
    pub fn take(&mut self) -> Self {
        let taken = self.clone();
        self.pieces.clear();
        self.bytes.clear();
        self.patches.clear();
        self.packed = None;
        taken
    }
}
