//! Reads the files of a host link: those that a trial of it took, or those of a list.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use super::file::{File, FilePlace, Kind, is_host_file};
use super::surroundings::Surroundings;
use super::trace::Taken;
use super::trial::Trial;
use super::{HostFiles, loading};
use crate::formats::cubin::Flaw;
use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::workers::Workers;
use crate::linking::input::{FileId, KeptFile, MemoryInput, Storage, archive};

const MEMBERS_PER_THREAD: usize = 16;

/// Files as a user names them, without a command.
#[derive(Default)]
pub struct FileList {
    pub files: Vec<PathBuf>,
    pub libraries: Vec<OsString>,
    pub directories: Vec<PathBuf>,
}

/// A file of its own, or a member of an archive.
pub struct ReadFile<'a> {
    pub file: File<'a>,
    /// For a member of a thin archive, the identity that tells a repeat of it.
    own_id: Option<FileId>,
}

/// An input as a linker names it.
#[derive(PartialEq, Eq, Hash)]
struct InputKey {
    file: FileId,
    member: Option<String>,
}

/// All that a linker has opened, from which what it has taken is then drawn.
#[derive(Default)]
struct Offer<'a> {
    paths: Vec<PathBuf>,
    ids: HashMap<PathBuf, FileId>,
    /// `None` once it is taken.
    files: Vec<Option<File<'a>>>,
    /// The places in `files` of each input. An archive may have several members of one name.
    places: HashMap<InputKey, Vec<usize>>,
}

#[derive(Clone, Copy)]
pub struct HostReader<'r, 'a> {
    pub storage: &'a Storage,
    pub workers: &'r Workers<'r>,
}

