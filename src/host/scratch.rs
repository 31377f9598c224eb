//! The temporary directory of a host link.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use rustix::fs::{StatVfsMountFlags, statvfs};
use tempfile::TempDir;

use crate::containment::signals::without_signals;
use crate::diagnostics::{Problem, Result, Stop};

/// Where gcc, too, turns if `TMPDIR` is of no use.
const OTHER_PLACES: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// `LD_PRELOAD` and `COMPILER_PATH` cannot quote a name, and some linkers' outputs would.
pub fn has_plain_name(path: &Path) -> bool {
    !path.as_os_str().as_bytes().iter().any(|byte| byte.is_ascii_whitespace() || b":,$#\\".contains(byte))
}

fn allows_programs(path: &Path) -> bool {
    statvfs(path).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

/// Its path is absolute and without symbolic links.
pub fn directory() -> Result<TempDir> {
    let places = [env::temp_dir()].into_iter().chain(OTHER_PLACES.map(PathBuf::from));
    let mut places = Vec::from_iter(places.filter_map(|place| place.canonicalize().ok()));
    places.sort_by_cached_key(|place| (!has_plain_name(place), !allows_programs(place)));
    let mut first_error = None;
    for place in places {
        match tempfile::Builder::new().prefix("nvlink-rs-").tempdir_in(place) {
            Ok(directory) => return Ok(directory),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(failure(first_error.unwrap_or_else(|| io::ErrorKind::NotFound.into())))
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    without_signals(|| fs::write(path, bytes)).map_err(failure)
}

pub fn failure(error: io::Error) -> Stop {
    Problem::WriteFailed(env::temp_dir().display().to_string(), error.to_string()).into()
}
