//! Reads the files of a host link: those that a trial of it took, or those of a list.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use super::file::{File, FilePlace, Kind, is_host_file};
use super::surroundings::Surroundings;
use super::trial::Trial;
use super::{HostFiles, loading};
use crate::formats::cubin::Flaw;
use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::workers::Workers;
use crate::linking::input::{FileId, MemoryInput, Storage, archive};

const MEMBERS_PER_THREAD: usize = 16;

/// Files as a user names them, without a command.
#[derive(Default)]
pub struct FileList {
    pub files: Vec<PathBuf>,
    pub libraries: Vec<OsString>,
    pub directories: Vec<PathBuf>,
}

/// The files that one input holds, each with the identity that tells a repeat of it.
type FilesRead<'a> = Vec<(File<'a>, Option<FileId>)>;

#[derive(Clone, Copy)]
pub struct HostReader<'r, 'a> {
    pub storage: &'a Storage,
    pub workers: &'r Workers<'r>,
}

impl<'a> HostReader<'_, 'a> {
    pub fn open(&self, path: &Path) -> Result<(FileId, &'a [u8])> {
        self.storage
            .read_and_keep(path)
            .map_err(|error| Problem::UnreadableInput(path.display().to_string()).with_note(error))
    }

    /// The file itself or an archive's members, each with its id if it is a file of its own. `None` if it is neither.
    pub fn read(&self, path: &Path, bytes: &'a [u8]) -> Result<Option<FilesRead<'a>>> {
        let read = |name: &str, bytes, origin| File::read(name, bytes, origin).map_err(|flaw| flaw.in_file(name));
        let name = path.to_string_lossy();
        if !archive::is_archive(bytes) {
            if !is_host_file(bytes) {
                return Ok(None);
            }
            return Ok(Some(vec![(read(&name, bytes, FilePlace::whole(path))?, None)]));
        }
        let mut members = archive::members(path, bytes, self.storage)?;
        members.retain(|member| is_host_file(member.bytes));
        let read_member = |(): &mut (), at: usize| {
            let member = &members[at];
            let own_name = member.name.strip_prefix(&*name).and_then(|rest| rest.strip_prefix(':'));
            let offset = member.bytes.as_ptr().addr().checked_sub(bytes.as_ptr().addr()).filter(|&at| at < bytes.len());
            let origin = FilePlace { path: path.into(), member: own_name.map(String::from), offset };
            let file = read(&member.name, member.bytes, origin)?;
            self.storage.shed_after(at + 1, member.bytes);
            Ok((file, member.file))
        };
        self.workers.map(members.len(), MEMBERS_PER_THREAD, read_member).map(Some)
    }

    /// The objects that the linker took, and the shared libraries that it read, in no useful order.
    pub fn traced(&self, trial: &Trial) -> Result<HostFiles<'a>> {
        let mut found = HostFiles { not_examined: trial.missing_libraries.clone(), ..HostFiles::default() };
        let (mut offered, mut ids) = (Vec::new(), HashMap::default());
        let (mut places, mut seen) = (HashMap::<(FileId, Option<String>), Vec<usize>>::default(), HashSet::default());
        for path in &trial.opened {
            if ids.contains_key(path) {
                continue;
            }
            let (id, bytes) = self.open(path)?;
            ids.insert(path, id);
            if !seen.insert(id) {
                continue;
            }
            found.opened.push(path.clone());
            for (file, own_id) in self.read(path, bytes)?.unwrap_or_default() {
                seen.extend(own_id);
                places.entry((id, file.origin.member.clone())).or_default().push(offered.len());
                own_id.inspect(|&id| _ = places.entry((id, None)).or_insert_with(|| vec![offered.len()]));
                offered.push(Some(file));
            }
        }
        let (own_storage, linked) = (Storage::new(true), OnceCell::new());
        let linked_ids = || Some(HashSet::from_iter(output_of(trial, &own_storage)?.ids()));
        for (path, member) in &trial.taken {
            let named =
                ids.get(path).and_then(|&id| places.get(&(id, member.as_ref().map(|name| name.display().to_string()))));
            // Some linkers give the whole path of a thin archive's member.
            let thin = || places.get(&(self.storage.read_and_keep(member.as_ref()?.as_ref()).ok()?.0, None));
            let namesakes = named.or_else(thin).map_or(&[][..], Vec::as_slice);
            // An archive may have several members of one name. The output tells which modules went into it.
            let is_taken = |file: &mut File| {
                let is_linked = |id| linked.get_or_init(linked_ids).as_ref().is_none_or(|ids| ids.contains(id));
                namesakes.len() == 1 || file.ids().all(is_linked)
            };
            let mut taken_ids = HashSet::default();
            for &at in namesakes {
                // The linker names a member once for each time that it takes one, so a second copy of a module waits.
                let is_new =
                    |file: &mut File<'a>| is_taken(file) && file.ids().next().is_none_or(|id| taken_ids.insert(id));
                found.used.extend(offered[at].take_if(is_new));
            }
        }
        for file in offered.into_iter().flatten() {
            if file.kind == Kind::Object { &mut found.unused } else { &mut found.used }.push(file);
        }
        Ok(found)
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
            for file in found.used.iter_mut().filter(|file| file.kind == Kind::Object) {
                file.exported.retain(|id| output.exported.contains(id));
            }
            offered = found.take_libraries();
        }
        loading::follow(&mut found, offered, &[], self.storage)?;
        Ok(found)
    }

    pub fn listed(&self, list: &FileList, memory: &[MemoryInput<'a>]) -> Result<HostFiles<'a>> {
        if list.files.is_empty() && list.libraries.is_empty() && memory.is_empty() {
            return Err(Problem::NoInputs.into());
        }
        let (mut found, mut seen) = (HostFiles::default(), HashSet::default());
        let mut paths =
            Vec::from_iter(list.files.iter().filter(|&path| memory.iter().all(|held| held.name != path)).cloned());
        let directories = [list.directories.clone(), Surroundings::default().directories("LIBRARY_PATH")].concat();
        for name in &list.libraries {
            match find_library(name, &directories) {
                Some(path) => paths.push(path),
                None => found.not_examined.push(format!("-l{}", name.display())),
            }
        }
        let mut contents = Vec::from_iter(memory.iter().map(|input| (input.name, input.bytes)));
        for path in &paths {
            let (id, bytes) = self.open(path)?;
            if seen.insert(id) {
                contents.push((path.as_path(), bytes));
            }
        }
        for (path, bytes) in contents {
            let is_script =
                || path.extension().is_some_and(|end| end == "so" || end == "a") && str::from_utf8(bytes).is_ok();
            let files = match self.read(path, bytes)? {
                Some(files) => files.into_iter().map(|(file, _)| file),
                None if is_script() => {
                    found.not_examined.push(format!("what the linker script '{}' names", path.display()));
                    continue;
                }
                None => {
                    let cause = "it is no object, archive, shared library or program";
                    return Err(Flaw::Unsupported(cause.into()).in_file(&path.to_string_lossy()));
                }
            };
            if archive::is_archive(bytes) { &mut found.unused } else { &mut found.used }.extend(files);
        }
        take_needed_members(&mut found);
        let mut libraries = found.take_libraries();
        found.used.append(&mut libraries);
        loading::follow(&mut found, Vec::new(), &list.directories, self.storage)?;
        Ok(found)
    }
}

fn output_of<'a>(trial: &Trial, storage: &'a Storage) -> Option<File<'a>> {
    File::read("the output", storage.read_and_keep(&trial.output).ok()?.1, FilePlace::default()).ok()
}

fn find_library(name: &OsStr, directories: &[PathBuf]) -> Option<PathBuf> {
    let files: Vec<OsString> = match name.as_bytes().strip_prefix(b":") {
        Some(file) => vec![OsStr::from_bytes(file).into()],
        None => [".so", ".a"].map(|end| OsString::from_iter(["lib".as_ref(), name, end.as_ref()])).into(),
    };
    directories.iter().flat_map(|directory| files.iter().map(|file| directory.join(file))).find(|path| path.is_file())
}

/// A list has no order and no linker to ask. A member counts if anything needs it, and all count if there is no object.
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
