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

/// `None` unless it starts with `$ORIGIN`.
pub fn expanded(path: &Path, origin: &Path) -> Option<PathBuf> {
    let rest = path.strip_prefix("$ORIGIN").or_else(|_| path.strip_prefix("${ORIGIN}")).ok()?;
    Some(origin.join(rest))
}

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
            elf::DT_RUNPATH | elf::DT_RPATH => {
                for directory in std::env::split_paths(text()?) {
                    let Some(named_place) = expanded(&directory, &path.with_file_name(".")) else {
                        needs.directories.push(directory);
                        continue;
                    };
                    needs.directories.push(named_place);
                    // The loader may come by another way than a symbolic link that the command names.
                    needs.directories.extend(expanded(&directory, &path.canonicalize().ok()?.with_file_name(".")));
                }
            }
            _ => {}
        }
    }
    Some(needs)
}

/// Those that the `named` files need by any way, and that are not among them.
pub fn libraries<'p>(named: impl Iterator<Item = &'p Path>, directories: &[PathBuf]) -> Vec<PathBuf> {
    let is_shared = |path: &&Path| memchr::memmem::find(path.as_os_str().as_bytes(), b".so").is_some();
    let mut all = Vec::from_iter(named.filter(is_shared).map(PathBuf::from));
    let mut seen = HashSet::default();
    all.retain(|path| seen.insert(PathBuf::from(path.file_name().unwrap_or_default())));
    let (count, environment) = (all.len(), Surroundings::default().directories("LD_LIBRARY_PATH"));
    let mut next = 0;
    while let Some(path) = all.get(next) {
        next += 1;
        let needs = needs_of(path).unwrap_or_default();
        for name in needs.names.iter().filter(|&name| seen.insert(name.clone())) {
            let places = needs.directories.iter().chain(directories).chain(&environment);
            all.extend(places.map(|directory| directory.join(name)).find(|path| path.is_file()));
        }
    }
    all.split_off(count)
}
