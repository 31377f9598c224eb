//! Finds a program's shared libraries as ld.so(8) does, in its order, without loading any.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use super::HostFiles;
use super::file::{File, FilePlace, Kind};
use super::loader_rules::LoaderRules;
use super::surroundings::Surroundings;
use crate::formats::cubin::{self, Identity};
use crate::foundations::diagnostics::{Result, lossy};
use crate::linking::input::{KeptFile, Storage};

/// A file whose needs are yet to be met.
struct Needy<'a> {
    needs: Vec<&'a [u8]>,
    /// Its `DT_RPATH` and those of the files that brought it in.
    inherited: Vec<PathBuf>,
    /// Its `DT_RUNPATH`, which overrides those.
    own: Option<Vec<PathBuf>>,
    origin: String,
    machine: u16,
}

impl<'a> Needy<'a> {
    /// The needs of a file at the place where the loader has found it. `from_above` is the `DT_RPATH` that it inherits.
    fn new(file: &File<'a>, from_above: &[PathBuf], rules: &LoaderRules) -> Self {
        // The kernel resolves the symbolic links in a program's path. The loader does not in a library's.
        let path = if file.kind == Kind::Program { file.origin.path.canonicalize().ok() } else { None };
        Needy::at(path.as_ref().unwrap_or(&file.origin.path), file, from_above, rules)
    }

    /// As [`Needy::new`], for a library that a link has named. A link may name a library through a symbolic link that
    /// the loader will not use, so its real place counts too.
    fn offered(file: &File<'a>, from_above: &[PathBuf], rules: &LoaderRules) -> Self {
        let mut needy = Needy::new(file, from_above, rules);
        let Ok(real_path) = file.origin.path.canonicalize() else { return needy };
        let real = Needy::at(&real_path, file, &[], rules);
        match &mut needy.own {
            Some(own) => own.extend(real.own.into_iter().flatten()),
            None => needy.inherited.extend(real.inherited),
        }
        needy
    }

    /// The needs of a file, with `$ORIGIN` taken from `path`.
    fn at(path: &Path, file: &File<'a>, from_above: &[PathBuf], rules: &LoaderRules) -> Self {
        let origin = path.with_file_name(".").display().to_string();
        let directories =
            |list| Vec::from_iter(lossy(list).split_terminator(':').map(|entry| rules.expand(entry, &origin).into()));
        let own = file.dynamic.run_path.map(directories);
        let old_style = directories(if own.is_none() { file.dynamic.rpath } else { &[] });
        let inherited = [&old_style, from_above].concat();
        Needy { needs: file.dynamic.needed.clone(), inherited, own, origin, machine: file.machine }
    }
}

struct Search<'s, 'a> {
    rules: LoaderRules,
    environment: Vec<PathBuf>,
    last_resort: &'s [PathBuf],
    storage: &'a Storage,
}

impl<'a> Search<'_, 'a> {
    /// Searches for a needed library as the loader does. A name with a slash is a path. Any other is sought in
    /// `DT_RPATH` unless there is a `DT_RUNPATH`, then in `LD_LIBRARY_PATH`, `DT_RUNPATH`, the cache, the system's
    /// directories and the last resort.
    fn find(&self, name: &[u8], needy: &Needy) -> Result<Option<File<'a>>> {
        if name.contains(&b'/') {
            return self.first_library([self.rules.expand(&lossy(name), &needy.origin).into()], needy);
        }
        let places = |directory: &PathBuf| self.rules.places_in(directory, OsStr::from_bytes(name).as_ref());
        let inherited = if needy.own.is_none() { &needy.inherited[..] } else { &[] };
        let first = inherited.iter().chain(&self.environment).chain(needy.own.iter().flatten()).flat_map(places);
        if let Some(file) = self.first_library(first.chain(self.rules.cached(name)), needy)? {
            return Ok(Some(file));
        }
        self.first_library(self.rules.system_directories().iter().chain(self.last_resort).flat_map(places), needy)
    }

    /// Reads the first of the `paths` that is a shared library. The loader passes over a library for another CPU.
    fn first_library(&self, paths: impl IntoIterator<Item = PathBuf>, needy: &Needy) -> Result<Option<File<'a>>> {
        for path in paths {
            let Ok(KeptFile { bytes, .. }) = self.storage.read_and_keep(&path) else { continue };
            if cubin::identify(bytes) == (Identity::Host { machine: needy.machine, is_shared: true }) {
                let name = path.to_string_lossy();
                return File::read(&name, bytes, FilePlace::whole(&path)).map(Some).map_err(|flaw| flaw.in_file(&name));
            }
        }
        Ok(None)
    }
}

