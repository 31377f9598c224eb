//! Looks for definitions that the link did not use, in its inputs and in the libraries on its search path.
//! This is advice, so a file that cannot be read is passed over.

use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use crate::formats::cubin;
use crate::foundations::diagnostics::lossy;
use crate::foundations::sys::conventions::{SKIPS_UNFIT_LIBRARIES, library_file, library_name};
use crate::linking::config::{self, Config};
use crate::linking::input::fatbin::{self, Code, CodeKind};
use crate::linking::input::host::HostObject;
use crate::linking::input::{self, FileId, KeptFile, MemoryInput, Storage, archive, coff, host, origin};

/// Bounds the time and memory that a failed link spends on other libraries.
const BUDGET: usize = 1 << 30;

#[derive(Clone)]
pub enum Finding {
    /// Relocatable code for our target, in a library that this `-l` name would have linked.
    NotLinked(String),
    SharedLibrary,
    NotRelocatable,
    OtherTargets(Vec<Code>),
    OtherCpu(&'static str),
    HiddenByLto,
    /// In a file, of this name, that has no device code at all.
    HostSource(String),
    HostOnly,
}

/// A file or a member that defines a name, and why it did not help.
pub struct Definer {
    pub file: String,
    pub finding: Finding,
}

pub type Definitions = HashMap<Vec<u8>, Vec<Definer>>;

struct Search<'s> {
    config: &'s Config,
    wanted: &'s HashSet<&'s [u8]>,
    found: Definitions,
    budget: usize,
    seen: HashSet<FileId>,
    /// The file at hand was found on the search path.
    is_library: bool,
}

/// For each wanted name, the files and members that define it. It searches the inputs in memory, then the other input
/// files, and then every library on the search path, whether it is linked or not.
pub fn definitions(config: &Config, memory: &[MemoryInput], wanted: &HashSet<&[u8]>) -> Definitions {
    let mut search = Search {
        config,
        wanted,
        found: HashMap::default(),
        budget: BUDGET,
        seen: HashSet::default(),
        is_library: false,
    };
    let storage = Storage::reading();
    for input in memory {
        search.search_file(input.name, input.bytes, None, &storage);
    }
    for path in &config.inputs.files {
        if memory.iter().all(|input| input.name != path) {
            search.search_on_disk(path, None);
        }
    }
    let is_linked = |path: &Path| {
        let file = library_name(path).map(|name| library_file(name.as_ref()));
        config.inputs.libraries.iter().any(|linked| Some(library_file(linked)) == file)
    };
    for directory in input::search_path(config) {
        for path in libraries(&directory) {
            let unlinked_as = if is_linked(&path) { None } else { library_name(&path) };
            search.search_on_disk(&path, unlinked_as);
        }
    }
    search.found
}

/// The libraries in a directory, the smallest first, so that the budget covers the most.
fn libraries(directory: &Path) -> Vec<PathBuf> {
    let listing = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> =
        listing.map(|entry| entry.path()).filter(|path| library_name(path).is_some()).collect();
    paths.sort_by_cached_key(|path| (path.metadata().map_or(0, |metadata| metadata.len()), path.clone()));
    paths
}

