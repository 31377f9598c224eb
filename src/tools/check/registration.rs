//! Whether every module gets registered. A module calls its device link at start-up, and a device link registers
//! nothing until each of its modules has called it once.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use object::{Object, ObjectSection};

use super::examined::Examined;
use super::finding::{Cure, Explanation, Finding};
use super::{gpus, unseen};
use crate::foundations::diagnostics::Problem;
use crate::tools::host_files::coverage::{Coverage, side};
use crate::tools::host_files::file::{File, Kind, is_device_runtime, source_key, source_name};
use crate::tools::host_files::{HeldModule, HostFiles};

const RESOLVE: &str = "CUDA_RESOLVE_DEVICE_SYMBOLS";

pub fn findings(examined: &Examined) -> Vec<Finding> {
    let mut findings = not_covered(examined);
    findings.extend(covered_twice_in_one_link(&examined.coverage));
    findings.extend(called_wrongly(examined));
    findings.extend(stale(examined));
    findings.extend(examined.host_files.used.iter().filter(|file| has_lost_its_fatbin(file)).map(without_fatbin));
    findings
}

/// The modules that call a device link, and for which there is none.
pub fn uncovered<'l, 'a>(examined: &Examined<'l, 'a>) -> Vec<HeldModule<'l, 'a>> {
    let is_uncovered = |held: &HeldModule<'l, 'a>| {
        examined.concerns_module(held) && !held.file.is_hidden_by_lto && examined.coverage.of(*held).is_none()
    };
    examined.callers.iter().copied().filter(is_uncovered).collect()
}

/// What the uncovered modules of one finding have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Gap<'l> {
    side: &'l str,
    /// The object with their device link, if the host linker has passed one over.
    passed_over: Option<&'l str>,
}

/// The findings for the uncovered modules, grouped by their likely cause. An object's module counts as renamed if an
/// unused device link has its source file under another id. The others are grouped by [`Gap`].
fn not_covered(examined: &Examined) -> Vec<Finding> {
    let host_files = examined.host_files;
    let unused_coverage = Coverage::new(&host_files.unused);
    let mut unused_link_by_source = HashMap::default();
    for file in host_files.unused.iter().filter(|file| file.kind == Kind::Object) {
        unused_link_by_source.extend(file.covered.iter().filter_map(|id| Some((source_key(id)?, &file.name))));
    }
    let mut renamed = BTreeMap::<&String, Vec<String>>::new();
    let mut gaps = BTreeMap::<Gap, Vec<String>>::new();
    for held in uncovered(examined) {
        let is_in_object = held.file.kind == Kind::Object;
        // nvcc will make a device link for these.
        if is_in_object && examined.link.links_device_code {
            continue;
        }
        let passed_over = unused_coverage.of(held).filter(|link| link.kind == Kind::Object);
        let link_of_same_source = held.module.id.and_then(source_key).and_then(|key| unused_link_by_source.get(key));
        if let Some(&link) = link_of_same_source
            && passed_over.is_none()
            && is_in_object
        {
            renamed.entry(link).or_default().push(held.name());
        } else {
            let gap = Gap { side: side(held.file), passed_over: passed_over.map(|link| link.name.as_str()) };
            gaps.entry(gap).or_default().push(held.name());
        }
    }
    let mut findings = Vec::from_iter(renamed.into_iter().map(|(link, names)| of_earlier_compile(link, names)));
    findings.extend(gaps.into_iter().map(|(gap, names)| gap.finding(host_files, names)));
    findings
}

impl Gap<'_> {
    /// The finding for these modules: their device link comes too early in the host link, or they have none.
    fn finding(&self, host_files: &HostFiles, modules: Vec<String>) -> Finding {
        // The side without a name is that of the objects.
        let finding = match self.passed_over {
            Some(link) if self.side.is_empty() => linked_too_early(link, modules),
            _ => without_link(host_files, self.side, modules),
        };
        // The first file is the one that is checked.
        let is_library = host_files.used.iter().skip(1).any(|file| file.kind == Kind::Shared && file.name == self.side);
        let cure = if is_library { Cure::MakeTheLibrarysLink } else { Cure::MakeTheLink };
        finding.stopping_link().with_cure(cure)
    }
}

/// The finding for modules whose device link lies in an archive that comes before them.
fn linked_too_early(link: &str, modules: Vec<String>) -> Finding {
    let explanation = Explanation {
        cause: "it takes from an archive only what is undefined by then",
        nvcc: "name that archive after the others, or put them all between -Wl,--start-group and -Wl,--end-group",
        cmake: "list that library last in target_link_libraries, or use $<LINK_GROUP:RESCAN,...>",
    };
    Finding::new(modules, |names| Problem::LinkTooEarly(link.into(), names), explanation)
}

