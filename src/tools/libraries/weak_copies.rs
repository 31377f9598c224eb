//! Inline and template variables, of which each file has a copy, though a program is to have one.

use foldhash::HashSet;
use indexmap::IndexMap;

use super::lenders::Libraries;
use super::tie::Cause;
use crate::linking::link::patterns::Patterns;
use crate::linking::uses::{Binding, Footprint, ItemKind, names};
use crate::tools::host_files::file::Kind;

#[derive(Clone, Copy, PartialEq)]
enum Usage {
    Used,
    /// Host code that we cannot see may use it.
    Unknown,
}

/// One side's definition of a variable.
pub struct VariableCopy<'a> {
    pub side: usize,
    pub member: usize,
    module: &'a [u8],
    is_weak: bool,
    /// It is no constant, since the host names it or it must be written.
    is_written: bool,
    usage: Usage,
}

impl VariableCopy<'_> {
    /// Why two copies of a variable tie their sides, if they do. Copies from one module do not, since its host code
    /// decides that. Two strong ones do only if one is used and both files export it. Otherwise at least one must be
    /// used, and the tie is certain if both are used and one is written.
    pub fn tie_with(&self, other: &Self, name: &[u8], both_export_it: impl FnOnce() -> bool) -> Option<Cause> {
        if self.module == other.module {
            return None;
        }
        if !self.is_weak && !other.is_weak {
            let is_used = self.usage == Usage::Used || other.usage == Usage::Used;
            return (is_used && both_export_it()).then(|| Cause::WeakCopy(name.into()));
        }
        match (self.usage, other.usage) {
            (Usage::Used, Usage::Used) if self.is_written || other.is_written => Some(Cause::WrittenCopy(name.into())),
            (Usage::Unknown, Usage::Unknown) => None,
            _ => Some(Cause::WeakCopy(name.into())),
        }
    }
}

/// A side's variables that another side can have too, by name: those that it defines, that are not local, and that its
/// kernels or its host code use or may use.
pub fn of_side<'o, 'a>(
    libraries: &Libraries<'_, '_, 'a, 'o>,
    side: usize,
    found: &Footprint,
) -> IndexMap<&'o [u8], VariableCopy<'a>> {
    let files = libraries.process.files_of(side);
    let named_by_host = Patterns::from_iter(files.iter().flat_map(|file| &file.recorded_uses).copied());
    // --gc-sections drops the record from a finished file.
    let knows_host = files.iter().all(|file| file.kind == Kind::Object);
    let reached = HashSet::from_iter(found.reached.iter().map(|&site| libraries.everywhere.name(site)));
    let mut variables = IndexMap::new();
    for at in libraries.process.sides[side].members.clone() {
        let member = &libraries.process.members[at];
        for (name, item) in &libraries.outlines[at].items {
            if item.kind != ItemKind::Variable || !item.is_defined || item.binding == Binding::Local {
                continue;
            }
            let is_named = named_by_host.matches(name);
            let may_be_named = !knows_host && !names::is_unknown_to_host(name) && item.size > 1;
            let usage = if is_named || reached.contains(name.as_slice()) {
                Usage::Used
            } else if !member.held.module.is_copy && (may_be_named || member.held.module.is_slimmed()) {
                Usage::Unknown
            } else {
                continue;
            };
            let is_written = is_named || item.must_be_written();
            let is_weak = item.binding == Binding::Weak;
            variables.entry(name.as_slice()).or_insert(VariableCopy {
                side,
                member: at,
                module: member.id,
                is_weak,
                is_written,
                usage,
            });
        }
    }
    variables
}
