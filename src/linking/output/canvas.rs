//! Outputs are made while they are written, in independent parts and through a small buffer.
//! One thread at a time can write to a file, so making a part costs nothing while another is written.

use crate::foundations::diagnostics::{Result, Stop};
use crate::foundations::workers::Workers;
use crate::linking::link::relocate::Patch;

/// Small enough to stay in the cache between being filled and being written.
pub const CHUNK_SIZE: usize = 256 << 10;
const BYTES_PER_THREAD: u64 = 1 << 20;

/// The contents of an output file. What no part draws is zero.
pub trait Render: Sync {
    fn size(&self) -> u64;

    fn part_count(&self) -> usize {
        1
    }

    /// Draws one of the parts on `canvas`.
    fn render(&self, part: usize, canvas: &mut Canvas, scratch: &mut Scratch) -> Result<()>;
}

impl<T: AsRef<[u8]> + Sync> Render for T {
    fn size(&self) -> u64 {
        self.as_ref().len() as u64
    }

    fn render(&self, _: usize, canvas: &mut Canvas, _: &mut Scratch) -> Result<()> {
        canvas.put_patched(self.as_ref(), []);
        Ok(())
    }
}

/// What a thread reuses from one part to the next.
#[derive(Default)]
pub struct Scratch {
    pub unpacker: crate::formats::cubin::Unpacker,
    pub unpacked: Vec<u8>,
}

/// Stores bytes at an offset of the output.
type Store<'s> = &'s (dyn Fn(u64, &[u8]) -> Result<()> + Sync);

/// Passes every part of `contents` to `store`, from several threads.
pub fn draw(contents: &dyn Render, workers: &Workers, store: Store) -> Result<()> {
    let count = contents.part_count();
    let parts_per_thread = (count as u64 * BYTES_PER_THREAD / contents.size().max(1)).max(1) as usize;
    let draw_part = |(buffer, scratch): &mut (Vec<u8>, Scratch), part| {
        buffer.reserve(CHUNK_SIZE + CHUNK_SIZE / 16);
        let mut canvas = Canvas { buffer, start: 0, store, failure: None };
        contents.render(part, &mut canvas, scratch)?;
        canvas.flush();
        canvas.failure.map_or(Ok(()), Err)
    };
    workers.map(count, parts_per_thread, draw_part).map(drop)
}

/// Gathers consecutive bytes into large writes. It holds back an error until the part is done.
pub struct Canvas<'c> {
    buffer: &'c mut Vec<u8>,
    /// The offset of the buffer in the output.
    start: u64,
    store: Store<'c>,
    failure: Option<Stop>,
}

impl Canvas<'_> {
    /// Goes on at `offset`. The bytes up to there belong to other parts.
    pub fn move_to(&mut self, offset: u64) {
        self.flush();
        self.start = offset;
    }

    /// Goes on at `offset`, which is near. The bytes up to there are zero.
    pub fn pad_to(&mut self, offset: u64) {
        self.buffer.resize((offset - self.start) as usize, 0);
    }

    /// Appends `bytes` at the current offset.
    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        if self.buffer.len() >= CHUNK_SIZE {
            self.flush_whole_chunks();
        }
        self.buffer.extend_from_slice(bytes);
    }

    /// As [`Canvas::put`], with some bits changed.
    pub fn put_patched<'p>(&mut self, bytes: &[u8], patches: impl IntoIterator<Item = &'p Patch>) {
        let mut patches = patches.into_iter().peekable();
        // A large piece without patches is stored directly, which saves copying it.
        if bytes.len() > CHUNK_SIZE && patches.peek().is_none() {
            self.flush();
            return self.send(bytes);
        }
        self.put(bytes);
        let start = self.buffer.len() - bytes.len();
        for patch in patches {
            patch.field.write(&mut self.buffer[start + patch.offset as usize..], patch.value);
        }
    }

    /// Writes the buffer up to the last round offset. A write that ends on one lets the system cache the file in large
    /// pages.
    fn flush_whole_chunks(&mut self) {
        let excess = (self.start + self.buffer.len() as u64) % CHUNK_SIZE as u64;
        self.flush_first(self.buffer.len() - excess as usize);
    }

    fn flush(&mut self) {
        self.flush_first(self.buffer.len());
    }

    /// Stores the first `count` bytes of the buffer, and keeps the rest.
    fn flush_first(&mut self, count: usize) {
        let mut buffer = std::mem::take(self.buffer);
        self.send(&buffer[..count]);
        buffer.drain(..count);
        *self.buffer = buffer;
    }

    /// Stores `bytes` at the current offset, unless an earlier write has failed, and moves past them.
    fn send(&mut self, bytes: &[u8]) {
        if self.failure.is_none() && !bytes.is_empty() {
            self.failure = (self.store)(self.start, bytes).err();
        }
        self.start += bytes.len() as u64;
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;
    use crate::formats::cubin::relocation::Field;

    #[test]
    fn patched_pieces_and_gaps_arrive_whole_in_writes_that_end_on_chunks() {
        const START: usize = 1000;
        let (written, ends) = (Mutex::new(vec![0; START]), Mutex::new(Vec::new()));
        // The store insists on consecutive writes, and notes where each one ends.
        let store = |offset: u64, bytes: &[u8]| {
            let mut written = written.lock();
            assert_eq!(offset, written.len() as u64);
            written.extend_from_slice(bytes);
            ends.lock().push(written.len());
            Ok(())
        };
        let mut canvas = Canvas { buffer: &mut Vec::new(), start: START as u64, store: &store, failure: None };
        let mut expected = vec![0; START];
        // Each piece starts on a multiple of 128, and has its last word patched.
        for (fill, size) in (1..).zip([100_000, CHUNK_SIZE, 8, 3 * CHUNK_SIZE + 1, CHUNK_SIZE - 1, 70_000, 8]) {
            expected.resize(expected.len().next_multiple_of(128), 0);
            canvas.pad_to(expected.len() as u64);
            let patch = Patch { offset: size as u32 - 4, field: Field::WORD, value: 0x8483_8281 };
            canvas.put_patched(&vec![fill; size], [&patch]);
            expected.extend(std::iter::repeat_n(fill, size - 4).chain([0x81, 0x82, 0x83, 0x84]));
        }
        // Only the final flush may end inside a chunk, so it is left out of these.
        let inner_ends = ends.lock().clone();
        canvas.flush();
        assert!(*written.lock() == expected);
        assert!(inner_ends.len() > 1 && inner_ends.iter().all(|end| end % CHUNK_SIZE == 0));
    }
}
