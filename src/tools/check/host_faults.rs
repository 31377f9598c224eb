//! What CUDA code does to the host's side of a link.

use foldhash::{HashMap, HashSet};
use object::{Object, ObjectSection, SectionFlags, elf};

use super::finding::Finding;
use super::{Examined, TriedLink};
use crate::foundations::diagnostics::{Bytes, Problem, demangle};
use crate::tools::host::file::{File, Kind};
use crate::tools::host::{HeldModule, HostFiles, offloading};

/// How far code of the default model reaches.
const REACH: u64 = 1 << 31;
const SHF_X86_64_LARGE: u64 = 0x1000_0000;
const MAX_QUOTED_LINES: usize = 8;

pub fn findings(Examined { host, link, .. }: &Examined) -> Vec<Finding> {
    let may_fail = !link.was_tried || link.failure.is_some();
    let of_failing_links = [too_large(host), local_stubs(host)].into_iter().flatten().filter(|_| may_fail);
    [hidden_by_lto(host), lost_fatbins(host, link)]
        .into_iter()
        .flatten()
        .chain(of_failing_links)
        .map(Finding::stopping_link)
        .collect()
}

pub fn other_failure(link: &TriedLink) -> Option<Finding> {
    let words = Vec::from_iter(link.failure.as_ref()?.lines().take(MAX_QUOTED_LINES)).join("\n");
    Some(Finding::new(Vec::new(), |_| Problem::HostLinkFailed, [&words, "", ""]))
}

pub fn lost_offloading(host: &HostFiles) -> Option<Finding> {
    let names = Vec::from_iter(offloading::lost(host.objects()).iter().map(|file| format!("'{}'", file.name)));
    let cause = "only clang's own wrapper can link it: link with clang --offload-link, or compile with \
        --no-offload-new-driver";
    (!names.is_empty()).then(|| Finding::new(names, Problem::OffloadNotLinked, [cause, "", ""]))
}

const WITHOUT_LTO: [&str; 2] = [
    "compile it with -Xcompiler -fno-lto; -dlto is the option for device code",
    "keep -flto from CUDA files, as in $<$<COMPILE_LANGUAGE:CXX>:-flto>",
];

fn hidden_by_lto(host: &HostFiles) -> Option<Finding> {
    let names = |file: &File| match file.modules.first() {
        Some(module) => HeldModule { file, module }.name(),
        None => format!("'{}'", file.name),
    };
    let hidden: Vec<_> = host.files.iter().filter(|file| file.is_hidden_by_lto).map(names).collect();
    let cause = "no device link can read it, so the host linker misses its __cudaRegisterLinkedBinary symbol";
    (!hidden.is_empty()).then(|| Finding::new(hidden, Problem::HiddenByLto, [cause, WITHOUT_LTO[0], WITHOUT_LTO[1]]))
}

/// Each CUDA file has its fatbin under one label in assembly, which the host's LTO may repeat or part from its user.
fn lost_fatbins(host: &HostFiles, link: &TriedLink) -> Option<Finding> {
    let lacks_label = |file: &&File| file.lacks_fatbin();
    let (objects, finished): (Vec<_>, Vec<_>) =
        host.files.iter().filter(lacks_label).partition(|file| file.kind == Kind::Object);
    let is_harmed = match &link.failure {
        Some(words) => objects.len() > 1 || words.contains("fatbinData"),
        None if link.was_tried => host.output.iter().any(|output| lacks_label(&output)),
        None => objects.len() > 1,
    };
    let names =
        Vec::from_iter(objects.iter().filter(|_| is_harmed).chain(&finished).map(|file| format!("'{}'", file.name)));
    let cause = "with -flto on CUDA files, their label fatbinData is defined twice or not at all";
    (!names.is_empty()).then(|| Finding::new(names, Problem::HiddenByLto, [cause, WITHOUT_LTO[0], WITHOUT_LTO[1]]))
}

fn too_large(host: &HostFiles) -> Option<Finding> {
    let (mut device_code, mut rest, mut largest) = (0u64, 0u64, (0, String::new()));
    for (file, elf) in host.objects().filter_map(|file| Some((file, file.elf()?))) {
        for section in elf.sections() {
            let SectionFlags::Elf { sh_flags, .. } = section.flags() else { continue };
            let is_far = file.machine == elf::EM_X86_64.0 && sh_flags.0 & SHF_X86_64_LARGE != 0;
            if sh_flags.0 & elf::SHF_ALLOC.0 != 0 && !is_far {
                let total = if matches!(section.name(), Ok(".nv_fatbin" | "__nv_relfatbin")) {
                    &mut device_code
                } else {
                    &mut rest
                };
                *total = total.saturating_add(section.size());
                if section.size() > largest.0 {
                    largest = (section.size(), format!("{} of '{}'", section.name().unwrap_or_default(), file.name));
                }
            }
        }
    }
    let total = device_code.saturating_add(rest);
    let cause = |what| {
        format!(
            "{what}, and host code reaches only 2 GiB; the largest part is {}, with {}",
            largest.1,
            Bytes(largest.0)
        )
    };
    let texts = match device_code > rest {
        true => [
            &cause(format!("device code takes {}", Bytes(device_code)))[..],
            "build for fewer targets, pass --compress-mode=size, or split the library; nvlink-rs --size shows what would help most",
            "shorten CUDA_ARCHITECTURES, or add --compress-mode=size to CMAKE_CUDA_FLAGS",
        ],
        false => [
            &cause("a __device__ array has a twin of its size in the host's .bss".into())[..],
            "compile that file with -Xcompiler -mcmodel=medium, or get the memory from cudaMalloc",
            "add -Xcompiler=-mcmodel=medium to the CUDA options of that target",
        ],
    };
    let is_ours = device_code > 0 && total >= REACH;
    is_ours
        .then(|| Finding::new(vec![largest.1.clone()], |_| Problem::HostLinkTooLarge(Bytes(total).to_string()), texts))
}

fn local_stubs(host: &HostFiles) -> Option<Finding> {
    let all = || host.files.iter().chain(&host.unused);
    let defined = HashSet::from_iter(all().flat_map(|file| file.defines.iter().copied()));
    let needs = host.objects().flat_map(|file| file.needs.iter().map(move |&name| (name, file)));
    let undefined = HashMap::from_iter(needs.filter(|(name, _)| name.starts_with(b"_Z") && !defined.contains(name)));
    let mut names = Vec::new();
    for file in all().filter(|file| !undefined.is_empty() && file.modules.iter().any(|module| module.id.is_none())) {
        let wanted = file.local_functions().into_iter().filter_map(|name| Some((demangle(name), undefined.get(name)?)));
        let instances = wanted.filter(|(name, _)| name.contains('<'));
        names
            .extend(instances.map(|(name, user)| format!("{name} in '{}', which '{}' launches", file.name, user.name)));
    }
    let texts = [
        "from CUDA 13, without -rdc, the host stub of a template kernel is private to its file",
        "compile both files with -static-global-template-stub=false, or launch it from the file that instantiates it",
        "add -static-global-template-stub=false to the CUDA options of both",
    ];
    (!names.is_empty()).then(|| Finding::new(names, Problem::LocalStub, texts))
}
