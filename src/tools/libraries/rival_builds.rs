//! Inline functions and templates that two files have compiled differently. Apart, each runs its own build. One device
//! link of both keeps just one, as a static link does.

use indexmap::IndexMap;

use super::decision::Decision;
use super::outlines::Outlines;
use super::process::{OWN, Process};
use crate::foundations::diagnostics::{Problem, demangle};
use crate::linking::uses::Build;

/// Two sides that have no build of one weak function in common.
pub struct Rivals {
    one: usize,
    other: usize,
    function: Vec<u8>,
}

/// For each weak function, the builds of it in one side.
fn builds_of<'o>(process: &Process, side: usize, outlines: &'o Outlines) -> IndexMap<&'o [u8], Vec<Build>> {
    let mut builds = IndexMap::<_, Vec<_>>::new();
    for member in process.members_of(side).iter().filter(|member| !member.held.module.is_copy) {
        for (name, item) in outlines.of(member).items.iter().filter(|(_, item)| !item.weak_builds.is_empty()) {
            builds.entry(name.as_slice()).or_default().extend(&item.weak_builds);
        }
    }
    builds
}

/// Whether both have a build for the same target, yet no build in common.
fn differ(one: &[Build], other: &[Build]) -> bool {
    let have_common_target = one.iter().any(|build| other.iter().any(|rival| rival.target == build.target));
    have_common_target && !one.iter().any(|build| other.contains(build))
}

/// Finds a weak function that two sides have built differently, among the sides that this link is the first to bring
/// together.
pub fn find(process: &Process, decision: &Decision, outlines: &Outlines) -> Option<Rivals> {
    if decision.joined.is_empty() {
        return None;
    }
    let mut earlier = IndexMap::<usize, IndexMap<&[u8], Vec<Build>>>::new();
    for other in [OWN].into_iter().chain(decision.joined_sides()) {
        let builds = builds_of(process, other, outlines);
        for (&one, earlier_builds) in earlier.iter().filter(|(one, _)| !process.are_together(**one, other)) {
            for (name, builds) in &builds {
                if earlier_builds.get(name).is_some_and(|rivals| differ(rivals, builds)) {
                    return Some(Rivals { one, other, function: name.to_vec() });
                }
            }
        }
        earlier.insert(other, builds);
    }
    None
}

impl Rivals {
    pub fn problem(&self, process: &Process) -> Problem {
        let (one, other) = (process.name_of(self.one).into(), process.name_of(self.other).into());
        Problem::MergedCode(one, other, demangle(&self.function))
    }

    pub fn notes(&self, process: &Process) -> Vec<String> {
        let library = process.sides[self.other].file.map(|file| file.library_name()).unwrap_or_default();
        vec![
            "that is harmless if they differ only by optimisation; otherwise compile both with the same macros".into(),
            format!("if they need not share state, link with --keep-apart={library}"),
        ]
    }
}
