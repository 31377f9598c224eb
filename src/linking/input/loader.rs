//! Finds and opens the inputs, and decodes them in parallel into [`Unit`]s in link order.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use super::archive::{self, Member};
use super::arena::Arena;
use super::decode::{Decoder, Scratch};
use super::memory::{self, Held, MemoryInput, Named};
use super::storage::{Contents, FileId, KeptFile, Storage};
use super::{InputKind, Lender, Unit, host, prelinked};
use crate::formats::cubin::{self, Identity};
use crate::foundations::diagnostics::{Problem, Report, Result, Stop};
use crate::foundations::sys::conventions;
use crate::foundations::workers::Workers;
use crate::linking::config::Config;

/// Decoding this many objects takes longer than starting a thread.
const FILES_PER_THREAD: usize = 4;

pub struct Loaded<'a> {
    pub units: Vec<Unit<'a>>,
    pub runtime: Option<UndecodedRuntime<'a>>,
    /// Every file that was read.
    pub files: HashSet<FileId>,
}

/// libcudadevrt, which is not decoded yet since most links do not need it.
pub struct UndecodedRuntime<'a> {
    /// Of the unit that it precedes.
    pub position: usize,
    pub members: Vec<Member<'a>>,
}

struct MemberToDecode<'m, 'a> {
    member: &'m Member<'a>,
    /// It is libcudadevrt's.
    is_runtime: bool,
}

struct Opened<'a> {
    /// `None` for an input in memory.
    file: Option<FileId>,
    holds: Holds<'a>,
}

