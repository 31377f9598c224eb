//! Device links that were made before one of their modules was compiled again. The id of a module mostly survives an
//! edit, so such a program links and runs, with the old device code.

use foldhash::HashMap;
use indexmap::IndexMap;
use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectSection};

use super::finding::{Cure, Finding};
use super::{Examined, gpus};
use crate::formats::cubin::instruction::{self, SIZE};
use crate::formats::cubin::{self, Part, Plane};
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

/// The files with device links, each with the modules that call it.
fn links<'l, 'a>(examined: &Examined<'l, 'a>) -> Vec<(&'l File<'a>, Vec<HeldModule<'l, 'a>>)> {
    let mut links = IndexMap::new();
    for placed in examined.host.modules().filter(|placed| placed.module.id.is_some_and(|id| examined.concerns(id))) {
        // A link with a record knows the libraries that it has joined by more than their images.
        let is_joined = |link: &&File| link.record.is_some() && !std::ptr::eq(*link, placed.file);
        if let Some(link) = examined.coverage.of(placed).filter(|link| !is_joined(link)) {
            links.entry(std::ptr::from_ref(link)).or_insert((link, Vec::new())).1.push(placed);
        }
    }
    links.into_values().collect()
}

/// Our device links record what they were made from.
pub fn by_digests(examined: &Examined) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (link, modules) in links(examined) {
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
    for (link, modules) in links(examined) {
        let ([entries], true) = (&link.links[..], link.linked_images.is_empty()) else { continue };
        let Some(entry) = entries.iter().find(|entry| entry.code.kind == CodeKind::Cubin) else { continue };
        // LTO may have changed any function.
        if modules.iter().any(|placed| placed.module.codes().iter().any(|code| code.kind == CodeKind::Lto)) {
            continue;
        }
        let image = origin::unpacked(entry, MAX_LINKED_CUBIN).unwrap_or_default();
        let Ok(cubin) = ElfFile64::<LE>::parse(&*image) else { continue };
        let code = cubin
            .sections()
            .filter_map(|section| Some((section.name_bytes().ok()?.strip_prefix(b".text.")?, section.data().ok()?)));
        let linked = Linked { entry, code: code.collect(), release: origin::release_of(&image) };
        let mut launched = HashMap::default();
        for HeldModule { file, .. } in &modules {
            let kernels = || Patterns::from_iter(host::parse(file.bytes).unwrap_or_default().kernels);
            launched.entry(file.bytes.as_ptr().addr()).or_insert_with(kernels);
        }
        let differs = workers.map(modules.len(), MODULES_PER_THREAD, |(), at| {
            Ok(differs(modules[at].module, &linked, &launched[&modules[at].file.bytes.as_ptr().addr()]))
        })?;
        let changed = modules.iter().zip(differs).filter(|(_, differs)| *differs == Some(true));
        let changed = Vec::from_iter(changed.map(|(placed, _)| placed.name()));
        if !changed.is_empty() {
            findings.push(finding(link, changed, &gpus::nvcc_targets(modules.into_iter())));
        }
    }
    Ok(findings)
}

/// The cubin of a device link.
struct Linked<'l> {
    entry: &'l Entry<'l>,
    /// Of each function.
    code: HashMap<&'l [u8], &'l [u8]>,
    release: Option<Release>,
}

fn finding(link: &File, modules: Vec<String>, targets: &str) -> Finding {
    let nvcc =
        format!("run nvcc {targets} -dlink again, and make it depend on every object and static library that it reads");
    let texts = [
        "that file was compiled again after the device link, so the GPU runs its old code or misses a kernel",
        &nvcc,
        "link libraries by target and not by file name, so that the device link depends on them",
    ];
    let finding = Finding::new(modules, |names| Problem::OutdatedLink(link.name.clone(), names), texts);
    Finding { host_link: Some(Cure::ReplaceTheLink), ..finding }
}

/// A link changes only the instructions that have relocations. `None` if we cannot tell.
fn differs(module: &HostModule, Linked { entry: linked, code, release }: &Linked, launched: &Patterns) -> Option<bool> {
    let entry = fatbin::choose(&module.entries, linked.code.arch, false).filter(|entry| entry.code == linked.code)?;
    let image = origin::unpacked(&entry, origin::MAX_UNPACKED)?;
    let module = cubin::parse("", &image).ok()?;
    let mut functions =
        module.functions.iter().map(|function| (function, module.symbol(Plane::Machine, function.symbol)));
    Some(functions.any(|(function, symbol)| {
        let Some(own) =
            module.part(function, Plane::Machine, Part::Code).filter(|_| !symbol.is_local() && !symbol.is_weak())
        else {
            return false;
        };
        let Some(other) = code.get(symbol.name) else { return symbol.is_kernel() && launched.matches(symbol.name) };
        let is_compiled_again = module.has_mercury()
            && (linked.is_debug()
                || entry.is_debug()
                || *release != Some(module.release)
                || instruction::has_fence(own.data));
        let mut copy = own.data.to_vec();
        for at in module.relocations_of(own).map(|entry| entry.offset as usize / SIZE * SIZE) {
            copy.get_mut(at..at + SIZE)
                .zip(other.get(at..at + SIZE))
                .into_iter()
                .for_each(|(own, other)| own.copy_from_slice(other));
        }
        !is_compiled_again && !instruction::are_alike(&copy, other, module.has_mercury())
    }))
}
