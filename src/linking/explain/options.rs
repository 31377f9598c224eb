//! Suggests the option or the value that was probably meant.

use crate::foundations::options::{ParseError, Parser, Spec, flags};
use crate::foundations::target::{Arch, Release, TargetPrefix};

const TOO_LONG_TO_COMPARE: usize = 256;

/// The candidate that is spelled most like `wrong`, if at most about a third of the letters differ.
fn nearest(wrong: &str, candidates: impl Iterator<Item = String>) -> Option<String> {
    if wrong.len() >= TOO_LONG_TO_COMPARE {
        return None;
    }
    let distance = |candidate: &str| {
        strsim::damerau_levenshtein(
            &wrong.trim_start_matches('-').to_lowercase(),
            &candidate.trim_start_matches('-').to_lowercase(),
        )
    };
    let scored = candidates.map(|candidate| (distance(&candidate), candidate));
    scored
        .filter(|(distance, _)| *distance <= wrong.len().div_ceil(3))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// The notes on an error in the command line.
pub fn notes(parser: &Parser, error: &ParseError) -> Vec<String> {
    let note = match error {
        ParseError::UnknownOption(name) => unknown_option(parser, name),
        ParseError::NotAllowed { option, value } => parser.entry(option).map(|entry| refused_value(&entry.spec, value)),
        ParseError::TooManyFiles(_) => {
            Some("options files name each other in a cycle, or nest more than 16 deep".into())
        }
        _ => None,
    };
    note.into_iter().collect()
}

/// A note on an unknown option: that it is an internal one, or which one was probably meant.
fn unknown_option(parser: &Parser, name: &str) -> Option<String> {
    // Entries whose names start with a space or `_` are never suggested.
    let specs = parser.entries().iter().map(|entry| &entry.spec).filter(|spec| !spec.long.starts_with([' ', '_']));
    let (internal, known): (Vec<_>, Vec<_>) =
        specs.partition(|spec| spec.flags & flags::INTERNAL != 0 && !parser.internal);
    if internal.iter().any(|spec| spec.long == name.trim_start_matches('-')) {
        return Some("it is an internal option; set NVLINK_RS_INTERNAL=1 to use it".into());
    }
    let spellings = known.iter().flat_map(|spec| [format!("--{}", spec.long), format!("-{}", spec.short)]);
    // An option without a short name gives a bare `-`, which is left out.
    let meant = nearest(name, spellings.filter(|spelling| spelling.len() > 1))?;
    Some(format!("did you mean '{meant}'?"))
}

/// A note on a value that an option does not allow: which one was probably meant, or else which are allowed.
fn refused_value(spec: &Spec, value: &str) -> String {
    let target = Arch::parse(value);
    if let Some(arch) = target.map(|name| name.arch)
        && arch.is_too_old()
    {
        return format!(
            "{arch} needs CUDA 11 or older and NVIDIA's nvlink; the oldest target here is {}",
            Arch::oldest()
        );
    }
    let allowed = || spec.allowed_values().map(String::from);
    // A target or a release with a similar number is another thing, not a misspelling.
    if target.is_none() && Release::parse(value).is_none() {
        // A value that lacks only `sm_`, or has the wrong case, goes before the other near ones.
        let spellings = [value.to_string(), format!("sm_{value}")];
        let exact = spellings.into_iter().find(|spelling| allowed().any(|value| value.eq_ignore_ascii_case(spelling)));
        if let Some(meant) = nearest(exact.as_deref().unwrap_or(value), allowed()) {
            return format!("did you mean '{meant}'?");
        }
    }
    format!("the allowed values are {}", summary(allowed()))
}

/// The `values` joined by commas, without the `compute_` and `lto_` forms of targets.
fn summary(values: impl Iterator<Item = String>) -> String {
    let is_listed = |value: &String| Arch::parse(value).is_none_or(|name| name.prefix == TargetPrefix::Machine);
    values.filter(is_listed).collect::<Vec<_>>().join(", ")
}

/// Why `release` does not have `target`.
pub fn absent_target(target: Arch, release: Release) -> String {
    let nearest = target.nearest_release(release);
    match target.renamed() {
        Some(renamed) if target.is_retired_in(release) => format!("CUDA {release} calls {target} {renamed}"),
        _ if target.is_retired_in(release) => format!(
            "this is a link for CUDA {release}, and the last release with {target} is {nearest}; \
             compile with that one, or choose a newer target"
        ),
        _ => format!("this is a link for CUDA {release}, and the first release with {target} is {nearest}"),
    }
}
