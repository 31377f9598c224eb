//! Decides which release's nvlink a run follows.

use std::path::Path;

use super::Settings;
use crate::formats::cubin::Module;
use crate::foundations::diagnostics::{Problem, Report, Result, Stop, lossy};
use crate::foundations::options::{Item, POSITIONAL, ParseError, Parser};
use crate::foundations::sys::text::os_str;
use crate::foundations::target::{Arch, Release};
use crate::linking::config::{self, Config};
use crate::linking::explain;
use crate::linking::input::{Unit, origin};

/// The release as far as it can be told before the link: by the option, the shadow toolkit or the first input.
pub fn presumed(parser: &Parser, settings: &Settings) -> Option<Release> {
    config::named_release(parser).or(settings.shadow.release).or_else(|| {
        let named = parser.entry(POSITIONAL).into_iter().flat_map(|entry| &entry.items);
        let names: Vec<_> = named.map(|item| item.value.to_bytes()).chain(parser.unread.iter().cloned()).collect();
        origin::first_release(settings.inputs, names.iter().filter_map(|name| os_str(name)).map(Path::new))
    })
}

pub struct AbsentTarget {
    /// Among the values on the command line.
    pub position: u32,
    pub error: Stop,
}

/// The first target that the release's own nvlink would have refused. Our parser takes the targets of all releases.
pub fn absent_target(parser: &Parser, settings: &Settings) -> Option<AbsentTarget> {
    let entry = parser.entry("targets").filter(|list| list.specified).or(parser.entry("arch"))?;
    // Values that a repeat of the option has replaced count too, and come first.
    let earlier = parser.redefined.iter().filter(|again| again.option == entry.spec.long).map(|again| &again.earlier);
    // This gives the error for one value, if it names a target that the release lacks.
    let refuse = |item: &Item| {
        let value = lossy(&item.value.to_bytes());
        let target = Arch::parse(&value)?.arch;
        let release = release_that_lacks(target, parser, settings)?;
        let problem = Problem::Options(ParseError::NotAllowed { option: entry.spec.long.to_string(), value });
        let error = problem.with_note(explain::options::absent_target(target, release));
        Some(AbsentTarget { position: item.position, error })
    };
    earlier.chain(&entry.items).find_map(refuse)
}

/// The run's release, if it lacks `target`. A release that `--cuda-release` names is always checked. A presumed one
/// counts only if it has retired the target, and is looked for only if the newest release has.
fn release_that_lacks(target: Arch, parser: &Parser, settings: &Settings) -> Option<Release> {
    match config::named_release(parser) {
        Some(named) if target.nearest_release(named) != named => Some(named),
        None if target.is_retired_in(Release::NEWEST) => {
            presumed(parser, settings).filter(|&release| target.is_retired_in(release))
        }
        _ => None,
    }
}

/// Chooses the release that a link follows, and refuses modules that are too new or too old for it. It is the named
/// one, or else the later of the inputs' and the toolkit's, moved to the nearest that has the target. `runtime` is the
/// release of the libcudadevrt that the link was given, needed or not.
pub fn of_link(
    config: &Config,
    settings: &Settings,
    units: &[Unit],
    runtime: Option<Release>,
    report: &mut Report,
) -> Result<Release> {
    // Of several modules of the newest release, this is the first.
    let newest = units.iter().flat_map(Unit::modules).rev().max_by_key(|module| module.release);
    if let Some(module) = newest {
        refuse_newer_than_toolkit(module, config, settings)?;
    }
    // Without any module for the target, the first input that tells its release counts.
    let of_unlinked = || origin::first_release(settings.inputs, config.inputs.files.iter().map(AsRef::as_ref));
    let of_inputs = newest.map(|module| module.release).or_else(of_unlinked);
    let of_toolkit = settings.shadow.release.max(runtime).filter(|&release| !config.arch.is_retired_in(release));
    let release = config.release.or(of_inputs.max(of_toolkit)).unwrap_or(Release::DEFAULT);
    if let Some(module) = newest {
        check_supported(release, module, report)?;
    }
    Ok(config.arch.nearest_release(release))
}

/// Refuses a module that is too new for the release which the option or else the shadow toolkit names.
fn refuse_newer_than_toolkit(module: &Module, config: &Config, settings: &Settings) -> Result<()> {
    let toolkit = match (config.release, settings.shadow.release) {
        (Some(named), _) if named.predates(module.release) => named,
        // Within a major release newer objects are linked, since drivers accept all of its outputs.
        (None, Some(shadow)) if shadow.major() < module.release.major() => shadow,
        _ => return Ok(()),
    };
    let note = format!("it is from CUDA {}, and this is a link for CUDA {toolkit}", module.release);
    Err(Problem::NewerThanNamed(module.name.clone(), module.release.0, toolkit.0).with_note(note))
}

/// Refuses a release before all that we know, and warns of one after them. The messages name the `newest` module.
fn check_supported(release: Release, newest: &Module, report: &mut Report) -> Result<()> {
    if release.is_too_old() {
        let advice = format!(
            "CUDA {} to {} are supported; link with that toolkit's own nvlink, or pass --cuda-release={} \
             if the driver is as new as that",
            Release::OLDEST,
            Release::NEWEST,
            Release::OLDEST
        );
        return Err(Problem::OlderToolkit(newest.name.clone(), newest.release).with_note(advice));
    }
    if release.is_unknown() {
        let note = || vec!["every section, attribute and relocation in it is known, so the link goes on".into()];
        report.warn(Problem::NewerToolkit(newest.name.clone(), newest.release), note);
    }
    Ok(())
}
