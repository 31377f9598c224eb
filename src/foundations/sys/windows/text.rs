//! Names and text as bytes. Ours are UTF-8, and NVIDIA's programs use the system's ANSI code page.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::windows::io::AsRawHandle;
use std::ptr::{null, null_mut};

use windows_sys::Win32::Globalization::{CP_ACP, MultiByteToWideChar, WideCharToMultiByte};
use windows_sys::Win32::System::Console::{ENABLE_VIRTUAL_TERMINAL_PROCESSING, GetConsoleMode};

/// The bytes as a name. `None` if no name on this system has them.
pub fn os_str(bytes: &[u8]) -> Option<&OsStr> {
    str::from_utf8(bytes).ok().map(OsStr::new)
}

pub fn os_string(bytes: Vec<u8>) -> OsString {
    String::from_utf8_lossy(&bytes).into_owned().into()
}

fn length_of<T>(items: &[T]) -> i32 {
    items.len().try_into().unwrap_or(i32::MAX)
}

/// The text in the encoding in which NVIDIA's programs see their arguments. A letter that it lacks becomes another.
pub fn for_nvidia(text: &[u8]) -> Cow<'_, [u8]> {
    if text.is_ascii() {
        return text.into();
    }
    let units = Vec::from_iter(String::from_utf8_lossy(text).encode_utf16());
    // No code page needs more for a unit.
    let mut narrow = vec![0; 4 * units.len()];
    let (count, room) = (length_of(&units), length_of(&narrow));
    // SAFETY: both buffers have the stated lengths.
    let size =
        unsafe { WideCharToMultiByte(CP_ACP, 0, units.as_ptr(), count, narrow.as_mut_ptr(), room, null(), null_mut()) };
    narrow.truncate(size as usize);
    narrow.into()
}

/// Decodes text that is in the system's ANSI code page.
pub(super) fn from_code_page(text: &[u8]) -> String {
    let mut units = vec![0; text.len()];
    let length = length_of(text);
    // SAFETY: both buffers have the stated length.
    let count = unsafe { MultiByteToWideChar(CP_ACP, 0, text.as_ptr(), length, units.as_mut_ptr(), length) };
    String::from_utf16_lossy(&units[..count as usize])
}

/// What a program has written as text, in UTF-8 and with lines that end in LF. What is valid as UTF-8 is taken so.
pub fn from_native(text: &[u8]) -> Cow<'_, [u8]> {
    let text = str::from_utf8(text).map_or_else(|_| Cow::Owned(from_code_page(text)), Cow::Borrowed);
    text.replace("\r\n", "\n").into_bytes().into()
}

/// The text with this system's ends of lines.
pub fn with_native_lines(text: &[u8]) -> Cow<'_, [u8]> {
    Vec::from_iter(text.split(|&byte| byte == b'\n')).join(&b"\r\n"[..]).into()
}

/// Whether the command's messages go to a terminal that knows colours and can clear a line.
pub fn messages_take_escapes() -> bool {
    let mut mode = 0;
    // SAFETY: the function fails for a handle that is no console's, and otherwise writes to `mode`.
    let is_console = unsafe { GetConsoleMode(io::stdout().as_raw_handle(), &mut mode) } != 0;
    is_console && mode & ENABLE_VIRTUAL_TERMINAL_PROCESSING != 0
}
