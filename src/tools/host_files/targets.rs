//! The targets of a device link that nobody has named any for.

use std::collections::BTreeSet;

use crate::foundations::target::Arch;
use crate::linking::input::fatbin::{Code, CodeKind};

#[derive(Debug, PartialEq)]
pub struct Choice {
    /// Empty if no target suits all modules.
    pub targets: Vec<Arch>,
    /// Those that some module names and another cannot serve.
    pub left_out: Vec<Arch>,
}

/// Whether a module with these codes can go into a link for the target.
pub fn serves(module: &[Code], target: Arch) -> bool {
    module.iter().any(|code| code.suits(target))
}

/// Chooses each target that some module has machine code or LTO IR for, and all can serve; or else that of the latest
/// PTX.
pub fn choose(modules: &[Vec<Code>]) -> Choice {
    let (mut of_ptx, mut of_other_code) = (BTreeSet::new(), BTreeSet::new());
    for code in modules.iter().flatten() {
        let named = if code.kind == CodeKind::Ptx { &mut of_ptx } else { &mut of_other_code };
        named.insert(code.arch);
    }
    let suits_all = |&target: &Arch| target.is_known() && modules.iter().all(|module| serves(module, target));
    let (mut targets, mut left_out): (Vec<_>, Vec<_>) = of_other_code.into_iter().partition(suits_all);
    if targets.is_empty()
        && let Some(latest) = of_ptx.pop_last()
        && !left_out.contains(&latest)
    {
        if suits_all(&latest) {
            targets.push(latest);
        } else {
            left_out.push(latest);
        }
    }
    Choice { targets, left_out }
}

/// Whether some module has LTO IR for a target, and no machine code.
pub fn need_lto(modules: &[Vec<Code>], targets: &[Arch]) -> bool {
    let has = |module: &[Code], kind, target| module.iter().any(|code| code.kind == kind && code.suits(target));
    let needs =
        |module: &Vec<Code>, target| has(module, CodeKind::Lto, target) && !has(module, CodeKind::Cubin, target);
    modules.iter().any(|module| targets.iter().any(|&target| needs(module, target)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(modules: &[&str]) -> [String; 2] {
        let modules = Vec::from_iter(modules.iter().map(|codes| codes.split(' ').filter_map(Code::parse).collect()));
        let Choice { targets, left_out } = choose(&modules);
        [targets, left_out].map(|list| Vec::from_iter(list.iter().map(Arch::to_string)).join(" "))
    }

    #[test]
    fn targets_are_those_that_all_modules_serve() {
        assert_eq!(chosen(&["sm_80 sm_90", "sm_90"]), ["sm_90", "sm_80"]);
        assert_eq!(chosen(&["sm_80", "sm_86"]), ["sm_86", "sm_80"]);
        assert_eq!(chosen(&["lto_90", "sm_80 compute_80"]), ["sm_90", "sm_80"]);
        assert_eq!(chosen(&["compute_80", "compute_90"]), ["sm_90", ""]);
        assert_eq!(chosen(&["sm_80", "compute_90"]), ["", "sm_80 sm_90"]);
    }
}
