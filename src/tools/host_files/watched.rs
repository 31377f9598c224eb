//! Tells whether a command has written a file.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub struct Watched {
    pub path: PathBuf,
    before: Option<[i64; 4]>,
}

fn state(path: &Path) -> Option<[i64; 4]> {
    let found = path.metadata().ok().filter(|found| found.is_file())?;
    Some([found.ino() as i64, found.len() as i64, found.ctime(), found.ctime_nsec()])
}

impl Watched {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Watched { before: state(&path), path }
    }

    /// Only a regular file counts.
    pub fn is_written(&self) -> bool {
        state(&self.path).is_some_and(|now| self.before != Some(now))
    }
}
