//! Device links that were made before one of their modules was compiled again. The id of a module mostly survives an
//! edit, so such a program links and runs, with the old device code.

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectSection};

use super::examined::Examined;
use super::finding::{Cure, Explanation, Finding};
use super::gpus;
use crate::formats::cubin::instruction::{self, SIZE};
use crate::formats::cubin::{self, Module, Part, Plane, Section};
use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::target::Release;
use crate::foundations::workers::Workers;
use crate::linking::input::digest::ImageDigest;
use crate::linking::input::fatbin::{self, CodeKind, Entry};
use crate::linking::input::{host, origin};
use crate::linking::link::patterns::Patterns;
use crate::tools::host::HeldModule;
use crate::tools::host::file::{File, HostModule};

const MAX_LINKED_CUBIN: usize = 1 << 30;
const MODULES_PER_THREAD: usize = 4;

/// A file with a device link, and the modules that call it.
struct CalledLink<'l, 'a> {
    link: &'l File<'a>,
    modules: Vec<HeldModule<'l, 'a>>,
}

fn links<'l, 'a>(examined: &Examined<'l, 'a>) -> Vec<CalledLink<'l, 'a>> {
    let mut links = IndexMap::new();
    for placed in examined.host.modules().filter(|placed| examined.concerns_module(placed)) {
        let Some(link) = examined.coverage.of(placed) else { continue };
        // A link with a record knows the libraries that it has joined by more than their images.
        let is_joined = link.record.is_some() && !std::ptr::eq(link, placed.file);
        if !is_joined {
            let called = links.entry(std::ptr::from_ref(link)).or_insert(CalledLink { link, modules: Vec::new() });
            called.modules.push(placed);
        }
    }
    links.into_values().collect()
}

/// Our device links record what they were made from.
pub fn by_digests(examined: &Examined) -> Vec<Finding> {
    let mut findings = Vec::new();
    for CalledLink { link, modules } in links(examined) {
        let changed = modules.iter().filter(|placed| has_other_images(placed.module, link));
        let changed = Vec::from_iter(changed.map(HeldModule::name));
        if !changed.is_empty() {
            findings.push(finding(link, changed, &gpus::nvcc_targets(modules.into_iter())));
        }
    }
    findings
}

/// An image that the module no longer has, as after nvprune, tells nothing.
fn has_other_images(module: &HostModule, link: &File) -> bool {
    let recorded = module.id.and_then(|id| link.linked_images.get(id));
    recorded.into_iter().flatten().any(|linked| {
        let held = module.entries.iter().filter(|entry| entry.code == linked.code).map(ImageDigest::of);
        let dropped = module.dropped_digests.iter().copied().filter(|digest| digest.code == linked.code);
        let digests = Vec::from_iter(held.chain(dropped));
        !digests.is_empty() && !digests.contains(linked)
    })
}

/// Of other device links, the code itself is compared with that of the modules.
pub fn by_code(examined: &Examined, workers: &Workers) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for CalledLink { link, mut modules } in links(examined) {
        modules.retain(|placed| placed.module.id.is_some_and(|id| !link.linked_images.contains_key(id)));
        // LTO may have changed any function.
        let has_lto_ir = |placed: &HeldModule| placed.module.codes().iter().any(|code| code.kind == CodeKind::Lto);
        if modules.is_empty() || modules.iter().any(has_lto_ir) {
            continue;
        }
        let entries = cubins_for_one_target(link);
        let images = Vec::from_iter(entries.iter().map_while(|entry| origin::unpacked(entry, MAX_LINKED_CUBIN)));
        let Some(linked) = Linked::new(&entries, &images) else { continue };
        let changed = changed_modules(&modules, &linked, workers)?;
        if !changed.is_empty() {
            findings.push(finding(link, changed, &gpus::nvcc_targets(modules.into_iter())));
        }
    }
    Ok(findings)
}

/// The names of the modules whose code is certainly not what was linked.
fn changed_modules(modules: &[HeldModule], linked: &Linked, workers: &Workers) -> Result<Vec<String>> {
    let key = |file: &File| file.bytes.as_ptr().addr();
    let mut launched = HashMap::default();
    for HeldModule { file, .. } in modules {
        let kernels = || Patterns::from_iter(host::parse(file.bytes).unwrap_or_default().kernels);
        launched.entry(key(file)).or_insert_with(kernels);
    }
    let verdicts = workers.map(modules.len(), MODULES_PER_THREAD, |(), at| {
        Ok(is_known_to_differ(modules[at].module, linked, &launched[&key(modules[at].file)]))
    })?;
    let changed = modules.iter().zip(verdicts).filter(|&(_, differs)| differs);
    Ok(changed.map(|(placed, _)| placed.name()).collect())
}

