//! Which releases of a compiler can do a job, and how to get one.

use crate::foundations::sys::conventions::SHELL_QUOTE;
use crate::foundations::target::{Arch, FormatVersion, Release};

/// What a compiler must be able to do.
#[derive(Clone, Copy)]
pub struct Need {
    /// No earlier release reads the input.
    pub earliest: Release,
    /// One that is sure to read it. `None` if the input is newer than all that are known.
    sure: Option<Release>,
    pub target: Arch,
}

impl Need {
    /// What a ptxas needs for PTX of this version. A ptxas reads the PTX of its own release and of
    /// earlier ones.
    pub fn of_ptx(version: Option<FormatVersion>, target: Arch) -> Self {
        let reader = version.map_or(Some(Release::OLDEST), Release::first_to_read_ptx);
        Need { earliest: reader.unwrap_or(Release::NEWEST.next()), sure: reader, target }
    }

    /// What a ptxas needs for the PTX that an nvJitLink of this release writes.
    pub fn of_writer(release: Release, target: Arch) -> Self {
        Need { earliest: release, sure: Some(release), target }
    }

    /// What an nvJitLink needs for LTO IR of this version.
    pub fn of_ir(version: Option<FormatVersion>, target: Arch) -> Self {
        let writers = Vec::from_iter(version.into_iter().flat_map(Release::writers_of_ir));
        Need { earliest: writers.first().copied().unwrap_or(Release::OLDEST), sure: writers.last().copied(), target }
    }

    /// The need that is left after a compiler of this release has refused the input as too new.
    pub fn later_than(self, release: Release) -> Self {
        Need { earliest: release.next(), sure: self.sure.filter(|&sure| sure > release), ..self }
    }

    pub fn is_met_by(&self, release: Release) -> bool {
        release >= self.earliest && self.target.is_in(release)
    }

    /// Says for a message which CUDA wrote the input, as in "CUDA 12.8 in 'a.o'".
    pub fn writer(&self, file: &str) -> String {
        match self.sure {
            Some(sure) if sure == self.earliest => format!("CUDA {sure} in '{file}'"),
            Some(sure) => format!("CUDA {} to {sure} in '{file}'", self.earliest),
            None => format!("a later CUDA in '{file}'"),
        }
    }

    pub fn how_to_get_ptxas(&self) -> String {
        let install = self.pip_command("nvidia-cuda-nvcc");
        format!("{install}, or name a ptxas with --ptxas, NVLINK_RS_PTXAS or --cuda-home")
    }

    pub fn how_to_get_nvjitlink(&self) -> String {
        format!("{}, or name a toolkit that has nvJitLink with --cuda-home", self.pip_command("nvidia-nvjitlink"))
    }

    /// The command that installs a release of `package` that meets the need, or other advice if there is none.
    fn pip_command(&self, package: &str) -> String {
        // Take the release that is sure to read the input, moved to the nearest one that has the target.
        let release = self.target.nearest_release(self.sure.unwrap_or(Release::FUTURE));
        if release == Release::FUTURE {
            return format!("pip install --upgrade {package}");
        }
        if release < self.earliest {
            return format!("CUDA {release} is the last with {}; compile the input with it", self.target);
        }
        // The packages of CUDA 12 have names of their own.
        let suffix = if release.major() == 12 { "-cu12" } else { "" };
        format!("pip install {SHELL_QUOTE}{package}{suffix}=={release}.*{SHELL_QUOTE}")
    }
}