/// The finding for modules of one side that no device link has.
fn without_link(host_files: &HostFiles, own_side: &str, modules: Vec<String>) -> Finding {
    let targets = gpus::nvcc_targets(host_files.modules().filter(|held| side(held.file) == own_side));
    let nvcc = match host_files.used.iter().find(|file| side(file) == own_side && !file.covered.is_empty()) {
        Some(file) => format!("add its object or library to the nvcc {targets} -dlink that went into '{}'", file.name),
        None => format!(
            "run nvcc {targets} -Xcompiler -fPIC -dlink on all objects and static libraries with device code, \
             and put its output first in the host link"
        ),
    };
    let cmake = format!("set {RESOLVE} ON for the program or shared library, and link libraries to it by target");
    let cause = "it was compiled with -rdc=true, so its __cudaRegisterLinkedBinary symbol stays undefined without one";
    Finding::new(modules, Problem::Uncovered, Explanation { cause, nvcc: &nvcc, cmake: &cmake })
}

/// The finding for modules that got another id after their device link.
fn of_earlier_compile(link: &str, modules: Vec<String>) -> Finding {
    let explanation = Explanation {
        cause: "each compile gives that module another id, so the host linker passes the device link over",
        nvcc: "run nvcc -dlink again, and make it depend on every object and static library that it reads",
        cmake: "link libraries by target and not by file name, so that the device link depends on them",
    };
    let finding = Finding::new(modules, |names| Problem::RenamedModule(link.into(), names), explanation);
    finding.stopping_link().with_cure(Cure::MakeTheLink)
}

/// The findings for modules that two objects each register.
pub fn covered_twice_in_one_link(coverage: &Coverage) -> Vec<Finding> {
    let mut groups: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for (&id, links) in &coverage.links {
        if let [one, other, ..] = Vec::from_iter(links.iter().filter(|link| link.kind == Kind::Object))[..] {
            groups.entry((&one.name, &other.name)).or_default().push(source_name(id));
        }
    }
    let mut findings = Vec::new();
    for ((one, other), mut names) in groups {
        names.sort_unstable();
        let cause = format!(
            "'{one}' and '{other}' both register it, so the host linker finds its __cudaRegisterLinkedBinary \
             symbol twice"
        );
        let nvcc = "make one device link of all objects, or pass the earlier link's object to the later nvcc -dlink";
        let cmake = format!("leave {RESOLVE} OFF for static libraries that share device code, and ON for the program");
        let finding = Finding::new(names, Problem::CoveredTwice, Explanation { cause: &cause, nvcc, cmake: &cmake });
        findings.push(finding.stopping_link().with_cure(Cure::ReplaceBothLinks));
    }
    findings
}

/// A module's call at start-up.
struct Call<'l, 'a> {
    caller: &'l File<'a>,
    link: &'l File<'a>,
}

/// Two files, by their names, between which the loader confuses a module's calls.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Confusion<'l> {
    one: &'l str,
    other: &'l str,
    both_hold_module: bool,
}

/// Finds the modules that the loader leads to the device link of another file. That one is then called too often, and
/// the module's own may wait for ever.
fn called_wrongly(examined: &Examined) -> Vec<Finding> {
    let mut calls_by_id = HashMap::<&[u8], Vec<Call>>::default();
    let mut called_links = HashSet::default();
    for &held in &examined.callers {
        let Some(link) = examined.coverage.of(held) else { continue };
        calls_by_id.entry(held.module.id.unwrap_or_default()).or_default().push(Call { caller: held.file, link });
        called_links.insert(&link.name);
    }
    let mut groups = BTreeMap::<Confusion, Vec<String>>::new();
    for link in examined.host_files.used.iter().filter(|link| called_links.contains(&link.name)) {
        for &id in link.covered.iter().filter(|id| examined.concerns(id)) {
            let Some(calls) = calls_by_id.get(id) else { continue };
            let Some(other) = confused_with(link, id, calls) else { continue };
            let both_hold_module = calls.iter().any(|call| side(call.caller) == side(link));
            // If both hold the module, the pair is sorted, so that it gives one finding and not two.
            let (one, other) = if both_hold_module && other.name < link.name { (other, link) } else { (link, other) };
            let confusion = Confusion { one: &one.name, other: &other.name, both_hold_module };
            groups.entry(confusion).or_default().push(source_name(id));
        }
    }
    groups.into_iter().map(|(confusion, names)| confusion.finding(names)).collect()
}

/// The file of another side that disturbs the `calls` of the module `id` to `link`. If no call reaches `link`, it is
/// the device link that gets the first call. If too many do, it is the last caller from another side.
fn confused_with<'l, 'a>(link: &'l File<'a>, id: &'a [u8], calls: &[Call<'l, 'a>]) -> Option<&'l File<'a>> {
    let is_foreign = |file: &&File| side(file) != side(link);
    let callers = Vec::from_iter(calls.iter().filter(|call| std::ptr::eq(call.link, link)).map(|call| call.caller));
    // A link with a record has a finding of its own for a library that it cannot take over.
    if callers.is_empty() && link.record.is_none() {
        return Some(calls[0].link).filter(is_foreign);
    }
    if callers.len() <= link.expected_calls(id) {
        return None;
    }
    callers.into_iter().rfind(is_foreign)
}

