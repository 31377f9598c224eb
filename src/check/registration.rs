//! Whether every module gets registered. A module calls its device link at start-up, and a device link registers
//! nothing until each of its modules has called it once.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::coverage::{Coverage, side};
use super::finding::Finding;
use super::{Examined, gpus};
use crate::diagnostics::Problem;
use crate::host::HeldModule;
use crate::host::file::{File, Kind, is_device_runtime, source_name};

const RESOLVE: &str = "CUDA_RESOLVE_DEVICE_SYMBOLS";
pub const BY_HOST_LINK: &str = "put nvlink-rs --host-link before the command that links it";
pub const IN_PLACE_OF_IT: &str =
    "leave that device link out, and put nvlink-rs --host-link before the host link's command";

pub fn findings(examined: &Examined) -> Vec<Finding> {
    let mut findings = not_covered(examined);
    findings.extend(covered_twice_in_one_link(&examined.coverage));
    findings.extend(called_wrongly(examined));
    findings.extend(stale(examined));
    findings
}

pub fn uncovered<'l, 'a>(examined: &Examined<'l, 'a>) -> Vec<HeldModule<'l, 'a>> {
    let is_uncovered = |placed: &HeldModule<'l, 'a>| {
        placed.module.id.is_some() && !placed.file.is_hidden_by_lto && examined.coverage.of(*placed).is_none()
    };
    examined.host.modules().filter(is_uncovered).collect()
}

fn not_covered(examined: &Examined) -> Vec<Finding> {
    let (host, passed_over) = (examined.host, Coverage::new(&examined.host.unused));
    let mut groups: BTreeMap<_, Vec<String>> = BTreeMap::new();
    let is_left_to_nvcc = |placed: &HeldModule| examined.link.links_device_code && placed.file.kind == Kind::Object;
    for placed in uncovered(examined).into_iter().filter(|placed| !is_left_to_nvcc(placed)) {
        let early = passed_over.of(placed).filter(|early| early.kind == Kind::Object).map(|early| &early.name);
        groups.entry((side(placed.file), early)).or_default().push(placed.name());
    }
    let finding = |((own_side, early), names): ((&str, Option<&String>), _)| {
        if let Some(early) = early.filter(|_| own_side.is_empty()) {
            let texts = [
                "it takes from an archive only what is undefined by then",
                "name that archive after the others, or put them all between -Wl,--start-group and -Wl,--end-group",
                "list that library last in target_link_libraries, or use $<LINK_GROUP:RESCAN,...>",
            ];
            return Finding::new(names, |names| Problem::LinkTooEarly(early.clone(), names), texts);
        }
        let targets = gpus::nvcc_targets(host.modules().filter(|placed| side(placed.file) == own_side));
        let nvcc = match host.files.iter().find(|file| side(file) == own_side && !file.covered.is_empty()) {
            Some(file) => {
                format!("add its object or library to the nvcc {targets} -dlink that went into '{}'", file.name)
            }
            None => format!(
                "run nvcc {targets} -Xcompiler -fPIC -dlink on all objects and static libraries with device code, \
                 and put its output first in the host link"
            ),
        };
        let cmake = format!("set {RESOLVE} ON for the program or shared library, and link libraries to it by target");
        let cause =
            "it was compiled with -rdc=true, so its __cudaRegisterLinkedBinary symbol stays undefined without one";
        Finding::new(names, Problem::Uncovered, [cause, &nvcc, &cmake])
    };
    groups
        .into_iter()
        .map(|group| Finding { host_link: Some(BY_HOST_LINK), ..finding(group).stopping_link() })
        .collect()
}

fn covered_twice_in_one_link(coverage: &Coverage) -> Vec<Finding> {
    let mut groups: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for (&id, links) in &coverage.links {
        if let [one, other, ..] = Vec::from_iter(links.iter().filter(|link| link.kind == Kind::Object))[..] {
            groups.entry((&one.name, &other.name)).or_default().push(source_name(id));
        }
    }
    let finding = |((one, other), mut names): (_, Vec<String>)| {
        names.sort_unstable();
        let cause = format!(
            "'{one}' and '{other}' both register it, so the host linker finds its __cudaRegisterLinkedBinary symbol twice"
        );
        let nvcc = "make one device link of all objects, or pass the earlier link's object to the later nvcc -dlink";
        let cmake = format!("leave {RESOLVE} OFF for static libraries that share device code, and ON for the program");
        let host_link =
            Some("leave both device links out, and put nvlink-rs --host-link before the host link's command");
        Finding { host_link, ..Finding::new(names, Problem::CoveredTwice, [&cause, nvcc, &cmake]).stopping_link() }
    };
    groups.into_iter().map(finding).collect()
}

