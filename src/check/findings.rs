//! What is wrong with a host link, and the cures.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::command::Command;
use super::file::{File, Kind, Module, source_of};
use super::gather::Link;
use super::gpus;
use crate::cubin::{self, elf};
use crate::diagnostics::{Problem, demangle, lossy};
use crate::input::origin;

const MAX_LISTED: usize = 6;
const RESOLVE: &str = "CUDA_RESOLVE_DEVICE_SYMBOLS";

pub struct Finding {
    pub problem: Problem,
    /// Every module that it is about, though the message may name only some.
    pub modules: Vec<String>,
    pub cause: String,
    pub nvcc: String,
    pub cmake: String,
}

impl Finding {
    pub fn new(modules: Vec<String>, problem: impl FnOnce(String) -> Problem, [cause, nvcc, cmake]: [&str; 3]) -> Self {
        let mut listed = modules[..modules.len().min(MAX_LISTED)].join(", ");
        if modules.len() > MAX_LISTED {
            listed += &format!(" and {} more", modules.len() - MAX_LISTED);
        }
        Finding { problem: problem(listed), modules, cause: cause.into(), nvcc: nvcc.into(), cmake: cmake.into() }
    }

    pub fn notes(&self) -> Vec<String> {
        vec![self.cause.clone(), format!("with nvcc: {}", self.nvcc), format!("with CMake: {}", self.cmake)]
    }
}

/// A module in its file.
#[derive(Clone, Copy)]
pub struct Placed<'l, 'a> {
    pub file: &'l File<'a>,
    pub module: &'l Module<'a>,
}

impl Placed<'_, '_> {
    pub fn name(&self) -> String {
        let source = self.module.id.map_or_else(|| "the code".into(), name_of);
        format!("{source} in '{}'", self.file.name)
    }
}

fn name_of(id: &[u8]) -> String {
    source_of(id).unwrap_or_else(|| lossy(id))
}

/// The name of a shared library or a finished program. The objects of a link are on one side together.
fn side<'l>(file: &'l File) -> &'l str {
    if file.kind == Kind::Object { "" } else { &file.name }
}

pub struct Coverage<'l, 'a>(HashMap<&'a [u8], Vec<&'l File<'a>>>);

impl<'l, 'a> Coverage<'l, 'a> {
    pub fn new(files: &'l [File<'a>]) -> Self {
        let mut links: HashMap<_, Vec<_>> = HashMap::default();
        files.iter().for_each(|file| file.covered.iter().for_each(|&id| links.entry(id).or_default().push(file)));
        Coverage(links)
    }

    /// The file whose device link registers a module, by preference on its own side.
    pub fn of(&self, Placed { file, module }: Placed) -> Option<&'l File<'a>> {
        self.0.get(module.id?)?.iter().copied().min_by_key(|link| side(link) != side(file))
    }
}

pub fn modules<'l, 'a>(link: &'l Link<'a>) -> impl Iterator<Item = Placed<'l, 'a>> + Clone {
    link.files.iter().flat_map(|file| file.modules.iter().map(move |module| Placed { file, module }))
}

pub fn all(command: &Command, link: &Link) -> Vec<Finding> {
    let coverage = Coverage::new(&link.files);
    let is_uncovered =
        |placed: &Placed| placed.module.id.is_some() && !placed.file.is_hidden_by_lto && coverage.of(*placed).is_none();
    let mut uncovered: Vec<_> = modules(link).filter(is_uncovered).collect();
    let mut findings = across_boundaries(link, &uncovered);
    uncovered.retain(|placed| !command.links_device_code || placed.file.kind != Kind::Object);
    findings.extend(hidden_by_lto(link));
    findings.extend(not_covered(link, &uncovered));
    findings.extend(covered_twice(&coverage));
    findings.extend(stale(command, link));
    findings.extend(mixed_toolkits(link));
    findings.extend(gpus::findings(command, link, &coverage));
    findings
}

fn hidden_by_lto(link: &Link) -> Option<Finding> {
    let names = |file: &File| match file.modules.first() {
        Some(module) => Placed { file, module }.name(),
        None => format!("'{}'", file.name),
    };
    let hidden: Vec<_> = link.files.iter().filter(|file| file.is_hidden_by_lto).map(names).collect();
    let texts = [
        "no device link can read it, so the host linker misses its __cudaRegisterLinkedBinary symbol",
        "compile it with -Xcompiler -fno-lto; -dlto is the option for device code",
        "keep -flto from CUDA files, as in $<$<COMPILE_LANGUAGE:CXX>:-flto>",
    ];
    (!hidden.is_empty()).then(|| Finding::new(hidden, Problem::HiddenByLto, texts))
}

fn not_covered(link: &Link, uncovered: &[Placed]) -> Vec<Finding> {
    let passed_over = Coverage::new(&link.unused);
    let mut groups: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for &placed in uncovered {
        groups
            .entry((side(placed.file), passed_over.of(placed).map(|early| &early.name)))
            .or_default()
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
        let missed_by = link.files.iter().find(|file| side(file) == own_side && !file.covered.is_empty());
        let nvcc = match missed_by {
            Some(file) => format!("add its object or library to the nvcc -dlink that went into '{}'", file.name),
            None => "link with nvcc, or run nvcc -dlink on all objects and static libraries with device code, and add its output to the host link".into(),
        };
        let cmake = format!("set {RESOLVE} ON for the program or shared library, and link libraries to it by target");
        let cause =
            "it was compiled with -rdc=true, so its __cudaRegisterLinkedBinary symbol stays undefined without one";
        Finding::new(names, Problem::Uncovered, [cause, &nvcc, &cmake])
    };
    groups.into_iter().map(finding).collect()
}

