//! On which GPUs a program's modules can run. The driver takes a device link's cubin if one fits; otherwise it
//! links the modules itself, from their PTX or machine code but not from LTO IR.

use std::collections::BTreeMap;

use super::examined::Examined;
use super::finding::{Cure, Explanation, Finding};
use crate::foundations::diagnostics::Problem;
use crate::foundations::target::{Arch, Gpu, GpuList, Variant};
use crate::linking::explain::{gencode_like, list};
use crate::linking::input::fatbin::{Code, CodeKind};
use crate::tools::host_files::coverage::Coverage;
use crate::tools::host_files::file::{File, Kind, is_device_runtime};
use crate::tools::host_files::{HeldModule, targets as choice};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Failure {
    /// The device link for this target has nothing of the module.
    LeftOut(Arch),
    NoCode(Gpu),
    /// `--slim` has dropped the code for this GPU.
    Pruned(Gpu),
}

/// The targets for which a file's device links have cubins.
pub fn targets(file: &File) -> Vec<Arch> {
    let cubins = file.links.iter().flatten().filter(|entry| entry.code.kind == CodeKind::Cubin);
    cubins.map(|entry| entry.code.arch).collect()
}

/// Whether the module has code that a device link for `target` can use.
fn has_code(held: HeldModule, target: Arch) -> bool {
    choice::serves(&held.module.codes(), target)
}

/// The target of the linked cubin that `gpu` would load.
fn loaded_target(link: &File, gpu: Gpu) -> Option<Arch> {
    let fitting = targets(link).into_iter().filter(|&target| gpu.runs_machine_code(target));
    fitting.max_by_key(|&target| (gpu.nearness(target), target.variant))
}

/// Whether the driver finds code of the module for this GPU. If the module's device link has a cubin for the GPU, the
/// module must have code for that cubin's target. Otherwise one of its own images must be usable.
fn runs<'l, 'a>(held: HeldModule<'l, 'a>, coverage: &Coverage<'l, 'a>, gpu: Gpu) -> bool {
    if let Some(target) = coverage.of(held).and_then(|link| loaded_target(link, gpu)) {
        return has_code(held, target);
    }
    // A device link that is yet to come can use LTO IR.
    let awaits_link = held.module.id.is_some() && coverage.of(held).is_none();
    let is_usable = |code: Code| {
        code.runs_on(gpu) || awaits_link && code.kind == CodeKind::Lto && gpu.compiles_virtual_code(code.arch)
    };
    held.module.entries.iter().any(|entry| is_usable(entry.code))
}

/// The GPUs of a list that must be served, as opposed to those that its `+` only allows.
fn required(gpus: &GpuList) -> impl Iterator<Item = Gpu> {
    gpus.gpus().into_iter().filter(|listed| listed.is_required).map(|listed| listed.gpu)
}

/// The first listed GPU that cannot run the module.
pub fn first_without_code<'l, 'a>(
    held: HeldModule<'l, 'a>,
    coverage: &Coverage<'l, 'a>,
    gpus: &GpuList,
) -> Option<Gpu> {
    required(gpus).find(|&gpu| !runs(held, coverage, gpu))
}

/// Whether it needs a device link, and is not the device runtime.
fn is_users_relocatable(held: &HeldModule) -> bool {
    held.module.id.is_some_and(|id| !is_device_runtime(id))
}

/// The options with which nvcc device-links these modules for the GPUs that they were compiled for. They name the
/// targets that suit all of the user's relocatable modules or, if none does, those that only some were compiled for.
/// `-dlto` follows if it is needed.
pub fn nvcc_targets<'l, 'a: 'l>(modules: impl Iterator<Item = HeldModule<'l, 'a>>) -> String {
    let own = modules.filter(is_users_relocatable);
    let codes = Vec::from_iter(own.map(|held| held.module.codes()));
    let choice::Choice { targets, left_out } = choice::choose(&codes);
    let targets = if targets.is_empty() { left_out } else { targets };
    let lto = if choice::need_lto(&codes, &targets) { " -dlto" } else { "" };
    let option =
        |&target: &Arch| if targets.len() == 1 { format!("-arch={target}") } else { gencode_like(&[], target) };
    Vec::from_iter(targets.iter().map(option)).join(" ") + lto
}

/// Why a module cannot run: its device link has nothing of it for any target, or else one of `gpus` finds no code of
/// it. `None` if it can.
fn failure<'l, 'a>(held: HeldModule<'l, 'a>, examined: &Examined<'l, 'a>, gpus: &[Gpu]) -> Option<Failure> {
    let link = examined.coverage.of(held);
    let linked = link.map(targets).unwrap_or_default();
    if !linked.is_empty() && !linked.iter().any(|&target| has_code(held, target)) {
        return Some(Failure::LeftOut(linked[0]));
    }
    let &gpu = gpus.iter().find(|&&gpu| !runs(held, &examined.coverage, gpu))?;
    Some(match link.and_then(|link| loaded_target(link, gpu)) {
        Some(target) => Failure::LeftOut(target),
        None if held.module.dropped.iter().any(|code| code.runs_on(gpu)) => Failure::Pruned(gpu),
        None => Failure::NoCode(gpu),
    })
}

