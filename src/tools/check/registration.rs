//! Whether every module gets registered. A module calls its device link at start-up, and a device link registers
//! nothing until each of its modules has called it once.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::finding::{Cure, Finding};
use super::{Examined, gpus};
use crate::foundations::diagnostics::Problem;
use crate::tools::host::HeldModule;
use crate::tools::host::coverage::{Coverage, side};
use crate::tools::host::file::{File, Kind, is_device_runtime, source_key, source_name};

const RESOLVE: &str = "CUDA_RESOLVE_DEVICE_SYMBOLS";

pub fn findings(examined: &Examined) -> Vec<Finding> {
    let mut findings = not_covered(examined);
    findings.extend(covered_twice_in_one_link(&examined.coverage));
    findings.extend(called_wrongly(examined));
    findings.extend(stale(examined));
    findings
}

pub fn uncovered<'l, 'a>(examined: &Examined<'l, 'a>) -> Vec<HeldModule<'l, 'a>> {
    let is_uncovered = |placed: &HeldModule<'l, 'a>| {
        placed.module.id.is_some_and(|id| examined.concerns(id))
            && !placed.file.is_hidden_by_lto
            && examined.coverage.of(*placed).is_none()
    };
    examined.callers.iter().copied().filter(is_uncovered).collect()
}

fn not_covered(examined: &Examined) -> Vec<Finding> {
    let (host, passed_over) = (examined.host, Coverage::new(&examined.host.unused));
    let mut groups: BTreeMap<_, Vec<String>> = BTreeMap::new();
    let is_left_to_nvcc = |placed: &HeldModule| examined.link.links_device_code && placed.file.kind == Kind::Object;
    let (mut by_source, mut renamed) = (HashMap::default(), BTreeMap::<_, Vec<String>>::new());
    for file in host.unused.iter().filter(|file| file.kind == Kind::Object) {
        by_source.extend(file.covered.iter().filter_map(|id| Some((source_key(id)?, &file.name))));
    }
    for placed in uncovered(examined).into_iter().filter(|placed| !is_left_to_nvcc(placed)) {
        let early = passed_over.of(placed).filter(|early| early.kind == Kind::Object).map(|early| &early.name);
        match placed.module.id.and_then(source_key).and_then(|key| by_source.get(key)) {
            Some(&link) if early.is_none() && placed.file.kind == Kind::Object => renamed.entry(link).or_default(),
            _ => groups.entry((side(placed.file), early)).or_default(),
        }
        .push(placed.name());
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
    let mut findings = Vec::from_iter(renamed.into_iter().map(|(link, names)| of_earlier_compile(link, names)));
    for group @ ((own_side, _), _) in groups {
        let is_library = host.files.iter().skip(1).any(|file| file.kind == Kind::Shared && file.name == own_side);
        let cure = if is_library { Cure::MakeTheLibrarysLink } else { Cure::MakeTheLink };
        findings.push(Finding { host_link: Some(cure), ..finding(group).stopping_link() });
    }
    findings
}

fn of_earlier_compile(link: &str, modules: Vec<String>) -> Finding {
    let texts = [
        "each compile gives that module another id, so the host linker passes the device link over",
        "run nvcc -dlink again, and make it depend on every object and static library that it reads",
        "link libraries by target and not by file name, so that the device link depends on them",
    ];
    let finding = Finding::new(modules, |names| Problem::RenamedModule(link.into(), names), texts);
    Finding { host_link: Some(Cure::MakeTheLink), ..finding.stopping_link() }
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
        let host_link = Some(Cure::ReplaceBothLinks);
        Finding { host_link, ..Finding::new(names, Problem::CoveredTwice, [&cause, nvcc, &cmake]).stopping_link() }
    };
    groups.into_iter().map(finding).collect()
}

/// The loader can lead a module to the device link of another file. That one is then called too often, and the
/// module's own may wait for ever.
fn called_wrongly<'l, 'a>(examined @ Examined { host, coverage, .. }: &Examined<'l, 'a>) -> Vec<Finding> {
    let (mut callers, mut in_use) = (HashMap::<&[u8], Vec<(&File, &File)>>::default(), HashSet::default());
    for (placed, link) in examined.callers.iter().filter_map(|&placed| Some((placed, coverage.of(placed)?))) {
        callers.entry(placed.module.id.unwrap_or_default()).or_default().push((placed.file, link));
        in_use.insert(&link.name);
    }
    let mut groups: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for link in host.files.iter().filter(|link| in_use.contains(&link.name)) {
        for (&id, calls) in
            link.covered.iter().filter(|id| examined.concerns(id)).filter_map(|id| Some((id, callers.get(id)?)))
        {
            let own = Vec::from_iter(
                calls.iter().filter(|(_, called)| std::ptr::eq(*called, link)).map(|(caller, _)| *caller),
            );
            let has_copy = calls.iter().any(|(caller, _)| side(caller) == side(link));
            let other = match own[..] {
                // A link with a record has a finding of its own for a library that it cannot take over.
                [] if link.record.is_none() => Some(calls[0].1),
                _ if own.len() <= link.expected_calls(id) => None,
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

fn stale(examined @ Examined { host, link, .. }: &Examined) -> Vec<Finding> {
    let calling = HashSet::from_iter(examined.callers.iter().filter_map(|placed| placed.module.id));
    let present = HashSet::from_iter(host.modules().filter_map(|placed| placed.module.id));
    let has_runtime =
        link.links_device_code || !link.was_tried && host.not_examined.iter().any(|name| name == "-lcudadevrt");
    let mut findings = Vec::new();
    for file in &host.files {
        // A library that was not found may call a device link that is exported.
        let is_open = |id| file.exported.contains(id) || file.record.is_some();
        let is_certain = |id| file.kind == Kind::Object || !examined.lacks_libraries || !is_open(id);
        let awaited = file.covered.iter().copied().filter(|id| !calling.contains(id) && examined.concerns(id));
        let awaited = awaited.filter(|&id| is_certain(id) && !(has_runtime && is_device_runtime(id)));
        let (copied, absent): (Vec<_>, Vec<_>) = awaited.partition(|id| present.contains(id));
        if !absent.is_empty() {
            findings.push(lacking(file, &absent));
        }
        if !copied.is_empty() {
            findings.push(never_called(file, &copied));
        }
    }
    findings
}

fn lacking(file: &File, absent: &[&[u8]]) -> Finding {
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
    Finding { host_link: (!is_only_runtime).then_some(Cure::ReplaceTheLink), ..finding }
}

fn never_called(file: &File, copied: &[&[u8]]) -> Finding {
    let texts = [
        "a device link registers nothing until the host code of each of its modules has called it",
        "link the shared library that holds the whole module too, after -Xlinker --no-as-needed",
        "link that shared library to the target, with the link option LINKER:--no-as-needed",
    ];
    let names = copied.iter().map(|id| source_name(id)).collect();
    Finding::new(names, |names| Problem::NeverCalled(file.name.clone(), names), texts)
}
