//! Memory for the many small pieces that modules keep, taken from the system in huge pages.

use parking_lot::Mutex;

use super::storage::Storage;
use crate::foundations::containment::memory;
use crate::foundations::diagnostics::Result;
use crate::foundations::heap::HUGE_PAGE;

/// A small link makes do with this, and so does not pay for a huge page.
const FIRST_REGION: usize = 256 << 10;
const REGION: usize = 16 * HUGE_PAGE;
/// A larger piece gets an allocation of its own.
const LARGEST_IN_REGION: usize = REGION / 8;
/// What a thread takes at a time.
const SLAB: usize = 128 << 10;
/// No new slab is begun for a larger piece.
const LARGEST_FOR_NEW_SLAB: usize = SLAB / 16;

/// All threads fill one region, so that only one huge page is partly used.
pub struct Arena<'a> {
    pub storage: &'a Storage,
    free: Mutex<Option<&'a mut [u8]>>,
}

impl<'a> Arena<'a> {
    pub fn new(storage: &'a Storage) -> Self {
        Arena { storage, free: Mutex::new(None) }
    }

    /// The same arena, for pieces that need not last as long. The lock keeps the compiler from seeing this itself.
    pub fn into_shorter<'b>(self) -> Arena<'b>
    where
        'a: 'b,
    {
        Arena { storage: self.storage, free: Mutex::new(self.free.into_inner()) }
    }

    /// Returns `size` bytes that nothing else uses.
    pub fn take(&self, size: usize) -> Result<&'a mut [u8]> {
        let allocate = |size| {
            let bytes = self.storage.allocate(size).map_err(|_| memory::exhausted(size))?;
            memory::check_room(0).map(|()| bytes)
        };
        if size > LARGEST_IN_REGION {
            return allocate(size);
        }
        let mut free = self.free.lock();
        // `None` means that no region has been made yet. A rest that is too small is abandoned.
        let region = match free.take() {
            Some(region) if size <= region.len() => region,
            None if size <= FIRST_REGION => allocate(FIRST_REGION)?,
            _ => allocate(REGION)?,
        };
        let (taken, rest) = region.split_at_mut(size);
        *free = Some(rest);
        Ok(taken)
    }
}

/// One thread's way to copy bytes into an [`Arena`] without a lock for each piece.
#[derive(Default)]
pub struct Bump<'a> {
    free: &'a mut [u8],
    common: foldhash::HashSet<&'a [u8]>,
}

impl<'a> Bump<'a> {
    /// Copies `bytes` into the arena, and returns the copy.
    #[inline]
    pub fn copy(&mut self, arena: &Arena<'a>, bytes: &[u8]) -> Result<&'a [u8]> {
        if bytes.is_empty() {
            return Ok(&[]);
        }
        let copy = match self.free.split_off_mut(..bytes.len()) {
            Some(copy) => copy,
            None => self.refill(arena, bytes.len())?,
        };
        copy.copy_from_slice(bytes);
        Ok(copy)
    }

    /// Returns room for a piece that does not fit the slab: in a new slab, or if it is large straight from the arena.
    #[cold]
    fn refill(&mut self, arena: &Arena<'a>, size: usize) -> Result<&'a mut [u8]> {
        if size > LARGEST_FOR_NEW_SLAB {
            return arena.take(size);
        }
        let taken;
        (taken, self.free) = arena.take(SLAB)?.split_at_mut(size);
        Ok(taken)
    }

    /// As [`Bump::copy`], but equal bytes are stored once.
    pub fn copy_once(&mut self, arena: &Arena<'a>, bytes: &[u8]) -> Result<&'a [u8]> {
        if let Some(kept) = self.common.get(bytes) {
            return Ok(kept);
        }
        let kept = self.copy(arena, bytes)?;
        self.common.insert(kept);
        Ok(kept)
    }
}