impl Confusion<'_> {
    /// The finding for the `modules` whose calls go to the wrong one of the two files.
    fn finding(&self, mut modules: Vec<String>) -> Finding {
        modules.sort_unstable();
        modules.dedup();
        let Confusion { one, other, .. } = self;
        let explanation = if self.both_hold_module {
            Explanation {
                cause: &format!(
                    "'{one}' and '{other}' both hold it, and the loader binds both copies to one device link, so \
                     some kernels are never registered"
                ),
                nvcc: "link it into only one of them, or pass -Xcompiler -fvisibility=hidden to the device links",
                cmake: "link the static library PRIVATE to one of them, or give both -Wl,-Bsymbolic",
            }
        } else {
            Explanation {
                cause: &format!(
                    "it calls the device link in '{other}', so that in '{one}' waits for it for ever and \
                     registers nothing"
                ),
                nvcc: &format!(
                    "name '{one}' before '{other}' in the program's link, and give neither device link \
                     -fvisibility=hidden"
                ),
                cmake: &format!("list '{one}' before '{other}' in target_link_libraries, or make the two one library"),
            }
        };
        Finding::new(modules, Problem::CoveredTwice, explanation)
    }
}

/// Finds the device links that wait for a module which never calls them. The module is either absent, or there without
/// its host code. One that may call from a file which we have not seen is passed over.
fn stale(examined: &Examined) -> Vec<Finding> {
    let Examined { host_files, link, .. } = examined;
    let calling = HashSet::from_iter(examined.callers.iter().filter_map(|held| held.module.id));
    let present = HashSet::from_iter(host_files.modules().filter_map(|held| held.module.id));
    let runtime_was_not_found = !link.was_tried && host_files.not_examined.iter().any(|name| name == "-lcudadevrt");
    let has_runtime = link.links_device_code || runtime_was_not_found;
    let mut findings = Vec::new();
    for file in &host_files.used {
        // A library that was not found may call a device link that is exported.
        let is_open = |id| file.kind != Kind::Object && (file.exported.contains(id) || file.record.is_some());
        let may_be_called_unseen = |id| examined.lacks_libraries && is_open(id) || has_runtime && is_device_runtime(id);
        let uncalled = file.covered.iter().copied().filter(|id| !calling.contains(id) && examined.concerns(id));
        let awaited = uncalled.filter(|&id| !may_be_called_unseen(id));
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

/// The finding for a device link whose `absent` modules are not in the host link.
fn lacking(file: &File, absent: &[&[u8]]) -> Finding {
    let is_only_runtime = absent.iter().all(|id| is_device_runtime(id));
    let explanation = if is_only_runtime {
        Explanation {
            cause: "that is the device runtime, whose __fatbinwrap symbol stays undefined",
            nvcc: "add -lcudadevrt to the host link",
            cmake: "enable the language CUDA, which links it",
        }
    } else {
        Explanation {
            cause: "its __fatbinwrap symbol stays undefined: the object was left out, or compiled again after the \
                    device link",
            nvcc: "give the host link the very objects and libraries of nvcc -dlink, or run that again",
            cmake: "link that library to the target too, and do not copy device-link objects between targets",
        }
    };
    let names = absent.iter().map(|id| source_name(id)).collect();
    let finding =
        Finding::new(names, |names| Problem::StaleLink(file.name.clone(), names), explanation).stopping_link();
    if is_only_runtime { finding } else { finding.with_cure(Cure::ReplaceTheLink) }
}

/// Whether a finished file has a device link, and no section holds its fatbin. A linker script may have put that into
/// any section.
fn has_lost_its_fatbin(file: &File) -> bool {
    if file.kind == Kind::Object || file.covered.is_empty() || !file.links.is_empty() {
        return false;
    }
    let Some(elf) = file.elf() else { return false };
    let mut others = elf.sections().filter(|section| section.name() != Ok("__nv_relfatbin"));
    !others.any(|section| section.data().is_ok_and(unseen::holds_device_code))
}

fn without_fatbin(file: &File) -> Finding {
    let cause = "a linker script or objcopy has removed the section .nv_fatbin, which holds the linked code";
    Finding::new(Vec::new(), |_| Problem::FatbinLost(file.name.clone()), Explanation::only(cause))
}

/// The finding for a device link whose `copied` modules are there without their host code.
fn never_called(file: &File, copied: &[&[u8]]) -> Finding {
    let explanation = Explanation {
        cause: "a device link registers nothing until the host code of each of its modules has called it",
        nvcc: "link the shared library that holds the whole module too, after -Xlinker --no-as-needed",
        cmake: "link that shared library to the target, with the link option LINKER:--no-as-needed",
    };
    let names = copied.iter().map(|id| source_name(id)).collect();
    Finding::new(names, |names| Problem::NeverCalled(file.name.clone(), names), explanation)
}
