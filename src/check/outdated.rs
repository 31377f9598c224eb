//! Device links that were made before one of their modules was compiled again. The id of a module mostly survives an
//! edit, so such a program links and runs, with the old device code.

use foldhash::HashMap;
use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectSection};

use super::finding::Finding;
use super::{Examined, gpus, registration};
use crate::cubin::instruction::{self, SIZE};
use crate::cubin::{self, Part, Plane};
use crate::diagnostics::{Problem, Result};
use crate::host::HeldModule;
use crate::host::file::File;
use crate::input::fatbin::{self, CodeKind, Entry};
use crate::input::{host, origin};
use crate::link::patterns::Patterns;
use crate::workers::Workers;

const MAX_LINKED_CUBIN: usize = 1 << 30;
const MODULES_PER_THREAD: usize = 4;

pub fn findings<'l, 'a>(examined: &Examined<'l, 'a>, workers: &Workers) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for link in examined.host.files.iter().filter(|file| file.links.len() == 1) {
        let Some(entry) = link.links[0].iter().find(|entry| entry.code.kind == CodeKind::Cubin) else { continue };
        let is_own = |&placed: &HeldModule<'l, 'a>| {
            examined.coverage.of(placed).is_some_and(|called| std::ptr::eq(called, link))
        };
        let modules = Vec::from_iter(examined.host.modules().filter(is_own));
        // LTO may have changed any function.
        if modules.iter().any(|placed| placed.module.codes().iter().any(|code| code.kind == CodeKind::Lto)) {
            continue;
        }
        let image = origin::unpacked(entry, MAX_LINKED_CUBIN).unwrap_or_default();
        let Ok(linked) = ElfFile64::<LE>::parse(&*image) else { continue };
        let code = linked
            .sections()
            .filter_map(|section| Some((section.name_bytes().ok()?.strip_prefix(b".text.")?, section.data().ok()?)));
        let (code, release) = (HashMap::from_iter(code), origin::release_of(&image));
        let differs =
            workers.map(modules.len(), MODULES_PER_THREAD, |(), at| Ok(differs(modules[at], entry, &code, release)))?;
        let changed = Vec::from_iter(
            modules.iter().zip(differs).filter(|(_, differs)| *differs == Some(true)).map(|(placed, _)| placed.name()),
        );
        findings
            .extend((!changed.is_empty()).then(|| finding(link, changed, &gpus::nvcc_targets(modules.into_iter()))));
    }
    Ok(findings)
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
    Finding { host_link: Some(registration::IN_PLACE_OF_IT), ..finding }
}

/// A link changes only the instructions that have relocations. `None` if we cannot tell.
fn differs(
    placed: HeldModule,
    linked: &Entry,
    code: &HashMap<&[u8], &[u8]>,
    release: Option<crate::target::Release>,
) -> Option<bool> {
    let entry =
        fatbin::choose(&placed.module.entries, linked.code.arch, false).filter(|entry| entry.code == linked.code)?;
    let image = origin::unpacked(&entry, origin::MAX_UNPACKED)?;
    let module = cubin::parse("", &image).ok()?;
    let launched = Patterns::from_iter(host::parse(placed.file.bytes).ok()?.kernels);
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
                || release != Some(module.release)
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
