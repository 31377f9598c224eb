//! Kernels that a device link has dropped, since it was not given the host code that names them.

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::examined::Examined;
use super::finding::{Cure, Explanation, Finding};
use super::linked_cubins::{Cubins, Definitions};
use crate::formats::cubin;
use crate::foundations::diagnostics::{Problem, demangle};
use crate::linking::input::{fatbin, origin};
use crate::tools::host_files::file::{EmbeddedModule, File, Kind};

/// A file's undefined symbol.
struct Need<'l, 'a> {
    name: &'a [u8],
    user: &'l File<'a>,
}

/// A module that may have kernels which another file needs.
struct Supplier<'l, 'a> {
    module: &'l EmbeddedModule<'a>,
    needs: Vec<Need<'l, 'a>>,
}

struct SuppliedLink<'l, 'a> {
    link: &'l File<'a>,
    suppliers: Vec<Supplier<'l, 'a>>,
}

/// Finds the kernels that a file names and a device link has dropped, with one finding for each such link and file.
pub fn findings(examined: &Examined) -> Vec<Finding> {
    let mut findings = Vec::new();
    for SuppliedLink { link, suppliers } in supplied_links(examined) {
        let Some(cubins) = Cubins::of(link) else { continue };
        let Some(linked) = Definitions::of(&cubins) else { continue };
        let mut dropped_by_user = IndexMap::<&str, Vec<String>>::new();
        for Supplier { module, mut needs } in suppliers {
            // A dropped kernel is a needed name that the linked cubins lack, and that is a kernel of the module.
            needs.retain(|need| linked.named(need.name).is_empty());
            if needs.is_empty() {
                continue;
            }
            let kernels = kernels_of(module, &cubins).unwrap_or_default();
            for need in needs.iter().filter(|need| kernels.contains(need.name)) {
                dropped_by_user.entry(&need.user.name).or_default().push(demangle(need.name));
            }
        }
        findings.extend(dropped_by_user.into_iter().map(|(user, kernels)| finding(link, user, kernels)));
    }
    findings
}

/// For each device link, its modules whose files define a symbol that another file needs.
fn supplied_links<'l, 'a>(examined: &Examined<'l, 'a>) -> Vec<SuppliedLink<'l, 'a>> {
    let mut users = HashMap::default();
    for file in &examined.host_files.used {
        for &name in file.needs.iter().chain(&file.weak_needs) {
            users.entry(name).or_insert(file);
        }
    }
    let mut links = IndexMap::new();
    for &held in examined.callers.iter().filter(|held| examined.concerns_module(held)) {
        let Some(link) = examined.coverage.of(held) else { continue };
        // --host-link keeps what a finished file exports.
        if link.kind != Kind::Object && link.record.is_some() {
            continue;
        }
        let need = |&name: &&'a [u8]| Some(Need { name, user: users.get(name)? });
        let needs = Vec::from_iter(held.file.defines.iter().filter_map(need));
        if !needs.is_empty() {
            let supplied = links.entry(&link.name).or_insert(SuppliedLink { link, suppliers: Vec::new() });
            supplied.suppliers.push(Supplier { module: held.module, needs });
        }
    }
    links.into_values().collect()
}

/// The names of a module's kernels, for the target of the linked cubins.
fn kernels_of(module: &EmbeddedModule, cubins: &Cubins) -> Option<HashSet<Vec<u8>>> {
    let entry = fatbin::choose(&module.entries, cubins.code.arch, false)?;
    let image = origin::unpacked(&entry, origin::MAX_UNPACKED)?;
    let symbols = cubin::parse("", &image).ok()?.symbols;
    Some(
        symbols
            .iter()
            .filter(|symbol| symbol.is_kernel() && symbol.is_defined())
            .map(|symbol| symbol.name.into())
            .collect(),
    )
}

/// The finding for the `kernels` that `link` has dropped, though the file `user` names them.
fn finding(link: &File, user: &str, kernels: Vec<String>) -> Finding {
    let explanation = Explanation {
        cause: &format!("'{user}' names it, but a device link keeps only the kernels that its own inputs name"),
        nvcc: "give nvcc -dlink the objects without device code too, or -Xnvlink --ignore-host-info",
        cmake: "add $<DEVICE_LINK:SHELL:-Xnvlink --ignore-host-info> to that target's link options",
    };
    let finding = Finding::new(kernels, |names| Problem::KernelDropped(link.name.clone(), names), explanation);
    finding.with_cure(Cure::ReplaceTheLink)
}
