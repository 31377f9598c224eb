//! The modules of a device link: those that the host linker takes, and the members of archives that define what their
//! device code needs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;

use crate::foundations::diagnostics::Result;
use crate::foundations::workers::Workers;
use crate::linking::input::host::{LOOKUPS, REGISTER_PREFIX, is_bitcode};
use crate::linking::link::patterns::Patterns;
use crate::tools::host_files::file::{File, FilePlace, Kind, is_device_runtime};
use crate::tools::host_files::images::{self, DeviceSymbol};
use crate::tools::host_files::survey::Survey;
use crate::tools::host_files::{HeldModule, HostFiles, callers, twins};

const FILES_PER_THREAD: usize = 4;

/// The objects' modules that no device link covers yet. A shared library's device link covers a module only if it is
/// exported and the library lacks that module. Otherwise the link is for the library's own copy.
pub fn uncovered<'l, 'a>(host_files: &'l HostFiles<'a>) -> Vec<HeldModule<'l, 'a>> {
    let mut covered = HashSet::default();
    for file in &host_files.used {
        if file.kind == Kind::Object {
            covered.extend(file.covered.iter().copied());
        } else {
            let held = HashSet::from_iter(file.modules.iter().filter_map(|module| module.id));
            covered.extend(file.exported.difference(&held).copied());
        }
    }
    let modules = host_files.objects().filter(|file| file.is_linkable()).flat_map(File::held_modules);
    modules.filter(|held| held.module.id.is_some_and(|id| !covered.contains(id))).collect()
}

/// Whether a shared library without a device link has the same modules, and will call ours for them. The host code of
/// this member would then call it a second time.
pub fn is_called_by_library(member: &File, host_files: &HostFiles) -> bool {
    let is_called = |id: &[u8]| {
        let libraries = host_files.used.iter().filter(|file| file.kind == Kind::Shared);
        let mut needs = libraries.flat_map(|library| &library.needs);
        needs.any(|name| name.strip_prefix(REGISTER_PREFIX.as_bytes()) == Some(id))
    };
    member.origin.member.is_some() && member.ids().next().is_some() && member.ids().all(is_called)
}

/// The directories of the link's libraries, with the CUDA runtime's first.
pub fn directories(host_files: &HostFiles) -> Vec<PathBuf> {
    let named_like = |start: &'static [u8]| {
        let is_named =
            move |path: &&PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start));
        host_files.opened.iter().filter(is_named)
    };
    let libraries = named_like(b"libcudart").chain(named_like(b"lib"));
    IndexSet::<&Path>::from_iter(libraries.filter_map(|path| path.parent())).into_iter().map(PathBuf::from).collect()
}

/// Whether a member may be taken for its device code. libcudadevrt is left to the device link, which knows when it is
/// needed.
fn is_candidate(file: &File) -> bool {
    file.is_linkable() && !file.ids().any(is_device_runtime)
}

/// Modules are known by their ids, which stay when the link is read again.
#[derive(Default)]
pub struct Members {
    symbols: HashMap<Vec<u8>, Vec<DeviceSymbol>>,
    /// So that no member is asked for twice, whatever the host linker does.
    taken: HashSet<Vec<u8>>,
}

impl Members {
    /// Reads the device symbols of the modules that are new to us. A module without machine code is known by its host
    /// code, which has a twin of each device symbol.
    fn learn(&mut self, modules: Vec<HeldModule>, workers: &Workers) -> Result<()> {
        let new = Vec::from_iter(
            modules.into_iter().filter(|held| held.module.id.is_some_and(|id| !self.symbols.contains_key(id))),
        );
        let twin =
            |name: &&[u8]| DeviceSymbol { name: name.to_vec(), is_defined: true, is_weak: false, is_registered: false };
        let read = |HeldModule { file, module }| {
            images::symbols(module).unwrap_or_else(|| file.defines.iter().map(twin).collect())
        };
        let symbols = workers.map(new.len(), FILES_PER_THREAD, |(), at| Ok(read(new[at])))?;
        self.symbols.extend(new.iter().filter_map(|held| held.module.id).map(Vec::from).zip(symbols));
        Ok(())
    }

    /// What [`Members::learn`] has read of a module.
    fn symbols_of(&self, held: HeldModule) -> &[DeviceSymbol] {
        held.module.id.and_then(|id| self.symbols.get(id)).map_or(&[], Vec::as_slice)
    }

