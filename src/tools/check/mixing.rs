//! Device code that is fine by itself, but not together with the rest of the process.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::examined::Examined;
use super::finding::{Cure, Explanation, Finding};
use super::registration;
use crate::foundations::diagnostics::{Problem, demangle};
use crate::foundations::target::Arch;
use crate::linking::explain::list;
use crate::linking::input::fatbin::{Code, CodeKind};
use crate::linking::input::origin;
use crate::tools::host_files::coverage::side;
use crate::tools::host_files::file::{EmbeddedModule, File, Kind, section_data};
use crate::tools::host_files::{HeldModule, HostFiles, images, targets};

pub fn findings(examined: &Examined) -> Vec<Finding> {
    let mut findings = across_boundaries(examined.host_files, &registration::uncovered(examined));
    findings.extend(mixed_toolkits(examined.host_files));
    findings.extend(exported_twice(examined));
    findings
}

/// Finds the `uncovered` modules that need a device symbol of another program or library. A module that is
/// device-linked already has all that it needs.
fn across_boundaries(host_files: &HostFiles, uncovered: &[HeldModule]) -> Vec<Finding> {
    let unneeded = host_files.unused.iter().filter(|file| file.kind == Kind::Shared);
    let modules = host_files.modules().chain(unneeded.flat_map(File::held_modules));
    // If all modules are on one side, there is no boundary to cross.
    if uncovered.is_empty() || modules.clone().all(|held| side(held.file) == side(uncovered[0].file)) {
        return Vec::new();
    }
    let mut homes: HashMap<Vec<u8>, Vec<&File>> = HashMap::default();
    for held in modules {
        let defined = images::symbols(held.module).into_iter().flatten().filter(|symbol| symbol.is_defined);
        for symbol in defined {
            homes.entry(symbol.name).or_default().push(held.file);
        }
    }
    uncovered.iter().filter_map(|held| needs_other_side(held, &homes)).collect()
}

/// The finding for a module, if only other sides define one of its symbols. `homes` has the files that define each
/// device symbol.
fn needs_other_side(held: &HeldModule, homes: &HashMap<Vec<u8>, Vec<&File>>) -> Option<Finding> {
    let mut symbols = Vec::new();
    let mut first_home = None;
    for symbol in images::symbols(held.module)? {
        let Some(files) = homes.get(&symbol.name) else { continue };
        if files.iter().all(|file| side(file) != side(held.file)) {
            symbols.push(demangle(&symbol.name));
            first_home.get_or_insert(files[0]);
        }
    }
    let home = first_home?.name.clone();
    let explanation = Explanation {
        cause: "a device link sees only objects and static libraries",
        nvcc: "build that code as a static library (nvcc -lib) and link it to its user, or define the symbol inline \
               in a header",
        cmake: "make that library STATIC or OBJECT, with CUDA_SEPARABLE_COMPILATION and POSITION_INDEPENDENT_CODE",
    };
    let finding = Finding::new(symbols, |symbols| Problem::AcrossBoundary(held.name(), symbols, home), explanation);
    let cure = "link both with nvlink-rs --host-link, which copies code and joins state across shared libraries";
    Some(Finding { modules: vec![held.name()], ..finding.with_cure(Cure::Other(cure.into())) })
}

/// Finds modules of two major releases in one program.
fn mixed_toolkits(host_files: &HostFiles) -> Option<Finding> {
    // Each shared library has a runtime of its own.
    let own = host_files
        .modules()
        .filter(|held| held.file.kind != Kind::Shared && (held.module.id.is_some() || held.file.kind == Kind::Object));
    let releases: Vec<_> = own.filter_map(|held| Some((origin::of_fatbin(&held.module.entries)?, held))).collect();
    let &(old_release, old) = releases.iter().min_by_key(|(release, _)| *release)?;
    let &(new_release, new) = releases.iter().max_by_key(|(release, _)| *release)?;
    if old_release.major() == new_release.major() {
        return None;
    }
    let explanation = Explanation {
        cause: "a program has one CUDA runtime, which serves host code of its own major release only",
        nvcc: "compile both with one toolkit, or put the older code into a shared library of its own",
        cmake: "use one CMAKE_CUDA_COMPILER for all, in fresh build directories",
    };
    let problem = Problem::MixedToolkits(old.name(), old_release, new.name(), new_release);
    Some(Finding::new(vec![old.name(), new.name()], |_| problem, explanation))
}

