//! Windows. Its functions are those of a C library, so each call is `unsafe`.

pub mod conventions;
pub mod files;
pub mod helper;
pub mod interruption;
pub mod links;
pub mod memory;
pub mod own_files;
mod owner;
pub mod places;
pub mod process;
pub mod scratch;
pub mod signals;
pub mod text;

use std::ffi::OsStr;
use std::io;
use std::os::windows::ffi::OsStrExt;

/// Turns the result of a function that gives zero when it fails into the system's last error.
fn checked(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The text in UTF-16, with a final NUL.
fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}
