//! The modules of a device link: those that the host linker takes, and the members of archives that define what their
//! device code needs.

use std::collections::BTreeSet;
use std::path::PathBuf;

use foldhash::{HashMap, HashSet};

use crate::diagnostics::Result;
use crate::host::file::{File, Kind, is_device_runtime};
use crate::host::images::{self, DeviceSymbol};
use crate::host::{HeldModule, HostFiles};
use crate::workers::Workers;

const FILES_PER_THREAD: usize = 4;

/// A shared library's device link counts only if it lacks the module. Otherwise that copy is the library's own.
pub fn uncovered<'l, 'a>(host: &'l HostFiles<'a>) -> Vec<HeldModule<'l, 'a>> {
    let mut covered = HashSet::default();
    for file in &host.files {
        let held = HashSet::from_iter(file.modules.iter().filter_map(|module| module.id));
        let ids = if file.kind == Kind::Object { &file.covered } else { &file.exported };
        covered.extend(ids.iter().copied().filter(|id| file.kind == Kind::Object || !held.contains(id)));
    }
    let modules = host.objects().filter(|file| file.is_linkable()).flat_map(File::placed);
    modules.filter(|placed| placed.module.id.is_some_and(|id| !covered.contains(id))).collect()
}

/// Those of the link's libraries, with the CUDA runtime's first.
pub fn directories(host: &HostFiles) -> Vec<PathBuf> {
    let is_runtime =
        |path: &&PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libcudart"));
    let libraries = host
        .opened
        .iter()
        .filter(|path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"lib")));
    let mut seen = HashSet::default();
    let paths = libraries.clone().filter(is_runtime).chain(libraries).filter_map(|path| path.parent());
    paths.filter(|&directory| seen.insert(directory)).map(PathBuf::from).collect()
}