enum Holds<'a> {
    Unit(Box<Unit<'a>>),
    Members { list: Vec<Member<'a>>, is_runtime: bool },
}

/// Whether the archive is libcudadevrt: it has that very name, or has "cudadevrt" in its name and no module of the
/// user's. nvlink goes by the name alone, and so drops a user's library that is named so.
fn is_device_runtime(archive: &Path, members: &[Member]) -> bool {
    let has_users_module = |member: &Member| {
        host::parse(member.bytes).is_ok_and(|object| !object.module_ids.into_iter().all(host::is_device_runtime))
    };
    match archive.file_stem().unwrap_or_default().to_string_lossy().as_ref() {
        "libcudadevrt" | "cudadevrt" => true,
        stem => stem.contains("cudadevrt") && !members.iter().any(has_users_module),
    }
}

impl<'a> Opened<'a> {
    fn archive(path: &Path, file: Option<FileId>, list: Vec<Member<'a>>) -> Self {
        let is_runtime = is_device_runtime(path, &list);
        Opened { file, holds: Holds::Members { list, is_runtime } }
    }

    /// A program or a shared library that can lend its code. Its modules are decoded only if the link lacks a
    /// definition.
    fn lender(path: &Path, file: Option<FileId>, lender: Lender<'a>) -> Self {
        let unit = Unit { name: path.to_string_lossy().into(), lender: Some(lender), ..Unit::default() };
        Opened { file, holds: Holds::Unit(Box::new(unit)) }
    }
}

pub struct Loader<'a, 'c> {
    config: &'c Config,
    storage: &'a Storage,
    arena: &'c Arena<'a>,
    workers: &'c Workers<'c>,
}

/// The directories in which `-l` looks.
pub fn search_path(config: &Config) -> Vec<PathBuf> {
    config.inputs.library_paths.iter().cloned().chain(conventions::inherited_library_path()).collect()
}

/// The files that `-l` finds for this name, in order.
pub fn library_places(name: &OsStr, directories: &[PathBuf]) -> impl Iterator<Item = PathBuf> + use<> {
    conventions::library_places(&conventions::library_file(name), directories).into_iter().filter(|path| path.is_file())
}

impl<'a, 'c> Loader<'a, 'c> {
    pub fn new(config: &'c Config, arena: &'c Arena<'a>, workers: &'c Workers) -> Self {
        Loader { config, storage: arena.storage, arena, workers }
    }

    /// Reads the files of the command line, the inputs in memory and the libraries of `-l`.
    pub fn load(&self, memory: &[MemoryInput<'a>], report: &mut Report) -> Result<Loaded<'a>> {
        let inputs = memory::arrange(&self.config.inputs.files, memory);
        let mut opened = self.workers.map(inputs.len(), FILES_PER_THREAD, |(buffer, scratch), index| {
            let Named { path, held } = inputs[index];
            if let Some(held) = held {
                return self.open_held(path, held, scratch);
            }
            let (file, contents) = self.storage.read(path, buffer).map_err(|error| unreadable(path, error))?;
            self.open(path, file, contents, scratch)
        })?;
        let directories = search_path(self.config);
        for library in &self.config.inputs.libraries {
            let file = conventions::library_file(library);
            // A library that is given in memory has been opened above.
            if memory.iter().all(|input| input.name.file_name() != Some(&file)) {
                opened.extend(self.find_library(library, &directories, report)?);
            }
        }
        self.decode_archives(opened)
    }

    /// As [`Loader::open`], for an input in memory.
    fn open_held(&self, path: &Path, held: Held<'a>, scratch: &mut Scratch<'a>) -> Result<Opened<'a>> {
        let bytes = held.input.bytes;
        let kind = kind_in_memory(path, held.input)?;
        if kind == InputKind::Archive {
            return Ok(Opened::archive(path, None, archive::members(path, bytes, self.storage)?));
        }
        if self.config.inputs.borrows_code && host::is_finished(bytes) {
            return Ok(Opened::lender(path, None, Lender::Memory(bytes)));
        }
        let unit = Decoder { config: self.config, arena: self.arena, scratch }.held(path, kind, held)?;
        Ok(Opened { file: None, holds: Holds::Unit(Box::new(unit)) })
    }

    /// Decodes a file's contents. Of an archive it only lists the members, and a file that can lend code is only noted.
    fn open(
        &self,
        path: &Path,
        file: FileId,
        contents: Contents<'a, '_>,
        scratch: &mut Scratch<'a>,
    ) -> Result<Opened<'a>> {
        if archive::is_archive(contents.bytes()) {
            let members = archive::members(path, self.storage.hold(contents), self.storage)?;
            return Ok(Opened::archive(path, Some(file), members));
        }
        if self.config.inputs.borrows_code && host::is_finished(contents.bytes()) {
            return Ok(Opened::lender(path, Some(file), Lender::File(path.into())));
        }
        let unit = Decoder { config: self.config, arena: self.arena, scratch }.file(path, contents.bytes())?;
        if let Contents::Stored(bytes) = contents {
            self.storage.shed(bytes);
        }
        Ok(Opened { file: Some(file), holds: Holds::Unit(Box::new(unit)) })
    }

    /// Reads a whole file, without decoding it.
    pub fn read(&self, path: &Path) -> Result<KeptFile<'a>> {
        self.storage.read_and_keep(path).map_err(|error| unreadable(path, error))
    }

    /// Opens the first library of this name in `directories` that is fit for the link, and warns of each that it passes
    /// over. As in nvlink, finding none is no error.
    fn find_library(&self, name: &OsStr, directories: &[PathBuf], report: &mut Report) -> Result<Option<Opened<'a>>> {
        let wanted = self.config.inputs.host_machine;
        for path in library_places(name, directories) {
            let KeptFile { id, bytes } = self.storage.read_and_keep(&path).map_err(|error| unreadable(&path, error))?;
            if !conventions::SKIPS_UNFIT_LIBRARIES {
                return self.open(&path, id, Contents::Stored(bytes), &mut Scratch::default()).map(Some);
            }
            let members =
                if archive::is_archive(bytes) { archive::members(&path, bytes, self.storage)? } else { Vec::new() };
            let why = match members.first().map(|member| cubin::identify(member.bytes)) {
                None => "it has no members, as is usual for libpthread.a, librt.a and libdl.a; this is harmless",
                Some(Identity::Host { machine, .. }) if wanted.is_some_and(|wanted| wanted != machine) => {
                    "it is for another CPU than -cpu-arch names"
                }
                Some(_) => return Ok(Some(Opened::archive(&path, Some(id), members))),
            };
            let problem = Problem::IncompatibleLibrary(path.to_string_lossy().into(), name.to_string_lossy().into());
            report.warn(problem, || vec![why.into()]);
        }
        Ok(None)
    }

    /// Decodes the archives' members, and puts all the units in link order. A repeated archive is left out, and so are
    /// modules that an earlier device link covers, if the configuration says so. libcudadevrt stays undecoded, unless
    /// it is to be linked in any case.
    fn decode_archives(&self, mut opened: Vec<Opened<'a>>) -> Result<Loaded<'a>> {
        let mut files = drop_repeated_archives(&mut opened);
        let always_link_runtime = self.config.inputs.keep_system_libraries || self.config.virtual_target;
        let mut members = Vec::new();
        for input in &opened {
            if let Holds::Members { list, is_runtime } = &input.holds {
                files.extend(list.iter().filter_map(|member| member.file));
                if !is_runtime || always_link_runtime {
                    members.extend(list.iter().map(|member| MemberToDecode { member, is_runtime: *is_runtime }));
                }
            }
        }
        // All archives' members are decoded in one parallel pass. Below, each archive takes its own back in order.
        let mut decoded = self.decode_members(&members)?.into_iter();
        let mut loaded = Loaded { units: Vec::with_capacity(opened.len() + decoded.len()), runtime: None, files };
        for input in opened {
            match input.holds {
                Holds::Unit(unit) => loaded.units.push(*unit),
                Holds::Members { list, is_runtime: true } if !always_link_runtime => {
                    loaded.runtime.get_or_insert(UndecodedRuntime { position: loaded.units.len(), members: list });
                }
                Holds::Members { list, .. } => loaded.units.extend(decoded.by_ref().take(list.len())),
            }
        }
        if self.config.inputs.skips_covered_modules {
            prelinked::drop_covered_modules(&mut loaded.units);
        }
        Ok(loaded)
    }

    /// Decodes each program or library that is a [`Unit::lender`] of `units`, into a unit with its modules.
    pub fn decode_lenders(&self, units: &[Unit<'a>]) -> Result<Vec<Unit<'a>>> {
        let mut decoded = Vec::new();
        for unit in units {
            let bytes = match &unit.lender {
                Some(Lender::File(path)) => self.read(path)?.bytes,
                Some(Lender::Memory(bytes)) => bytes,
                None => continue,
            };
            let mut decoder = Decoder { config: self.config, arena: self.arena, scratch: &mut Scratch::default() };
            decoded.push(decoder.lender(&unit.name, bytes)?);
        }
        Ok(decoded)
    }

    /// The units of [`Loaded::runtime`].
    pub fn decode_runtime(&self, members: &[Member]) -> Result<Vec<Unit<'a>>> {
        self.decode_members(&Vec::from_iter(members.iter().map(|member| MemberToDecode { member, is_runtime: true })))
    }

    /// Decodes archive members in parallel, into one unit each.
    fn decode_members(&self, members: &[MemberToDecode]) -> Result<Vec<Unit<'a>>> {
        self.workers.map(members.len(), FILES_PER_THREAD, |scratch, index| {
            let MemberToDecode { member: Member { name, bytes, is_nested, .. }, is_runtime } = members[index];
            let unit = Decoder { config: self.config, arena: self.arena, scratch }.member(name, bytes)?;
            self.storage.shed_after(index + 1, bytes);
            Ok(Unit { is_runtime, is_in_nested_archive: *is_nested, ..unit })
        })
    }
}

