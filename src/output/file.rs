//! Writes files whole or not at all: each goes to a temporary file beside its destination, and
//! all are renamed only when all are complete.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use parking_lot::Mutex;
use tempfile::NamedTempFile;

use super::canvas::{self, Render};
use crate::diagnostics::{Problem, Result, Stop};
use crate::input::FileId;
use crate::workers::Workers;

const MAX_SYMBOLIC_LINKS: usize = 40;

/// The whole of `contents` in memory.
pub fn to_bytes(contents: &dyn Render, workers: &Workers) -> Result<Vec<u8>> {
    let (size, mut bytes) = (contents.size() as usize, Vec::new());
    bytes
        .try_reserve_exact(size)
        .map_err(|_| Problem::Limit(format!("Could not allocate {size} bytes for the output")))?;
    bytes.resize(size, 0);
    let bytes = Mutex::new(bytes);
    canvas::draw(contents, workers, &|offset, part| {
        bytes.lock()[offset as usize..][..part.len()].copy_from_slice(part);
        Ok(())
    })?;
    Ok(bytes.into_inner())
}

/// A complete output that is not yet in its place.
pub struct Staged<'i> {
    name: &'i Path,
    state: State,
}

enum State {
    Temporary(NamedTempFile, PathBuf),
    /// A device or a pipe, which cannot be replaced and is written at the end.
    Stream(File, Vec<u8>),
}

fn write_failed(name: &Path, error: io::Error) -> Stop {
    Problem::WriteFailed(name.to_string_lossy().into(), error.to_string()).into()
}

/// The file that `name` stands for, even if it does not exist yet.
fn follow_links(name: &Path) -> PathBuf {
    let next = |path: &PathBuf| Some(path.parent()?.join(path.read_link().ok()?));
    std::iter::successors(Some(name.to_path_buf()), next).take(MAX_SYMBOLIC_LINKS).last().unwrap_or_default()
}

pub fn refuse_input(name: &Path, inputs: &HashSet<FileId>) -> Result<()> {
    match std::fs::metadata(name) {
        Ok(metadata) if inputs.contains(&(metadata.dev(), metadata.ino())) => {
            Err(Problem::OutputIsInput(name.to_string_lossy().into()).into())
        }
        _ => Ok(()),
    }
}

pub fn stage<'i>(name: &'i Path, contents: &dyn Render, workers: &Workers) -> Result<Staged<'i>> {
    let unwritable =
        |error: io::Error| Problem::UnwritableOutput(name.to_string_lossy().into()).with_note(error.kind());
    let existing = std::fs::metadata(name).ok();
    if name.file_name().is_none() || existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        return Ok(Staged {
            name,
            state: State::Stream(
                OpenOptions::new().write(true).open(name).map_err(unwritable)?,
                to_bytes(contents, workers)?,
            ),
        });
    }
    let destination = follow_links(name);
    let directory =
        destination.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let permissions = existing.map_or(Permissions::from_mode(0o666), |metadata| metadata.permissions());
    let temporary = tempfile::Builder::new()
        .prefix(".nvlink-rs-")
        .permissions(permissions)
        .tempfile_in(directory)
        .map_err(unwritable)?;
    // With its blocks reserved, ext4 writes faster and does not flush the file when it replaces another.
    // Where this fails, the writes either succeed or report the cause.
    let _ = rustix::fs::fallocate(temporary.as_file(), rustix::fs::FallocateFlags::empty(), 0, contents.size());
    canvas::draw(contents, workers, &|offset, part| {
        temporary.as_file().write_all_at(part, offset).map_err(|error| write_failed(name, error))
    })?;
    Ok(Staged { name, state: State::Temporary(temporary, destination) })
}

impl Staged<'_> {
    pub fn commit(self) -> Result<()> {
        let result = match self.state {
            State::Temporary(temporary, destination) => {
                temporary.persist(destination).map(drop).map_err(|error| error.error)
            }
            State::Stream(mut file, bytes) => file.write_all(&bytes),
        };
        result.map_err(|error| write_failed(self.name, error))
    }
}

/// Appends `rows` in one write, since several links may share the file. An empty file gets `header` first.
pub fn append(name: &Path, header: &str, rows: &str) -> Result<()> {
    let opened = OpenOptions::new().append(true).create(true).open(name);
    let mut file =
        opened.map_err(|error| Problem::UnwritableOutput(name.to_string_lossy().into()).with_note(error.kind()))?;
    let is_empty = file.metadata().is_ok_and(|metadata| metadata.len() == 0);
    file.write_all([if is_empty { header } else { "" }, rows].concat().as_bytes())
        .map_err(|error| write_failed(name, error))
}
