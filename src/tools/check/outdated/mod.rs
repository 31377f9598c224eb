//! Device links that were made before one of their modules was compiled again. The id of a module mostly survives an
//! edit, so such a program links and runs, with the old device code.

mod comparison;
mod likeness;

use indexmap::IndexMap;

use super::examined::Examined;
use super::finding::{Cure, Explanation, Finding};
use super::gpus;
use super::linked_cubins::{Cubins, Definitions};
use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::workers::Workers;
use crate::linking::input::digest::ImageDigest;
use crate::linking::input::fatbin::CodeKind;
use crate::linking::link::patterns::Patterns;
use crate::tools::host_files::file::{EmbeddedModule, File};
use crate::tools::host_files::{HeldModule, targets, twins};

/// A file with a device link, and the modules that call it.
struct CalledLink<'l, 'a> {
    link: &'l File<'a>,
    modules: Vec<HeldModule<'l, 'a>>,
}

/// Groups the modules by the file whose device link they call. It leaves out those that `--host-link` has joined from
/// another file.
fn links<'l, 'a>(examined: &Examined<'l, 'a>) -> Vec<CalledLink<'l, 'a>> {
    let mut links = IndexMap::new();
    for held in examined.host_files.modules().filter(|held| examined.concerns_module(held)) {
        let Some(link) = examined.coverage.of(held) else { continue };
        // A link with a record knows the libraries that it has joined by more than their images.
        let is_joined = link.record.is_some() && !std::ptr::eq(link, held.file);
        if !is_joined {
            let called = links.entry(std::ptr::from_ref(link)).or_insert(CalledLink { link, modules: Vec::new() });
            called.modules.push(held);
        }
    }
    links.into_values().collect()
}

/// Finds the outdated ones among our own device links, which record what they were made from.
pub fn by_digests(examined: &Examined) -> Vec<Finding> {
    let mut findings = Vec::new();
    for CalledLink { link, modules } in links(examined) {
        let changed = modules.iter().filter(|held| has_other_images(held.module, link));
        let changed = Vec::from_iter(changed.map(HeldModule::name));
        if !changed.is_empty() {
            findings.push(finding(link, changed, &gpus::nvcc_targets(modules.into_iter())));
        }
    }
    findings
}

/// Whether a module's images differ from those that the link has recorded. One that `--slim` took out is compared by
/// the digest that it left. One that is gone without a digest, as after nvprune, tells nothing.
fn has_other_images(module: &EmbeddedModule, link: &File) -> bool {
    let recorded = module.id.and_then(|id| link.linked_images.get(id));
    recorded.into_iter().flatten().any(|linked| {
        let held = module.entries.iter().filter(|entry| entry.code == linked.code).map(ImageDigest::of);
        let dropped = module.dropped_digests.iter().copied().filter(|digest| digest.code == linked.code);
        let digests = Vec::from_iter(held.chain(dropped));
        !digests.is_empty() && !digests.contains(linked)
    })
}

/// Finds the outdated ones among other device links, whose code and data are compared with those of the modules.
pub fn by_code(examined: &Examined, workers: &Workers) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for CalledLink { link, mut modules } in links(examined) {
        modules.retain(|held| held.module.id.is_some_and(|id| !link.linked_images.contains_key(id)));
        if modules.is_empty() {
            continue;
        }
        // LTO may have changed any function or value, so then only the names are compared.
        let has_lto_ir = |held: &HeldModule| held.module.codes().iter().any(|code| code.kind == CodeKind::Lto);
        let changed = if modules.iter().any(has_lto_ir) {
            modules_with_missing_names(link, &modules)
        } else {
            comparison::changed_modules(link, &modules, workers)?
        };
        if !changed.is_empty() {
            findings.push(finding(link, changed, &gpus::nvcc_targets(modules.into_iter())));
        }
    }
    Ok(findings)
}

/// The names of the modules whose objects register and use a kernel or a variable that the link lacks.
fn modules_with_missing_names(link: &File, modules: &[HeldModule]) -> Vec<String> {
    let Some(cubins) = Cubins::of(link) else { return Vec::new() };
    let Some(linked) = Definitions::of(&cubins) else { return Vec::new() };
    let lacks_a_name = |held: &&HeldModule| {
        let used = Patterns::from_iter(held.file.recorded_uses.iter().copied());
        twins::registered_names(held.file).into_iter().any(|name| used.matches(name) && !linked.has(name))
    };
    // In an object of several modules, a name may belong to one that this link does not have.
    let alone = modules.iter().filter(|held| held.file.modules.len() == 1);
    let served = alone.filter(|held| targets::serves(&held.module.codes(), cubins.code.arch));
    served.filter(lacks_a_name).map(HeldModule::name).collect()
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