/// Finds the modules that lack code for their device link's target, or for a GPU of `--gpu`.
pub fn findings(examined: &Examined) -> Vec<Finding> {
    let listed = Vec::from_iter(examined.gpu.into_iter().flat_map(required));
    let mut groups = BTreeMap::<_, Vec<String>>::new();
    for (at, file) in examined.host_files.used.iter().enumerate() {
        let is_needed_library = at > 0 && file.kind == Kind::Shared;
        let runs_none_of_file = |&gpu: &Gpu| !file.held_modules().any(|held| runs(held, &examined.coverage, gpu));
        let unserved_by_file = Vec::from_iter(listed.iter().copied().filter(runs_none_of_file));
        for held in file.held_modules().filter(|held| !held.module.codes().is_empty()) {
            // Libraries such as cuBLAS hold alternative modules, compiled without -rdc, each for a few GPUs. One that
            // runs is enough, unless the library is the first file, which is the one that is checked.
            let is_alternative = is_needed_library && held.module.id.is_none();
            let gpus_to_serve = if is_alternative { &unserved_by_file } else { &listed };
            if let Some(failure) = failure(held, examined, gpus_to_serve) {
                groups.entry((failure, held.module.codes())).or_default().push(held.name());
            }
        }
    }
    let mut findings = Vec::new();
    for ((failure, codes), mut names) in groups {
        names.dedup();
        findings.push(match failure {
            Failure::LeftOut(target) => left_out(examined, names, &codes, target),
            Failure::NoCode(gpu) => no_code(names, &codes, gpu),
            Failure::Pruned(gpu) => pruned(names, gpu),
        });
    }
    findings
}

fn cause(codes: &[Code]) -> String {
    format!("it has code for {} only, so its kernels are not found at run time", list(codes))
}

fn cure_for_cmake(target: Arch) -> String {
    format!("have {} in CUDA_ARCHITECTURES of every target, or the same list in all", target.number())
}

/// The finding for modules that have no code for the `target` of their device link.
fn left_out(examined: &Examined, names: Vec<String>, codes: &[Code], target: Arch) -> Finding {
    let all = Vec::from_iter(examined.host_files.modules().filter(is_users_relocatable));
    let common = choice::choose(&Vec::from_iter(all.iter().map(|held| held.module.codes()))).targets;
    let option = gencode_like(codes, target);
    // Where the modules have a target in common and no GPU is asked for, the device link is what is wrong.
    let is_links_fault = !common.is_empty() && examined.gpu.is_none();
    let nvcc = if is_links_fault {
        format!(
            "give the device link {}, as the compile had, or compile it with {option}",
            nvcc_targets(all.into_iter())
        )
    } else {
        format!("compile it with {option}, and link again")
    };
    let explanation = Explanation { cause: &cause(codes), nvcc: &nvcc, cmake: &cure_for_cmake(target) };
    let finding = Finding::new(names, |names| Problem::LeftOut(names, target.to_string()), explanation);
    if is_links_fault { finding.with_cure(Cure::ReplaceTheLink) } else { finding }
}

/// The finding for modules that have no code for a GPU.
fn no_code(names: Vec<String>, codes: &[Code], gpu: Gpu) -> Finding {
    let (nvcc, cmake) = if let Gpu::Known(arch) = gpu {
        let target = Arch { variant: Variant::Plain, ..arch };
        (format!("compile it with {}, and link for {target} too", gencode_like(codes, target)), cure_for_cmake(target))
    } else {
        let number = codes.iter().map(|code| code.arch.sm).max().unwrap_or_default();
        let nvcc = format!(
            "only PTX serves future GPUs; compile it with -gencode arch=compute_{number},code=compute_{number}"
        );
        (nvcc, format!("have {number}-virtual in CUDA_ARCHITECTURES of every target"))
    };
    let explanation = Explanation { cause: &cause(codes), nvcc: &nvcc, cmake: &cmake };
    Finding::new(names, |names| Problem::NoCodeForGpu(names, gpu.to_string()), explanation)
}

/// The finding for modules whose code for a GPU `--slim` has dropped.
fn pruned(names: Vec<String>, gpu: Gpu) -> Finding {
    let cause = "--slim has dropped its code for that GPU, which was not listed, or for which another module has none";
    let cure = "link again with that GPU in --gpu, and with code for it in every module";
    let explanation = Explanation { cause, nvcc: cure, cmake: cure };
    Finding::new(names, |names| Problem::NoCodeForGpu(names, gpu.to_string()), explanation)
}
