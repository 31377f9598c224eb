//! Holds the bytes that modules borrow, for as long as a link lasts.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use colosseum::sync::Arena;
use memmap2::{Mmap, MmapMut};
use parking_lot::Mutex;

use crate::formats::cubin::{Checked, Flaw, Packed};
use crate::foundations::containment::memory::room;
use crate::foundations::heap::HUGE_PAGE;
pub use crate::foundations::sys::files::FileId;
use crate::foundations::sys::{self, files};

/// Below this size, reading into a reused buffer costs less than mapping.
const SMALL_FILE: u64 = 256 << 10;
/// An archive's pages are given back after this many members, or after one of this size.
const SHED_PERIOD: usize = 64;
const SHED_SIZE: usize = 1 << 20;

/// Real code shrinks to a tenth or a twentieth. What images expand beyond this ratio counts against the limit.
const USUAL_RATIO: usize = 100;
const MAX_EXPANSION: usize = 4 << 30;

/// The files that several links of one run share, so that each is read once.
#[derive(Default, Clone)]
pub struct SharedFiles(Arc<Mutex<foldhash::HashMap<PathBuf, SharedFile>>>);

impl SharedFiles {
    fn get(&self, path: &Path) -> Option<SharedFile> {
        self.0.lock().get(path).cloned()
    }

    fn insert(&self, path: &Path, file: SharedFile) {
        self.0.lock().insert(path.into(), file);
    }
}

#[derive(Clone)]
struct SharedFile {
    id: FileId,
    bytes: SharedBytes,
}

#[derive(Clone)]
enum SharedBytes {
    Mapped(Arc<Mmap>),
    Read(Arc<Vec<u8>>),
}

pub struct Storage {
    map_files: bool,
    shared_files: Option<SharedFiles>,
    shared: Arena<Arc<Vec<u8>>>,
    expansion: AtomicUsize,
    maps: Arena<Arc<Mmap>>,
    maps_by_address: Mutex<BTreeMap<usize, Arc<Mmap>>>,
    chunks: Arena<MmapMut>,
    buffers: Arena<Vec<u8>>,
}

/// Bytes that either last as long as the storage, or lie in a buffer that will be used again.
pub enum Contents<'a, 'buffer> {
    Stored(&'a [u8]),
    Buffered(&'buffer [u8]),
}

impl Contents<'_, '_> {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Contents::Stored(bytes) => bytes,
            Contents::Buffered(bytes) => bytes,
        }
    }
}

/// A file's bytes, and the identity that tells a repeat of it.
pub struct KeptFile<'s> {
    pub id: FileId,
    pub bytes: &'s [u8],
}

impl Storage {
    /// Makes an empty storage. A mapped file that shrinks raises SIGBUS, so `map_files` is for processes that can
    /// afford that.
    pub fn new(map_files: bool) -> Self {
        Storage {
            map_files,
            shared_files: None,
            shared: Arena::new(),
            expansion: AtomicUsize::new(0),
            maps: Arena::new(),
            maps_by_address: Mutex::default(),
            chunks: Arena::new(),
            buffers: Arena::new(),
        }
    }

    /// The same storage, but it takes files from `shared_files`, and adds those that it reads.
    pub fn sharing(self, shared_files: Option<SharedFiles>) -> Self {
        Storage { shared_files, ..self }
    }

    /// Counts an image that is about to be decompressed, and refuses it if the inputs together expand too much.
    pub fn admit(&self, packed: Packed) -> Checked<()> {
        let excess = packed.size.saturating_sub(USUAL_RATIO * packed.bytes.len());
        let total = self.expansion.fetch_add(excess, Relaxed) + excess;
        if total > MAX_EXPANSION {
            return Err(Flaw::Unsupported(
                "the inputs would decompress to 4 GiB more than 100 times their size".into(),
            ));
        }
        Ok(())
    }

    /// Keeps shared bytes alive for as long as the storage.
    fn borrow_shared(&self, shared: SharedBytes) -> &[u8] {
        match shared {
            SharedBytes::Read(bytes) => self.shared.alloc(bytes),
            SharedBytes::Mapped(map) => {
                self.maps_by_address.lock().insert(map.as_ptr().addr(), map.clone());
                self.maps.alloc(map)
            }
        }
    }

