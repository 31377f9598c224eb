//! What a shadow toolkit tells the programs that are run through it. Each setting is the text of a marker.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::defaults::Defaults;
use super::markers::{IDENTITY_MARKER, RELEASE_MARKER};
use super::{identity, tree};
use crate::foundations::sys::links::read_marker;
use crate::foundations::sys::{conventions, files, own_files};
use crate::foundations::target::Release;
use crate::foundations::toolkit::{self, SHADOW_MARKER};

/// The shadow toolkit through which the command was called. The default is none.
#[derive(Default, Clone)]
pub struct Shadow {
    directory: PathBuf,
    pub(crate) real: Option<PathBuf>,
    pub(crate) release: Option<Release>,
    pub(crate) defaults: Defaults,
    /// The link is a part of what the shadow's nvcc does in place of the real one.
    pub(crate) stands_in_for_nvcc: bool,
}

impl Shadow {
    /// The shadow in whose `bin` the program lies, or the default if there is none.
    pub(crate) fn of_program(program: &Path) -> Self {
        let directory = program.with_file_name("..");
        let Some(real) = read_marker(&directory.join(SHADOW_MARKER)) else { return Shadow::default() };
        Shadow {
            real: Some(real),
            release: read_marker(&directory.join(RELEASE_MARKER)).and_then(|text| Release::parse(text.to_str()?)),
            defaults: Defaults::read(&directory),
            stands_in_for_nvcc: false,
            directory,
        }
    }

    pub(crate) fn of_this_process() -> Self {
        Shadow::of_program(&own_files::started_as())
    }

    /// The shadow that the stand-in `script` belongs to.
    pub fn of_script(script: &Path) -> Self {
        Shadow { stands_in_for_nvcc: true, ..Shadow::of_program(script) }
    }

    /// The real toolkit's program of this name.
    pub fn real_program(&self, name: &OsStr) -> PathBuf {
        self.directory.join(SHADOW_MARKER).join("bin").join(name)
    }

    /// Its nvlink, if there is a shadow.
    pub(crate) fn linker(&self) -> Option<PathBuf> {
        match self.real {
            Some(_) => Some(self.directory.canonicalize().ok()?.join("bin/nvlink")),
            None => None,
        }
    }

    /// The options for the host links of its nvcc. There are none unless those are to be slim.
    pub fn slim_options(&self) -> &[String] {
        &self.defaults.slim
    }

    /// The directory of the program by which CMake is to link, if the links are to be slim.
    pub fn launchers(&self) -> Option<PathBuf> {
        self.directory.join(tree::LAUNCHERS).canonicalize().ok()
    }

    /// The option with which each link of a CMake project runs under this shadow's `--host-link`.
    pub fn cmake_option(&self) -> String {
        tree::cmake_option(&self.directory.canonicalize().unwrap_or_else(|_| self.directory.clone()))
    }

    /// A header that names the real nvcc as a source file, and is otherwise empty.
    pub fn header_for_ccache(&self) -> Option<PathBuf> {
        self.directory.join(tree::CCACHE_HEADER).canonicalize().ok()
    }

    /// Whether we know what its nvcc does in a device link.
    pub fn has_known_release(&self) -> bool {
        self.release.is_some_and(|release| !release.is_unknown())
    }

    /// Checks that the real toolkit is unchanged, and links any library that pip has added to it. The error says what
    /// has happened to the toolkit, and how to renew the shadow.
    pub fn check(&self) -> Result<(), String> {
        let Some(real) = &self.real else { return Ok(()) };
        let record = read_marker(&self.directory.join(IDENTITY_MARKER));
        let is_there = toolkit::program_in(real, "nvcc").exists();
        if is_there && record.is_none_or(|record| identity::holds(&record.to_string_lossy(), real)) {
            if conventions::SHADOW_IS_LINKED {
                tree::add_new_libraries(&self.directory, real);
            }
            return Ok(());
        }
        let directory = files::canonical(&self.directory).unwrap_or_else(|_| self.directory.clone());
        let still_real = if is_there { Some(real.as_path()) } else { None };
        Err(format!(
            "The toolkit in '{}' has {} since the shadow '{}' was made. Renew the shadow with: {}",
            real.display(),
            if is_there { "changed" } else { "been moved or removed" },
            directory.display(),
            self.defaults.renewal(&directory, still_real)
        ))
    }
}