impl<'a> HostReader<'_, 'a> {
    pub fn open(&self, path: &Path) -> Result<KeptFile<'a>> {
        self.storage
            .read_and_keep(path)
            .map_err(|error| Problem::UnreadableInput(path.display().to_string()).with_note(error))
    }

    /// Reads a host file, or those among an archive's members. `None` if the bytes are neither.
    pub fn read(&self, path: &Path, bytes: &'a [u8]) -> Result<Option<Vec<ReadFile<'a>>>> {
        let read = |name: &str, bytes, origin| File::read(name, bytes, origin).map_err(|flaw| flaw.in_file(name));
        let name = path.to_string_lossy();
        if !archive::is_archive(bytes) {
            if !is_host_file(bytes) {
                return Ok(None);
            }
            return Ok(Some(vec![ReadFile { file: read(&name, bytes, FilePlace::whole(path))?, own_id: None }]));
        }
        let mut members = archive::members(path, bytes, self.storage)?;
        members.retain(|member| is_host_file(member.bytes));
        let read_member = |(): &mut (), at: usize| {
            let member = &members[at];
            let own_name = member.name.strip_prefix(&*name).and_then(|rest| rest.strip_prefix(':'));
            // A thin archive's member lies outside the archive's bytes, and so has no offset.
            let offset = member.bytes.as_ptr().addr().checked_sub(bytes.as_ptr().addr()).filter(|&at| at < bytes.len());
            let origin = FilePlace { path: path.into(), member: own_name.map(String::from), offset };
            let file = read(&member.name, member.bytes, origin)?;
            self.storage.shed_after(at + 1, member.bytes);
            Ok(ReadFile { file, own_id: member.file })
        };
        self.workers.map(members.len(), MEMBERS_PER_THREAD, read_member).map(Some)
    }

    /// Reads each file that a linker has opened, once, and indexes it and its members by the ways a linker names them.
    fn offer(&self, opened: &[PathBuf]) -> Result<Offer<'a>> {
        let (mut offer, mut seen) = (Offer::default(), HashSet::default());
        for path in opened {
            if offer.ids.contains_key(path) {
                continue;
            }
            let KeptFile { id, bytes } = self.open(path)?;
            offer.ids.insert(path.clone(), id);
            if !seen.insert(id) {
                continue;
            }
            offer.paths.push(path.clone());
            for ReadFile { file, own_id } in self.read(path, bytes)?.unwrap_or_default() {
                let place = offer.files.len();
                offer.places.entry(InputKey { file: id, member: file.origin.member.clone() }).or_default().push(place);
                // A thin archive's member is a file too, which a linker may name by its own path.
                if let Some(own_id) = own_id {
                    seen.insert(own_id);
                    offer.places.entry(InputKey { file: own_id, member: None }).or_insert_with(|| vec![place]);
                }
                offer.files.push(Some(file));
            }
        }
        Ok(offer)
    }

    /// The places in the offer of the files that a linker may mean by one name.
    fn namesakes(&self, offer: &Offer, Taken { path, member }: &Taken) -> Option<Vec<usize>> {
        if let Some(&file) = offer.ids.get(path)
            && let member = member.as_ref().map(|name| name.display().to_string())
            && let Some(places) = offer.places.get(&InputKey { file, member })
        {
            return Some(places.clone());
        }
        // Some linkers give the whole path of a thin archive's member.
        let file = self.storage.read_and_keep(member.as_ref()?.as_ref()).ok()?.id;
        offer.places.get(&InputKey { file, member: None }).cloned()
    }

    /// Reads a trial's files. The objects that the linker took and the shared libraries that it read count as used, in
    /// no useful order, and the other objects as unused.
    pub fn traced(&self, trial: &Trial) -> Result<HostFiles<'a>> {
        let mut offer = self.offer(&trial.opened)?;
        let mut found = HostFiles { not_examined: trial.missing_libraries.clone(), ..HostFiles::default() };
        let (own_storage, ids_in_output) = (Storage::mapping(), OnceCell::new());
        let read_ids = || Some(HashSet::from_iter(output_of(trial, &own_storage)?.ids()));
        // The output is read only when it is first asked about. If it cannot be read, every id passes.
        let is_in_output = |id| ids_in_output.get_or_init(read_ids).as_ref().is_none_or(|ids| ids.contains(id));
        for taken in &trial.taken {
            let namesakes = self.namesakes(&offer, taken).unwrap_or_default();
            let mut taken_ids = HashSet::default();
            for &place in &namesakes {
                let Some(file) = &offer.files[place] else { continue };
                // Among members of one name, the output tells which went into it.
                if namesakes.len() > 1 && !file.ids().all(is_in_output) {
                    continue;
                }
                // The linker names a member each time that it takes one, so a second copy of a module waits for that.
                if file.ids().next().is_none_or(|id| taken_ids.insert(id)) {
                    found.used.extend(offer.files[place].take());
                }
            }
        }
        // What is left in the offer was read but not taken.
        for file in offer.files.into_iter().flatten() {
            if file.kind == Kind::Object {
                found.unused.push(file);
            } else {
                found.used.push(file);
            }
        }
        Ok(HostFiles { opened: offer.paths, ..found })
    }

    /// As [`HostReader::traced`], with all that its shared libraries need. If any of them has relocatable device code,
    /// the trial's output tells which will be loaded.
    pub fn traced_with_needed(&self, trial: &Trial, directories: &[PathBuf]) -> Result<HostFiles<'a>> {
        let mut found = self.traced(trial)?;
        loading::follow(&mut found, Vec::new(), directories, self.storage)?;
        if found.used.iter().any(|file| file.kind == Kind::Shared && file.ids().next().is_some()) {
            found.output = output_of(trial, self.storage);
        }
        Ok(found)
    }

    /// As [`HostReader::traced`], with the shared libraries that the loader would load.
    pub fn traced_and_loaded(&self, trial: &Trial) -> Result<HostFiles<'a>> {
        let mut found = self.traced(trial)?;
        found.output = output_of(trial, self.storage);
        let mut offered = Vec::new();
        if let Some(output) = &found.output {
            // An object's device link counts as exported only if the output does export it.
            for file in found.used.iter_mut().filter(|file| file.kind == Kind::Object) {
                file.exported.retain(|id| output.exported.contains(id));
            }
            offered = found.take_libraries();
        }
        loading::follow(&mut found, offered, &[], self.storage)?;
        Ok(found)
    }

    /// Reads the files and the `-l` libraries of a list, the inputs in `memory`, and the shared libraries that they
    /// need. Of an archive's members, those count as used that a link would take. A library that is not found is listed
    /// as not examined.
    pub fn listed(&self, list: &FileList, memory: &[MemoryInput<'a>]) -> Result<HostFiles<'a>> {
        if list.files.is_empty() && list.libraries.is_empty() && memory.is_empty() {
            return Err(Problem::NoInputs.into());
        }
        let mut found = HostFiles::default();
        let on_disk = list.files.iter().filter(|&path| memory.iter().all(|held| held.name != path));
        let mut paths = Vec::from_iter(on_disk.cloned());
        let directories = [list.directories.clone(), Surroundings::default().directories("LIBRARY_PATH")].concat();
        for name in &list.libraries {
            match find_library(name, &directories) {
                Some(path) => paths.push(path),
                None => found.not_examined.push(format!("-l{}", name.display())),
            }
        }
        let mut contents = Vec::from_iter(memory.iter().map(|input| (input.name, input.bytes)));
        let mut seen = HashSet::default();
        for path in &paths {
            let KeptFile { id, bytes } = self.open(path)?;
            if seen.insert(id) {
                contents.push((path.as_path(), bytes));
            }
        }
        for (path, bytes) in contents {
            self.add_listed(path, bytes, &mut found)?;
        }
        take_needed_members(&mut found);
        // This moves the shared libraries behind the other files.
        let mut libraries = found.take_libraries();
        found.used.append(&mut libraries);
        loading::follow(&mut found, Vec::new(), &list.directories, self.storage)?;
        Ok(found)
    }

    /// Adds one file of a list. The members of an archive start out as unused. A text that is named like a library is
    /// taken for a linker script and listed as not examined, and any other file is an error.
    fn add_listed(&self, path: &Path, bytes: &'a [u8], found: &mut HostFiles<'a>) -> Result<()> {
        if let Some(files) = self.read(path, bytes)? {
            let list = if archive::is_archive(bytes) { &mut found.unused } else { &mut found.used };
            list.extend(files.into_iter().map(|read| read.file));
            return Ok(());
        }
        let is_named_as_library = path.extension().is_some_and(|end| end == "so" || end == "a");
        if !is_named_as_library || str::from_utf8(bytes).is_err() {
            let cause = "it is no object, archive, shared library or program";
            return Err(Flaw::Unsupported(cause.into()).in_file(&path.to_string_lossy()));
        }
        found.not_examined.push(format!("what the linker script '{}' names", path.display()));
        Ok(())
    }
}

/// Reads what a trial has written, if that is a host file.
fn output_of<'a>(trial: &Trial, storage: &'a Storage) -> Option<File<'a>> {
    File::read("the output", storage.read_and_keep(&trial.output).ok()?.bytes, FilePlace::default()).ok()
}

