//! What CUDA code does to the host's side of a link.

use foldhash::{HashMap, HashSet};
use object::{Object, ObjectSection, SectionFlags, elf};

use super::examined::Examined;
use super::finding::{Explanation, Finding};
use super::tried_link::TriedLink;
use crate::foundations::diagnostics::{Bytes, Problem, demangle};
use crate::tools::host_files::file::{File, Kind};
use crate::tools::host_files::{HeldModule, HostFiles, offloading};

/// How far code of the default model reaches.
const REACH: u64 = 1 << 31;
const SHF_X86_64_LARGE: u64 = 0x1000_0000;
const MAX_QUOTED_LINES: usize = 8;

/// Finds the faults that can make a host link fail. Those of size and of local stubs are not looked for if the link has
/// succeeded.
pub fn findings(Examined { host_files, link, .. }: &Examined) -> Vec<Finding> {
    let may_fail = !link.was_tried || link.failure.is_some();
    let mut findings = Vec::new();
    findings.extend(hidden_by_lto(host_files));
    findings.extend(lost_fatbins(host_files, link));
    if may_fail {
        findings.extend(too_large(host_files));
        findings.extend(local_stubs(host_files));
    }
    findings.into_iter().map(Finding::stopping_link).collect()
}

/// The finding for a failed host link that nothing else explains. It quotes the linker.
pub fn other_failure(link: &TriedLink) -> Option<Finding> {
    let words = Vec::from_iter(link.failure.as_ref()?.lines().take(MAX_QUOTED_LINES)).join("\n");
    Some(Finding::new(Vec::new(), |_| Problem::HostLinkFailed, Explanation::only(&words)))
}

/// Finds objects of clang's new offload driver whose device code nothing has linked.
pub fn lost_offloading(host_files: &HostFiles) -> Option<Finding> {
    let names = Vec::from_iter(offloading::lost(host_files.objects()).iter().map(|file| format!("'{}'", file.name)));
    if names.is_empty() {
        return None;
    }
    let cause = "only clang's own wrapper can link it: link with clang --offload-link, or compile with \
        --no-offload-new-driver";
    Some(Finding::new(names, Problem::OffloadNotLinked, Explanation::only(cause)))
}

/// An explanation with this cause, whose cure is to compile CUDA files without the host's `-flto`.
fn cured_without_lto(cause: &str) -> Explanation<'_> {
    Explanation {
        cause,
        nvcc: "compile it with -Xcompiler -fno-lto; -dlto is the option for device code",
        cmake: "keep -flto from CUDA files, as in $<$<COMPILE_LANGUAGE:CXX>:-flto>",
    }
}

/// Finds the objects whose device code lies inside the host compiler's IR.
fn hidden_by_lto(host_files: &HostFiles) -> Option<Finding> {
    let names = |file: &File| match file.modules.first() {
        Some(module) => HeldModule { file, module }.name(),
        None => format!("'{}'", file.name),
    };
    let hidden: Vec<_> = host_files.used.iter().filter(|file| file.is_hidden_by_lto).map(names).collect();
    if hidden.is_empty() {
        return None;
    }
    let cause = "no device link can read it, so the host linker misses its __cudaRegisterLinkedBinary symbol";
    Some(Finding::new(hidden, Problem::HiddenByLto, cured_without_lto(cause)))
}

/// Finds the files that the host's LTO has parted from their fatbins. Each CUDA file has its fatbin under one label in
/// assembly, which LTO may repeat or lose. A finished file that lacks the label is always named.
fn lost_fatbins(host_files: &HostFiles, link: &TriedLink) -> Option<Finding> {
    let lacks_label = |file: &&File| file.lacks_fatbin();
    let (objects, finished): (Vec<_>, Vec<_>) =
        host_files.used.iter().filter(lacks_label).partition(|file| file.kind == Kind::Object);
    // The objects are blamed only if the link shows the harm or, unless it succeeded, there are several.
    let is_harmed = match &link.failure {
        Some(words) => objects.len() > 1 || words.contains("fatbinData"),
        None if link.was_tried => host_files.output.iter().any(|output| lacks_label(&output)),
        None => objects.len() > 1,
    };
    let mut blamed = if is_harmed { objects } else { Vec::new() };
    blamed.extend(finished);
    let names = Vec::from_iter(blamed.iter().map(|file| format!("'{}'", file.name)));
    if names.is_empty() {
        return None;
    }
    let cause = "with -flto on CUDA files, their label fatbinData is defined twice or not at all";
    Some(Finding::new(names, Problem::HiddenByLto, cured_without_lto(cause)))
}

