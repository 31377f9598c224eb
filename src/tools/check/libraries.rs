//! Device code across shared libraries: state that lies in two cubins, and libraries that have changed under a link.

use foldhash::HashSet;

use super::finding::{Cure, Finding};
use super::{Examined, registration};
use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::workers::Workers;
use crate::tools::host::coverage::side;
use crate::tools::host::file::{File, Kind};
use crate::tools::host::record::{Fingerprint, Record, RecordedLibrary};
use crate::tools::libraries::{self, Compile, Decision, Goal, Obstacle, Outlines, Process, Split, Ties};

/// What needs no look into device code. A link's own output gets this check.
pub fn findings(examined: &Examined) -> Vec<Finding> {
    let mut findings = replaced(examined);
    findings.extend(not_taken_over(examined));
    findings.extend(two_runtimes(examined));
    findings
}

fn recorded<'l, 'a>(examined: &Examined<'l, 'a>) -> impl Iterator<Item = (&'l File<'a>, &'l Record)> {
    examined.host.files.iter().filter_map(|file| Some((file, file.record.as_ref()?)))
}

fn build_of<'l, 'a>(examined: &Examined<'l, 'a>, library: &RecordedLibrary, user: &File) -> Option<&'l File<'a>> {
    library.find(examined.host.files.iter().filter(|&file| !std::ptr::addr_eq(file, user)))
}

/// As `has_linked_code` in the registration code.
fn has_linked_code(file: &File, user: &Record, library: &RecordedLibrary) -> bool {
    if library.is_unchanged(file) {
        return true;
    }
    let held = HashSet::from_iter(file.modules.iter().map(|module| Fingerprint::of(module.fatbin)));
    let has_more = file.whole_ids().any(|id| user.module(id).is_none());
    library.fatbins.iter().all(|fatbin| held.contains(fatbin)) && !(library.is_joined && has_more)
}

pub fn replaced(examined: &Examined) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (user, record) in recorded(examined) {
        for library in &record.libraries {
            let Some(file) = build_of(examined, library, user) else { continue };
            if has_linked_code(file, record, library) {
                continue;
            }
            let how = if library.is_joined {
                "has the library's modules in its device link"
            } else {
                "has copied code from it"
            };
            let cause = format!("it {how}, so it would run the old code, and ends at load time");
            let finding = Finding::new(
                vec![file.name.clone()],
                |name| Problem::LibraryReplaced(user.name.clone(), name),
                [&cause, "", ""],
            );
            findings.push(finding.with_cure(Cure::Other(format!("link '{}' again", user.name))));
        }
    }
    findings
}

/// The joined libraries whose modules call another link than the one that waits for them.
fn not_taken_over(examined: &Examined) -> Vec<Finding> {
    let (coverage, mut findings) = (&examined.coverage, Vec::new());
    for (user, record) in recorded(examined).filter(|(user, _)| std::ptr::eq(coverage.winner(user), *user)) {
        let rival = |library: &RecordedLibrary| {
            let file = build_of(examined, library, user)?;
            let callers = examined.callers.iter().filter(|held| std::ptr::eq(held.file, file));
            let mut links = callers.filter(|held| held.module.id.is_some_and(|id| record.module(id).is_some()));
            let link = links.find_map(|&held| coverage.of(held).filter(|link| !std::ptr::eq(*link, user)))?;
            Some((file, link))
        };
        let joined = Vec::from_iter(record.libraries.iter().filter(|library| library.is_joined));
        let served =
            HashSet::from_iter(joined.iter().filter(|library| rival(library).is_none()).map(|library| library.circle));
        for library in joined {
            let Some((file, link)) = rival(library) else { continue };
            let cause = if coverage.comes_too_late(user, file) {
                format!(
                    "it is loaded later, as a plugin, and the device link in '{}' has registered by then",
                    link.name
                )
            } else {
                format!("its modules call the device link in '{}'", link.name)
            };
            let is_sealed = std::ptr::eq(link, file) && !coverage.comes_too_late(user, file);
            let cure = if is_sealed {
                format!(
                    "link '{}' with nvlink-rs --host-link, or let '{}' come first and export __cudaRegisterLinkedBinary*",
                    file.name, user.name
                )
            } else {
                format!(
                    "link '{}' and the other users of that library into one program or library with nvlink-rs --host-link",
                    user.name
                )
            };
            let finding = Finding::new(
                vec![file.name.clone()],
                |name| Problem::NotTakenOver(user.name.clone(), name),
                [&cause, "", ""],
            );
            let is_suspicion = !library.is_needed && !served.contains(&library.circle);
            findings.push(Finding { is_suspicion, ..finding.with_cure(Cure::Other(cure)) });
        }
    }
    findings
}