/// The file that `-lNAME` means.
fn find_library(name: &OsStr, directories: &[PathBuf]) -> Option<PathBuf> {
    let files: Vec<OsString> = match name.as_bytes().strip_prefix(b":") {
        Some(file) => vec![OsStr::from_bytes(file).into()],
        None => [".so", ".a"].map(|end| OsString::from_iter(["lib".as_ref(), name, end.as_ref()])).into(),
    };
    directories.iter().flat_map(|directory| files.iter().map(|file| directory.join(file))).find(|path| path.is_file())
}

/// Moves the members that a link of a list would take to the used files. A list has no order and no linker to ask. A
/// member counts if anything needs it, and all count if there is no object.
fn take_needed_members(found: &mut HostFiles) {
    if found.used.iter().all(|file| file.kind == Kind::Shared) {
        return found.used.append(&mut found.unused);
    }
    let mut definers = HashMap::default();
    for (at, file) in found.unused.iter().enumerate() {
        for &name in &file.defines {
            definers.entry(name).or_insert(at);
        }
    }
    let mut defined = HashSet::from_iter(found.used.iter().flat_map(|file| file.defines.iter().copied()));
    let mut wanted =
        Vec::from_iter(found.used.iter().flat_map(|file| file.needs.iter().copied()).chain([&b"main"[..]]));
    let mut offered = Vec::from_iter(found.unused.drain(..).map(Some));
    while let Some(name) = wanted.pop() {
        if !defined.contains(name)
            && let Some(file) = definers.get(name).and_then(|&at| offered[at].take())
        {
            defined.extend(&file.defines);
            wanted.extend(&file.needs);
            found.used.push(file);
        }
    }
    found.unused.extend(offered.into_iter().flatten());
}
