//! Why a side cannot go into a new device link.

use foldhash::HashSet;

use super::process::{COVERED, OWN, Process};
use crate::formats::cubin;
use crate::linking::input::host::REGISTER_PREFIX;
use crate::linking::input::origin;
use crate::linking::uses::Outline;
use crate::tools::host_files::file::{File, Kind};

/// How host code and device links tell the CUDA runtime of their code.
const RUNTIME_CALLS: [&str; 4] =
    ["__cudaRegisterFatBinary", "__cudaRegisterFunction", "__cudaRegisterVar", "__cudaRegisterManagedVar"];

/// The names are those of files.
#[derive(Clone)]
pub enum Obstacle {
    PrivateRuntime(String),
    OtherRuntimes(String, String),
    /// Its modules are bound to its own device link.
    Sealed(String),
    /// The output's objects bring a device link of their own.
    EarlierLink,
    Slimmed(String),
    /// Its fatbins cannot be paired with their modules.
    Merged(String),
    KeptApart(String),
    /// A library has joined this one, which the link cannot find.
    NotFound(String),
    OtherCpu,
    /// Two files each keep the state of the module with this id to themselves.
    PrivateCopies(Vec<u8>),
    /// Two files have different builds of the module with this id.
    OtherBuilds(Vec<u8>),
    /// The first error of one device link for all.
    LinkFails(String),
    LosesTarget(String),
}

/// Whether `--keep-apart=NAME` means this library: by its file's name, with or without a version, or as `-l` names it.
pub fn is_named(library: &str, name: &str) -> bool {
    let name = name.strip_prefix("-l").unwrap_or(name);
    // This drops a directory, or the colon of `-l:FILE`.
    let name = name.rsplit(['/', ':']).next().unwrap_or(name);
    let stem = library.split_once(".so").map_or(library, |(stem, _)| stem);
    let has_version = library.strip_prefix(name).is_some_and(|rest| rest.starts_with('.'));
    library == name || has_version || stem.strip_prefix("lib") == Some(name)
}

fn is_runtime_call(name: &[u8]) -> bool {
    RUNTIME_CALLS.iter().any(|call| call.as_bytes() == name)
}

/// Whether the file has a CUDA runtime that no other file can reach. An object has one if it defines the runtime's
/// calls and hides them. A finished file has one if it registers device code, yet neither imports nor exports those
/// calls.
pub fn has_private_runtime(file: &File) -> bool {
    if file.kind == Kind::Object {
        let defines_call = file.defines.iter().any(|name| is_runtime_call(name));
        return defines_call && !file.visible_definitions().into_iter().any(is_runtime_call);
    }
    // A finished file that imports or exports these calls shares its runtime.
    if file.needs.iter().chain(&file.defines).any(|name| is_runtime_call(name)) {
        return false;
    }
    match &file.record {
        Some(record) => record.has_runtime,
        None => !file.covered.is_empty() || registers_something(file),
    }
}

/// Whether some module tells the CUDA runtime of a kernel or a variable. One that cannot be read is taken to.
fn registers_something(file: &File) -> bool {
    file.modules.iter().any(|module| {
        let cubin = origin::first_cubin(&module.entries, origin::MAX_UNPACKED);
        let Some(module) = cubin.as_ref().and_then(|cubin| cubin::parse("", cubin).ok()) else { return true };
        let mut outline = Outline::default();
        outline.add(&module);
        outline.registers_something()
    })
}

/// The major release of a shared runtime, as its symbols' version names it.
pub fn runtime_version<'a>(file: &File<'a>) -> Option<&'a [u8]> {
    let versions = file.symbol_versions();
    RUNTIME_CALLS.iter().find_map(|call| versions.get(call.as_bytes()).copied())
}