/// The directories of `LD_LIBRARY_PATH`, for a program in `origin`.
fn library_path(rules: &LoaderRules, origin: &str) -> Vec<PathBuf> {
    let entries = Surroundings::default().directories("LD_LIBRARY_PATH");
    entries.iter().map(|entry| rules.expand(&entry.to_string_lossy(), origin).into()).collect()
}

/// Whether a library is the one that a `DT_NEEDED` entry names.
fn answers_to(file: &File, name: &[u8]) -> bool {
    match file.dynamic.soname {
        Some(own) => own == name,
        None => file.origin.path.ends_with(OsStr::from_bytes(name.strip_prefix(b"./").unwrap_or(name))),
    }
}

/// Those of the `libraries` that a file itself needs.
pub fn named_by<'l, 'a>(file: &File, libraries: &[&'l File<'a>]) -> Vec<&'l File<'a>> {
    let find =
        |name: &&[u8]| libraries.iter().copied().find(|file| file.kind == Kind::Shared && answers_to(file, name));
    file.dynamic.needed.iter().filter_map(find).collect()
}

/// The `first` files and those of the `libraries` that they need by any way, in the loader's order.
pub fn in_order<'l, 'a>(first: &[&'l File<'a>], libraries: &[&'l File<'a>]) -> Vec<&'l File<'a>> {
    let (mut order, mut next) = (first.to_vec(), 0);
    while let Some(file) = order.get(next) {
        next += 1;
        for library in named_by(file, libraries) {
            if !library.is_among(&order) {
                order.push(library);
            }
        }
    }
    order
}

/// Adds to `found.used` the shared libraries that the files or the output need, in the order in which the loader seeks
/// symbols. One that a link has `offered` is taken without a search, or goes to the unused files if nothing needs it.
/// One that is not found is listed as not examined.
pub fn follow<'a>(
    found: &mut HostFiles<'a>,
    mut offered: Vec<File<'a>>,
    last_resort: &[PathBuf],
    storage: &'a Storage,
) -> Result<()> {
    let rules = LoaderRules::default();
    let mut queue = VecDeque::new();
    for file in found.output.iter().chain(&found.used) {
        queue.push_back(match file.kind {
            Kind::Shared => Needy::offered(file, &[], &rules),
            _ => Needy::new(file, &[], &rules),
        });
    }
    let origin = queue.front().map_or(".", |first| &first.origin);
    let search = Search { environment: library_path(&rules, origin), rules, last_resort, storage };
    let mut sought: HashSet<&[u8]> = found.used.iter().filter_map(|file| file.dynamic.soname).collect();
    let mut loaded = HashSet::from_iter(found.used.iter().filter_map(|file| file.origin.path.canonicalize().ok()));
    while let Some(needy) = queue.pop_front() {
        for &name in &needy.needs {
            let is_named = |file: &File| answers_to(file, name);
            // Each name is sought once, and not at all if a used library answers to it.
            if !sought.insert(name) || found.used.iter().any(|file| file.kind == Kind::Shared && is_named(file)) {
                continue;
            }
            let (file, its_needs) = if let Some(at) = offered.iter().position(is_named) {
                let file = offered.remove(at);
                let its_needs = Needy::offered(&file, &needy.inherited, &search.rules);
                (file, its_needs)
            } else if let Some(file) = search.find(name, &needy)? {
                let its_needs = Needy::new(&file, &needy.inherited, &search.rules);
                (file, its_needs)
            } else {
                found.not_examined.push(lossy(name));
                continue;
            };
            // Two names may lead to one file, which is loaded only once.
            let Ok(real_path) = file.origin.path.canonicalize() else { continue };
            if loaded.insert(real_path) {
                queue.push_back(its_needs);
                found.used.push(file);
            }
        }
    }
    found.unused.append(&mut offered);
    Ok(())
}
