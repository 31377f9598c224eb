//! Temporary files and directories.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{MemfdFlags, StatVfsMountFlags, memfd_create, statvfs};
use tempfile::TempDir;

use super::signals::{check_file_size, without_signals};

/// Where gcc, too, turns if `TMPDIR` is of no use.
const OTHER_PLACES: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// A file that needs no directory, and of which nothing is left however the link ends.
pub fn file(contents: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("nvlink-rs", MemfdFlags::CLOEXEC)?);
    without_signals(|| file.write_all(contents))?;
    file.rewind().map(|()| file)
}

/// Reads a file from its start. This fails if the file has reached the process's limit on sizes (`ulimit -f`), since it
/// may then have been cut short.
pub fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    // A file that has reached the limit may have been cut short.
    check_file_size(file.metadata()?.len() + 1)?;
    file.rewind()?;
    file.read_to_end(&mut bytes).map(|_| bytes)
}

/// Whether the path needs no quoting. `LD_PRELOAD` and `COMPILER_PATH` cannot quote a name, and some linkers' outputs
/// would.
pub fn has_plain_name(path: &Path) -> bool {
    !path.as_os_str().as_bytes().iter().any(|byte| byte.is_ascii_whitespace() || b":,$#\\".contains(byte))
}

fn allows_programs(path: &Path) -> bool {
    statvfs(path).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

/// Makes a temporary directory. Its path is absolute, and if possible one that any program can take.
pub fn directory() -> io::Result<TempDir> {
    let places = [std::env::temp_dir()].into_iter().chain(OTHER_PLACES.map(PathBuf::from));
    let mut places = Vec::from_iter(places.filter_map(|place| place.canonicalize().ok()));
    // Places with plain names come first, and among equals those that allow programs to run.
    places.sort_by_cached_key(|place| (!has_plain_name(place), !allows_programs(place)));
    let mut first_error = None;
    for place in places {
        match tempfile::Builder::new().prefix("nvlink-rs-").tempdir_in(place) {
            Ok(directory) => return Ok(directory),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| io::ErrorKind::NotFound.into()))
}

/// The input and the output of a program that wants paths for them. Here they are its standard streams.
pub struct ToolFiles {
    input: File,
    output: File,
}

impl ToolFiles {
    pub fn new(input: &[u8]) -> io::Result<Self> {
        Ok(ToolFiles { input: file(input)?, output: file(&[])? })
    }

    pub fn input_path(&self) -> PathBuf {
        "/proc/self/fd/0".into()
    }

    pub fn output_path(&self) -> PathBuf {
        "/proc/self/fd/1".into()
    }

    /// Sets the program's standard streams so that the paths hold, and its standard error goes to `messages`.
    pub fn connect(&self, command: &mut Command, messages: io::PipeWriter) -> io::Result<()> {
        command.stdin(self.input.try_clone()?).stdout(self.output.try_clone()?).stderr(messages);
        Ok(())
    }

    pub fn into_output(self) -> io::Result<Vec<u8>> {
        contents(self.output)
    }
}
