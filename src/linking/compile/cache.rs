//! Keeps the results of compiles on disk. Whatever goes wrong here costs only time, so errors are dropped.
//!
//! An entry is the file `v1/KEY`: a checksum of the key and the rest, then one Zstandard frame that holds the length
//! of the messages, the messages and the result. It appears by a rename, so a reader sees all of it or nothing.

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use super::job::Compiled;
use super::key::Key;
use crate::foundations::containment::memory;
use crate::foundations::containment::signals::without_signals;
use crate::foundations::sys::conventions::PROGRAM_MAGIC;
use crate::foundations::sys::files;
use crate::foundations::target::Release;
use crate::foundations::toolkit::FileState;
use crate::linking::input::Storage;

/// Each version of the format has a folder of its own.
const VERSION: &str = "v1";
const UNFINISHED: &str = "new-";

pub struct Cache {
    folder: PathBuf,
    limit: u64,
    has_grown: AtomicBool,
}

fn release_key(compiler: &FileState) -> Key {
    Key::of([&b"release"[..], &compiler.0])
}

/// Reads the messages and the result out of an entry's frame.
fn unpack(frame: &[u8]) -> Option<Compiled> {
    const LENGTH_SIZE: usize = size_of::<u64>();
    let size = zstd::zstd_safe::get_frame_content_size(frame).ok()??;
    memory::check_room(size as usize).ok()?;
    let mut bytes = zstd::bulk::decompress(frame, size as usize).ok()?;
    let end_of_messages = LENGTH_SIZE + u64::from_le_bytes(*bytes.first_chunk()?) as usize;
    let messages = str::from_utf8(bytes.get(LENGTH_SIZE..end_of_messages)?).ok()?.into();
    bytes.drain(..end_of_messages);
    Some(Compiled { bytes, messages })
}

/// An entry's file. The order of the fields sorts the oldest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct StoredEntry {
    used: SystemTime,
    size: u64,
    path: PathBuf,
}

impl StoredEntry {
    fn from_file(file: fs::DirEntry) -> Option<Self> {
        let metadata = file.metadata().ok()?;
        Some(StoredEntry { used: metadata.modified().ok()?, size: metadata.len(), path: file.path() })
    }
}

impl Cache {
    pub fn new(directory: &Path, limit: u64) -> Self {
        Cache { folder: directory.join(VERSION), limit, has_grown: AtomicBool::new(false) }
    }

    fn path(&self, key: Key) -> PathBuf {
        self.folder.join(key.0.to_hex().as_str())
    }

    pub fn has(&self, key: Key) -> bool {
        self.path(key).is_file()
    }

    /// Reads an entry, and marks it as just used. A damaged one counts as missing.
    pub fn get(&self, key: Key) -> Option<Compiled> {
        // Anyone can compute a checksum, so another user's entry could hold any code.
        let mut file = files::open_own(&self.path(key))?;
        let metadata = file.metadata().ok()?;
        if !metadata.is_file() || metadata.len() > self.limit {
            return None;
        }
        let mut stored = Vec::new();
        file.read_to_end(&mut stored).ok()?;
        let (checksum, frame) = stored.split_first_chunk()?;
        if checksum != Key::of([key.as_bytes(), frame]).as_bytes() {
            return None;
        }
        let compiled = unpack(frame)?;
        let _ = file.set_modified(SystemTime::now());
        Some(compiled)
    }

    /// Stores a result under `key`, compressed and after its checksum. A failure is ignored.
    pub fn put(&self, key: Key, Compiled { bytes, messages }: &Compiled) {
        let write = || -> io::Result<()> {
            memory::check_room(3 * bytes.len()).or(Err(io::ErrorKind::OutOfMemory))?;
            files::create_private_directory(&self.folder)?;
            let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&self.folder)?;
            let whole = [&(messages.len() as u64).to_le_bytes(), messages.as_bytes(), bytes].concat();
            let frame = zstd::bulk::compress(&whole, 1)?;
            file.write_all(Key::of([key.as_bytes(), frame.as_slice()]).as_bytes())?;
            file.write_all(&frame)?;
            Ok(file.persist(self.path(key)).map(drop)?)
        };
        self.has_grown.store(true, Relaxed);
        let _ = without_signals(write);
    }

    /// What `make` gives for these inputs. It runs only if the cache does not have that.
    pub fn remembered<E>(&self, inputs: &[&[u8]], make: impl FnOnce() -> Result<Vec<u8>, E>) -> Result<Vec<u8>, E> {
        let key = Key::of([crate::foundations::version::VERSION.as_bytes()].into_iter().chain(inputs.iter().copied()));
        if let Some(known) = self.get(key) {
            return Ok(known.bytes);
        }
        let made = Compiled { bytes: make()?, messages: String::new() };
        self.put(key, &made);
        Ok(made.bytes)
    }

    /// The hash of a compiler's file, which is computed once for each state of that file. `None` unless it is a
    /// program that holds `mark`: a wrapper could run any compiler.
    pub fn identify(&self, path: &Path, mark: &str) -> Option<Key> {
        let memo = Key::of([&b"hash"[..], &FileState::of(path)?.0]);
        if let Some(known) = self.get(memo).and_then(|known| blake3::Hash::from_slice(&known.bytes).ok()) {
            return Some(Key(known));
        }
        let storage = Storage::reading();
        let bytes = storage.read_and_keep(path).ok()?.bytes;
        if !bytes.starts_with(PROGRAM_MAGIC) || memchr::memmem::find(bytes, mark.as_bytes()).is_none() {
            return None;
        }
        let hash = blake3::hash(bytes);
        self.put(memo, &Compiled { bytes: hash.as_bytes().into(), messages: String::new() });
        Some(Key(hash))
    }

    /// The release that was noted for a compiler's file in this state.
    pub fn release_of(&self, compiler: &FileState) -> Option<Release> {
        Release::parse(&self.get(release_key(compiler))?.messages)
    }

    pub fn note_release(&self, compiler: &FileState, release: Release) {
        self.put(release_key(compiler), &Compiled { bytes: Vec::new(), messages: release.to_string() });
    }

    /// Removes the entries that were used longest ago, until the rest fit. It does nothing unless one was just added.
    pub fn prune(&self) {
        if !self.has_grown.swap(false, Relaxed) {
            return;
        }
        let listing = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let is_ours = |name: &[u8]| name.starts_with(UNFINISHED.as_bytes()) || blake3::Hash::from_hex(name).is_ok();
        let ours = listing.filter(|file| is_ours(file.file_name().as_encoded_bytes()));
        let mut entries = Vec::from_iter(ours.filter_map(StoredEntry::from_file));
        entries.sort_unstable();
        // Go from the newest to the oldest, and remove each entry from the one at which the sum passes the limit.
        let mut kept = 0;
        for StoredEntry { size, path, .. } in entries.into_iter().rev() {
            kept += size;
            if kept > self.limit {
                let _ = fs::remove_file(path);
            }
        }
    }
}
