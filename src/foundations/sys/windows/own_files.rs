//! The files that this process has loaded.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::os::windows::ffi::OsStringExt;
use std::path::PathBuf;
use std::ptr::null_mut;

use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT, GetModuleFileNameW,
    GetModuleHandleExW,
};

use super::{checked, wide};

const LONGEST_PATH: usize = 32_768;

/// The path of the loaded program or library that has the name `key`, or holds that address.
///
/// # Safety
/// `key` is a name with a final NUL, or with `GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS` any address.
unsafe fn loaded(flags: u32, key: *const u16) -> Option<PathBuf> {
    let mut module = null_mut();
    let mut path = vec![0; LONGEST_PATH];
    // SAFETY: by the contract above, and the buffer has the stated length.
    let length = unsafe {
        checked(GetModuleHandleExW(flags | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT, key, &mut module)).ok()?;
        GetModuleFileNameW(module, path.as_mut_ptr(), LONGEST_PATH as u32) as usize
    };
    // A length of 0 is a failure.
    (length > 0).then(|| OsString::from_wide(&path[..length]).into())
}

/// The command or the library that holds this code.
pub fn ours() -> Option<PathBuf> {
    // SAFETY: the flag is that for an address.
    unsafe { loaded(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, ours as *const u16) }
}

/// Always `None`, since no file does the work of a dynamic loader here.
pub fn dynamic_loader() -> Option<PathBuf> {
    None
}

/// The nvJitLink that the caller has loaded itself, if it has one of these names.
pub fn nvjitlink(mut names: impl Iterator<Item = PathBuf>) -> Option<PathBuf> {
    // SAFETY: the name ends with a NUL, and lasts for the call.
    names.find_map(|name| unsafe { loaded(0, wide(name).as_ptr()) })
}

/// The path by which the command was started.
pub fn started_as() -> PathBuf {
    std::env::current_exe().unwrap_or_default()
}