    fn definitions_of(&self, held: HeldModule) -> impl Iterator<Item = &[u8]> + use<'_> {
        self.symbols_of(held).iter().filter(|symbol| symbol.is_defined).map(|symbol| symbol.name.as_slice())
    }

    fn needs_of(&self, held: HeldModule) -> impl Iterator<Item = &[u8]> + use<'_> {
        let needed = self.symbols_of(held).iter().filter(|symbol| !symbol.is_defined && !symbol.is_weak);
        needed.map(|symbol| symbol.name.as_slice())
    }

    /// The places in `host_files.unused` of the members that the device code of the link needs.
    pub fn needed_by(&mut self, host_files: &HostFiles, workers: &Workers) -> Result<Vec<usize>> {
        if !host_files.unused.iter().any(is_candidate) {
            return Ok(Vec::new());
        }
        self.learn(uncovered(host_files), workers)?;
        let needs =
            Vec::from_iter(uncovered(host_files).into_iter().flat_map(|held| self.needs_of(held)).map(Vec::from));
        self.defining(host_files, needs.iter().map(Vec::as_slice), workers)
    }

    /// Finds the unused members that supply the device symbols `names`, and those that they need in turn. For each name
    /// that the link lacks, it takes the first member that defines it. It gives their places in `host_files.unused`,
    /// sorted.
    pub fn defining<'n>(
        &mut self,
        host_files: &HostFiles,
        names: impl Iterator<Item = &'n [u8]>,
        workers: &Workers,
    ) -> Result<Vec<usize>> {
        let names = Vec::from_iter(names);
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let is_new = |file: &File| is_candidate(file) && !file.ids().any(|id| self.taken.contains(id));
        let candidates = Vec::from_iter(host_files.unused.iter().enumerate().filter(|(_, file)| is_new(file)));
        self.learn(
            candidates.iter().flat_map(|(_, file)| file.held_modules()).chain(uncovered(host_files)).collect(),
            workers,
        )?;
        let mut definers = HashMap::default();
        for &(at, file) in &candidates {
            for name in file.held_modules().flat_map(|held| self.definitions_of(held)) {
                definers.entry(name).or_insert(at);
            }
        }
        let mut defined =
            HashSet::from_iter(uncovered(host_files).into_iter().flat_map(|held| self.definitions_of(held)));
        // `wanted` is a stack, with the first name on top.
        let (mut wanted, mut found) = (Vec::from_iter(names.into_iter().rev()), BTreeSet::new());
        while let Some(name) = wanted.pop() {
            let Some(&at) = definers.get(name) else { continue };
            if defined.contains(name) || !found.insert(at) {
                continue;
            }
            for held in host_files.unused[at].held_modules() {
                defined.extend(self.definitions_of(held));
                wanted.extend(self.needs_of(held));
            }
        }
        Ok(found.into_iter().collect())
    }

    /// Moves the device-only copies that the host linker has taken to the unused files, and gives their places. Such a
    /// copy calls no device link, so it is linked only if it is needed, as if it were a member.
    pub fn set_copies_aside(&self, host_files: &mut HostFiles) -> Vec<FilePlace> {
        let uncovered = HashSet::from_iter(uncovered(host_files).iter().filter_map(|held| held.module.id));
        let is_spare_copy = |file: &mut File| {
            file.kind == Kind::Object
                && file.is_linkable()
                && file.ids().all(|id| uncovered.contains(id) && !self.taken.contains(id))
                && !callers::silent_modules(file).contains(&false)
        };
        let copies = Vec::from_iter(host_files.used.extract_if(.., is_spare_copy));
        let places = copies.iter().map(|file| file.origin.clone()).collect();
        host_files.unused.extend(copies);
        places
    }

    /// The module that defines `name`, if it is in the link but another device link covers it.
    pub fn covered_definer(
        &mut self,
        host_files: &HostFiles,
        name: &[u8],
        workers: &Workers,
    ) -> Result<Option<String>> {
        let uncovered = HashSet::from_iter(uncovered(host_files).iter().filter_map(|held| held.module.id));
        let modules = host_files.objects().flat_map(File::held_modules);
        let covered = Vec::from_iter(modules.filter(|held| held.module.id.is_some_and(|id| !uncovered.contains(id))));
        self.learn(covered.clone(), workers)?;
        let defines = |held: &HeldModule| self.definitions_of(*held).any(|defined| defined == name);
        Ok(covered.into_iter().find(defines).map(|held| held.name()))
    }

    /// Moves the unused members at the sorted `places` into the link. Returns whether the host linker may now choose
    /// other modules than before.
    pub fn take(&mut self, host_files: &mut HostFiles, places: &[usize]) -> bool {
        let old = host_files.used.len();
        for (at, file) in std::mem::take(&mut host_files.unused).into_iter().enumerate() {
            if places.binary_search(&at).is_ok() {
                host_files.used.push(file);
            } else {
                host_files.unused.push(file);
            }
        }
        let (before, added) = host_files.used.split_at(old);
        self.taken.extend(added.iter().flat_map(File::ids).map(Vec::from));
        !added.is_empty() && (may_displace(added, before) || may_bring_modules(added, host_files))
    }

    /// Whether a kernel or variable may be in use although nvcc has not recorded that, so that a link would drop or
    /// fold it. It says yes if some file is bitcode, or if a file outside the device link looks symbols up. Otherwise
    /// it gathers the names that are needed, aliased or exported, and asks each object whether an unrecorded twin is
    /// among them or is used in the object itself.
    pub fn is_used_from_outside(&self, host_files: &HostFiles, link: &Survey) -> bool {
        // gold and mold do not say which files they have given to the host compiler's LTO.
        let mut files =
            Vec::from_iter(host_files.used.iter().chain(host_files.unused.iter().filter(|file| file.has_host_ir)));
        if !self.taken.is_empty() {
            // No trial may have shown what the added members bring.
            files.extend(may_be_brought_by(&host_files.used, host_files));
        }
        if files.iter().any(|file| is_bitcode(file.bytes)) {
            return true;
        }
        // These are the files whose modules go into the device link.
        let mut holders = Vec::from_iter(uncovered(host_files).into_iter().map(|held| held.file));
        holders.dedup_by(|one, next| std::ptr::eq(*one, *next));
        let inside = HashSet::from_iter(holders.iter().map(|&file| std::ptr::from_ref(file)));
        let mut named = HashSet::from_iter(link.aliased.iter().map(Vec::as_slice));
        let may_export = link.may_export();
        for file in files {
            let needs = file.needs.iter().chain(&file.weak_needs).copied();
            let is_inside = inside.contains(&std::ptr::from_ref(file));
            // The device link itself sees to the lookups of its own objects.
            if !is_inside && needs.clone().any(|name| LOOKUPS.iter().any(|lookup| lookup.as_bytes() == name)) {
                return true;
            }
            named.extend(needs);
            if is_inside && may_export {
                named.extend(file.visible_definitions());
            }
        }
        let recorded = Patterns::from_iter(holders.iter().flat_map(|file| &file.recorded_uses).copied());
        holders.retain(|file| !file.ids().all(is_device_runtime));
        holders.into_iter().any(|file| twins::have_unrecorded_use(file, &recorded, &named))
    }
}

