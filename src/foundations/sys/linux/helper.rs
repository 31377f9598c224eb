//! Starts the program that runs nvJitLink, and talks to it through a socket.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};

use super::process::Child;
use super::signals::without_signals;

const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/helper"));
const NAME: &str = "nvlink-rs-helper";
const DIRECTORY: &str = "NVLINK_RS_HELPER_DIR";
const BUSY_TRIES: usize = 100;
const BETWEEN_TRIES: Duration = Duration::from_millis(10);
pub const WAY_OUT: &str = "it is run from memory, through /proc; where the system forbids that, set \
    NVLINK_RS_HELPER_DIR to a directory in which this user can write a program and run it";

pub struct HelperProcess {
    pub child: Child,
    socket: UnixStream,
}

impl HelperProcess {
    /// Starts the helper for `library`. What it prints goes to `printed`, and a read waits for at most `timeout`.
    pub fn start(library: &Path, printed: &File, timeout: Duration) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(timeout))?;
        let child = with_program(|path| {
            let mut command = Command::new(path);
            command.arg(library).arg(std::process::id().to_string()).stdin(OwnedFd::from(theirs.try_clone()?));
            Child::spawn(command.stdout(printed.try_clone()?).stderr(printed.try_clone()?))
        })?;
        Ok(HelperProcess { child, socket })
    }

    pub fn writer(&self) -> impl Write {
        &self.socket
    }

    /// Reads some of its answer, and gives the count of bytes, which is 0 at the end. `None` if nothing came in time.
    pub fn read(&mut self, buffer: &mut [u8]) -> Option<usize> {
        match self.socket.read(buffer) {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => None,
            result => Some(result.unwrap_or(0)),
        }
    }
}

/// Gives `start` a path from which the program can be executed, and which is good only while `start` runs.
fn with_program<T>(start: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    match std::env::var_os(DIRECTORY).filter(|directory| !directory.is_empty()) {
        Some(directory) => with_program_in(directory.as_ref(), start),
        None => with_program_in_memory(start),
    }
}

/// Writes the program to a file in memory, and gives `start` that file's path in `/proc`.
fn with_program_in_memory<T>(start: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    // Kernels before 6.3 do not know the flag, and later ones may require it.
    let create = |flags| memfd_create(NAME, MemfdFlags::CLOEXEC | flags);
    let mut file = File::from(create(MemfdFlags::EXEC).or_else(|_| create(MemfdFlags::empty()))?);
    without_signals(|| file.write_all(PROGRAM))?;
    // The new process's standard streams replace the lowest descriptors before it looks at this one.
    let file = rustix::io::fcntl_dupfd_cloexec(file, 3)?;
    start(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref())
}

/// Writes the program to a temporary file in `directory`, and calls `start` with its path. While that fails because the
/// file is busy, it tries again, up to [`BUSY_TRIES`] times.
fn with_program_in<T>(directory: &Path, start: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    let mut file =
        tempfile::Builder::new().prefix(NAME).permissions(Permissions::from_mode(0o700)).tempfile_in(directory)?;
    without_signals(|| file.write_all(PROGRAM))?;
    let path = file.into_temp_path();
    for _ in 0..BUSY_TRIES {
        match start(&path) {
            // A process that another thread was starting has the file open for writing, for a moment.
            Err(error) if error.kind() == ErrorKind::ExecutableFileBusy => std::thread::sleep(BETWEEN_TRIES),
            result => return result,
        }
    }
    start(&path)
}