/// The loader can lead a module to the device link of another file. That one is then called too often, and the
/// module's own may wait for ever.
fn called_wrongly<'l, 'a>(Examined { host, coverage, .. }: &Examined<'l, 'a>) -> Vec<Finding> {
    let (mut callers, mut in_use) = (HashMap::<&[u8], Vec<(&File, &File)>>::default(), HashSet::default());
    for (placed, link) in host.modules().filter_map(|placed| Some((placed, coverage.of(placed)?))) {
        callers.entry(placed.module.id.unwrap_or_default()).or_default().push((placed.file, link));
        in_use.insert(&link.name);
    }
    let mut groups: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for link in host.files.iter().filter(|link| in_use.contains(&link.name)) {
        for (&id, calls) in link.covered.iter().filter_map(|id| Some((id, callers.get(id)?))) {
            let own = Vec::from_iter(
                calls.iter().filter(|(_, called)| std::ptr::eq(*called, link)).map(|(caller, _)| *caller),
            );
            let has_copy = calls.iter().any(|(caller, _)| side(caller) == side(link));
            let other = match own[..] {
                [] => Some(calls[0].1),
                [_] => None,
                _ => own.into_iter().rfind(|caller| side(caller) != side(link)),
            };
            if let Some(other) = other.filter(|other| side(other) != side(link)) {
                let pair = if has_copy && other.name < link.name { (other, link) } else { (link, other) };
                groups.entry((&pair.0.name, &pair.1.name, has_copy)).or_default().push(source_name(id));
            }
        }
    }
    let finding = |((one, other, has_copy), mut names): (_, Vec<String>)| {
        names.sort_unstable();
        names.dedup();
        let texts = match has_copy {
            true => [
                format!(
                    "'{one}' and '{other}' both hold it, and the loader binds both copies to one device link, so some kernels are never registered"
                ),
                "link it into only one of them, or pass -Xcompiler -fvisibility=hidden to the device links".into(),
                "link the static library PRIVATE to one of them, or give both -Wl,-Bsymbolic".into(),
            ],
            false => [
                format!(
                    "it calls the device link in '{other}', so that in '{one}' waits for it for ever and registers nothing"
                ),
                format!(
                    "name '{one}' before '{other}' in the program's link, and give neither device link -fvisibility=hidden"
                ),
                format!("list '{one}' before '{other}' in target_link_libraries, or make the two one library"),
            ],
        };
        Finding::new(names, Problem::CoveredTwice, texts.each_ref().map(String::as_str))
    };
    groups.into_iter().map(finding).collect()
}

fn stale(Examined { host, link, .. }: &Examined) -> Vec<Finding> {
    let present: HashSet<&[u8]> = host.modules().filter_map(|placed| placed.module.id).collect();
    let has_runtime =
        link.links_device_code || !link.was_tried && host.not_examined.iter().any(|name| name == "-lcudadevrt");
    let finding = |file: &File| {
        let is_absent = |id: &&&[u8]| !(present.contains(*id) || has_runtime && is_device_runtime(id));
        let absent = Vec::from_iter(file.covered.iter().filter(is_absent));
        let is_only_runtime = absent.iter().all(|id| is_device_runtime(id));
        let texts = match is_only_runtime {
            true => [
                "that is the device runtime, whose __fatbinwrap symbol stays undefined",
                "add -lcudadevrt to the host link",
                "enable the language CUDA, which links it",
            ],
            false => [
                "its __fatbinwrap symbol stays undefined: the object was left out, or compiled again after the device link",
                "give the host link the very objects and libraries of nvcc -dlink, or run that again",
                "link that library to the target too, and do not copy device-link objects between targets",
            ],
        };
        let names = absent.iter().map(|id| source_name(id)).collect();
        let finding = Finding::new(names, |names| Problem::StaleLink(file.name.clone(), names), texts).stopping_link();
        (!absent.is_empty()).then(|| Finding { host_link: (!is_only_runtime).then_some(IN_PLACE_OF_IT), ..finding })
    };
    // A library that was not found may hold what another library lacks.
    host.files
        .iter()
        .filter(|file| file.kind == Kind::Object || host.not_examined.is_empty())
        .filter_map(finding)
        .collect()
}
