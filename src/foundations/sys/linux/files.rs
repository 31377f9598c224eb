//! Knowing, reading and replacing files.

use std::ffi::{OsStr, OsString};
use std::fs::{DirBuilder, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, FlockOperation, PROC_SUPER_MAGIC, fallocate, flock, statfs};
use tempfile::NamedTempFile;

const PRIVATE_FOLDER: u32 = 0o700;
const WRITABLE_BY_OTHERS: u32 = 0o022;

/// A file's device and inode.
pub type FileId = (u64, u64);

pub fn id_of(_file: &File, metadata: &Metadata) -> io::Result<FileId> {
    Ok((metadata.dev(), metadata.ino()))
}

/// The id of the file or the directory at `path`.
pub fn id_at(path: &Path) -> io::Result<FileId> {
    path.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Bytes that change whenever the file does.
pub fn state_of(path: &Path) -> Option<Vec<u8>> {
    let stat = path.metadata().ok()?;
    let times = [stat.mtime(), stat.mtime_nsec(), stat.ctime(), stat.ctime_nsec()].map(i64::to_le_bytes);
    Some([[stat.dev(), stat.ino(), stat.len()].map(u64::to_le_bytes).as_flattened(), times.as_flattened()].concat())
}

pub fn modified_second(metadata: &Metadata) -> i64 {
    metadata.mtime()
}

/// Whether the file has further names.
pub fn has_hard_links(_path: &Path, metadata: &Metadata) -> bool {
    metadata.nlink() > 1
}

/// A key that is equal for two names that mean one file in a directory.
pub fn name_key(name: &OsStr) -> OsString {
    name.into()
}

/// The path made absolute and without links, in a form that other programs take.
pub fn canonical(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize()
}

/// Whether the name alone shows that this is a device or a pipe.
pub fn names_device(_path: &Path) -> bool {
    false
}

/// Whether the links in `directory` stand for open files, and not for their paths.
pub fn holds_descriptors(directory: &Path) -> bool {
    statfs(directory).is_ok_and(|found| found.f_type == PROC_SUPER_MAGIC)
}

/// Opens a file for reading, and does not wait for a writer if it is a named pipe.
pub fn open_without_waiting(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

/// Opens a file for reading and for setting its time. `None` if it is a link, or if another user could have written it.
pub fn open_own(path: &Path) -> Option<File> {
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()?;
    let metadata = file.metadata().ok()?;
    let is_own = metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & WRITABLE_BY_OTHERS == 0;
    if is_own { Some(file) } else { None }
}

pub fn create_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(PRIVATE_FOLDER).create(path)
}

/// Makes a temporary file that has the permissions of an ordinary new file.
pub fn temporary_in(directory: &Path, prefix: &str) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix(prefix).permissions(Permissions::from_mode(0o666)).tempfile_in(directory)
}

/// Gives `file` the owner and the permissions of the one that it is to replace.
pub fn make_like(file: &File, existing: &Metadata) -> io::Result<()> {
    std::os::unix::fs::fchown(file, Some(existing.uid()), Some(existing.gid()))?;
    file.set_permissions(existing.permissions())
}

/// Takes room on the disk ahead of writing, where the file system can.
pub fn reserve(file: &File, start: u64, size: u64) -> io::Result<()> {
    Ok(fallocate(file, FallocateFlags::empty(), start, size)?)
}

/// Writes `bytes` at `offset`. Several threads may do so at once.
pub fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

/// Locks the file, and waits for that if another process has it locked. The lock ends when it is closed.
pub fn lock(file: &File) -> io::Result<()> {
    Ok(flock(file, FlockOperation::LockExclusive)?)
}
