//! Gives the helper's program a path from which it can be executed.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::containment::process::LOOK_UP_EVERY;
use crate::containment::signals::without_signals;

const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/helper"));
const NAME: &str = "nvlink-rs-helper";
const DIRECTORY: &str = "NVLINK_RS_HELPER_DIR";
const BUSY_TRIES: usize = 100;
pub const WAY_OUT: &str = "it is run from memory, through /proc; where the system forbids that, set NVLINK_RS_HELPER_DIR \
    to a directory in which this user can write a program and run it";

/// The path is good only while `start` runs.
pub fn run<T>(start: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    let Some(directory) = std::env::var_os(DIRECTORY).filter(|directory| !directory.is_empty()) else {
        // Kernels before 6.3 do not know the flag, and later ones may require it.
        let create = |flags| memfd_create(NAME, MemfdFlags::CLOEXEC | flags);
        let mut file = File::from(create(MemfdFlags::EXEC).or_else(|_| create(MemfdFlags::empty()))?);
        without_signals(|| file.write_all(PROGRAM))?;
        // The new process's standard streams replace the lowest descriptors before it looks at this one.
        let file = rustix::io::fcntl_dupfd_cloexec(file, 3)?;
        return start(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref());
    };
    let mut file =
        tempfile::Builder::new().prefix(NAME).permissions(Permissions::from_mode(0o700)).tempfile_in(directory)?;
    without_signals(|| file.write_all(PROGRAM))?;
    let (path, mut tries) = (file.into_temp_path(), 0..BUSY_TRIES);
    loop {
        match start(&path) {
            // A process that another thread was starting has the file open for writing, for a moment.
            Err(error) if error.kind() == ErrorKind::ExecutableFileBusy && tries.next().is_some() => {
                std::thread::sleep(LOOK_UP_EVERY)
            }
            result => return result,
        }
    }
}