/// libcudadevrt is left to the device link, which knows when it is needed.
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
    /// A module without machine code is known by its host code, which has a twin of each device symbol.
    fn learn(&mut self, modules: Vec<HeldModule>, workers: &Workers) -> Result<()> {
        let new = Vec::from_iter(
            modules.into_iter().filter(|placed| placed.module.id.is_some_and(|id| !self.symbols.contains_key(id))),
        );
        let twin =
            |name: &&[u8]| DeviceSymbol { name: name.to_vec(), is_defined: true, is_weak: false, is_kernel: true };
        let read = |HeldModule { file, module }| {
            images::symbols(module).unwrap_or_else(|| file.defines.iter().map(twin).collect())
        };
        let symbols = workers.map(new.len(), FILES_PER_THREAD, |(), at| Ok(read(new[at])))?;
        self.symbols.extend(new.iter().filter_map(|placed| placed.module.id).map(Vec::from).zip(symbols));
        Ok(())
    }

    fn of(&self, placed: HeldModule) -> &[DeviceSymbol] {
        placed.module.id.and_then(|id| self.symbols.get(id)).map_or(&[], Vec::as_slice)
    }

    /// The places in `host.unused` of the members that the device code of the link needs.
    pub fn needed_by(&mut self, host: &HostFiles, workers: &Workers) -> Result<Vec<usize>> {
        if !host.unused.iter().any(is_candidate) {
            return Ok(Vec::new());
        }
        self.learn(uncovered(host), workers)?;
        let symbols = uncovered(host).into_iter().flat_map(|placed| self.of(placed));
        let needs = Vec::from_iter(
            symbols.filter(|symbol| !symbol.is_defined && !symbol.is_weak).map(|symbol| symbol.name.clone()),
        );
        self.defining(host, needs.iter().map(Vec::as_slice), workers)
    }

    /// The first member to define each name that the link lacks, and then what those need.
    pub fn defining<'n>(
        &mut self,
        host: &HostFiles,
        names: impl Iterator<Item = &'n [u8]>,
        workers: &Workers,
    ) -> Result<Vec<usize>> {
        let names = Vec::from_iter(names);
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let is_new = |file: &File| is_candidate(file) && !file.ids().any(|id| self.taken.contains(id));
        let candidates = Vec::from_iter(host.unused.iter().enumerate().filter(|(_, file)| is_new(file)));
        self.learn(candidates.iter().flat_map(|(_, file)| file.placed()).chain(uncovered(host)).collect(), workers)?;
        let definitions =
            |placed| self.of(placed).iter().filter(|symbol| symbol.is_defined).map(|symbol| symbol.name.as_slice());
        let mut definers = HashMap::default();
        for &(at, file) in &candidates {
            file.placed().flat_map(definitions).for_each(|name| _ = definers.entry(name).or_insert(at));
        }
        let mut defined = HashSet::from_iter(uncovered(host).into_iter().flat_map(definitions));
        let (mut wanted, mut found) = (Vec::from_iter(names.into_iter().rev()), BTreeSet::new());
        while let Some(name) = wanted.pop() {
            if let Some(&at) = definers.get(name).filter(|&&at| !defined.contains(name) && found.insert(at)) {
                let symbols = host.unused[at].placed().flat_map(|placed| self.of(placed));
                defined.extend(host.unused[at].placed().flat_map(definitions));
                wanted.extend(
                    symbols.filter(|symbol| !symbol.is_defined && !symbol.is_weak).map(|symbol| symbol.name.as_slice()),
                );
            }
        }
        Ok(found.into_iter().collect())
    }

    /// Moves members into the link. This tells whether their host code may bring in more of them.
    pub fn take(&mut self, host: &mut HostFiles, places: &[usize], workers: &Workers) -> Result<bool> {
        workers.check_cancelled()?;
        let (old, mut at) = (host.files.len(), 0..);
        host.files
            .extend(host.unused.extract_if(.., |_| at.next().is_some_and(|at| places.binary_search(&at).is_ok())));
        self.taken.extend(host.files[old..].iter().flat_map(File::ids).map(Vec::from));
        let mut needs = Vec::from_iter(host.files[old..].iter().flat_map(|file| &file.needs));
        if needs.is_empty() {
            return Ok(false);
        }
        let mut seen = HashSet::from_iter(host.objects().flat_map(|file| &file.defines));
        seen.extend(
            host.files[old..]
                .iter()
                .flat_map(|file| &file.needs)
                .filter(|name| name.starts_with(crate::input::host::REGISTER_PREFIX.as_bytes())),
        );
        let mut definers = HashMap::<_, Vec<&File>>::default();
        host.unused
            .iter()
            .for_each(|file| file.defines.iter().for_each(|name| definers.entry(name).or_default().push(file)));
        while let Some(name) = needs.pop() {
            for file in definers.get(name).filter(|_| seen.insert(name)).into_iter().flatten() {
                if file.ids().next().is_some() {
                    return Ok(true);
                }
                needs.extend(&file.needs);
            }
        }
        Ok(false)
    }

    /// The linker drops kernels that no module's host code names. Other host code can name them too.
    pub fn is_launched_from_outside(&mut self, host: &HostFiles, workers: &Workers) -> Result<bool> {
        if host.has_passing_objects || host.files.iter().any(|file| crate::input::host::is_bitcode(file.bytes)) {
            return Ok(true);
        }
        let modules = uncovered(host);
        let inside = HashSet::from_iter(modules.iter().map(|placed| std::ptr::from_ref(placed.file)));
        let outside = host.files.iter().filter(|&file| !inside.contains(&std::ptr::from_ref(file)));
        let needs = HashSet::from_iter(outside.flat_map(|file| file.needs.iter().copied()));
        let named = Vec::from_iter(
            modules.into_iter().filter(|placed| placed.file.defines.iter().any(|name| needs.contains(name))),
        );
        self.learn(named.clone(), workers)?;
        Ok(named
            .into_iter()
            .flat_map(|placed| self.of(placed))
            .any(|symbol| symbol.is_kernel && needs.contains(symbol.name.as_slice())))
    }
}
