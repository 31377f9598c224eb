//! Tells whether a command has written a file.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub struct Watched {
    pub path: PathBuf,
    before: Option<State>,
}

/// What changes when a regular file is written or replaced.
#[derive(Clone, Copy, PartialEq)]
struct State {
    inode: u64,
    size: u64,
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

fn state(path: &Path) -> Option<State> {
    let found = path.metadata().ok().filter(|found| found.is_file())?;
    Some(State {
        inode: found.ino(),
        size: found.len(),
        changed_seconds: found.ctime(),
        changed_nanoseconds: found.ctime_nsec(),
    })
}

impl Watched {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Watched { before: state(&path), path }
    }

    /// Whether it is a regular file, and has changed since [`Watched::new`].
    pub fn is_written(&self) -> bool {
        state(&self.path).is_some_and(|now| self.before != Some(now))
    }
}