/// The sizes of the sections that host code has to reach.
#[derive(Default)]
struct NearSections {
    device_code: u64,
    rest: u64,
    largest_size: u64,
    largest_name: String,
}

/// Adds up the loaded sections of the objects, without those that are marked as far.
fn near_sections(host_files: &HostFiles) -> NearSections {
    let mut near = NearSections::default();
    for file in host_files.objects() {
        let Some(elf) = file.elf() else { continue };
        for section in elf.sections() {
            let SectionFlags::Elf { sh_flags, .. } = section.flags() else { continue };
            let is_far = file.machine == elf::EM_X86_64.0 && sh_flags.0 & SHF_X86_64_LARGE != 0;
            if is_far || sh_flags.0 & elf::SHF_ALLOC.0 == 0 {
                continue;
            }
            let is_device_code = matches!(section.name(), Ok(".nv_fatbin" | "__nv_relfatbin"));
            let total = if is_device_code { &mut near.device_code } else { &mut near.rest };
            *total = total.saturating_add(section.size());
            if section.size() > near.largest_size {
                near.largest_size = section.size();
                near.largest_name = format!("{} of '{}'", section.name().unwrap_or_default(), file.name);
            }
        }
    }
    near
}

/// Finds a link whose sections pass the reach of host code.
fn too_large(host_files: &HostFiles) -> Option<Finding> {
    let NearSections { device_code, rest, largest_size, largest_name } = near_sections(host_files);
    let total = device_code.saturating_add(rest);
    if device_code == 0 || total < REACH {
        return None;
    }
    let limit =
        format!("host code reaches only 2 GiB; the largest part is {largest_name}, with {}", Bytes(largest_size));
    let explanation = if device_code > rest {
        Explanation {
            cause: &format!("device code takes {}, and {limit}", Bytes(device_code)),
            nvcc: "build for fewer targets, pass --compress-mode=size, or split the library; nvlink-rs --size shows \
                   what would help most",
            cmake: "shorten CUDA_ARCHITECTURES, or add --compress-mode=size to CMAKE_CUDA_FLAGS",
        }
    } else {
        Explanation {
            cause: &format!("a __device__ array has a twin of its size in the host's .bss, and {limit}"),
            nvcc: "compile that file with -Xcompiler -mcmodel=medium, or get the memory from cudaMalloc",
            cmake: "add -Xcompiler=-mcmodel=medium to the CUDA options of that target",
        }
    };
    Some(Finding::new(vec![largest_name], |_| Problem::HostLinkTooLarge(Bytes(total).to_string()), explanation))
}

/// Finds template kernels that one file launches, while their host stubs are local to another. Such a stub is a C++
/// name that an object needs and no file defines globally.
fn local_stubs(host_files: &HostFiles) -> Option<Finding> {
    let all = || host_files.used.iter().chain(&host_files.unused);
    let defined = HashSet::from_iter(all().flat_map(|file| file.defines.iter().copied()));
    let needs = host_files.objects().flat_map(|file| file.needs.iter().map(move |&name| (name, file)));
    let undefined = HashMap::from_iter(needs.filter(|(name, _)| name.starts_with(b"_Z") && !defined.contains(name)));
    if undefined.is_empty() {
        return None;
    }
    let mut names = Vec::new();
    // Only a file with a module that was compiled without -rdc, and so has no id, has such stubs.
    for file in all().filter(|file| file.modules.iter().any(|module| module.id.is_none())) {
        for function in file.local_functions() {
            let Some(user) = undefined.get(function) else { continue };
            let name = demangle(function);
            let is_template = name.contains('<');
            if is_template {
                names.push(format!("{name} in '{}', which '{}' launches", file.name, user.name));
            }
        }
    }
    if names.is_empty() {
        return None;
    }
    let explanation = Explanation {
        cause: "from CUDA 13, without -rdc, the host stub of a template kernel is private to its file",
        nvcc: "compile both files with -static-global-template-stub=false, or launch it from the file that \
               instantiates it",
        cmake: "add -static-global-template-stub=false to the CUDA options of both",
    };
    Some(Finding::new(names, Problem::LocalStub, explanation))
}
