//! Names and text as bytes. Here any bytes are a name, and nothing is converted.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// The bytes as a name. `None` if no name on this system has them.
pub fn os_str(bytes: &[u8]) -> Option<&OsStr> {
    Some(OsStr::from_bytes(bytes))
}

pub fn os_string(bytes: Vec<u8>) -> OsString {
    OsString::from_vec(bytes)
}

/// The text in the encoding in which NVIDIA's programs see their arguments.
pub fn for_nvidia(text: &[u8]) -> Cow<'_, [u8]> {
    text.into()
}

/// What a program has written as text, with lines that end in LF.
pub fn from_native(text: &[u8]) -> Cow<'_, [u8]> {
    text.into()
}

/// The text with this system's ends of lines.
pub fn with_native_lines(text: &[u8]) -> Cow<'_, [u8]> {
    text.into()
}

/// Whether the command's messages go to a terminal that knows colours and can clear a line.
pub fn messages_take_escapes() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}