impl Search<'_> {
    /// Reads a file and searches it, unless it has been seen or the budget does not cover it.
    fn search_on_disk(&mut self, path: &Path, unlinked_as: Option<&str>) {
        let Ok(metadata) = path.metadata() else { return };
        let Some(left) = self.budget.checked_sub(metadata.len() as usize) else { return };
        let storage = Storage::reading();
        let Ok(KeptFile { id, bytes }) = storage.read_and_keep(path) else { return };
        if self.seen.insert(id) {
            self.budget = left;
            self.is_library = !self.config.inputs.files.iter().any(|named| named == path);
            self.search_file(path, bytes, unlinked_as, &storage);
        }
    }

    /// Searches an object, or each member of an archive. `unlinked_as` is the `-l` name of a library that is not
    /// linked.
    fn search_file(&mut self, path: &Path, bytes: &[u8], unlinked_as: Option<&str>, storage: &Storage) {
        if !archive::is_archive(bytes) {
            return self.search_object(&path.to_string_lossy(), bytes, unlinked_as);
        }
        for member in archive::members(path, bytes, storage).unwrap_or_default() {
            self.search_object(&member.name, member.bytes, unlinked_as);
        }
    }

    /// Notes each wanted name that a host object defines, with why that did not help the link.
    fn search_object(&mut self, name: &str, bytes: &[u8], unlinked_as: Option<&str>) {
        let (is_shared, machine) = match cubin::identify(bytes) {
            cubin::Identity::Host { is_shared, machine } => (is_shared, Some(machine)),
            _ if coff::is_read(bytes) => (false, None),
            _ => return,
        };
        let Ok(object) = host::parse(bytes) else { return };
        let is_wanted = |machine| self.config.inputs.host_machine.is_none_or(|wanted| wanted == machine);
        // This is the CPU of a library that `-l` passes over as unfit. A file that is named directly is never unfit.
        let other_cpu = machine.filter(|&machine| SKIPS_UNFIT_LIBRARIES && self.is_library && !is_wanted(machine));
        let fatbins = object.fatbins.iter().flat_map(|section| fatbin::split(section).unwrap_or_default());
        let codes = Vec::from_iter(fatbins.flatten().map(|entry| entry.code));
        let suits =
            |code: &Code| (code.kind != CodeKind::Lto || self.config.compile.lto) && code.suits(self.config.arch);
        let has_device_code = !codes.is_empty() || !object.whole_program_fatbins.is_empty();
        // The first reason that applies is the finding. An unlinked library's object without device code has none.
        let finding = match unlinked_as {
            _ if object.is_hidden_by_lto() => Finding::HiddenByLto,
            Some(_) if !has_device_code => return,
            _ if !has_device_code && is_shared => Finding::HostOnly,
            _ if !has_device_code => Finding::HostSource(lossy(host::source_name(bytes).unwrap_or(b"its source"))),
            _ if other_cpu.is_some() => Finding::OtherCpu(other_cpu.map_or("", config::cpu_name)),
            _ if is_shared => Finding::SharedLibrary,
            _ if codes.is_empty() => Finding::NotRelocatable,
            _ if !codes.iter().any(suits) => Finding::OtherTargets(codes),
            Some(library) => Finding::NotLinked(library.into()),
            None => Finding::HostOnly, // its device code was linked, and did not have the name
        };
        for found in self.defined_names(bytes, &object, &finding) {
            self.found.entry(found).or_default().push(Definer { file: name.into(), finding: finding.clone() });
        }
    }

    /// The distinct wanted names that an object defines in its host code and, unless the `finding` is `HostOnly`, in
    /// its device code.
    fn defined_names(&mut self, bytes: &[u8], object: &HostObject, finding: &Finding) -> Vec<Vec<u8>> {
        // nvcc leaves a stub in the host code for each device function, even one whose device code it drops.
        let mut names = self.wanted_in(bytes);
        let in_lto_code =
            host::lto_names(object.lto_symbols).filter(|symbol| symbol.is_defined && self.wanted.contains(symbol.name));
        names.extend(in_lto_code.map(|symbol| symbol.name.to_vec()));
        if !matches!(finding, Finding::HostOnly) {
            for section in object.fatbins.iter().chain(&object.whole_program_fatbins) {
                self.add_device_names(section, &mut names);
            }
        }
        names.sort_unstable();
        names.dedup();
        names
    }

    /// The wanted names that an object or a cubin defines.
    fn wanted_in(&self, file: &[u8]) -> Vec<Vec<u8>> {
        let names = host::defined_names(file).unwrap_or_default().into_iter();
        names.filter(|name| self.wanted.contains(name)).map(<[u8]>::to_vec).collect()
    }

    /// Adds the wanted names that the first cubin of each fatbin in `section` defines.
    fn add_device_names(&mut self, section: &[u8], names: &mut Vec<Vec<u8>>) {
        for entries in fatbin::split(section).unwrap_or_default() {
            let Some(cubin) = origin::first_cubin(&entries, self.budget / 4) else { continue };
            self.budget -= cubin.len();
            names.extend(self.wanted_in(&cubin));
        }
    }
}
