//! Writes the files that nvlink reads, and those that are kept for a bug report.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::foundations::diagnostics::{Problem, Result, Stop};

pub fn failure(error: io::Error) -> Stop {
    Problem::WriteFailed(std::env::temp_dir().display().to_string(), error.to_string()).into()
}

/// Writes a file below `directory`, makes the directories for it, and gives its path.
pub fn save(directory: &Path, name: impl AsRef<Path>, contents: &[u8]) -> Result<PathBuf> {
    let path = directory.join(name);
    fs::create_dir_all(path.with_file_name("")).map_err(failure)?;
    fs::write(&path, contents).map_err(failure)?;
    Ok(path)
}
