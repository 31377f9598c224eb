//! On which GPUs a program's modules can run. The driver takes a device link's cubin if one fits; otherwise it
//! links the modules itself, from their PTX or machine code but not from LTO IR.

use std::collections::BTreeMap;

use super::Examined;
use super::coverage::Coverage;
use super::finding::{Cure, Finding};
use crate::diagnostics::Problem;
use crate::explain::{gencode_like, list};
use crate::host::file::{File, Kind, is_device_runtime};
use crate::host::{HeldModule, targets as choice};
use crate::input::fatbin::{Code, CodeKind};
use crate::target::{Arch, Variant};

/// A target, and whether it is that of a device link rather than a GPU.
type Failure = (Arch, bool);

pub fn targets(file: &File) -> Vec<Arch> {
    let cubins = file.links.iter().flatten().filter(|entry| entry.code.kind == CodeKind::Cubin);
    cubins.map(|entry| entry.code.arch).collect()
}

fn has_code(placed: HeldModule, target: Arch) -> bool {
    choice::serves(&placed.module.codes(), target)
}

/// The target of the linked cubin that `gpu` would load.
fn loaded_target(link: &File, gpu: Arch) -> Option<Arch> {
    targets(link)
        .into_iter()
        .filter(|&target| gpu.accepts_machine_code(target))
        .max_by_key(|&target| (gpu.nearness(target), target.variant))
}

pub fn runs<'l, 'a>(placed: HeldModule<'l, 'a>, coverage: &Coverage<'l, 'a>, gpu: Arch) -> bool {
    match coverage.of(placed).and_then(|link| loaded_target(link, gpu)) {
        Some(target) => has_code(placed, target),
        None => {
            let is_usable = |code: Code| code.kind != CodeKind::Lto || coverage.of(placed).is_none();
            placed.module.codes().into_iter().any(|code| is_usable(code) && code.suits(gpu))
        }
    }
}

/// The options with which nvcc device-links these modules for the GPUs that they were compiled for.
pub fn nvcc_targets<'l, 'a: 'l>(modules: impl Iterator<Item = HeldModule<'l, 'a>>) -> String {
    let own = modules.filter(|placed| placed.module.id.is_some_and(|id| !is_device_runtime(id)));
    let codes = Vec::from_iter(own.map(|placed| placed.module.codes()));
    let choice::Choice { targets, left_out } = choice::choose(&codes);
    let targets = if targets.is_empty() { left_out } else { targets };
    let lto = if choice::need_lto(&codes, &targets) { " -dlto" } else { "" };
    let option =
        |&target: &Arch| if targets.len() == 1 { format!("-arch={target}") } else { gencode_like(&[], target) };
    Vec::from_iter(targets.iter().map(option)).join(" ") + lto
}

pub fn findings(examined @ Examined { host, coverage, .. }: &Examined) -> Vec<Finding> {
    let mut groups: BTreeMap<_, Vec<String>> = BTreeMap::new();
    let mut served_library = None;
    for placed in host.modules().filter(|placed| !placed.module.codes().is_empty()) {
        let linked = coverage.of(placed).map(targets).unwrap_or_default();
        let left_out = linked.first().filter(|_| !linked.iter().any(|&target| has_code(placed, target)));
        let failure = match (left_out, examined.gpu) {
            (Some(&target), _) => Some((target, true)),
            (None, Some(gpu)) if !runs(placed, coverage, gpu) => {
                let target = coverage.of(placed).and_then(|link| loaded_target(link, gpu));
                Some(target.map_or((Arch { variant: Variant::Plain, ..gpu }, false), |target| (target, true)))
            }
            _ => None,
        };
        // Libraries such as cuBLAS hold many fatbins, each for a few GPUs.
        let is_alternative = placed.file.kind == Kind::Shared && placed.module.id.is_none();
        if is_alternative && served_library.is_none_or(|(file, _)| !std::ptr::eq(file, placed.file)) {
            let any_runs =
                |gpu| placed.file.modules.iter().any(|module| runs(HeldModule { module, ..placed }, coverage, gpu));
            served_library = Some((placed.file, examined.gpu.is_none_or(any_runs)));
        }
        if let Some(failure) =
            failure.filter(|_| !is_alternative || served_library.is_some_and(|(_, is_served)| !is_served))
        {
            groups.entry((failure, placed.module.codes())).or_default().push(placed.name());
        }
    }
    let finding = |(((target, is_left_out), codes), mut names): ((Failure, Vec<Code>), Vec<String>)| {
        names.dedup();
        let cause = format!("it has code for {} only, so its kernels are not found at run time", list(&codes));
        let cmake = format!("have {} in CUDA_ARCHITECTURES of every target, or the same list in all", target.number());
        let option = gencode_like(&codes, target);
        if is_left_out {
            let all = Vec::from_iter(
                host.modules().filter(|placed| placed.module.id.is_some_and(|id| !is_device_runtime(id))),
            );
            let common = choice::choose(&Vec::from_iter(all.iter().map(|placed| placed.module.codes()))).targets;
            // Where the modules have a target in common and no GPU is asked for, the device link is what is wrong.
            let is_links_fault = !common.is_empty() && examined.gpu.is_none();
            let nvcc = match is_links_fault {
                true => format!(
                    "give the device link {}, as the compile had, or compile it with {option}",
                    nvcc_targets(all.into_iter())
                ),
                false => format!("compile it with {option}, and link again"),
            };
            let finding =
                Finding::new(names, |names| Problem::LeftOut(names, target.to_string()), [&cause, &nvcc, &cmake]);
            Finding { host_link: is_links_fault.then_some(Cure::ReplaceTheLink), ..finding }
        } else {
            let nvcc = format!("compile it with {option}, and link for {target} too");
            Finding::new(names, |names| Problem::NoCodeForGpu(names, target.to_string()), [&cause, &nvcc, &cmake])
        }
    };
    groups.into_iter().map(finding).collect()
}