/// Whether a new member defines a symbol for which the host linker may have taken another member. That is a symbol
/// which an earlier member defines and an earlier file needs. Bitcode may need any.
fn may_displace(added: &[File], before: &[File]) -> bool {
    let offered = HashSet::from_iter(added.iter().flat_map(|file| &file.defines));
    let members = before.iter().filter(|file| file.origin.member.is_some());
    let twice = HashSet::from_iter(members.flat_map(|file| &file.defines).filter(|name| offered.contains(name)));
    !twice.is_empty()
        && before.iter().any(|file| is_bitcode(file.bytes) || file.needs.iter().any(|name| twice.contains(name)))
}

/// Whether the host code of new members needs, by any way, a member with device code or a device link.
fn may_bring_modules<'a>(added: &[File<'a>], host_files: &HostFiles<'a>) -> bool {
    let has_device_code = |file: &File| !file.modules.is_empty() || !file.covered.is_empty() || is_bitcode(file.bytes);
    may_be_brought_by(added, host_files).into_iter().any(has_device_code)
}

/// The unused members that the host code of these files may need, by any way.
fn may_be_brought_by<'h, 'a>(files: &[File<'a>], host_files: &'h HostFiles<'a>) -> Vec<&'h File<'a>> {
    let is_ours = |name: &&[u8]| name.starts_with(REGISTER_PREFIX.as_bytes());
    let mut needs = Vec::from_iter(files.iter().flat_map(|file| &file.needs).copied().filter(|name| !is_ours(name)));
    let mut seen = HashSet::from_iter(host_files.objects().flat_map(|file| &file.defines).copied());
    let mut definers = HashMap::<&[u8], Vec<usize>>::default();
    for (at, file) in host_files.unused.iter().enumerate() {
        for &name in &file.defines {
            definers.entry(name).or_default().push(at);
        }
    }
    let mut brought = BTreeSet::new();
    while let Some(name) = needs.pop() {
        if !seen.insert(name) {
            continue;
        }
        for &at in definers.get(name).into_iter().flatten() {
            if brought.insert(at) {
                needs.extend(&host_files.unused[at].needs);
            }
        }
    }
    brought.into_iter().map(|at| &host_files.unused[at]).collect()
}
