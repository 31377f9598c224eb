//! Chooses, among the compilers that the search finds, those that fit the inputs and each other.
//!
//! A ptxas reads the PTX of its own release and of earlier ones. The same holds for an nvJitLink and LTO IR, and it
//! writes its own release's PTX.

use std::path::{Path, PathBuf};

use super::Tools;
use super::helper::Helper;
use crate::containment::process;
use crate::diagnostics::{Problem, Result, Stop};
use crate::target::Release;
use crate::toolkit::{self, FileState, Hints};

#[derive(Clone)]
pub struct Found {
    pub path: PathBuf,
    /// `None` for a ptxas that the user names, which is taken without a question.
    pub release: Option<Release>,
}

/// The compilers for LTO. Without a ptxas that fits, this has the error for a link that needs one.
pub type Pair = (Found, Result<Found>);

fn describe(name: &str, Found { path, release }: &Found) -> String {
    format!("{name} {} ('{}')", release.unwrap_or_default(), path.display())
}

impl Tools<'_> {
    fn hints(&self) -> Hints<'_> {
        let (config, compile) = (self.config, &self.config.compile);
        Hints {
            cuda_home: compile.cuda_home.as_deref(),
            nvvm_path: compile.nvvm_path.as_deref(),
            program: Some(&config.program_path),
            library_paths: &config.inputs.library_paths,
        }
    }

    /// The handle and the cache remember what `ask` says.
    fn release_of(&self, path: &Path, ask: impl FnOnce() -> Result<Option<Release>>) -> Result<Option<Release>> {
        let Some(state) = FileState::of(path) else { return Ok(None) };
        let known = self.helpers().release_of(&state).or_else(|| self.cache()?.release_of(&state));
        let Some(release) = known.map_or_else(ask, |known| Ok(Some(known)))? else { return Ok(None) };
        if known.is_none() {
            self.cache().inspect(|cache| cache.note_release(&state, release));
            self.helpers().note_release(state, release);
        }
        Ok(Some(release))
    }

    pub fn named_ptxas(&self) -> Option<PathBuf> {
        let named =
            self.config.compile.ptxas.clone().or_else(|| std::env::var_os("NVLINK_RS_PTXAS").map(PathBuf::from));
        named.map(toolkit::past_shadow)
    }

    /// `needed` is the release of the PTX, `writer` says whose that is, and `input` is the file to blame.
    pub fn choose_ptxas(&self, needed: Release, writer: &str, input: &str) -> Result<Result<Found>> {
        if let Some(path) = self.named_ptxas() {
            return Ok(Ok(Found { path, release: None }));
        }
        let mut too_old = None;
        for path in toolkit::ptxas_candidates(&self.hints()) {
            let ask = || {
                let said = process::run(&path, ["--version"], &|| self.workers.check_cancelled())?;
                Ok(said.ok().and_then(|said| Release::of_banner(&said.output)))
            };
            match self.release_of(&path, ask)? {
                Some(release) if release < needed => _ = too_old.get_or_insert(Found { path, release: Some(release) }),
                release => return Ok(Ok(Found { path, release })),
            }
        }
        let cure = format!(
            "install the ptxas of CUDA {needed}, as with pip install 'nvidia-cuda-nvcc=={needed}.*', or name one with --ptxas, \
             NVLINK_RS_PTXAS or --cuda-home"
        );
        Ok(Err(match too_old {
            Some(found) => {
                Problem::CompilersDoNotFit(describe("ptxas", &found), format!("the PTX of {writer}")).with_note(cure)
            }
            None => Problem::CompilerMissing("ptxas", input.into()).with_note(cure),
        }))
    }

    /// `needed` is the release of the newest input, if that is known.
    pub fn choose_for_lto(&self, needed: Option<Release>, input: &str, needs_ptxas: bool) -> Result<Pair> {
        let (mut unfit, mut alone, mut complaint) = (None, None, String::new());
        for path in toolkit::nvjitlink_candidates(&self.hints()) {
            let Some(found) = self.load(&path, &mut complaint)? else { continue };
            let release = found.release.unwrap_or_default();
            if needed.is_some_and(|needed| release < needed) {
                unfit.get_or_insert(found);
                continue;
            }
            let ptxas = if needs_ptxas {
                self.choose_ptxas(release, &describe("nvJitLink", &found), input)?
            } else {
                Err(Stop::Failed)
            };
            if ptxas.is_ok() || !needs_ptxas {
                return Ok((found, ptxas));
            }
            alone.get_or_insert((found, ptxas));
        }
        let needed = needed.unwrap_or(Release::DEFAULT);
        let cure = format!(
            "it is a package of its own: pip install 'nvidia-nvjitlink=={needed}.*', or conda install libnvjitlink={needed}; \
             or name a toolkit with --cuda-home{complaint}"
        );
        alone.ok_or_else(|| match unfit {
            Some(found) => Problem::CompilersDoNotFit(
                describe("nvJitLink", &found),
                format!("the LTO IR of CUDA {needed} in '{input}'"),
            )
            .with_note(cure),
            None => Problem::CompilerMissing("nvJitLink", input.into()).with_note(cure),
        })
    }

    /// The helper that is asked stays for the first job.
    fn load(&self, path: &Path, complaint: &mut String) -> Result<Option<Found>> {
        let mut start = || -> Result<_> {
            let started = Helper::start(path, &|| self.workers.check_cancelled())?;
            let helper =
                started.map_err(|said| complaint.extend(path.is_absolute().then(|| format!("\n{}", said.trim()))));
            Ok(helper.ok().map(|helper| {
                let found = Found { path: helper.library.clone(), release: Some(helper.release) };
                if let Some(state) = FileState::of(&found.path) {
                    self.helpers().keep(state, helper, 0);
                }
                found
            }))
        };
        if !path.is_absolute() {
            return start();
        }
        let release = self.release_of(path, || Ok(start()?.and_then(|found| found.release)))?;
        Ok(release.map(|_| Found { path: path.into(), release }))
    }
}
