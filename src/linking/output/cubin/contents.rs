//! The pieces that one module adds to the output's sections.

use std::ops::Range;

use super::section::Companion;
use crate::formats::cubin::Packed;
use crate::linking::link::ids::SectionId;
use crate::linking::link::relocate::Patch;

#[derive(Clone, Copy)]
pub enum Bytes<'l> {
    Ready(&'l [u8]),
    /// A range of the image in [`Contents::packed`].
    Packed {
        start: u32,
        size: u32,
    },
}

impl Bytes<'_> {
    pub fn len(self) -> usize {
        match self {
            Bytes::Ready(bytes) => bytes.len(),
            Bytes::Packed { size, .. } => size as usize,
        }
    }
}

/// The end of its section at which a piece joins. nvlink lists attributes and relocations from the last that it read to
/// the first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Front,
    Back,
}

/// Bytes for a section.
#[derive(Clone)]
pub struct Piece<'l> {
    pub section: SectionId,
    pub offset: u64,
    pub bytes: Bytes<'l>,
    /// A range of [`Contents::patches`].
    pub patches: Range<u32>,
    /// It joins the section or its companion at this end, so its offset is found later.
    pub end: Option<End>,
    pub companion: Option<Companion>,
}

#[derive(Default, Clone)]
pub struct Contents<'l> {
    pub pieces: Vec<Piece<'l>>,
    pub patches: Vec<Patch>,
    /// The module's compressed cubin, if a piece is in there.
    pub packed: Option<PackedCubin<'l>>,
}

#[derive(Clone, Copy)]
pub struct PackedCubin<'l> {
    /// The name by which an error speaks of it.
    pub file: &'l str,
    pub image: Packed<'l>,
}

impl<'l> Contents<'l> {
    /// Adds `bytes` at the end of a section or of its companion.
    pub fn append(&mut self, section: SectionId, companion: Option<Companion>, bytes: &'l [u8]) {
        self.add(End::Back, section, companion, bytes);
    }

    /// Adds `bytes` at the start of a section or of its companion.
    pub fn prepend(&mut self, section: SectionId, companion: Option<Companion>, bytes: &'l [u8]) {
        self.add(End::Front, section, companion, bytes);
    }

    fn add(&mut self, end: End, section: SectionId, companion: Option<Companion>, bytes: &'l [u8]) {
        let bytes = Bytes::Ready(bytes);
        self.pieces.push(Piece { section, offset: 0, bytes, patches: 0..0, end: Some(end), companion });
    }

    /// Returns the contents in vectors of the exact size, and empties `self`, whose grown vectors serve the next
    /// module.
    pub fn take(&mut self) -> Self {
        let taken = self.clone();
        self.pieces.clear();
        self.patches.clear();
        self.packed = None;
        taken
    }
}