fn covered_twice(coverage: &Coverage) -> Vec<Finding> {
    let mut groups: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for (&id, links) in &coverage.0 {
        let inside = links.iter().filter(|link| link.kind == Kind::Object).take(2).collect::<Vec<_>>();
        let exported = links
            .iter()
            .filter(|link| link.kind != Kind::Program || links.iter().any(|other| other.kind == Kind::Shared));
        let exported = exported.filter(|link| link.exported.contains(&id)).take(2).collect::<Vec<_>>();
        if let ([one, other], _) | (_, [one, other]) = (&inside[..], &exported[..]) {
            groups.entry((&one.name, &other.name, inside.len() > 1)).or_default().push(name_of(id));
        }
    }
    let finding = |((one, other, is_one_link), mut names): (_, Vec<String>)| {
        names.sort_unstable();
        let (effect, nvcc, cmake) = match is_one_link {
            true => (
                "so the host linker finds its __cudaRegisterLinkedBinary symbol twice",
                "make one device link of all objects, or pass the earlier link's object to the later nvcc -dlink",
                format!("leave {RESOLVE} OFF for static libraries that share device code, and ON for the program"),
            ),
            false => (
                "and the loader binds both to one, so the other's kernels are never registered",
                "link it into only one of them, or pass -Xcompiler -fvisibility=hidden to the device links",
                "link the static library PRIVATE to one of them, or give both -Wl,-Bsymbolic".into(),
            ),
        };
        Finding::new(
            names,
            Problem::CoveredTwice,
            [&format!("'{one}' and '{other}' both register it, {effect}"), nvcc, &cmake],
        )
    };
    groups.into_iter().map(finding).collect()
}

fn stale(command: &Command, link: &Link) -> Vec<Finding> {
    let present: HashSet<&[u8]> = modules(link).filter_map(|placed| placed.module.id).collect();
    let has_runtime = command.links_device_code || link.not_found.iter().any(|name| name == "-lcudadevrt");
    let is_runtime = |id: &[u8]| memchr::memmem::find(id, b"_cuda_device_runtime_").is_some();
    let finding = |file: &File| {
        let absent: Vec<_> =
            file.covered.iter().filter(|&id| !(present.contains(id) || has_runtime && is_runtime(id))).collect();
        let texts = match absent.iter().all(|id| is_runtime(id)) {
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
        let names = absent.iter().map(|id| name_of(id)).collect();
        (!absent.is_empty()).then(|| Finding::new(names, |names| Problem::StaleLink(file.name.clone(), names), texts))
    };
    link.files.iter().filter(|file| file.kind == Kind::Object).filter_map(finding).collect()
}

/// Each global name in a module's machine code, and whether it is defined.
fn device_symbols(module: &Module) -> Vec<(Vec<u8>, bool)> {
    let image = module.id.and_then(|_| origin::first_cubin(&module.entries, origin::MAX_UNPACKED)).unwrap_or_default();
    let symbols = cubin::parse("", &image).map(|module| module.symbols).unwrap_or_default();
    let named = symbols
        .iter()
        .filter(|symbol| !symbol.is_local() && symbol.kind() != elf::STT_SECTION && !symbol.is_dynamic_shared());
    named.map(|symbol| (symbol.name.to_vec(), symbol.is_defined())).collect()
}

/// A module that is device-linked already has all that it needs.
fn across_boundaries(link: &Link, uncovered: &[Placed]) -> Vec<Finding> {
    if uncovered.is_empty() || modules(link).all(|placed| side(placed.file) == side(uncovered[0].file)) {
        return Vec::new();
    }
    let mut homes: HashMap<Vec<u8>, Vec<&File>> = HashMap::default();
    for placed in modules(link) {
        let defined = device_symbols(placed.module).into_iter().filter(|&(_, is_defined)| is_defined);
        defined.for_each(|(name, _)| homes.entry(name).or_default().push(placed.file));
    }
    let finding = |placed: &Placed| {
        let elsewhere = |(name, _): (Vec<u8>, bool)| {
            let files = homes.get(&name).filter(|files| files.iter().all(|file| side(file) != side(placed.file)))?;
            Some((demangle(&name), files[0].name.clone()))
        };
        let (symbols, mut files): (Vec<_>, Vec<_>) =
            device_symbols(placed.module).into_iter().filter_map(elsewhere).unzip();
        let texts = [
            "a device link sees only objects and static libraries",
            "build that code as a static library (nvcc -lib) and link it to its user, or define the symbol inline in a header",
            "make that library STATIC or OBJECT, with CUDA_SEPARABLE_COMPILATION and POSITION_INDEPENDENT_CODE",
        ];
        let home = files.drain(..).next()?;
        let finding = Finding::new(symbols, |symbols| Problem::AcrossBoundary(placed.name(), symbols, home), texts);
        Some(Finding { modules: vec![placed.name()], ..finding })
    };
    uncovered.iter().filter_map(finding).collect()
}

fn mixed_toolkits(link: &Link) -> Option<Finding> {
    // Each shared library has a runtime of its own.
    let own = modules(link).filter(|placed| {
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