impl Process<'_, '_> {
    /// Whether `--keep-apart` has named a library: among these `names`, or in the link of any file.
    pub fn is_kept_apart(&self, side: usize, names: &[String]) -> bool {
        let Some(file) = self.sides[side].file else { return false };
        let library = file.library_name();
        file.apart.stays_apart || names.iter().chain(&self.kept_apart).any(|name| is_named(&library, name))
    }

    /// What keeps another link from taking a module's device code.
    pub(super) fn obstacle_to_copying(&self, member: usize) -> Option<Obstacle> {
        let held = self.members[member].held;
        if held.module.is_slimmed() {
            Some(Obstacle::Slimmed(held.file.name.clone()))
        } else if held.file.has_unpaired_fatbins {
            Some(Obstacle::Merged(held.file.name.clone()))
        } else {
            None
        }
    }

    /// What keeps a new device link from taking over all the modules of a side.
    pub(super) fn obstacle_to_joining(&self, side: usize) -> Option<Obstacle> {
        let Some(file) = self.sides[side].file else {
            return if side == COVERED { Some(Obstacle::EarlierLink) } else { None };
        };
        // A finished program would be linked again from its objects.
        if file.kind == Kind::Program {
            return if has_private_runtime(file) { Some(Obstacle::PrivateRuntime(file.name.clone())) } else { None };
        }
        // The new link must be able to read each module that the objects do not have too.
        let own = HashSet::from_iter(self.members_of(OWN).iter().map(|member| member.id));
        let mut needed = self.sides[side].members.clone().filter(|&at| !own.contains(self.members[at].id));
        if let Some(obstacle) = needed.find_map(|at| self.obstacle_to_copying(at)) {
            return Some(obstacle);
        }
        let has_host_code = self.callers(side).next().is_some();
        if has_host_code && has_private_runtime(file) {
            return Some(Obstacle::PrivateRuntime(file.name.clone()));
        }
        if self.is_sealed(side, file) { Some(Obstacle::Sealed(file.name.clone())) } else { None }
    }

    /// Whether a module of the side calls a device link that is not ours, in a way that the loader cannot divert.
    fn is_sealed(&self, side: usize, file: &File) -> bool {
        let foreign = Vec::from_iter(self.callers(side).filter(|member| !file.records(member.held.module)));
        if foreign.is_empty() {
            return false;
        }
        let bound_by_loader = file.bound_by_loader();
        let is_open = |id| bound_by_loader.contains(&[REGISTER_PREFIX.as_bytes(), id].concat()[..]);
        !foreign.iter().all(|member| is_open(member.id))
    }

    /// The name of a library that a side has joined, and that is not in the process.
    pub(super) fn absent_library(&self, side: usize) -> Option<String> {
        let joined = self.sides[side].file?.record.as_ref()?.libraries.iter().filter(|library| library.is_joined);
        let mut absent =
            joined.filter(|library| library.find(self.sides.iter().filter_map(|side| side.file)).is_none());
        absent.next().map(|library| library.name.clone())
    }

    /// Whether a link of these sides must call the CUDA runtime from the output itself: the objects have modules that
    /// call a device link, or no library among the sides can lend its runtime.
    pub fn needs_own_runtime(&self, sides: &[usize]) -> bool {
        let lends_runtime = |&side: &usize| {
            let record = self.sides[side].file.and_then(|file| file.record.as_ref());
            record.is_some_and(|record| record.has_runtime) && self.callers(side).next().is_some()
        };
        self.callers(OWN).next().is_some() || !sides.iter().any(lends_runtime)
    }
}

#[cfg(test)]
mod tests {
    use super::is_named;

    #[test]
    fn a_library_has_several_names() {
        for name in ["core", "libcore", "libcore.so", "libcore.so.2", "build/libcore.so", "-lcore", "-l:libcore.so"] {
            assert!(is_named("libcore.so.2", name), "{name}");
        }
        for name in ["cor", "libcor", "libcore2.so", "libcore.so.1", ""] {
            assert!(!is_named("libcore.so.2", name), "{name}");
        }
    }
}
