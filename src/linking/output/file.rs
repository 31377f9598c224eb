//! Writes files whole or not at all. Each is pending until all are complete: a temporary file beside its
//! destination or, where a rename would not do, a buffer.

use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use parking_lot::Mutex;
use tempfile::NamedTempFile;

use super::canvas::{self, Render};
use crate::foundations::containment::memory;
use crate::foundations::containment::signals::{check_file_size, without_signals};
use crate::foundations::diagnostics::{Problem, Result, Stop};
use crate::foundations::sys::files;
use crate::foundations::workers::Workers;
use crate::linking::input::FileId;

const MAX_SYMBOLIC_LINKS: usize = 40;

/// An output that is not yet in its place.
pub struct PendingFile {
    pub name: PathBuf,
    route: Route,
    buffer: Mutex<Vec<u8>>,
}

enum Route {
    /// A device, a pipe, or a file that is added to.
    Stream(File),
    /// A file that has other names or another owner, or that is reached through a descriptor.
    InPlace(File),
    Rename(NamedTempFile, PathBuf),
    Memory,
}

fn unwritable(name: &Path, error: io::Error) -> Stop {
    Problem::UnwritableOutput(name.to_string_lossy().into()).with_note(error.kind())
}

fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The file that `name` stands for, even if it does not exist yet. A descriptor's link is not followed.
fn follow_links(name: &Path) -> PathBuf {
    let next = |path: &PathBuf| {
        let target = path.read_link().ok()?;
        (!files::holds_descriptors(directory_of(path))).then(|| directory_of(path).join(target))
    };
    std::iter::successors(Some(name.to_path_buf()), next).take(MAX_SYMBOLIC_LINKS).last().unwrap_or_default()
}

/// Refuses outputs that would replace an input or each other.
pub fn refuse_clashes<'n>(names: impl Iterator<Item = &'n PathBuf>, inputs: &HashSet<FileId>) -> Result<()> {
    let mut seen = HashSet::default();
    for name in names {
        // A file that exists goes by its id, and a new one by its directory's id and its name.
        let place = match files::id_at(name) {
            Ok(id) if inputs.contains(&id) => {
                return Err(Problem::OutputIsInput(name.to_string_lossy().into()).into());
            }
            Ok(id) => name.is_file().then_some((id, None)),
            Err(_) if files::names_device(name) => None,
            Err(_) => {
                let path = follow_links(name);
                files::id_at(directory_of(&path)).ok().map(|folder| (folder, path.file_name().map(files::name_key)))
            }
        };
        if let Some(place) = place
            && !seen.insert(place)
        {
            return Err(Problem::OutputTwice(name.to_string_lossy().into()).into());
        }
    }
    Ok(())
}

fn temporary_beside(name: &Path) -> io::Result<NamedTempFile> {
    files::temporary_in(directory_of(name), ".nvlink-rs-")
}

/// Chooses how the file `name` is written, and opens or creates what that takes. A device or a pipe is a stream. A file
/// with other names, or behind a descriptor's link, is written in place. Any other is replaced by a rename, where that
/// can keep its owner and mode.
fn route_to(name: &Path) -> io::Result<Route> {
    let open = || OpenOptions::new().write(true).open(name);
    if files::names_device(name) {
        return open().map(Route::Stream);
    }
    let destination = follow_links(name);
    let temporary = || temporary_beside(&destination);
    let existing = match name.metadata() {
        Ok(existing) if existing.is_file() => existing,
        Err(_) if name.file_name().is_some() => return Ok(Route::Rename(temporary()?, destination)),
        _ => return open().map(Route::Stream),
    };
    // The destination is still a link if it is a descriptor's, which is not followed.
    if files::has_hard_links(name, &existing) || destination.is_symlink() {
        return open().map(Route::InPlace);
    }
    // A rename will do if the temporary file can be given the old file's owner and mode.
    let twin = temporary().and_then(|twin| files::make_like(twin.as_file(), &existing).map(|()| twin));
    if let Ok(twin) = twin {
        return Ok(Route::Rename(twin, destination));
    }
    // No new file can have its owner and mode. If it cannot be written either, it is replaced without them.
    match open() {
        Ok(file) => Ok(Route::InPlace(file)),
        Err(_) => Ok(Route::Rename(temporary()?, destination)),
    }
}

impl PendingFile {
    fn new(name: &Path, route: Route) -> Self {
        PendingFile { name: name.into(), route, buffer: Mutex::default() }
    }

    pub fn in_memory(name: &Path) -> Self {
        PendingFile::new(name, Route::Memory)
    }

    /// An output that takes the place of the file `name`, if there is one.
    pub fn replacing(name: &Path) -> Result<Self> {
        Ok(PendingFile::new(name, route_to(name).map_err(|error| unwritable(name, error))?))
    }