/// One from each of a file's device links, or none if they have no target in common.
fn cubins_for_one_target<'l, 'a>(file: &'l File<'a>) -> Vec<&'l Entry<'a>> {
    for first in file.links.iter().take(1).flatten().filter(|entry| entry.code.kind == CodeKind::Cubin) {
        let alike = file.links.iter().map(|link| link.iter().find(|entry| entry.code == first.code));
        if let Some(entries) = alike.collect() {
            return entries;
        }
    }
    Vec::new()
}

/// The cubins of a file's device links. The file does not say which of them has which module.
struct Linked<'l> {
    entry: &'l Entry<'l>,
    /// Of each function.
    code: HashMap<&'l [u8], &'l [u8]>,
    /// The functions of which they have different code.
    ambiguous: HashSet<&'l [u8]>,
    release: Option<Release>,
}

impl<'l> Linked<'l> {
    fn new(entries: &[&'l Entry<'l>], images: &'l [Vec<u8>]) -> Option<Self> {
        if images.len() != entries.len() {
            return None;
        }
        let entry = *entries.iter().max_by_key(|entry| entry.is_debug())?;
        let mut linked = Linked {
            entry,
            code: HashMap::default(),
            ambiguous: HashSet::default(),
            release: origin::release_of(&images[0]),
        };
        for image in images {
            linked.release.take_if(|release| origin::release_of(image) != Some(*release));
            for section in ElfFile64::<LE>::parse(&**image).ok()?.sections() {
                let Some(name) = section.name_bytes().ok()?.strip_prefix(b".text.") else { continue };
                let code = section.data().ok()?;
                if linked.code.insert(name, code).is_some_and(|earlier| earlier != code) {
                    linked.ambiguous.insert(name);
                }
            }
        }
        Some(linked)
    }
}

fn finding(link: &File, modules: Vec<String>, targets: &str) -> Finding {
    let nvcc =
        format!("run nvcc {targets} -dlink again, and make it depend on every object and static library that it reads");
    let explanation = Explanation {
        cause: "that file was compiled again after the device link, so the GPU runs its old code or misses a kernel",
        nvcc: &nvcc,
        cmake: "link libraries by target and not by file name, so that the device link depends on them",
    };
    let finding = Finding::new(modules, |names| Problem::OutdatedLink(link.name.clone(), names), explanation);
    finding.with_cure(Cure::ReplaceTheLink)
}

/// `launched` has the kernels that the module's file launches.
fn is_known_to_differ(module: &HostModule, linked: &Linked, launched: &Patterns) -> bool {
    let code = linked.entry.code;
    let chosen = fatbin::choose(&module.entries, code.arch, false);
    let Some(entry) = chosen.filter(|entry| entry.code == code) else { return false };
    let Some(image) = origin::unpacked(&entry, origin::MAX_UNPACKED) else { return false };
    let Ok(module) = cubin::parse("", &image) else { return false };
    module.functions.iter().any(|function| {
        let symbol = module.symbol(Plane::Machine, function.symbol);
        if symbol.is_local() || symbol.is_weak() || linked.ambiguous.contains(symbol.name) {
            return false;
        }
        let Some(own) = module.part(function, Plane::Machine, Part::Code) else { return false };
        let Some(other) = linked.code.get(symbol.name) else {
            return symbol.is_kernel() && launched.matches(symbol.name);
        };
        let is_compiled_again = module.has_mercury()
            && (linked.entry.is_debug()
                || entry.is_debug()
                || linked.release != Some(module.release)
                || instruction::has_fence(own.data));
        !is_compiled_again && !is_alike_but_for_relocations(&module, own, other)
    })
}

/// A link changes only the instructions that have relocations.
fn is_alike_but_for_relocations(module: &Module, own: &Section, linked: &[u8]) -> bool {
    let mut copy = own.data.to_vec();
    for entry in module.relocations_of(own) {
        let at = entry.offset as usize / SIZE * SIZE;
        if let (Some(instruction), Some(relocated)) = (copy.get_mut(at..at + SIZE), linked.get(at..at + SIZE)) {
            instruction.copy_from_slice(relocated);
        }
    }
    instruction::are_alike(&copy, linked, module.has_mercury())
}
