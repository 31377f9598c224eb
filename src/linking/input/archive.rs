//! Lists the members of static libraries, thin ones too.

use std::path::Path;

use foldhash::HashMap;
use object::archive::{Header, MAGIC, THIN_MAGIC};
use object::read::archive::{ArchiveFile, ArchiveOffset};

use super::storage::{FileId, Storage};
use crate::formats::cubin::Flaw;
use crate::foundations::diagnostics::{Problem, Result, lossy};
use crate::foundations::sys::conventions::READS_COFF;
use crate::foundations::sys::text::os_string;

/// How deep archives may hold archives. A cycle of thin ones ends here too.
const MAX_NESTING: usize = 8;
const MAX_MEMBERS: usize = 1 << 20;

pub struct Member<'a> {
    /// `archive:member`.
    pub name: String,
    pub bytes: &'a [u8],
    /// The member's own file, if the archive is thin.
    pub file: Option<FileId>,
    /// Its archive lies in another.
    pub is_nested: bool,
}

pub fn is_archive(bytes: &[u8]) -> bool {
    bytes.starts_with(&MAGIC) || bytes.starts_with(&THIN_MAGIC)
}

pub fn members<'a>(path: &Path, bytes: &'a [u8], storage: &'a Storage) -> Result<Vec<Member<'a>>> {
    let mut members = Vec::new();
    collect(path, bytes, storage, 0, &mut 0, &mut members)?;
    storage.shed(bytes);
    Ok(members)
}

fn collect<'a>(
    path: &Path,
    bytes: &'a [u8],
    storage: &'a Storage,
    depth: usize,
    visited: &mut usize,
    members: &mut Vec<Member<'a>>,
) -> Result<()> {
    let archive_name = path.to_string_lossy();
    let malformed = |error: object::Error| Flaw::from(error).in_file(&archive_name);
    let Origins { listing, by_header } = split_origins(bytes);
    let listing = listing.map_or(bytes, |listing| storage.keep(listing));
    let archive = ArchiveFile::parse(listing).map_err(malformed)?;
    // A `.lib` always has an index, which shows whether it was cut short before or between its members.
    if READS_COFF && !holds_all_indexed_members(&archive, listing.len()).map_err(malformed)? {
        return Err(Flaw::from("it is cut short").in_file(&archive_name));
    }
    for member in archive.members() {
        let member = member.map_err(malformed)?;
        *visited += 1;
        if depth == MAX_NESTING || *visited > MAX_MEMBERS {
            return Err(Flaw::from("it nests more than 8 deep or has more than 2^20 members").in_file(&archive_name));
        }
        let name = format!("{archive_name}:{}", lossy(member.name()));
        let member_path = || path.parent().unwrap_or(path).join(os_string(member.name().into()));
        let (file, contents) = if member.is_thin() {
            let read = storage.read_and_keep(&member_path());
            read.map(|(id, contents)| (Some(id), contents))
                .map_err(|error| Problem::UnreadableInput(name.clone()).with_note(error))?
        } else {
            (None, member.data(bytes).map_err(|error| Flaw::from(error).in_file(&name))?)
        };
        storage.shed_after(*visited, contents);
        let header = member.header().map(|header| std::ptr::from_ref(header).addr() - listing.as_ptr().addr());
        if let Some(&origin) = header.and_then(|at| by_header.get(&at)) {
            let inner = ArchiveFile::parse(contents).and_then(|outer| outer.member(ArchiveOffset(origin)));
            let (inner, bytes) = inner
                .and_then(|inner| Ok((inner.name(), inner.data(contents)?)))
                .map_err(|error| Flaw::from(error).in_file(&name))?;
            members.push(Member { name: format!("{name}:{}", lossy(inner)), bytes, file: None, is_nested: true });
        } else if is_archive(contents) {
            collect(&member_path(), contents, storage, depth + 1, visited, members)?;
        } else {
            members.push(Member { name, bytes: contents, file, is_nested: depth > 0 });
        }
    }
    Ok(())
}

fn holds_all_indexed_members(archive: &ArchiveFile, size: usize) -> object::Result<bool> {
    for symbol in archive.symbols()?.into_iter().flatten() {
        if symbol?.offset().0 >= size as u64 {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A thin archive names a member of an ordinary one as `/NAME:OFFSET`, which `object` does not read.
#[derive(Default)]
struct Origins {
    /// A copy of the archive without the offsets, if there are any.
    listing: Option<Vec<u8>>,
    /// Each offset, by the position of its header.
    by_header: HashMap<usize, u64>,
}

fn split_origins(bytes: &[u8]) -> Origins {
    const HEADER_SIZE: usize = size_of::<Header>();
    let number = |digits: &[u8]| str::from_utf8(digits).ok()?.trim_end().parse::<u64>().ok();
    let mut origins = Origins::default();
    let mut at = THIN_MAGIC.len();
    while bytes.starts_with(&THIN_MAGIC)
        && let Some(Ok((header, _))) = bytes.get(at..).map(object::from_bytes::<Header>)
    {
        if header.name[0] == b'/'
            && let Some(colon) = memchr::memchr(b':', &header.name)
            && let Some(origin) = number(&header.name[colon + 1..])
        {
            origins.listing.get_or_insert_with(|| bytes.to_vec())[at..][colon..header.name.len()].fill(b' ');
            origins.by_header.insert(at, origin);
        }
        // Only the tables of symbols and of names are stored in it.
        let is_stored = header.name[0] == b'/' && !header.name[1].is_ascii_digit();
        let stored = if is_stored { number(&header.size).unwrap_or_default() } else { 0 };
        at = at.saturating_add(HEADER_SIZE + stored.next_multiple_of(2) as usize);
    }
    origins
}
