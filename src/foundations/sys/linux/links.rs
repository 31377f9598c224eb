//! What a shadow toolkit is made of.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub use std::os::unix::fs::symlink;

/// Makes a link to a directory, in a way that any user can.
pub fn link_directory(target: &Path, link: &Path) -> io::Result<()> {
    symlink(target, link)
}

/// Makes a marker, which holds one short text. Here it is a symbolic link.
pub fn write_marker(text: impl AsRef<OsStr>, marker: &Path) -> io::Result<()> {
    symlink(text.as_ref(), marker)
}

pub fn read_marker(marker: &Path) -> Option<PathBuf> {
    marker.read_link().ok()
}

/// A path that leads to the directory which the marker names, if there is such a marker.
pub fn through_marker(marker: PathBuf) -> PathBuf {
    marker
}

/// Makes a new file that can be executed.
pub fn write_script(path: &Path, script: &[u8]) -> io::Result<()> {
    File::options().write(true).create_new(true).mode(0o777).open(path)?.write_all(script)
}
