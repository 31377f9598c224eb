//! The directory in which compiler drivers find us under the names of their linkers.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use tempfile::TempDir;

use crate::foundations::diagnostics::Result;
use crate::tools::host_files::scratch;
use crate::tools::host_files::stand_in_names::DIRECTORY_PREFIX;

/// gcc runs collect2, which then finds the linker in any way that gcc was configured for. A gcc that was moved from
/// its prefix prefers its own collect2, but that looks everywhere for `real-ld` before it looks for `ld`.
pub const COLLECT2: &str = "collect2";
pub const REAL_LD: &str = "real-ld";
const NAMES: [&str; 7] = ["ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold", COLLECT2, REAL_LD];

pub struct StandIns {
    pub directory: PathBuf,
    _scratch: Option<TempDir>,
}

impl StandIns {
    /// Makes or finds the stand-ins for this command. They last, and their path is the same in each run: ccache hashes
    /// `COMPILER_PATH`, and a configure script may keep the linker's path.
    pub fn of_this_program() -> Result<Self> {
        let program = env::current_exe().map_err(scratch::failure)?;
        let hash = xxhash_rust::xxh3::xxh3_64(program.as_os_str().as_bytes());
        for home in lasting_places().into_iter().filter(|home| home.is_absolute() && scratch::has_plain_name(home)) {
            let directory = home.join(format!("{DIRECTORY_PREFIX}{hash:016x}"));
            if make_private(&home).and_then(|()| fill(&directory, &program)).is_ok() {
                return Ok(StandIns { directory, _scratch: None });
            }
        }
        StandIns::for_one_run(&program)
    }

    /// Makes stand-ins for `program` in a temporary directory.
    pub fn for_one_run(program: &Path) -> Result<Self> {
        let scratch = scratch::directory()?;
        let directory = scratch.path().join(format!("{DIRECTORY_PREFIX}once"));
        fill(&directory, program).map_err(scratch::failure)?;
        Ok(StandIns { directory, _scratch: Some(scratch) })
    }

    /// The stand-in with the same name as this linker, since clang tells lld from other linkers by its name.
    pub fn named_like(&self, linker: &Path) -> PathBuf {
        self.directory.join(NAMES.into_iter().find(|name| linker.ends_with(name)).unwrap_or(NAMES[0]))
    }
}

/// The directories in which stand-ins may be kept, the best first.
fn lasting_places() -> Vec<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let of_user = Path::new("/tmp").join(format!("nvlink-rs-of-{}", rustix::process::geteuid().as_raw()));
    cache.map(|cache| cache.join("nvlink-rs")).into_iter().chain([of_user]).collect()
}

/// Makes the directory, and fails unless the user owns it. Whoever owns the directory decides what the user's builds
/// run.
fn make_private(home: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(home)?;
    let owners = [home.symlink_metadata()?.uid(), home.metadata()?.uid()];
    if owners != [rustix::process::geteuid().as_raw(); 2] {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(())
}

/// Makes a symbolic link to `program` under each name. Other processes may be doing the same.
fn fill(directory: &Path, program: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o755).create(directory)?;
    for link in NAMES.map(|name| directory.join(name)) {
        let made = symlink(program, &link);
        // It is no failure if the right link is there already.
        if made.is_err() && link.read_link().ok().is_none_or(|target| target != program) {
            return made;
        }
    }
    Ok(())
}
