//! Device code that is fine by itself, but not together with the rest of the process.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::finding::{Cure, Finding};
use super::{Examined, registration};
use crate::foundations::diagnostics::{Problem, demangle};
use crate::linking::explain::list;
use crate::linking::input::fatbin::{Code, CodeKind};
use crate::linking::input::origin;
use crate::tools::host::coverage::side;
use crate::tools::host::file::{File, HostModule, Kind, section_data};
use crate::tools::host::{HeldModule, HostFiles, images, targets};

pub fn findings(examined: &Examined) -> Vec<Finding> {
    let mut findings = across_boundaries(examined.host, &registration::uncovered(examined));
    findings.extend(mixed_toolkits(examined.host));
    findings.extend(exported_twice(examined));
    findings
}

/// A module that is device-linked already has all that it needs.
fn across_boundaries(host: &HostFiles, uncovered: &[HeldModule]) -> Vec<Finding> {
    let unneeded = host.unused.iter().filter(|file| file.kind == Kind::Shared);
    let modules = host.modules().chain(unneeded.flat_map(File::placed));
    if uncovered.is_empty() || modules.clone().all(|placed| side(placed.file) == side(uncovered[0].file)) {
        return Vec::new();
    }
    let mut homes: HashMap<Vec<u8>, Vec<&File>> = HashMap::default();
    for placed in modules {
        let defined = images::symbols(placed.module).into_iter().flatten().filter(|symbol| symbol.is_defined);
        defined.for_each(|symbol| homes.entry(symbol.name).or_default().push(placed.file));
    }
    let finding = |placed: &HeldModule| {
        let elsewhere = |symbol: images::DeviceSymbol| {
            let files =
                homes.get(&symbol.name).filter(|files| files.iter().all(|file| side(file) != side(placed.file)))?;
            Some((demangle(&symbol.name), files[0].name.clone()))
        };
        let (symbols, mut files): (Vec<_>, Vec<_>) =
            images::symbols(placed.module)?.into_iter().filter_map(elsewhere).unzip();
        let texts = [
            "a device link sees only objects and static libraries",
            "build that code as a static library (nvcc -lib) and link it to its user, or define the symbol inline in a header",
            "make that library STATIC or OBJECT, with CUDA_SEPARABLE_COMPILATION and POSITION_INDEPENDENT_CODE",
        ];
        let home = files.drain(..).next()?;
        let finding = Finding::new(symbols, |symbols| Problem::AcrossBoundary(placed.name(), symbols, home), texts);
        let cure = "link both with nvlink-rs --host-link, which copies code and joins state across shared libraries";
        Some(Finding { modules: vec![placed.name()], ..finding.with_cure(Cure::Other(cure.into())) })
    };
    uncovered.iter().filter_map(finding).collect()
}

fn mixed_toolkits(host: &HostFiles) -> Option<Finding> {
    // Each shared library has a runtime of its own.
    let own = host.modules().filter(|placed| {
        placed.file.kind != Kind::Shared && (placed.module.id.is_some() || placed.file.kind == Kind::Object)
    });
    let releases: Vec<_> =
        own.filter_map(|placed| Some((origin::of_fatbin(&placed.module.entries)?, placed))).collect();
    let (old, new) = (releases.iter().min_by_key(|found| found.0)?, releases.iter().max_by_key(|found| found.0)?);
    let texts = [
        "a program has one CUDA runtime, which serves host code of its own major release only",
        "compile both with one toolkit, or put the older code into a shared library of its own",
        "use one CMAKE_CUDA_COMPILER for all, in fresh build directories",
    ];
    let problem = |_| Problem::MixedToolkits(old.1.name(), old.0, new.1.name(), new.0);
    (old.0.major() != new.0.major()).then(|| Finding::new(vec![old.1.name(), new.1.name()], problem, texts))
}

fn codes(file: &File) -> Vec<Code> {
    file.modules.iter().flat_map(HostModule::codes).collect()
}

/// A kernel is launched through a host function of its name. If two libraries export that, both launch the first one's.
fn exported_twice(Examined { host, coverage, .. }: &Examined) -> Vec<Finding> {
    let libraries =
        Vec::from_iter(host.files.iter().filter(|file| file.kind != Kind::Object && !file.modules.is_empty()));
    let (mut first, mut findings) = (HashMap::<&[u8], usize>::default(), Vec::new());
    for (at, &later) in libraries.iter().enumerate() {
        let lacks_targets = |earlier: &&File| {
            let held = codes(earlier);
            codes(later).iter().find(|code| !targets::serves(&held, code.arch)).map(|code| code.arch)
        };
        let lacking = Vec::from_iter(libraries[..at].iter().map(lacks_targets));
        let mut shared: HashMap<&[u8], usize> = HashMap::default();
        for &name in &later.defines {
            let winner = *first.entry(name).or_insert(at);
            shared.extend(
                (winner != at && lacking[winner].is_some() && coverage.gives_way(later, name, libraries[winner]))
                    .then_some((name, winner)),
            );
        }
        let mut groups: BTreeMap<usize, Vec<String>> = BTreeMap::new();
        kernels_among(later, shared.keys().copied().collect())
            .into_iter()
            .for_each(|name| groups.entry(shared[name]).or_default().push(demangle(name)));
        for (winner, mut names) in groups {
            names.sort_unstable();
            let (earlier, target) =
                (libraries[winner], lacking[winner].map(|arch| arch.to_string()).unwrap_or_default());
            let cause = format!(
                "the loader binds both to the copy in '{}', which has code for {} only, so a launch from '{}' fails on {target}",
                earlier.name,
                list(&codes(earlier)),
                later.name
            );
            let nvcc = format!("link '{}' with -Xlinker -Bsymbolic, or build both for the same GPUs", later.name);
            let cmake = "give both the same CUDA_ARCHITECTURES, or set CUDA_VISIBILITY_PRESET hidden";
            let problem = |names| Problem::ExportedTwice(earlier.name.clone(), later.name.clone(), names);
            findings.push(Finding::new(names, problem, [&cause, &nvcc, cmake]));
        }
    }
    findings
}

/// Host code holds each kernel's name as a string, which spares us the device code of most libraries.
fn kernels_among<'n>(file: &File, names: HashSet<&'n [u8]>) -> Vec<&'n [u8]> {
    let strings = file.elf().filter(|_| !names.is_empty()).map(|elf| section_data(&elf, ".rodata")).unwrap_or_default();
    let mut names = HashSet::from_iter(strings.split(|&byte| byte == 0).filter_map(|text| names.get(text).copied()));
    let mut kernels = Vec::new();
    for module in &file.modules {
        let entry = module.entries.iter().find(|entry| entry.code.kind != CodeKind::Lto).filter(|_| !names.is_empty());
        let Some(image) = entry.and_then(|entry| origin::unpacked(entry, origin::MAX_UNPACKED)) else { continue };
        let holds = |parts: [&[u8]; 3]| memchr::memmem::find(&image, &parts.concat()).is_some();
        kernels.extend(
            names.extract_if(|name| holds([b".nv.constant0.", name, b"\0"]) || holds([b".entry ", name, b"("])),
        );
    }
    kernels
}
