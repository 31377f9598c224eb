//! Device code across shared libraries: state that lies in two cubins, and libraries that have changed under a link.

use foldhash::HashSet;

use super::examined::Examined;
use super::finding::{Cure, Explanation, Finding};
use super::registration;
use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::workers::Workers;
use crate::tools::host_files::coverage::{Coverage, side};
use crate::tools::host_files::file::{File, Kind};
use crate::tools::host_files::record::{Fingerprint, Record, RecordedLibrary};
use crate::tools::libraries::{self, Compile, Decision, Goal, Obstacle, Outlines, Process, Split, Ties};

/// The findings that need no look into device code. A link's own output gets this check.
pub fn findings(examined: &Examined) -> Vec<Finding> {
    let mut findings = replaced(examined);
    findings.extend(not_taken_over(examined));
    findings.extend(two_runtimes(examined));
    findings
}

/// The files that have a record of `--host-link`, each with it.
fn recorded<'l, 'a>(examined: &Examined<'l, 'a>) -> impl Iterator<Item = (&'l File<'a>, &'l Record)> {
    examined.host_files.used.iter().filter_map(|file| Some((file, file.record.as_ref()?)))
}

/// The file that the process has for a library which `user` has recorded.
fn build_of<'l, 'a>(examined: &Examined<'l, 'a>, library: &RecordedLibrary, user: &File) -> Option<&'l File<'a>> {
    library.find(examined.host_files.used.iter().filter(|&file| !std::ptr::addr_eq(file, user)))
}

/// Whether a library still has the modules that went into its user's link, and if it was joined no others. This follows
/// `has_linked_code` in the registration code.
fn has_linked_code(file: &File, user: &Record, library: &RecordedLibrary) -> bool {
    if library.is_unchanged(file) {
        return true;
    }
    let held = HashSet::from_iter(file.modules.iter().map(|module| Fingerprint::of(module.fatbin)));
    let has_more = file.whole_ids().any(|id| user.module(id).is_none());
    library.fatbins.iter().all(|fatbin| held.contains(fatbin)) && !(library.is_joined && has_more)
}

/// Finds the files that were linked with other device code than one of their libraries has now.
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
                Explanation::only(&cause),
            );
            findings.push(finding.with_cure(Cure::Other(format!("link '{}' again", user.name))));
        }
    }
    findings
}

/// A joined library, and the device link that its modules call in place of its user's.
struct Rivalry<'l, 'a> {
    library: &'l File<'a>,
    link: &'l File<'a>,
}

/// The device link that the modules of a `joined` library call in place of their `user`'s, if there is one.
fn rivalry<'l, 'a>(
    examined: &Examined<'l, 'a>,
    user: &File<'a>,
    record: &Record,
    joined: &RecordedLibrary,
) -> Option<Rivalry<'l, 'a>> {
    let library = build_of(examined, joined, user)?;
    let callers = examined.callers.iter().filter(|held| std::ptr::eq(held.file, library));
    let awaited = callers.filter(|held| held.module.id.is_some_and(|id| record.module(id).is_some()));
    let link = awaited.filter_map(|&held| examined.coverage.of(held)).find(|&link| !std::ptr::eq(link, user))?;
    Some(Rivalry { library, link })
}

/// Finds the joined libraries whose modules call another link than the one that waits for them. A link that has itself
/// been taken over is not examined.
fn not_taken_over(examined: &Examined) -> Vec<Finding> {
    let coverage = &examined.coverage;
    let mut findings = Vec::new();
    for (user, record) in recorded(examined).filter(|(user, _)| std::ptr::eq(coverage.winner(user), *user)) {
        let joined = Vec::from_iter(record.libraries.iter().filter(|library| library.is_joined));
        let taken_over = joined.iter().filter(|library| rivalry(examined, user, record, library).is_none());
        let served_circles = HashSet::from_iter(taken_over.map(|library| library.circle));
        for library in joined {
            let Some(rivalry) = rivalry(examined, user, record, library) else { continue };
            // The fault is certain if the join is needed, or if another library of its circle was taken over.
            let is_suspicion = !library.is_needed && !served_circles.contains(&library.circle);
            findings.push(Finding { is_suspicion, ..rivalry.finding(user, coverage) });
        }
    }
    findings
}