fn codes(file: &File) -> Vec<Code> {
    file.modules.iter().flat_map(EmbeddedModule::codes).collect()
}

/// Finds the kernels that two libraries both export, where the first lacks a GPU that the second has. A kernel is
/// launched through a host function of its name, so both then launch the first one's.
fn exported_twice(Examined { host_files, coverage, .. }: &Examined) -> Vec<Finding> {
    let libraries =
        Vec::from_iter(host_files.used.iter().filter(|file| file.kind != Kind::Object && !file.modules.is_empty()));
    let mut first_definer = HashMap::<&[u8], usize>::default();
    let mut findings = Vec::new();
    // Each library is compared with the earlier ones, which are known by their places in `libraries`.
    for (at, &later) in libraries.iter().enumerate() {
        // For each earlier library, a target of this one that it does not serve.
        let lacking = Vec::from_iter(libraries[..at].iter().map(|earlier| first_lacking_target(earlier, later)));
        // The names for which the loader takes such a library's definition.
        let mut winners: HashMap<&[u8], usize> = HashMap::default();
        for &name in &later.defines {
            let winner = *first_definer.entry(name).or_insert(at);
            if winner != at && lacking[winner].is_some() && coverage.gives_way(later, name, libraries[winner]) {
                winners.insert(name, winner);
            }
        }
        // Of those names only the kernels count, with one finding for each earlier library.
        let mut kernels_by_winner: BTreeMap<usize, Vec<String>> = BTreeMap::new();
        for name in kernels_among(later, winners.keys().copied().collect()) {
            kernels_by_winner.entry(winners[name]).or_default().push(demangle(name));
        }
        for (winner, kernels) in kernels_by_winner {
            if let Some(target) = lacking[winner] {
                findings.push(bound_to_earlier(libraries[winner], later, target, kernels));
            }
        }
    }
    findings
}

/// A target that `later` has code for, and `earlier` does not serve.
fn first_lacking_target(earlier: &File, later: &File) -> Option<Arch> {
    let held = codes(earlier);
    codes(later).iter().map(|code| code.arch).find(|&target| !targets::serves(&held, target))
}

/// The finding for the `kernels` of `later` that the loader binds to `earlier`.
fn bound_to_earlier(earlier: &File, later: &File, target: Arch, mut kernels: Vec<String>) -> Finding {
    kernels.sort_unstable();
    let cause = format!(
        "the loader binds both to the copy in '{}', which has code for {} only, so a launch from '{}' \
         fails on {target}",
        earlier.name,
        list(&codes(earlier)),
        later.name
    );
    let nvcc = format!("link '{}' with -Xlinker -Bsymbolic, or build both for the same GPUs", later.name);
    let cmake = "give both the same CUDA_ARCHITECTURES, or set CUDA_VISIBILITY_PRESET hidden";
    let problem = |names| Problem::ExportedTwice(earlier.name.clone(), later.name.clone(), names);
    Finding::new(kernels, problem, Explanation { cause: &cause, nvcc: &nvcc, cmake })
}

/// Those of the `names` that are kernels of the file. It first keeps the names that are strings in `.rodata`, as each
/// kernel's is, and only then seeks them in one image of each module. That spares unpacking most libraries.
fn kernels_among<'n>(file: &File, names: HashSet<&'n [u8]>) -> Vec<&'n [u8]> {
    if names.is_empty() {
        return Vec::new();
    }
    let strings = file.elf().map(|elf| section_data(&elf, ".rodata")).unwrap_or_default();
    let mut names = HashSet::from_iter(strings.split(|&byte| byte == 0).filter_map(|text| names.get(text).copied()));
    let mut kernels = Vec::new();
    for module in &file.modules {
        if names.is_empty() {
            break;
        }
        let entry = module.entries.iter().find(|entry| entry.code.kind != CodeKind::Lto);
        let Some(image) = entry.and_then(|entry| origin::unpacked(entry, origin::MAX_UNPACKED)) else { continue };
        // A cubin has a section of constants for each kernel, and PTX has an `.entry`.
        let holds = |parts: [&[u8]; 3]| memchr::memmem::find(&image, &parts.concat()).is_some();
        kernels.extend(
            names.extract_if(|name| holds([b".nv.constant0.", name, b"\0"]) || holds([b".entry ", name, b"("])),
        );
    }
    kernels
}
