//! A quick search for the shared libraries that those of a command line need. It reads only their headers, and leaves
//! out the loader's cache, so it can miss one. The loader then names that library's undefined symbol.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use object::elf::{self, FileHeader64};
use object::read::ReadCache;
use object::read::elf::{Dyn, FileHeader};
use object::{LittleEndian as LE, read::StringTable};

use super::surroundings::Surroundings;

#[derive(Default)]
struct Needs {
    names: Vec<PathBuf>,
    directories: Vec<PathBuf>,
}

/// The path with `origin` in place of its leading `$ORIGIN`. `None` if it has none.
pub fn with_origin(path: &Path, origin: &Path) -> Option<PathBuf> {
    let rest = path.strip_prefix("$ORIGIN").or_else(|_| path.strip_prefix("${ORIGIN}")).ok()?;
    Some(origin.join(rest))
}

/// Reads the needed libraries and the run path from a library's dynamic section.
fn needs_of(path: &Path) -> Option<Needs> {
    let data = &ReadCache::new(File::open(path).ok()?);
    let sections = FileHeader64::<LE>::parse(data).ok()?.sections(LE, data).ok()?;
    let (entries, strings) = sections.dynamic(LE, data).ok()??;
    let strings: StringTable<_> = sections.strings(LE, data, strings).ok()?;
    let mut needs = Needs::default();
    for entry in entries {
        let text = || strings.get(entry.d_val(LE) as u32).ok().map(OsStr::from_bytes);
        match entry.d_tag(LE) {
            elf::DT_NEEDED => needs.names.push(text()?.into()),
            elf::DT_RUNPATH | elf::DT_RPATH => needs.directories.extend(run_path(text()?, path)?),
            _ => {}
        }
    }
    Some(needs)
}

/// The directories in the run path of a `library`. An entry with `$ORIGIN` gives two: one from the library's place as
/// it is named, and one from its real place.
fn run_path(list: &OsStr, library: &Path) -> Option<Vec<PathBuf>> {
    let mut directories = Vec::new();
    for directory in std::env::split_paths(list) {
        let Some(near_named_place) = with_origin(&directory, &library.with_file_name(".")) else {
            directories.push(directory);
            continue;
        };
        directories.push(near_named_place);
        // The loader may come by another way than a symbolic link that the command names.
        directories.extend(with_origin(&directory, &library.canonicalize().ok()?.with_file_name(".")));
    }
    Some(directories)
}

/// Finds the libraries that the `named` files need, directly or not, and that are not among them.
pub fn libraries<'p>(named: impl Iterator<Item = &'p Path>, directories: &[PathBuf]) -> Vec<PathBuf> {
    let (mut queue, mut seen) = (Vec::new(), HashSet::default());
    for path in named {
        let is_shared = memchr::memmem::find(path.as_os_str().as_bytes(), b".so").is_some();
        if is_shared && seen.insert(PathBuf::from(path.file_name().unwrap_or_default())) {
            queue.push(path.to_owned());
        }
    }
    // The queue starts with the named shared libraries. All that is added after them is the result.
    let named_count = queue.len();
    let environment = Surroundings::default().directories("LD_LIBRARY_PATH");
    let mut next = 0;
    while let Some(path) = queue.get(next) {
        next += 1;
        let needs = needs_of(path).unwrap_or_default();
        for name in &needs.names {
            if seen.insert(name.clone()) {
                let places = needs.directories.iter().chain(directories).chain(&environment);
                queue.extend(places.map(|directory| directory.join(name)).find(|path| path.is_file()));
            }
        }
    }
    queue.split_off(named_count)
}