    /// As [`PendingFile::replacing`], but if `name` is a hard or symbolic link to a regular file, the link itself is
    /// replaced and the other file is left alone. An assembler does the same.
    pub fn replacing_links(name: &Path) -> Result<Self> {
        let is_link = |found: Metadata| found.is_file() && (files::has_hard_links(name, &found) || name.is_symlink());
        // A chain that ends in a descriptor's link is not replaced either.
        if !name.metadata().is_ok_and(is_link) || follow_links(name).is_symlink() {
            return PendingFile::replacing(name);
        }
        let temporary = temporary_beside(name).map_err(|error| unwritable(name, error))?;
        Ok(PendingFile::new(name, Route::Rename(temporary, name.into())))
    }

    /// An output that is added to the end of `name`, and whether that file is empty so far. It is added in one write,
    /// since several links may share the file.
    pub fn appending(name: &Path) -> Result<(Self, bool)> {
        let file = OpenOptions::new().append(true).create(true).open(name).map_err(|error| unwritable(name, error))?;
        let is_empty = file.metadata().is_ok_and(|metadata| metadata.len() == 0);
        Ok((PendingFile::new(name, Route::Stream(file)), is_empty))
    }

    fn failed(name: &Path, error: io::Error) -> Stop {
        Problem::WriteFailed(name.to_string_lossy().into(), error.to_string()).into()
    }

    /// Writes `bytes` at an offset of the temporary file or of the buffer.
    fn store(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        if let Route::Rename(temporary, _) = &self.route {
            let written = without_signals(|| files::write_all_at(temporary.as_file(), bytes, offset));
            return written.map_err(|error| Self::failed(&self.name, error));
        }
        memory::room(&mut self.buffer.lock(), offset as usize + bytes.len())?[offset as usize..].copy_from_slice(bytes);
        Ok(())
    }

    /// Writes `contents` from the offset `start` on.
    pub fn draw(&self, start: u64, contents: &dyn Render, workers: &Workers) -> Result<()> {
        if let Route::Rename(temporary, _) = &self.route {
            // With its blocks reserved, ext4 writes faster and does not flush the file when it replaces another.
            // Where this fails, the writes either succeed or report the cause.
            let _ = without_signals(|| files::reserve(temporary.as_file(), start, contents.size()));
        } else {
            memory::room(&mut self.buffer.lock(), (start + contents.size()) as usize)?;
        }
        canvas::draw(contents, workers, &|offset, part| self.store(start + offset, part))
    }

    /// Lets `write` fill the file from its start, for contents whose size is not known beforehand. If storing fails,
    /// that failure is returned in place of the error that `write` saw.
    pub fn stream(&self, write: impl FnOnce(&mut io::BufWriter<Appender>) -> io::Result<()>) -> Result<()> {
        let mut out = io::BufWriter::with_capacity(canvas::CHUNK_SIZE, Appender { file: self, end: 0, failure: None });
        let written = write(&mut out).and_then(|()| out.flush());
        written.map_err(|error| out.into_parts().0.failure.unwrap_or_else(|| Self::failed(&self.name, error)))
    }

    /// What has been written to the buffer. That is nothing for an output that has a temporary file.
    pub fn into_bytes(self) -> Vec<u8> {
        self.buffer.into_inner()
    }

    /// The key by which files are sorted to be committed. What is likeliest to fail goes first: streams, then files
    /// that are written in place, and renames last.
    pub fn turn(&self) -> u8 {
        match self.route {
            Route::Stream(_) => 0,
            Route::InPlace(_) => 1,
            Route::Rename(..) | Route::Memory => 2,
        }
    }

    /// Puts the output in its place.
    pub fn commit(self) -> Result<()> {
        let bytes = self.buffer.into_inner();
        let result = without_signals(|| match self.route {
            Route::Rename(temporary, destination) => {
                temporary.persist(destination).map(drop).map_err(|error| error.error)
            }
            Route::Stream(mut file) => file.write_all(&bytes),
            Route::InPlace(file) => overwrite(&file, &bytes),
            Route::Memory => Ok(()),
        });
        result.map_err(|error| Self::failed(&self.name, error))
    }
}

/// Replaces a file's contents with `bytes`. It leaves the file as it was if there is no room.
fn overwrite(file: &File, bytes: &[u8]) -> io::Result<()> {
    let size = bytes.len() as u64;
    let earlier_size = file.metadata()?.len();
    check_file_size(size)?;
    if let Err(error) = files::reserve(file, 0, size)
        && matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
    {
        return file.set_len(earlier_size).and(Err(error));
    }
    files::write_all_at(file, bytes, 0)?;
    file.set_len(size)
}

/// Writes a file from its start to its end.
pub struct Appender<'d> {
    file: &'d PendingFile,
    end: u64,
    failure: Option<Stop>,
}

impl Write for Appender<'_> {
    /// Stores `bytes` at the end. A failure is kept in `self.failure`, and a bare error stands for it.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.failure = self.file.store(self.end, bytes).err();
        self.end += bytes.len() as u64;
        if self.failure.is_some() { Err(io::ErrorKind::Other.into()) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
