//! Lists the members of static libraries, thin ones too.

use std::path::{Path, PathBuf};

use foldhash::HashMap;
use object::archive::{Header, MAGIC, THIN_MAGIC};
use object::read::archive::{ArchiveFile, ArchiveMember, ArchiveOffset};

use super::storage::{FileId, KeptFile, Storage};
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

/// Lists an archive's members in order. An archive among them is replaced by its own members.
pub fn members<'a>(path: &Path, bytes: &'a [u8], storage: &'a Storage) -> Result<Vec<Member<'a>>> {
    let mut walk = Walk { storage, visited: 0, members: Vec::new() };
    walk.add_archive(path, bytes, 0)?;
    storage.shed(bytes);
    Ok(walk.members)
}

/// A walk through an archive and those that it holds.
struct Walk<'a> {
    storage: &'a Storage,
    /// How many members it has met, archives included.
    visited: usize,
    members: Vec<Member<'a>>,
}

impl<'a> Walk<'a> {
    /// Adds the members of an archive that lies within `depth` others.
    fn add_archive(&mut self, path: &Path, bytes: &'a [u8], depth: usize) -> Result<()> {
        let archive_name = path.to_string_lossy();
        let malformed = |error: object::Error| Flaw::from(error).in_file(&archive_name);
        let Origins { listing, by_header } = split_origins(bytes);
        let listing = listing.map_or(bytes, |listing| self.storage.keep(listing));
        let archive = ArchiveFile::parse(listing).map_err(malformed)?;
        // A `.lib` always has an index, which shows whether it was cut short before or between its members.
        if READS_COFF && !holds_all_indexed_members(&archive, listing.len()).map_err(malformed)? {
            return Err(Flaw::from("it is cut short").in_file(&archive_name));
        }
        for listed in archive.members() {
            let listed = listed.map_err(malformed)?;
            self.visited += 1;
            if depth == MAX_NESTING || self.visited > MAX_MEMBERS {
                let flaw = Flaw::from("it nests more than 8 deep or has more than 2^20 members");
                return Err(flaw.in_file(&archive_name));
            }
            let name = format!("{archive_name}:{}", lossy(listed.name()));
            let member = self.read_member(name, &listed, path, bytes)?;
            self.storage.shed_after(self.visited, member.bytes);
            // A name with an offset stands for just one member of the archive that it names.
            if let Some(&origin) = header_position(&listed, listing).and_then(|at| by_header.get(&at)) {
                self.members.push(inner_member(&member, origin)?);
            } else if is_archive(member.bytes) {
                self.add_archive(&member_path(path, &listed), member.bytes, depth + 1)?;
            } else {
                self.members.push(Member { is_nested: depth > 0, ..member });
            }
        }
        Ok(())
    }

    /// Takes a member's bytes from `archive`, which lies at `path`, or from the member's own file if that is thin.
    fn read_member(
        &self,
        name: String,
        listed: &ArchiveMember<'a>,
        path: &Path,
        archive: &'a [u8],
    ) -> Result<Member<'a>> {
        if listed.is_thin() {
            let unreadable = |error| Problem::UnreadableInput(name.clone()).with_note(error);
            let KeptFile { id, bytes } = self.storage.read_and_keep(&member_path(path, listed)).map_err(unreadable)?;
            return Ok(Member { name, bytes, file: Some(id), is_nested: false });
        }
        let bytes = listed.data(archive).map_err(|error| Flaw::from(error).in_file(&name))?;
        Ok(Member { name, bytes, file: None, is_nested: false })
    }
}

/// A member's name as a path, which is relative to its archive's directory.
fn member_path(archive: &Path, listed: &ArchiveMember) -> PathBuf {
    archive.parent().unwrap_or(archive).join(os_string(listed.name().into()))
}

/// The offset of a member's header in `listing`, the bytes that its archive was parsed from.
fn header_position(listed: &ArchiveMember, listing: &[u8]) -> Option<usize> {
    listed.header().map(|header| std::ptr::from_ref(header).addr() - listing.as_ptr().addr())
}

/// The member at `offset` in `outer`, an ordinary archive that a thin one refers to.
fn inner_member<'a>(outer: &Member<'a>, offset: u64) -> Result<Member<'a>> {
    let malformed = |error: object::Error| Flaw::from(error).in_file(&outer.name);
    let archive = ArchiveFile::parse(outer.bytes).map_err(malformed)?;
    let inner = archive.member(ArchiveOffset(offset)).map_err(malformed)?;
    let bytes = inner.data(outer.bytes).map_err(malformed)?;
    Ok(Member { name: format!("{}:{}", outer.name, lossy(inner.name())), bytes, file: None, is_nested: true })
}

/// Whether each member that the archive's index of symbols names starts within its `size` bytes.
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

/// Finds the `:OFFSET` endings of a thin archive's member names. Returns the offsets, and a copy of the archive in
/// which those endings are spaces. The result is empty for an archive that is not thin.
fn split_origins(bytes: &[u8]) -> Origins {
    const HEADER_SIZE: usize = size_of::<Header>();
    let number = |digits: &[u8]| str::from_utf8(digits).ok()?.trim_end().parse::<u64>().ok();
    let mut origins = Origins::default();
    let mut at = THIN_MAGIC.len();
    while bytes.starts_with(&THIN_MAGIC)
        && let Some(Ok((header, _))) = bytes.get(at..).map(object::from_bytes::<Header>)
    {
        // A name of the form `/NAME:OFFSET` is blanked from its colon on, and its offset is noted.
        if header.name[0] == b'/'
            && let Some(colon) = memchr::memchr(b':', &header.name)
            && let Some(origin) = number(&header.name[colon + 1..])
        {
            origins.listing.get_or_insert_with(|| bytes.to_vec())[at..][colon..header.name.len()].fill(b' ');
            origins.by_header.insert(at, origin);
        }
        // The next header follows at once, except after the tables of symbols and of names, whose data is stored here.
        let is_stored = header.name[0] == b'/' && !header.name[1].is_ascii_digit();
        let stored = if is_stored { number(&header.size).unwrap_or_default() } else { 0 };
        at = at.saturating_add(HEADER_SIZE + stored.next_multiple_of(2) as usize);
    }
    origins
}