/// Leaves each archive only where it is first named, and returns the ids of all the files. An object that is named
/// twice stays twice, and then clashes with itself.
fn drop_repeated_archives(opened: &mut Vec<Opened>) -> HashSet<FileId> {
    let mut files = HashSet::default();
    opened.retain(|input| {
        let is_new = input.file.is_none_or(|id| files.insert(id));
        is_new || matches!(input.holds, Holds::Unit(_))
    });
    files
}

/// The kind of an input in memory, as its contents show. It fails if the caller states another kind. Contents that show
/// none are accepted if they are stated to be PTX or LTO IR, or if nothing is stated and the extension tells.
fn kind_in_memory(path: &Path, input: MemoryInput) -> Result<InputKind> {
    let refuse = |cause: String| Stop::from(Problem::Malformed(path.to_string_lossy().into(), cause));
    match (input.kind, InputKind::of_contents(input.bytes)) {
        (Some(stated), Some(found)) if stated != found => {
            Err(refuse(format!("it is given as {}, and is {}", stated.noun(), found.noun())))
        }
        // Only a compiler can say what is wrong with these.
        (_, Some(kind)) | (Some(kind @ (InputKind::Ptx | InputKind::LtoIr)), None) => Ok(kind),
        (Some(stated), None) => Err(refuse(format!("it is not {}", stated.noun()))),
        (None, None) => InputKind::of_name(path)
            .ok_or_else(|| refuse("it is no cubin, fatbin, PTX, LTO IR, ELF object or archive".into())),
    }
}

fn unreadable(path: &Path, error: std::io::Error) -> Stop {
    Problem::UnreadableInput(path.to_string_lossy().into()).with_note(error)
}
