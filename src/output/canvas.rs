//! Outputs are made while they are written, in independent parts and through a small buffer.
//! One thread at a time can write to a file, so making a part costs nothing while another is written.

use crate::diagnostics::{Result, Stop};
use crate::link::relocate::Patch;
use crate::workers::Workers;

/// Small enough to stay in the cache between being filled and being written.
pub const CHUNK_SIZE: usize = 256 << 10;
const BYTES_PER_THREAD: u64 = 1 << 20;

/// The contents of an output file. What no part draws is zero.
pub trait Render: Sync {
    fn size(&self) -> u64;

    fn part_count(&self) -> usize {
        1
    }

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
    pub unpacker: crate::cubin::Unpacker,
    pub unpacked: Vec<u8>,
}

/// Stores bytes at an offset of the output.
type Store<'s> = &'s (dyn Fn(u64, &[u8]) -> Result<()> + Sync);

/// Passes every part of `contents` to `store`, from several threads.
pub fn draw(contents: &dyn Render, workers: &Workers, store: Store) -> Result<()> {
    let count = contents.part_count();
    let grain = (count as u64 * BYTES_PER_THREAD / contents.size().max(1)).max(1) as usize;
    let draw_part = |(buffer, scratch): &mut (Vec<u8>, Scratch), part| {
        buffer.reserve(CHUNK_SIZE + CHUNK_SIZE / 16);
        let mut canvas = Canvas { buffer, start: 0, store, failure: None };
        contents.render(part, &mut canvas, scratch)?;
        canvas.flush();
        canvas.failure.map_or(Ok(()), Err)
    };
    workers.map(count, grain, draw_part).map(drop)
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

    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        if self.buffer.len() >= CHUNK_SIZE {
            self.flush();
        }
        self.buffer.extend_from_slice(bytes);
    }

    /// As [`Canvas::put`], with some bits changed.
    pub fn put_patched<'p>(&mut self, bytes: &[u8], patches: impl IntoIterator<Item = &'p Patch>) {
        let mut patches = patches.into_iter().peekable();
        if bytes.len() > CHUNK_SIZE && patches.peek().is_none() {
            self.flush();
            return self.send(bytes);
        }
        self.put(bytes);
        let start = self.buffer.len() - bytes.len();
        patches.for_each(|patch| patch.field.write(&mut self.buffer[start + patch.offset as usize..], patch.value));
    }

    fn flush(&mut self) {
        let mut buffer = std::mem::take(self.buffer);
        self.send(&buffer);
        buffer.clear();
        *self.buffer = buffer;
    }

    fn send(&mut self, bytes: &[u8]) {
        if self.failure.is_none() && !bytes.is_empty() {
            self.failure = (self.store)(self.start, bytes).err();
        }
        self.start += bytes.len() as u64;
    }
}
