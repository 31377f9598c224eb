//! The options that a shadow gives to every link, and how its markers hold them.

use std::io;
use std::path::{Path, PathBuf};

use super::markers::{CACHE_MARKER, SLIM_MARKER, THIN_MARKER};
use super::shell::quoted;
use crate::foundations::sys::links::{read_marker, write_marker};

/// The settings of every link through a shadow.
#[derive(Default, Clone)]
pub struct Defaults {
    pub(crate) cache: Option<PathBuf>,
    pub(crate) thin_lto: bool,
    /// The options of `--slim`, if the host links are to be slim.
    pub(crate) slim: Vec<String>,
}

impl Defaults {
    /// Reads the markers of the shadow in `directory`.
    pub(super) fn read(directory: &Path) -> Self {
        let marker = |name| read_marker(&directory.join(name));
        Defaults {
            cache: marker(CACHE_MARKER),
            thin_lto: marker(THIN_MARKER).is_some(),
            slim: marker(SLIM_MARKER).map_or(Vec::new(), |text| slim_words(&text.to_string_lossy())),
        }
    }

    pub(super) fn write(&self, directory: &Path) -> io::Result<()> {
        if let Some(cache) = &self.cache {
            write_marker(cache, &directory.join(CACHE_MARKER))?;
        }
        if self.thin_lto {
            write_marker("on", &directory.join(THIN_MARKER))?;
        }
        if !self.slim.is_empty() {
            write_marker(self.slim.join(" "), &directory.join(SLIM_MARKER))?;
        }
        Ok(())
    }

    /// The options of `--slim`, each after a space.
    pub(super) fn slim_text(&self) -> String {
        self.slim.iter().map(|word| format!(" {word}")).collect()
    }

    /// The command that makes such a shadow again. Without `real`, the search finds the toolkit.
    pub(super) fn renewal(&self, directory: &Path, real: Option<&Path>) -> String {
        let option =
            |name, value: Option<&Path>| value.map(|path| format!(" {name} {}", quoted(path))).unwrap_or_default();
        let thin = if self.thin_lto { " --thin-lto" } else { "" };
        let slim = self.slim_text();
        let options = option("--cuda-home", real) + &option("--cache-dir", self.cache.as_deref()) + thin + &slim;
        format!("nvlink-rs --shadow-toolkit {}{options}", quoted(directory))
    }
}

/// The options in the marker of `--slim`. One that holds no options asks for plain `--slim`.
fn slim_words(marker: &str) -> Vec<String> {
    let options = if marker.starts_with("--") { marker } else { "--slim" };
    options.split(' ').map(String::from).collect()
}
