//! Kernels and variables that a device link has dropped, since it was not given the host code that names them.

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::examined::Examined;
use super::finding::{Cure, Explanation, Finding};
use super::linked_cubins::{Cubins, Definitions};
use crate::foundations::diagnostics::{Problem, demangle};
use crate::tools::host_files::file::{File, Kind};
use crate::tools::host_files::{HeldModule, images, targets, twins};

/// An undefined host symbol of the file `user`.
struct Need<'l, 'a> {
    name: &'a [u8],
    user: &'l File<'a>,
}

/// A module, and what other files need of the file that holds it.
struct Supplier<'l, 'a> {
    held: HeldModule<'l, 'a>,
    needs: Vec<Need<'l, 'a>>,
}

struct SuppliedLink<'l, 'a> {
    link: &'l File<'a>,
    suppliers: Vec<Supplier<'l, 'a>>,
}

/// Finds the kernels and variables that a file names and a device link lacks, with one finding for each such link and
/// file.
pub fn findings(examined: &Examined) -> Vec<Finding> {
    let mut findings = Vec::new();
    for SuppliedLink { link, suppliers } in supplied_links(examined) {
        let Some(cubins) = Cubins::of(link) else { continue };
        let Some(linked) = Definitions::of(&cubins) else { continue };
        let mut dropped_by_user = IndexMap::<&str, Vec<String>>::new();
        for Supplier { held, mut needs } in suppliers {
            needs.retain(|need| !linked.has(need.name));
            // A module that the link has left out altogether has a finding of its own.
            if needs.is_empty() || !targets::serves(&held.module.codes(), cubins.code.arch) {
                continue;
            }
            let registered = registered_names(held);
            for need in needs.iter().filter(|need| registered.contains(need.name)) {
                dropped_by_user.entry(&need.user.name).or_default().push(demangle(need.name));
            }
        }
        findings.extend(dropped_by_user.into_iter().map(|(user, names)| finding(link, user, names)));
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
            supplied.suppliers.push(Supplier { held, needs });
        }
    }
    links.into_values().collect()
}

/// The names of a module's kernels and variables. Without a cubin, as with LTO, its object's host code tells them.
fn registered_names(held: HeldModule) -> HashSet<Vec<u8>> {
    match images::symbols(held.module) {
        Some(symbols) => symbols.into_iter().filter(|symbol| symbol.is_registered).map(|symbol| symbol.name).collect(),
        None => twins::registered_names(held.file).into_iter().map(Vec::from).collect(),
    }
}

/// The finding for the `names` that `link` has dropped, though the file `user` names them.
fn finding(link: &File, user: &str, names: Vec<String>) -> Finding {
    let explanation = Explanation {
        cause: &format!("'{user}' names it, but a device link keeps only what its own inputs name"),
        nvcc: "give nvcc -dlink the objects without device code too, or -Xnvlink --ignore-host-info",
        cmake: "add $<DEVICE_LINK:SHELL:-Xnvlink --ignore-host-info> to that target's link options",
    };
    let finding = Finding::new(names, |names| Problem::Dropped(link.name.clone(), names), explanation);
    finding.with_cure(Cure::ReplaceTheLink)
}
