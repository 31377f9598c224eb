//! Writes the archive in which copies of members are handed to the host linker.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use crate::tools::host_files::file::File;

/// Writes the `members` to a new archive, and changes each to say where it now lies.
pub fn write(path: &Path, members: Vec<&mut File>) -> io::Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    let mut archive = Archive { file: io::BufWriter::new(fs::File::create(path)?), size: 0 };
    archive.write(&object::archive::MAGIC)?;
    // gold wants an index, though it takes all members.
    archive.add("/", &[0; 4])?;
    // The member `//` holds the names, and each other member is called `/N` after the offset of its name there.
    let (mut names, mut name_places) = (String::new(), Vec::new());
    for member in &members {
        name_places.push(names.len());
        let name = member.origin.member.as_deref().unwrap_or_default();
        names.push_str(name.rsplit('/').next().unwrap_or_default());
        names.push_str("/\n");
    }
    archive.add("//", names.as_bytes())?;
    for (member, name_place) in members.into_iter().zip(name_places) {
        member.origin.offset = Some(archive.add(&format!("/{name_place}"), member.bytes)?);
        member.origin.path = path.into();
    }
    archive.file.flush()
}

struct Archive {
    file: io::BufWriter<fs::File>,
    size: usize,
}

impl Archive {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.size += bytes.len();
        self.file.write_all(bytes)
    }

    /// Appends a member with its header and its padding, and gives the offset of its contents.
    fn add(&mut self, name: &str, contents: &[u8]) -> io::Result<usize> {
        // The header has the name, the time, the owner, the group, the mode and the size.
        self.write(format!("{name:16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", 0, 0, 0, 644, contents.len()).as_bytes())?;
        let offset = self.size;
        self.write(contents)?;
        self.write(&b"\n"[..contents.len() % 2])?;
        Ok(offset)
    }
}
