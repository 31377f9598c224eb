//! Knowing, reading and replacing files.
#![allow(unsafe_code)]

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::os::windows::io::AsRawHandle;
use std::path::{Component, Path, PathBuf, Prefix};
use std::time::UNIX_EPOCH;

use tempfile::NamedTempFile;
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_ALLOCATION_INFO, FILE_BASIC_INFO, FILE_FLAG_BACKUP_SEMANTICS,
    FILE_FLAG_OPEN_REPARSE_POINT, FILE_GENERIC_READ, FILE_ID_INFO, FILE_WRITE_ATTRIBUTES, FileAllocationInfo,
    FileBasicInfo, FileIdInfo, GetFileInformationByHandle, GetFileInformationByHandleEx, LOCKFILE_EXCLUSIVE_LOCK,
    LockFileEx, SetFileInformationByHandle,
};
use windows_sys::Win32::System::IO::OVERLAPPED;

use super::{checked, owner};

/// A file's volume, and its number there. On ReFS 64 bits do not tell files apart.
pub type FileId = (u64, u128);

/// Opens a file only to ask about it, which disturbs no other process and works for a directory too.
fn open_for_asking(path: &Path) -> io::Result<File> {
    File::options().access_mode(0).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)
}

fn information(file: &File) -> io::Result<BY_HANDLE_FILE_INFORMATION> {
    let mut found = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the handle is open, and the function fills the record.
    checked(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut found) })?;
    Ok(found)
}

/// The id of an open file, with its 128-bit number where the file system has one.
fn id(file: &File) -> io::Result<FileId> {
    let mut long = FILE_ID_INFO::default();
    let size = size_of_val(&long) as u32;
    // SAFETY: the handle is open, and the record is that of this class.
    if unsafe { GetFileInformationByHandleEx(file.as_raw_handle(), FileIdInfo, (&raw mut long).cast(), size) } != 0 {
        return Ok((long.VolumeSerialNumber, u128::from_le_bytes(long.FileId.Identifier)));
    }
    // FAT and some network drives have only the short number.
    let short = information(file)?;
    Ok((short.dwVolumeSerialNumber.into(), u128::from(short.nFileIndexHigh) << 32 | u128::from(short.nFileIndexLow)))
}

pub fn id_of(file: &File, _metadata: &Metadata) -> io::Result<FileId> {
    id(file)
}

/// The id of the file or the directory at `path`.
pub fn id_at(path: &Path) -> io::Result<FileId> {
    if names_device(path) {
        return Err(ErrorKind::InvalidInput.into());
    }
    id(&open_for_asking(path)?)
}

/// Bytes that change whenever the file does.
pub fn state_of(path: &Path) -> Option<Vec<u8>> {
    let file = open_for_asking(path).ok()?;
    let mut times = FILE_BASIC_INFO::default();
    let size = size_of_val(&times) as u32;
    // SAFETY: the handle is open, and the record is that of this class.
    let asked =
        unsafe { GetFileInformationByHandleEx(file.as_raw_handle(), FileBasicInfo, (&raw mut times).cast(), size) };
    checked(asked).ok()?;
    let (volume, number) = id(&file).ok()?;
    let words = [volume, file.metadata().ok()?.len(), times.LastWriteTime as u64, times.ChangeTime as u64];
    Some([words.map(u64::to_le_bytes).as_flattened(), &number.to_le_bytes()].concat())
}

pub fn modified_second(metadata: &Metadata) -> i64 {
    let age = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    age.map_or(0, |age| age.as_secs() as i64)
}

/// Whether the file has further names.
pub fn has_hard_links(path: &Path, _metadata: &Metadata) -> bool {
    open_for_asking(path).and_then(|file| information(&file)).is_ok_and(|found| found.nNumberOfLinks > 1)
}

/// A key that is equal for two names that mean one file in a directory.
pub fn name_key(name: &OsStr) -> OsString {
    name.to_string_lossy().trim_end_matches(['.', ' ']).to_lowercase().into()
}

/// The path made absolute and without links, in a form that other programs take.
pub fn canonical(path: &Path) -> io::Result<PathBuf> {
    dunce::canonicalize(path)
}

/// Whether the name alone shows that this is a device or a pipe, as `NUL` and `\\.\pipe\name` do.
pub fn names_device(path: &Path) -> bool {
    let Ok(absolute) = std::path::absolute(path) else { return false };
    let Some(Component::Prefix(prefix)) = absolute.components().next() else { return false };
    // `\\.\C:\name` is an ordinary file.
    matches!(prefix.kind(), Prefix::DeviceNS(device) if !device.as_encoded_bytes().ends_with(b":"))
}

/// Whether the links in `directory` stand for open files, and not for their paths.
pub fn holds_descriptors(_directory: &Path) -> bool {
    false
}

/// Opens a file for reading. Nothing makes it wait here.
pub fn open_without_waiting(path: &Path) -> io::Result<File> {
    File::open(path)
}

/// Opens a file for reading and for setting its time. `None` if it is a link, or if another user has made it.
pub fn open_own(path: &Path) -> Option<File> {
    let mut options = File::options();
    options.access_mode(FILE_GENERIC_READ | FILE_WRITE_ATTRIBUTES).custom_flags(FILE_FLAG_OPEN_REPARSE_POINT);
    options.open(path).ok().filter(|file| owner::is_ours(file).unwrap_or(false))
}

/// Makes a directory with the access list of its parent, which is private in a user's profile.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    std::fs::create_dir_all(path)
}

/// Makes a temporary file that has the permissions of an ordinary new file.
pub fn temporary_in(directory: &Path, prefix: &str) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix(prefix).tempfile_in(directory)
}

/// Does nothing: the file that replaces another has the access list of their directory, as the other mostly had.
pub fn make_like(_file: &File, _existing: &Metadata) -> io::Result<()> {
    Ok(())
}

/// Takes room on the disk ahead of writing, where the file system can.
pub fn reserve(file: &File, start: u64, size: u64) -> io::Result<()> {
    // Less room than the file has would cut it short.
    let room = FILE_ALLOCATION_INFO { AllocationSize: (start + size).max(file.metadata()?.len()) as i64 };
    let length = size_of_val(&room) as u32;
    // SAFETY: the handle is open, and the record is that of this class.
    checked(unsafe {
        SetFileInformationByHandle(file.as_raw_handle(), FileAllocationInfo, (&raw const room).cast(), length)
    })
}

/// Writes `bytes` at `offset`. Several threads may do so at once.
pub fn write_all_at(file: &File, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
    while !bytes.is_empty() {
        let count = file.seek_write(bytes, offset)?;
        if count == 0 {
            return Err(ErrorKind::WriteZero.into());
        }
        bytes = &bytes[count..];
        offset += count as u64;
    }
    Ok(())
}

/// Locks the file, and waits for that if another process has it locked. The lock ends when it is closed.
pub fn lock(file: &File) -> io::Result<()> {
    let mut start = OVERLAPPED::default();
    // SAFETY: the handle is open and synchronous, so the record is not used after the call.
    checked(unsafe { LockFileEx(file.as_raw_handle(), LOCKFILE_EXCLUSIVE_LOCK, 0, u32::MAX, u32::MAX, &mut start) })
}
