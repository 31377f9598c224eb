//! The arithmetic of filling a region of memory.

use crate::formats::cubin::Section;

/// What nvlink writes for an offset that no kernel decides.
pub const UNPLACED: u64 = u64::MAX;

/// The size and alignment of a region that is being filled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Extent {
    pub size: u64,
    pub align: u64,
}

impl Default for Extent {
    fn default() -> Self {
        Extent { size: 0, align: 1 }
    }
}

impl Extent {
    /// Appends `item`, and gives its offset.
    pub fn append(&mut self, item: Extent) -> u64 {
        let offset = self.size.next_multiple_of(item.align);
        self.cover(offset, item);
        offset
    }

    /// Grows to hold `item` at `offset`.
    pub fn cover(&mut self, offset: u64, item: Extent) {
        // The cap is far beyond every limit that is checked later, and keeps further sums from overflowing.
        self.size = self.size.max(offset + item.size).min(1 << 60);
        self.align = self.align.max(item.align);
    }
}

impl From<&Section<'_>> for Extent {
    fn from(section: &Section) -> Self {
        Extent { size: section.size, align: section.align.into() }
    }
}
