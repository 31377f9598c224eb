//! The temporary directory of a host link.

use std::path::Path;
use std::{env, fs, io};

use tempfile::TempDir;

use crate::foundations::containment::signals::without_signals;
use crate::foundations::diagnostics::{Problem, Result, Stop};
use crate::foundations::sys;
pub use crate::foundations::sys::scratch::has_plain_name;

/// Makes a temporary directory. Its path is absolute and without symbolic links.
pub fn directory() -> Result<TempDir> {
    sys::scratch::directory().map_err(failure)
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    without_signals(|| fs::write(path, bytes)).map_err(failure)
}

pub fn failure(error: io::Error) -> Stop {
    Problem::WriteFailed(env::temp_dir().display().to_string(), error.to_string()).into()
}