/// A module tells its own file's runtime of its kernels, with a handle that the link has from its file's.
fn two_runtimes(examined: &Examined) -> Vec<Finding> {
    let has_private_runtime = |file: &File| {
        if file.kind == Kind::Object {
            examined.host.objects().any(libraries::has_private_runtime)
        } else {
            libraries::has_private_runtime(file)
        }
    };
    let (mut seen, mut findings) = (HashSet::default(), Vec::new());
    for &held in examined.callers.iter().filter(|held| held.module.id.is_some_and(|id| examined.concerns(id))) {
        let Some(link) = examined.coverage.of(held).filter(|link| side(link) != side(held.file)) else { continue };
        if !seen.insert((side(link), side(held.file))) {
            continue;
        }
        if let Some(file) = [held.file, link].into_iter().find(|file| has_private_runtime(file)) {
            let obstacle = Obstacle::PrivateRuntime(file.name.clone());
            let texts = [
                &obstacle.cause()[..],
                "link each of them with -cudart shared, or -lcudart",
                "set CUDA_RUNTIME_LIBRARY to Shared for each",
            ];
            findings.push(Finding::new(vec![held.name()], |name| Problem::TwoRuntimes(link.name.clone(), name), texts));
        }
    }
    findings
}

/// Also gives the modules that could not be looked into.
pub fn split_state(examined: &Examined, compile: Compile, workers: &Workers) -> Result<(Vec<Finding>, Vec<String>)> {
    let host = examined.host;
    let spare = Vec::from_iter(host.unused.iter().filter(|file| file.kind == Kind::Shared));
    let mut own = registration::uncovered(examined);
    own.retain(|held| held.file.kind == Kind::Object);
    let mut process =
        Process::new("the output".into(), &Vec::from_iter(&host.files), &spare, &own, &HashSet::default());
    process.exported_by_output = host.output.as_ref().map(|output| output.defines.iter().copied().collect());
    let mut outlines = Outlines::default();
    let ties = Ties::find(&process, &mut outlines, &[], compile, workers)?;
    let goal =
        Goal { is_program: true, library_name: "", keep_apart: &[], is_for_other_cpu: false, against_suspicions: None };
    let decision = Decision::new(&process, &ties, &goal);
    let mut findings = Vec::new();
    let mut add = |problem: Problem, cause: &str, cures: Vec<String>| {
        findings.push(Finding::new(Vec::new(), |_| problem, [cause, "", ""]).with_cure(Cure::Other(cures.join("; "))));
    };
    for split in decision.splits.iter().filter(|split| !matches!(split, Split::Unlinked(..))) {
        let mut notes = split.notes(&process);
        add(split.problem(&process), &notes.remove(0), notes);
    }
    // A side without a device link has a finding of its own.
    for tie in &decision.served {
        let is_linked = !process.is_unlinked(tie.one) && !process.is_unlinked(tie.other);
        if is_linked && !process.are_together(tie.one, tie.other) {
            let cure =
                "link the program with nvlink-rs --host-link and no other device link, which joins them".to_string();
            let cause = "kernels see only the variables and the functions of their own device link";
            add(tie.problem(&process), cause, [cure].into_iter().chain(tie.advice_if_harmless(&process)).collect());
        }
    }
    Ok((findings, outlines.unreadable()))
}
