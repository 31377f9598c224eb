//! Puts the modules' pieces in the file's order, and divides them into parts that can be written independently.

use std::ops::Range;

use super::contents::{Bytes, Contents, End, PackedCubin, Piece};
use super::placement::Placement;
use super::section::Info;
use super::sections::Sections;
use crate::formats::cubin::relocation::Field;
use crate::formats::cubin::{Part, Plane, elf};
use crate::foundations::containment::memory;
use crate::foundations::diagnostics::Result;
use crate::linking::link::ids::{Lists, SectionId};
use crate::linking::link::relocate::Patch;
use crate::linking::output::canvas::{CHUNK_SIZE, Canvas, Scratch};

/// Images that were left packed are unpacked about this many bytes at a time, so that their pieces join
/// into large writes.
const BATCH_SIZE: usize = 1 << 20;
/// Several chunks, since only the writes inside a run start and end on round offsets.
const RUN_SIZE: u64 = 8 * CHUNK_SIZE as u64;

/// The index of a [`Contents`], and of a piece in it.
#[derive(Clone, Copy, Default)]
struct Address {
    contents: u32,
    piece: u32,
}

pub struct Pieces<'l> {
    contents: Vec<Contents<'l>>,
    /// In the file's order, once they are sorted.
    order: Lists<Address>,
}

/// A range of the order that is written in one go.
struct Run {
    pieces: Range<usize>,
    /// Its batch, if its bytes are packed.
    batch: Option<usize>,
}

/// Runs of neighbouring pieces, with the contents whose images must be unpacked for them.
#[derive(Default)]
pub struct Batch {
    runs: Vec<Range<usize>>,
    packed: Range<usize>,
}

impl<'l> Pieces<'l> {
    /// Gives a section and an offset to each piece that still lacks them. A piece that is meant for its section's
    /// companion, such as its table of relocations, moves there, and the companion is added if it is new. A piece with
    /// an `end` goes after what its section has so far, and the section grows. Those for [`End::Back`] are placed
    /// first, in their order, and then those for [`End::Front`], from the last to the first.
    pub fn new(mut contents: Vec<Contents<'l>>, sections: &mut Sections) -> Self {
        sections.companions = vec![Default::default(); sections.all.len()].into();
        for piece in contents.iter_mut().flat_map(|contents| &mut contents.pieces) {
            if let Some(kind) = piece.companion {
                let companion = sections.companion(piece.section, kind);
                piece.section = companion.unwrap_or_else(|| sections.add_companion(piece.section, kind));
            }
        }
        let mut give_offset = |piece: &mut Piece| {
            let size = &mut sections.all[piece.section].extent.size;
            piece.offset = std::mem::replace(size, *size + piece.bytes.len() as u64);
        };
        for piece in contents.iter_mut().flat_map(|contents| &mut contents.pieces) {
            if piece.end == Some(End::Back) {
                give_offset(piece);
            }
        }
        for piece in contents.iter_mut().flat_map(|contents| &mut contents.pieces).rev() {
            if piece.end == Some(End::Front) {
                give_offset(piece);
            }
        }
        Pieces { contents, order: Lists::default() }
    }

