//! Reads the names of files in what a host linker has written: its trace, its map and its dependency file.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use memchr::{memchr, memchr_iter, memmem};

/// A file that the linker took, or a member of an archive.
pub struct Taken {
    pub path: PathBuf,
    pub member: Option<OsString>,
}

#[derive(Default)]
pub struct Trace {
    pub opened: Vec<PathBuf>,
    pub taken: Vec<Taken>,
}

pub struct Names<'n> {
    /// Where the linker ran.
    pub directory: &'n Path,
}

impl Names<'_> {
    fn existing_file(&self, name: &[u8]) -> Option<PathBuf> {
        Some(self.directory.join(OsStr::from_bytes(name))).filter(|path| path.is_file())
    }

    /// Reads `FILE`, `(ARCHIVE)MEMBER` or `ARCHIVE(MEMBER)`.
    fn file_or_member(&self, line: &[u8]) -> Option<Taken> {
        if let Some(path) = self.existing_file(line) {
            return Some(Taken { path, member: None });
        }
        let leading = line.strip_prefix(b"(").and_then(|rest| self.archive_and_member(rest, b')'));
        leading.or_else(|| self.archive_and_member(line.strip_suffix(b")")?, b'('))
    }

    /// Splits the text at a `bracket`. Names may hold brackets too, so the file system decides at which.
    fn archive_and_member(&self, text: &[u8], bracket: u8) -> Option<Taken> {
        memchr_iter(bracket, text).find_map(|at| {
            let path = self.existing_file(&text[..at])?;
            Some(Taken { path, member: Some(OsStr::from_bytes(&text[at + 1..]).into()) })
        })
    }

    /// Reads from the output of `--trace` which files the linker has opened, and which it has taken. mold traces all
    /// that it reads, so there its `map` tells what it has taken.
    pub fn in_trace(&self, text: &[u8], map: &[u8]) -> Trace {
        let (mut trace, mut mapped) = (Trace::default(), None);
        for line in text.split(|&byte| byte == b'\n') {
            let name_from_mold = line.strip_prefix(b"trace: ");
            let Some(input) = self.file_or_member(name_from_mold.unwrap_or(line)) else { continue };
            if trace.opened.last() != Some(&input.path) {
                trace.opened.push(input.path.clone());
            }
            if let Some(name) = name_from_mold {
                let mapped = mapped.get_or_insert_with(|| files_in_map(map));
                // Without a map, a file of its own counts as taken, and an archive's member does not.
                let is_taken = if mapped.is_empty() { input.member.is_none() } else { mapped.contains(name) };
                if !is_taken {
                    continue;
                }
            }
            trace.taken.push(input);
        }
        trace
    }

    /// Reads a dependency file, in which each input has a line `FILE:`. lld escapes names as make wants them, and the
    /// others do not.
    pub fn in_dependencies(&self, text: &[u8]) -> Vec<PathBuf> {
        let names = text.split(|&byte| byte == b'\n').filter_map(|line| line.strip_suffix(b":"));
        names.filter_map(|name| self.existing_file(name).or_else(|| self.existing_file(&unescaped(name)))).collect()
    }
}

/// Removes make's escapes before a space, a `#` and a `$`.
fn unescaped(name: &[u8]) -> Vec<u8> {
    let is_escape = |at: usize| matches!(&name[at..], [b'\\', b' ' | b'#', ..] | [b'$', b'$', ..]);
    (0..name.len()).filter(|&at| !is_escape(at)).map(|at| name[at]).collect()
}

fn files_in_map(map: &[u8]) -> HashSet<&[u8]> {
    map.split(|&byte| byte == b'\n').filter_map(file_in_line).collect()
}

/// The file that a line of mold's map names. Such a line has an address, a size, an alignment and `FILE:(SECTION)`.
fn file_in_line(line: &[u8]) -> Option<&[u8]> {
    const NUMBERS: usize = 3;
    let mut rest = line.trim_ascii_start();
    for _ in 0..NUMBERS {
        rest = rest[memchr(b' ', rest)?..].trim_ascii_start();
    }
    rest.get(..memmem::rfind(rest, b":(")?)
}