impl Rivalry<'_, '_> {
    /// The finding that `user` cannot take over the library, with the cause and the cure that fit the rival link.
    fn finding(&self, user: &File, coverage: &Coverage) -> Finding {
        let Rivalry { library, link } = *self;
        let comes_too_late = coverage.comes_too_late(user, library);
        let cause = if comes_too_late {
            format!("it is loaded later, as a plugin, and the device link in '{}' has registered by then", link.name)
        } else {
            format!("its modules call the device link in '{}'", link.name)
        };
        let calls_its_own_link = std::ptr::eq(link, library) && !comes_too_late;
        let cure = if calls_its_own_link {
            format!(
                "link '{}' with nvlink-rs --host-link, or let '{}' come first and export __cudaRegisterLinkedBinary*",
                library.name, user.name
            )
        } else {
            format!(
                "link '{}' and the other users of that library into one program or library with nvlink-rs --host-link",
                user.name
            )
        };
        let problem = |name| Problem::NotTakenOver(user.name.clone(), name);
        Finding::new(vec![library.name.clone()], problem, Explanation::only(&cause)).with_cure(Cure::Other(cure))
    }
}

/// Finds modules whose device link is on another side, where one of the two sides has a private CUDA runtime. There is
/// one finding for each pair of sides. A module registers its kernels with its own file's runtime, using a handle from
/// the link's runtime, so the two must be the same.
fn two_runtimes(examined: &Examined) -> Vec<Finding> {
    let has_private_runtime = |file: &File| {
        if file.kind == Kind::Object {
            examined.host_files.objects().any(libraries::has_private_runtime)
        } else {
            libraries::has_private_runtime(file)
        }
    };
    let mut seen = HashSet::default();
    let mut findings = Vec::new();
    for &held in examined.callers.iter().filter(|held| examined.concerns_module(held)) {
        let Some(link) = examined.coverage.of(held).filter(|link| side(link) != side(held.file)) else { continue };
        if !seen.insert((side(link), side(held.file))) {
            continue;
        }
        if let Some(file) = [held.file, link].into_iter().find(|file| has_private_runtime(file)) {
            let obstacle = Obstacle::PrivateRuntime(file.name.clone());
            let explanation = Explanation {
                cause: &obstacle.cause(),
                nvcc: "link each of them with -cudart shared, or -lcudart",
                cmake: "set CUDA_RUNTIME_LIBRARY to Shared for each",
            };
            findings.push(Finding::new(
                vec![held.name()],
                |name| Problem::TwoRuntimes(link.name.clone(), name),
                explanation,
            ));
        }
    }
    findings
}

pub struct SplitState {
    pub findings: Vec<Finding>,
    /// The modules that could not be looked into.
    pub unreadable: Vec<String>,
}

/// The finding for a problem of split state, with its cause and all its cures.
fn of_split(problem: Problem, cause: &str, cures: &[String]) -> Finding {
    Finding::new(Vec::new(), |_| problem, Explanation::only(cause)).with_cure(Cure::Other(cures.join("; ")))
}

/// Finds the state that lies in two device links, which takes a look into the device code. It plans the process as
/// `--host-link` would. It reports the splits of that plan, and the ties that the plan would serve but today's device
/// links do not.
pub fn split_state(examined: &Examined, compile: Compile, workers: &Workers) -> Result<SplitState> {
    let host_files = examined.host_files;
    let spare = Vec::from_iter(host_files.unused.iter().filter(|file| file.kind == Kind::Shared));
    let mut own = registration::uncovered(examined);
    own.retain(|held| held.file.kind == Kind::Object);
    let mut process =
        Process::new("the output".into(), &Vec::from_iter(&host_files.used), &spare, &own, &HashSet::default());
    process.exported_by_output = host_files.output.as_ref().map(|output| output.defines.iter().copied().collect());
    let mut outlines = Outlines::default();
    let ties = Ties::find(&process, &mut outlines, &[], compile, workers)?;
    let goal =
        Goal { is_program: true, library_name: "", keep_apart: &[], is_for_other_cpu: false, against_suspicions: None };
    let decision = Decision::new(&process, &ties, &goal);
    let mut findings = Vec::new();
    // A side without a device link has a finding of its own, so both loops pass it over.
    for split in decision.splits.iter().filter(|split| !matches!(split, Split::Unlinked(..))) {
        let notes = split.notes(&process);
        let (cause, cures) = (&notes[0], &notes[1..]);
        findings.push(of_split(split.problem(&process), cause, cures));
    }
    for tie in &decision.served {
        let is_linked = !process.is_unlinked(tie.one) && !process.is_unlinked(tie.other);
        if is_linked && !process.are_together(tie.one, tie.other) {
            let cure =
                "link the program with nvlink-rs --host-link and no other device link, which joins them".to_string();
            let cause = "kernels see only the variables and the functions of their own device link";
            let mut cures = vec![cure];
            cures.extend(tie.advice_if_harmless(&process));
            findings.push(of_split(tie.problem(&process), cause, &cures));
        }
    }
    Ok(SplitState { findings, unreadable: outlines.unreadable() })
}