    fn at(&self, Address { contents, piece }: Address) -> &Piece<'l> {
        &self.contents[contents as usize].pieces[piece as usize]
    }

    /// Puts the pieces in the file's order.
    fn sort(&mut self, sections: &Sections, placement: &Placement) {
        let all = self.contents.iter().enumerate().flat_map(|(outer, contents)| {
            let address = move |inner| Address { contents: outer as u32, piece: inner as u32 };
            contents.pieces.iter().enumerate().map(move |(inner, piece)| (piece, address(inner)))
        });
        let is_in_front = |(piece, _): &(&Piece, _)| piece.end == Some(End::Front);
        // The pieces that join at the front follow the others, from the last to the first, as their offsets do.
        let in_order = all.clone().filter(|each| !is_in_front(each)).chain(all.rev().filter(is_in_front));
        let by_index = in_order.map(|(piece, address)| (placement.indices[piece.section] as usize, address));
        self.order = Lists::group(placement.indices.len(), by_index);
        // A later module's constants can come first.
        for &pool in sections.pools.iter().filter(|&&pool| sections.all[pool].flags & elf::SHF_ALLOC != 0) {
            let offset =
                |address: &Address| self.contents[address.contents as usize].pieces[address.piece as usize].offset;
            self.order.get_mut(placement.indices[pool] as usize).sort_by_key(offset);
        }
    }

    /// Sorts the pieces, and divides them into batches.
    pub fn arrange(&mut self, sections: &Sections, placement: &Placement) -> Vec<Batch> {
        self.sort(sections, placement);
        let (mut batches, batch_of) = self.packed_batches();
        for Run { pieces, batch } in self.runs(sections, placement, &batch_of) {
            match batch {
                Some(batch) => batches[batch].runs.push(pieces),
                None => batches.push(Batch { runs: vec![pieces], packed: 0..0 }),
            }
        }
        batches.retain(|batch| !batch.runs.is_empty());
        batches
    }

    /// Divides the sorted pieces into runs. A run ends where the batch changes, or after about [`RUN_SIZE`] bytes. It
    /// also ends before a generated section, since its gaps are written as zeros.
    fn runs(&self, sections: &Sections, placement: &Placement, batch_of: &[usize]) -> Vec<Run> {
        let generated = sections.all.entries().filter(|(_, section)| section.is_generated);
        let barriers: Vec<u64> = generated.map(|(id, _)| placement.offsets[id]).collect();
        let mut runs: Vec<Run> = Vec::new();
        // The offset in the file that the current run must not pass.
        let mut limit = 0;
        for (at, &address) in self.order.flat().iter().enumerate() {
            let piece = self.at(address);
            let start = placement.offsets[piece.section] + piece.offset;
            let batch = matches!(piece.bytes, Bytes::Packed { .. }).then(|| batch_of[address.contents as usize]);
            match runs.last_mut().filter(|run| run.batch == batch && start + piece.bytes.len() as u64 <= limit) {
                Some(run) => run.pieces.end = at + 1,
                None => {
                    runs.push(Run { pieces: at..at + 1, batch });
                    let ahead = barriers.iter().copied().filter(|&barrier| barrier >= start);
                    limit = ahead.fold(start + RUN_SIZE, u64::min);
                }
            }
        }
        runs
    }

    /// Divides the contents into batches whose packed images unpack to about [`BATCH_SIZE`] bytes. Gives the batches,
    /// as yet without runs, and for each of the contents the number of its batch.
    fn packed_batches(&self) -> (Vec<Batch>, Vec<usize>) {
        let mut batches = vec![Batch::default()];
        let mut filled = 0;
        let mut batch_of = Vec::with_capacity(self.contents.len());
        for (at, contents) in self.contents.iter().enumerate() {
            if filled >= BATCH_SIZE {
                batches.push(Batch { runs: Vec::new(), packed: at..at });
                filled = 0;
            }
            filled += contents.packed.map_or(0, |packed| packed.image.size);
            let last = batches.len() - 1;
            batches[last].packed.end = at + 1;
            batch_of.push(last);
        }
        (batches, batch_of)
    }

    /// Unpacks the batch's images one after another into `scratch.unpacked`, and gives the start of each there.
    fn unpack(&self, batch: &Batch, scratch: &mut Scratch) -> Result<Vec<usize>> {
        let mut starts = Vec::with_capacity(batch.packed.len());
        let mut start = 0;
        for contents in &self.contents[batch.packed.clone()] {
            starts.push(start);
            if let Some(PackedCubin { file, image: packed }) = contents.packed {
                let image = &mut memory::room(&mut scratch.unpacked, start + packed.size)?[start..];
                scratch.unpacker.unpack(packed, image).map_err(|flaw| flaw.in_file(file))?;
                start += packed.size;
            }
        }
        Ok(starts)
    }

    /// Writes a batch's pieces, with their patches.
    pub fn render(
        &self,
        batch: &Batch,
        sections: &Sections,
        placement: &Placement,
        canvas: &mut Canvas,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let starts = self.unpack(batch, scratch)?;
        for run in &batch.runs {
            for (position, &address) in self.order.flat()[run.clone()].iter().enumerate() {
                let contents = &self.contents[address.contents as usize];
                let piece = self.at(address);
                let offset = placement.offsets[piece.section] + piece.offset;
                if position == 0 {
                    canvas.move_to(offset)
                } else {
                    canvas.pad_to(offset)
                }
                let bytes = match piece.bytes {
                    Bytes::Ready(bytes) => bytes,
                    Bytes::Packed { start, size } => {
                        let image = &scratch.unpacked[starts[address.contents as usize - batch.packed.start]..];
                        &image[start as usize..][..size as usize]
                    }
                };
                let patches = &contents.patches[piece.patches.start as usize..piece.patches.end as usize];
                canvas.put_patched(bytes, patches.iter().chain(&capsule_patch(piece.section, sections, placement)));
            }
        }
        Ok(())
    }
}

/// The patch that starts a capsule with the index of the code that it describes; `None` for another section.
fn capsule_patch(id: SectionId, sections: &Sections, placement: &Placement) -> Option<Patch> {
    let (elf::SHT_CAPSULE, Info::Function(node, _)) = (sections.all[id].kind, sections.all[id].info) else {
        return None;
    };
    let code = sections.part(node, Plane::Machine, Part::Code).map_or(0, |code| placement.indices[code]);
    Some(Patch { offset: 0, field: Field::WORD, value: code.into() })
}
