//! Judges what nvlink did beside our output.

use std::collections::BTreeSet;

use super::causes::Causes;
use super::departures::{DEPARTURES, NAMELESS_BANKS, UNFUSED_LTO, WIDE_INDICES};
use super::differences::Differences;
use super::same_bytes::{Sameness, sameness};
use super::{read, wide_indices};
use crate::foundations::diagnostics::demangle;

pub enum Verdict {
    /// With the words of the line that says so.
    Passed(String),
    /// With the place of the first difference that nothing explains.
    Failed(String),
}

pub struct Cubins<'c> {
    pub theirs: &'c [u8],
    pub ours: &'c [u8],
    /// nvlink has scheduled its code again.
    pub is_rescheduled: bool,
    /// nvlink was told to heed `-fmad=false`.
    pub avoids_fusing: bool,
}

fn listed(names: &BTreeSet<&str>) -> String {
    let plural = if names.len() == 1 { "" } else { "s" };
    format!("the listed departure{plural} {}", Vec::from_iter(names.iter().copied()).join(", "))
}

/// The words "but for …", which list what was left out of a comparison. `names` are those of departures.
fn exceptions(has_other_schedule: bool, names: &BTreeSet<&str>) -> String {
    let free = if has_other_schedule { "the linker's note and scheduling bits" } else { "the linker's note" };
    if names.is_empty() { format!("but for {free}") } else { format!("but for {free}, and {}", listed(names)) }
}

/// Compares two cubins, first by their bytes and then by their contents. They pass if the listed departures excuse
/// every difference, and the verdict names those that were needed. `causes` runs only if the bytes differ.
pub fn of_cubins<'a>(cubins: Cubins, causes: impl FnOnce() -> Causes<'a>) -> Verdict {
    let mut names = BTreeSet::new();
    if cubins.avoids_fusing {
        names.insert(UNFUSED_LTO);
    }
    let standardized = wide_indices::standardized(cubins.theirs);
    if standardized.is_some() {
        names.insert(WIDE_INDICES);
    }
    let theirs = standardized.as_deref().unwrap_or(cubins.theirs);
    let sameness = sameness(theirs, cubins.ours, cubins.is_rescheduled);
    if sameness != Sameness::Different {
        return Verdict::Passed(format!("the same bytes, {}", exceptions(sameness == Sameness::OtherSchedule, &names)));
    }
    let (Some(theirs), Some(ours)) = (read::contents(theirs), read::contents(cubins.ours)) else {
        return Verdict::Failed("the tables of one of the files are damaged".into());
    };
    let causes = causes();
    if theirs.has_nameless_banks != ours.has_nameless_banks {
        if !causes.is_relocatable || causes.namesakes.is_empty() {
            return Verdict::Failed("first in the name of a bank of literals".into());
        }
        names.insert(NAMELESS_BANKS);
    }
    let mut differences = Differences::new(&theirs, &ours, cubins.is_rescheduled);
    excuse_departures(&causes, &mut differences, &mut names);
    if let Some(place) = differences.first_open() {
        return Verdict::Failed(place);
    }
    let exceptions = exceptions(differences.has_other_schedule, &names);
    if differences.unproved.is_empty() {
        return Verdict::Passed(format!("the same contents, with the tables in any order, {exceptions}"));
    }
    let functions = Vec::from_iter(differences.unproved.iter().map(|name| demangle(name)));
    Verdict::Passed(format!(
        "not proved for the code that nvlink generates anew: {}; all else agrees, {exceptions}",
        functions.join("; ")
    ))
}

/// Tries the rules until nothing is left, and adds the name of each that has excused something.
fn excuse_departures<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>, names: &mut BTreeSet<&str>) {
    let mut open = differences.open_count();
    for departure in DEPARTURES {
        if open == 0 {
            break;
        }
        let Some(excuse) = departure.excuse else { continue };
        excuse(causes, differences);
        differences.excuse_containers();
        let still_open = differences.open_count();
        if still_open < open {
            names.insert(departure.name);
        }
        open = still_open;
    }
}

/// Judges a reference that gave no cubin. Each of its `errors` needs a departure that explains it.
pub fn of_refusal(errors: &[&str], causes: &Causes) -> Verdict {
    let mut names = BTreeSet::new();
    for &line in errors {
        match DEPARTURES.iter().find(|departure| departure.refusal.is_some_and(|explains| explains(causes, line))) {
            Some(departure) => _ = names.insert(departure.name),
            // Its last words after another error.
            None if !names.is_empty() && line.ends_with("merge_elf failed") => {}
            None => return Verdict::Failed(line.into()),
        }
    }
    Verdict::Passed(format!("nothing is compared, since it gives no such output here: {}", listed(&names)))
}
