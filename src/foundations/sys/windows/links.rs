//! What a shadow toolkit is made of.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Makes a symbolic link, which only a privileged user can do.
pub fn symlink(target: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
    if target.as_ref().is_dir() {
        std::os::windows::fs::symlink_dir(target, link)
    } else {
        std::os::windows::fs::symlink_file(target, link)
    }
}

/// Makes a junction to a directory. Any user can, but not on every file system.
pub fn link_directory(target: &Path, link: &Path) -> io::Result<()> {
    // A junction starts as an empty directory, which a failure leaves behind.
    junction::create(target, link).inspect_err(|_| _ = fs::remove_dir(link))
}

/// Makes a marker, which holds one short text. Here it is a file.
pub fn write_marker(text: impl AsRef<OsStr>, marker: &Path) -> io::Result<()> {
    fs::write(marker, text.as_ref().as_encoded_bytes())
}

pub fn read_marker(marker: &Path) -> Option<PathBuf> {
    fs::read_to_string(marker).ok().map(PathBuf::from)
}

/// A path that leads to the directory which the marker names, if there is such a marker.
pub fn through_marker(marker: PathBuf) -> PathBuf {
    read_marker(&marker).unwrap_or(marker)
}

pub fn write_script(path: &Path, script: &[u8]) -> io::Result<()> {
    fs::write(path, script)
}
