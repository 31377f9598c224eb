//! Hands the host linker the members that only device code needs. A symbol could be satisfied by something else, so
//! they are copied out, into archives of their own archives' names: `--exclude-libs` and linker scripts go by those.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use indexmap::IndexMap;

use crate::diagnostics::Result;
use crate::host::file::{File, FilePlace};
use crate::host::scratch;

/// A temporary file, and the input whose part it holds.
pub struct Extract {
    pub path: PathBuf,
    pub original: PathBuf,
}

#[derive(Default)]
pub struct Handed {
    /// For the linker's command line.
    pub words: Vec<OsString>,
    pub extracts: Vec<Extract>,
}

/// Writes those of `files` that have one of the `places`, and changes each to say where it now lies.
pub fn hand<'f, 'a: 'f>(
    files: impl Iterator<Item = &'f mut File<'a>>,
    places: &HashSet<FilePlace>,
    scratch: &Path,
) -> Result<Handed> {
    let (mut handed, mut archives) = (Handed::default(), IndexMap::<PathBuf, Vec<&mut File>>::new());
    for file in files.filter(|file| places.contains(&file.origin)) {
        if file.origin.member.is_some() {
            archives.entry(file.origin.path.clone()).or_default().push(file);
        } else {
            // An object between --start-lib and --end-lib.
            handed.words.push(file.origin.path.clone().into());
        }
    }
    for (number, (original, members)) in archives.into_iter().enumerate() {
        let path = scratch.join(format!("members-{number}")).join(original.file_name().unwrap_or_default());
        write_archive(&path, members).map_err(scratch::failure)?;
        handed.words.extend(["--whole-archive".into(), path.clone().into(), "--no-whole-archive".into()]);
        handed.extracts.push(Extract { path, original });
    }
    Ok(handed)
}

fn write_archive(path: &Path, members: Vec<&mut File>) -> io::Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    let mut archive = Archive { file: io::BufWriter::new(fs::File::create(path)?), size: 0 };
    archive.write(&object::archive::MAGIC)?;
    // gold wants an index, though it takes all members.
    archive.add("/", &[0; 4])?;
    let (mut names, mut name_places) = (String::new(), Vec::new());
    for member in &members {
        name_places.push(names.len());
        names.extend(member.origin.member.iter().filter_map(|name| name.rsplit('/').next()).chain(["/\n"]));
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

    /// Gives the offset of the contents.
    fn add(&mut self, name: &str, contents: &[u8]) -> io::Result<usize> {
        self.write(format!("{name:16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", 0, 0, 0, 644, contents.len()).as_bytes())?;
        let offset = self.size;
        self.write(contents)?;
        self.write(&b"\n"[..contents.len() % 2])?;
        Ok(offset)
    }
}
