//! The targets of the device link of a host link, and what it says of those that it leaves out.

use indexmap::IndexMap;

use crate::foundations::diagnostics::{Problem, Report, Result, Stop, listed};
use crate::foundations::target::Arch;
use crate::linking::explain::{gencode_like, list};
use crate::linking::input::fatbin::Code;
use crate::tools::host_files::targets;
use crate::tools::libraries::Member;

/// Chooses the targets that all modules can serve, unless the command line has `named` some. It warns of those left
/// out, and fails if none is left. The `copied` modules must serve the targets, but only the `whole` ones ask for any.
pub fn choose(named: &[Arch], whole: &[&Member], copied: &[&Member], report: &mut Report) -> Result<Vec<Arch>> {
    if !named.is_empty() {
        return Ok(named.to_vec());
    }
    let mut members = [whole, copied].concat();
    // libcudadevrt's module has a say only if there is no other.
    if members.iter().any(|member| member.is_users()) {
        members.retain(|member| member.is_users());
    }
    let codes = codes_of(&members);
    // This lists the modules that cannot serve a target, each with the codes that it has.
    let lacking = |target: Arch| {
        let lacking = members.iter().zip(&codes).filter(|(_, codes)| !targets::serves(codes, target));
        listed(&Vec::from_iter(lacking.map(|(member, codes)| format!("{} ({})", member.held.name(), list(codes)))))
    };
    let mut choice = targets::choose(&codes);
    if choice.targets.is_empty() {
        let note = |&target: &Arch| {
            if target.is_known() {
                format!("{target} needs {} for {}", gencode_like(&codes.concat(), target), lacking(target))
            } else {
                format!("{target} is no target that this linker knows")
            }
        };
        return Err(Stop::Fatal(Box::new(Problem::NoCommonTarget), choice.left_out.iter().map(note).collect()));
    }
    // A target that only copied modules have gets no warning, and is dropped if all that are asked for can be had.
    if !copied.is_empty() {
        let asked = targets::choose(&codes_of(whole));
        choice.left_out.retain(|target| asked.targets.contains(target) || asked.left_out.contains(target));
        if asked.targets.iter().all(|target| choice.targets.contains(target)) {
            choice.targets = asked.targets;
        }
    }
    warn_of_left_out(&choice.left_out, lacking, report);
    Ok(choice.targets)
}

/// Gives one warning for each cause. `lacking` names the modules that cannot serve a target.
fn warn_of_left_out(left_out: &[Arch], lacking: impl Fn(Arch) -> String, report: &mut Report) {
    let mut by_cause: IndexMap<String, Vec<String>> = IndexMap::new();
    for &target in left_out {
        let cause = if target.is_known() {
            format!("there is no such code from {}", lacking(target))
        } else {
            "this linker knows no such target".into()
        };
        by_cause.entry(cause).or_default().push(target.to_string());
    }
    for (cause, targets) in by_cause {
        let notes = || vec!["--targets names the targets yourself".into()];
        report.warn(Problem::TargetLeftOut(targets.join(", "), cause), notes);
    }
}

/// The codes of each module that decides the targets: the user's modules, or all if there are none of those. Codes that
/// `--slim` has dropped from a library do not count.
pub fn codes_of(members: &[&Member]) -> Vec<Vec<Code>> {
    let has_users = members.iter().any(|member| member.is_users());
    let deciding = members.iter().filter(|member| member.is_users() || !has_users);
    deciding.map(|member| member.held.module.entries.iter().map(|entry| entry.code).collect()).collect()
}
