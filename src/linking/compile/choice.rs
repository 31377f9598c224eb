//! Chooses, among the compilers that the search finds, those that fit the inputs and each other.
//!
//! A compiler fits if it reads the input and knows the target. An nvJitLink writes its own release's PTX.

use std::path::{Path, PathBuf};

use super::advice::Need;
use super::found::Found;
use super::helper::Helper;
use super::job::ToolFailure;
use super::tools::Tools;
use crate::foundations::containment::process;
use crate::foundations::diagnostics::{Problem, Result, Stop};
use crate::foundations::target::Release;
use crate::foundations::toolkit::{self, FileState};

/// How the search for a ptxas ended.
pub enum Search {
    Found(Found),
    /// With the error for a link that cannot do without.
    Missing(Stop),
}

impl Search {
    pub fn or_stop(self) -> Result<Found> {
        match self {
            Search::Found(found) => Ok(found),
            Search::Missing(stop) => Err(stop),
        }
    }
}

/// The compilers for LTO.
pub struct Pair {
    pub optimizer: Found,
    /// The search for a ptxas, which is made only if the link has a use for one.
    pub ptxas: Option<Search>,
}

impl Tools<'_> {
    /// The release of the compiler at `path`. `ask` is called only if neither the helpers' handle nor the cache
    /// remembers it.
    fn release_of(&self, path: &Path, ask: impl FnOnce() -> Result<Option<Release>>) -> Result<Option<Release>> {
        let Some(state) = FileState::of(path) else { return Ok(None) };
        let known = self.helpers().release_of(&state).or_else(|| self.cache()?.release_of(&state));
        if known.is_some() {
            return Ok(known);
        }
        let Some(release) = ask()? else { return Ok(None) };
        if let Some(cache) = self.cache() {
            cache.note_release(&state, release);
        }
        self.helpers().note_release(state, release);
        Ok(Some(release))
    }

    pub fn named_ptxas(&self) -> Option<PathBuf> {
        let named =
            self.config.compile.ptxas.clone().or_else(|| std::env::var_os("NVLINK_RS_PTXAS").map(PathBuf::from));
        named.map(toolkit::past_shadow)
    }

    /// Returns the ptxas that the user names, or else the first that meets the need. For the error, `writer` says whose
    /// PTX it is to read, and `input` is the file to blame.
    pub fn choose_ptxas(&self, need: &Need, writer: &str, input: &str) -> Result<Search> {
        if let Some(path) = self.named_ptxas() {
            return Ok(Search::Found(Found { path, release: None }));
        }
        let mut unfit = None;
        for path in toolkit::ptxas_candidates(&self.config.toolkit_hints()) {
            let ask = || {
                let said = process::if_started(process::run(&path, ["--version"], &|| self.workers.check_cancelled()))?;
                Ok(said.and_then(|said| Release::of_banner(&said.output)))
            };
            let found = Found { release: self.release_of(&path, ask)?, path };
            if found.release.is_none_or(|release| need.is_met_by(release)) {
                return Ok(Search::Found(found));
            }
            unfit.get_or_insert(found);
        }
        let problem = match unfit {
            Some(found) => found.misfit("ptxas", need, format!("the PTX of {writer}")),
            None => Problem::CompilerMissing("ptxas", input.into()),
        };
        Ok(Search::Missing(problem.with_note(need.how_to_get_ptxas())))
    }

    /// Chooses the first nvJitLink that meets the need and, if `needs_ptxas`, has a ptxas that fits it. Failing that,
    /// it takes the first that meets the need. If none does, the error blames `input`.
    pub fn choose_for_lto(&self, need: &Need, input: &str, needs_ptxas: bool) -> Result<Pair> {
        let mut unfit = None;
        // This is the first nvJitLink that meets the need but has no ptxas.
        let mut without_ptxas = None;
        let mut complaint = String::new();
        for path in toolkit::nvjitlink_candidates(&self.config.toolkit_hints()) {
            let Some(optimizer) = self.try_nvjitlink(&path, &mut complaint)? else { continue };
            let release = optimizer.release.unwrap_or_default();
            if !need.is_met_by(release) {
                unfit.get_or_insert(optimizer);
                continue;
            }
            if !needs_ptxas {
                return Ok(Pair { optimizer, ptxas: None });
            }
            let writer = optimizer.describe("nvJitLink");
            let ptxas = Some(self.choose_ptxas(&Need::of_writer(release, need.target), &writer, input)?);
            if let Some(Search::Found(_)) = ptxas {
                return Ok(Pair { optimizer, ptxas });
            }
            without_ptxas.get_or_insert(Pair { optimizer, ptxas });
        }
        // This problem is used only if no nvJitLink has met the need.
        let problem = match unfit {
            Some(found) => found.misfit("nvJitLink", need, format!("the LTO IR of {}", need.writer(input))),
            None => Problem::CompilerMissing("nvJitLink", input.into()),
        };
        without_ptxas.ok_or_else(|| problem.with_note(need.how_to_get_nvjitlink() + &complaint))
    }

    /// The nvJitLink at `path`, if it can be loaded. If not, the cause may be added to `complaint`. Only a helper can
    /// tell which file a bare name stands for.
    fn try_nvjitlink(&self, path: &Path, complaint: &mut String) -> Result<Option<Found>> {
        if !path.is_absolute() {
            return self.ask_a_helper(path, complaint);
        }
        let ask = || Ok(self.ask_a_helper(path, complaint)?.and_then(|found| found.release));
        let Some(release) = self.release_of(path, ask)? else { return Ok(None) };
        Ok(Some(Found { path: path.into(), release: Some(release) }))
    }

    /// Starts a helper to learn the file and the release of an nvJitLink, and keeps it for the first job. `None` if the
    /// library does not load. For an absolute path, the cause is then added to `complaint`.
    fn ask_a_helper(&self, path: &Path, complaint: &mut String) -> Result<Option<Found>> {
        let helper = match Helper::start(path, &|| self.workers.check_cancelled()) {
            Ok(helper) => helper,
            Err(ToolFailure::Stop(stop)) => return Err(stop),
            Err(ToolFailure::Said(said)) => {
                if path.is_absolute() {
                    *complaint += &format!("\n{}", said.trim());
                }
                return Ok(None);
            }
        };
        let found = Found { path: helper.library.clone(), release: Some(helper.release) };
        if let Some(state) = FileState::of(&found.path) {
            self.helpers().keep(state, helper, 0);
        }
        Ok(Some(found))
    }
}
