//! Finds the files of a host link, and takes from archives the members that the host linker would.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use super::command::{Command, Source};
use super::file::{File, Kind};
use crate::cubin::{self, Flaw, Identity};
use crate::diagnostics::{Problem, Result, lossy};
use crate::input::{FileId, MemoryInput, Storage, archive, host};
use crate::workers::Workers;

const MEMBERS_PER_THREAD: usize = 16;

#[derive(Default)]
pub struct Link<'a> {
    pub files: Vec<File<'a>>,
    /// Members of archives that nothing asks for in time.
    pub unused: Vec<File<'a>>,
    /// Libraries that were not examined. Those of the system are among them.
    pub not_found: Vec<String>,
}

struct Gatherer<'g, 'a> {
    link: Link<'a>,
    storage: &'a Storage,
    workers: &'g Workers<'g>,
    seen: HashSet<FileId>,
    /// Each name that has come up, and whether it is defined.
    symbols: HashMap<&'a [u8], bool>,
    wanted: Vec<&'a [u8]>,
    /// The members of the present group's archives.
    offered: Vec<Option<File<'a>>>,
}

fn from_environment(name: &str) -> Vec<PathBuf> {
    std::env::var_os(name).iter().flat_map(std::env::split_paths).collect()
}

pub fn gather<'a>(
    command: &Command,
    memory: &[MemoryInput<'a>],
    storage: &'a Storage,
    workers: &Workers,
) -> Result<Link<'a>> {
    if command.inputs.is_empty() && memory.is_empty() {
        return Err(Problem::NoInputs.into());
    }
    let (link, seen, symbols) = Default::default();
    let mut gatherer = Gatherer { link, storage, workers, seen, symbols, wanted: vec![b"main"], offered: Vec::new() };
    let directories = [command.directories.clone(), from_environment("LIBRARY_PATH")].concat();
    memory.iter().try_for_each(|input| gatherer.add(input.name, input.bytes, false))?;
    for group in command.inputs.chunk_by(|one, next| one.group == next.group) {
        for input in group {
            match &input.source {
                Source::File(path) if memory.iter().any(|held| held.name == path) => {}
                Source::File(path) => gatherer.open(path, input.is_whole)?,
                Source::Library { name, is_static } => match find_library(name, *is_static, &directories) {
                    Some(path) => gatherer.open(&path, input.is_whole)?,
                    None => gatherer.link.not_found.push(format!("-l{}", name.display())),
                },
            }
        }
        gatherer.end_group();
    }
    gatherer.end_group();
    if gatherer.link.files.iter().all(|file| file.kind == Kind::Shared) {
        // Archives by themselves are checked whole.
        gatherer.link.files.append(&mut gatherer.link.unused);
    }
    gatherer.follow_needs(&[from_environment("LD_LIBRARY_PATH"), command.directories.clone()].concat())?;
    Ok(gatherer.link)
}

fn find_library(name: &OsStr, is_static: bool, directories: &[PathBuf]) -> Option<PathBuf> {
    let files: Vec<OsString> = match name.as_bytes().strip_prefix(b":") {
        Some(file) => vec![OsStr::from_bytes(file).into()],
        None => [".so", ".a"][is_static.into()..]
            .iter()
            .map(|end| ["lib".as_ref(), name, end.as_ref()].into_iter().collect())
            .collect(),
    };
    directories.iter().flat_map(|directory| files.iter().map(|file| directory.join(file))).find(|path| path.is_file())
}

fn is_object(bytes: &[u8]) -> bool {
    matches!(cubin::identify(bytes), Identity::Host { .. }) || host::is_bitcode(bytes)
}

impl<'a> Gatherer<'_, 'a> {
    fn open(&mut self, path: &Path, is_whole: bool) -> Result<()> {
        let name = || path.to_string_lossy().into();
        let (id, bytes) =
            self.storage.read_and_keep(path).map_err(|error| Problem::UnreadableInput(name()).with_note(error))?;
        // Only an archive gives anything new when it is named again.
        if !archive::is_archive(bytes) && !self.seen.insert(id) { Ok(()) } else { self.add(path, bytes, is_whole) }
    }

    fn add(&mut self, path: &Path, bytes: &'a [u8], is_whole: bool) -> Result<()> {
        let read = |name: &str, bytes| File::read(name, bytes).map_err(|flaw| flaw.in_file(name));
        let name = path.to_string_lossy();
        if is_object(bytes) {
            self.take(read(&name, bytes)?);
        } else if archive::is_archive(bytes) {
            let mut members = archive::members(path, bytes, self.storage)?;
            members.retain(|member| is_object(member.bytes));
            for file in self
                .workers
                .map(members.len(), MEMBERS_PER_THREAD, |(), at| read(&members[at].name, members[at].bytes))?
            {
                if is_whole { self.take(file) } else { self.offered.push(Some(file)) }
            }
        } else if path.extension().is_some_and(|end| end == "so" || end == "a") && str::from_utf8(bytes).is_ok() {
            self.link.not_found.push(format!("what the linker script '{name}' names"));
        } else {
            return Err(Flaw::Unsupported("--check takes objects, archives, shared libraries and programs".into())
                .in_file(&name));
        }
        Ok(())
    }

    fn take(&mut self, file: File<'a>) {
        self.symbols.extend(file.defines.iter().map(|&name| (name, true)));
        for &name in &file.needs {
            self.symbols.entry(name).or_insert_with(|| {
                self.wanted.push(name);
                false
            });
        }
        self.link.files.push(file);
    }

    fn end_group(&mut self) {
        if self.offered.is_empty() {
            return;
        }
        let mut members = HashMap::default();
        for (at, file) in self.offered.iter().flatten().enumerate() {
            file.defines.iter().for_each(|&name| _ = members.entry(name).or_insert(at));
        }
        let mut unmet = Vec::new();
        while let Some(name) = self.wanted.pop() {
            if self.symbols.get(name) != Some(&true) {
                match members.get(name).and_then(|&at| self.offered[at].take()) {
                    Some(file) => self.take(file),
                    None => unmet.push(name),
                }
            }
        }
        self.wanted = unmet;
        self.link.unused.extend(self.offered.drain(..).flatten());
    }

    /// Adds the shared libraries that the loader would find outside the system's directories.
    fn follow_needs(&mut self, directories: &[PathBuf]) -> Result<()> {
        let mut done = 0;
        while let Some(file) = self.link.files.get(done) {
            done += 1;
            let origin = Path::new(&file.name).with_file_name(".").to_string_lossy().into_owned();
            let run_path = lossy(file.run_path).replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin);
            let places: Vec<PathBuf> =
                run_path.split_terminator(':').map(PathBuf::from).chain(directories.iter().cloned()).collect();
            for name in file.needed_libraries.clone().into_iter().map(OsStr::from_bytes) {
                let own_path = name.as_bytes().contains(&b'/').then(|| PathBuf::from(name));
                match own_path
                    .into_iter()
                    .chain(places.iter().map(|place| place.join(name)))
                    .find(|path| path.is_file())
                {
                    Some(path) => self.open(&path, false)?,
                    None => self.link.not_found.push(name.to_string_lossy().into()),
                }
            }
        }
        self.link.not_found.sort_unstable();
        self.link.not_found.dedup();
        Ok(())
    }
}