    /// Keeps `bytes` for as long as the storage lasts, and lends them back.
    pub fn keep(&self, bytes: Vec<u8>) -> &[u8] {
        self.buffers.alloc(bytes)
    }

    /// Reads or maps a file, and returns its id and contents. A small file that is not shared is read into `buffer`.
    /// With shared files, it takes the file from them or adds it to them.
    pub fn read<'buffer>(
        &self,
        path: &Path,
        buffer: &'buffer mut Vec<u8>,
    ) -> io::Result<(FileId, Contents<'_, 'buffer>)> {
        if let Some(SharedFile { id, bytes }) = self.shared_files.as_ref().and_then(|files| files.get(path)) {
            return Ok((id, Contents::Stored(self.borrow_shared(bytes))));
        }
        let mut file = files::open_without_waiting(path)?;
        let metadata = file.metadata()?;
        let id = files::id_of(&file, &metadata)?;
        let size = metadata.len() as usize;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let share = |shared: SharedBytes| {
            if let Some(shared_files) = &self.shared_files {
                shared_files.insert(path, SharedFile { id, bytes: shared.clone() });
            }
            Contents::Stored(self.borrow_shared(shared))
        };
        let contents = if self.map_files && metadata.len() > SMALL_FILE {
            #[allow(unsafe_code)]
            // SAFETY: the map is read-only, and the caller has accepted that inputs must not change during a link.
            let map = unsafe { Mmap::map(&file)? };
            share(SharedBytes::Mapped(Arc::new(map)))
        } else if self.shared_files.is_some() {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            share(SharedBytes::Read(Arc::new(bytes)))
        } else if metadata.len() <= SMALL_FILE {
            let bytes = room(buffer, size).or(Err(io::ErrorKind::OutOfMemory))?;
            file.read_exact(bytes)?;
            Contents::Buffered(bytes)
        } else {
            let bytes = self.allocate(size)?;
            file.read_exact(bytes)?;
            Contents::Stored(bytes)
        };
        Ok((id, contents))
    }

    /// A storage that reads each file into memory.
    pub fn reading() -> Self {
        Storage::new(false)
    }

    /// A storage that maps large files.
    pub fn mapping() -> Self {
        Storage::new(true)
    }

    /// Reads a file, whose bytes then last as long as the storage.
    pub fn read_and_keep(&self, path: &Path) -> io::Result<KeptFile<'_>> {
        self.read(path, &mut Vec::new()).map(|(id, contents)| KeptFile { id, bytes: self.hold(contents) })
    }

    /// Makes `contents` last as long as the storage.
    pub fn hold<'a>(&'a self, contents: Contents<'a, '_>) -> &'a [u8] {
        match contents {
            Contents::Stored(bytes) => bytes,
            Contents::Buffered(bytes) => self.keep(bytes.to_vec()),
        }
    }

    /// If `bytes` lie in a mapped file, takes all that file's pages out of this process's memory until they are read
    /// again.
    pub fn shed(&self, bytes: &[u8]) {
        let nearest =
            self.maps_by_address.lock().range(..=bytes.as_ptr().addr()).next_back().map(|(_, map)| map.clone());
        if let Some(map) = nearest.filter(|map| map.as_ptr_range().contains(&bytes.as_ptr())) {
            sys::memory::shed(&map);
        }
    }

    /// As [`Storage::shed`], but only now and then: `member` is the archive's `count`th to be visited.
    pub fn shed_after(&self, count: usize, member: &[u8]) {
        if member.len() > SHED_SIZE || count.is_multiple_of(SHED_PERIOD) {
            self.shed(member);
        }
    }

    /// Zeroed memory. Unlike the heap, this can fail without ending the process.
    pub fn allocate(&self, size: usize) -> io::Result<&mut [u8]> {
        let chunk = self.chunks.alloc(MmapMut::map_anon(size)?);
        if size >= HUGE_PAGE {
            // Page faults would cost more than decompression does.
            sys::memory::prefer_huge_pages(chunk);
        }
        Ok(chunk)
    }
}
