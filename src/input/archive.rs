//! Lists the members of static libraries, thin ones too.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use object::read::archive::ArchiveFile;

use super::storage::{FileId, Storage};
use crate::cubin::Flaw;
use crate::diagnostics::{Problem, Result, lossy};

/// How deep archives may hold archives. A cycle of thin ones ends here too.
const MAX_NESTING: usize = 8;
const MAX_MEMBERS: usize = 1 << 20;

pub struct Member<'a> {
    /// `archive:member`.
    pub name: String,
    pub bytes: &'a [u8],
    /// The member's own file, if the archive is thin.
    pub file: Option<FileId>,
}

pub fn is_archive(bytes: &[u8]) -> bool {
    bytes.starts_with(b"!<arch>\n") || bytes.starts_with(b"!<thin>\n")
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
    for member in ArchiveFile::parse(bytes).map_err(malformed)?.members() {
        let member = member.map_err(malformed)?;
        *visited += 1;
        if depth == MAX_NESTING || *visited > MAX_MEMBERS {
            return Err(Flaw::from("it nests more than 8 deep or has more than 2^20 members").in_file(&archive_name));
        }
        let name = format!("{archive_name}:{}", lossy(member.name()));
        let member_path = || path.parent().unwrap_or(path).join(OsStr::from_bytes(member.name()));
        let (file, contents) = if member.is_thin() {
            let read = storage.read_and_keep(&member_path());
            read.map(|(id, contents)| (Some(id), contents))
                .map_err(|error| Problem::UnreadableInput(name.clone()).with_note(error))?
        } else {
            (None, member.data(bytes).map_err(|error| Flaw::from(error).in_file(&name))?)
        };
        storage.shed_after(*visited, contents);
        if is_archive(contents) {
            collect(&member_path(), contents, storage, depth + 1, visited, members)?;
        } else {
            members.push(Member { name, bytes: contents, file });
        }
    }
    Ok(())
}
