//! Reads an options file into arguments, and writes one.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;

use encoding_rs::{Encoding, UTF_8};

use super::{MAX_VALUES, ParseError, lossy};
use crate::foundations::sys;
use crate::foundations::sys::conventions::{BACKSLASH_ESCAPES, END_OF_TEXT, TRIMS_ARGUMENTS};

/// The limit on the bytes of all options files together, each counted as often as it is named.
pub const MAX_SIZE: u64 = 64 << 20;

/// Reads the arguments in an options file. `left` is how many more bytes may be read, and is lowered by the file's
/// size.
pub fn read_arguments(path: &[u8], left: &mut u64) -> Result<Vec<Vec<u8>>, ParseError> {
    let bad = |reason| ParseError::BadFile(lossy(path), reason);
    let mut bytes = Vec::new();
    File::open(sys::text::os_string(path.into()))
        // One byte more than is allowed shows that the file is too large.
        .and_then(|file| file.take(*left + 1).read_to_end(&mut bytes))
        .map_err(|_| ParseError::UnreadableFile(lossy(path)))?;
    *left = left.checked_sub(bytes.len() as u64).ok_or_else(|| bad("takes the options files past 64 MiB in all"))?;
    let text = decode(&bytes).ok_or_else(|| bad("is damaged UTF-16"))?;
    if text.contains(&0) {
        return Err(bad("holds NUL bytes: it is binary, or UTF-16 without a byte-order mark"));
    }
    let text = text.strip_suffix(END_OF_TEXT).unwrap_or(&text);
    split(&sys::text::from_native(text))
}

/// The text without its byte-order mark, and turned from UTF-16 into UTF-8. Without a mark, or after UTF-8's, the bytes
/// stay as they are: paths need not be UTF-8.
fn decode(bytes: &[u8]) -> Option<Cow<'_, [u8]>> {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    if encoding == UTF_8 {
        return Some(bytes[mark..].into());
    }
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..])?;
    Some(text.into_owned().into_bytes().into())
}

/// Splits the text of an options file into arguments, with nvlink's rules for quotes and backslashes.
fn split(text: &[u8]) -> Result<Vec<Vec<u8>>, ParseError> {
    let mut arguments = Vec::new();
    // The argument being read. It is `None` between arguments, so that `""` can give an empty one.
    let mut argument: Option<Vec<u8>> = None;
    let mut quoted = false;
    let mut bytes = text.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        if !quoted && matches!(byte, b' ' | b'\t' | b'\r' | b'\n') {
            arguments.extend(argument.take());
            if arguments.len() > MAX_VALUES {
                return Err(ParseError::TooManyValues);
            }
            continue;
        }
        let argument = argument.get_or_insert_default();
        match byte {
            b'"' => quoted = !quoted,
            b'\\' if !BACKSLASH_ESCAPES => {
                argument.push(byte);
                // Inside quotes nvlink.exe keeps it together with a quote after it, which then does not close.
                if quoted && *bytes.peek().ok_or(ParseError::Stray(""))? == b'"' {
                    argument.extend(bytes.next());
                }
            }
            // nvlink drops even an escaped quote; the escape only keeps it from opening or closing.
            b'\\' => {
                let escaped = bytes.next().ok_or(ParseError::Stray(""))?;
                if escaped != b'"' {
                    argument.push(escaped);
                }
            }
            _ => argument.push(byte),
        }
    }
    if quoted {
        return Err(ParseError::Stray("\""));
    }
    arguments.extend(argument);
    if TRIMS_ARGUMENTS {
        arguments = arguments.iter().map(|argument| argument.trim_ascii().to_vec()).collect();
        arguments.retain(|argument| !argument.is_empty());
    }
    Ok(arguments)
}

/// The text of an options file in which NVIDIA's tools find these arguments. Each stands in quotes on its own line.
/// An argument that itself holds a double quote is not read back as it was.
pub fn text_of(arguments: &[OsString]) -> Vec<u8> {
    let mut text = Vec::new();
    for argument in arguments.iter().map(|argument| argument.as_encoded_bytes()) {
        // Where a backslash cannot be escaped, one at the end must stand after the closing quote.
        let final_backslashes = argument.iter().rev().take_while(|&&byte| byte == b'\\').count();
        let trailing = if BACKSLASH_ESCAPES { 0 } else { final_backslashes };
        let (inside, after) = argument.split_at(argument.len() - trailing);
        text.push(b'"');
        for &byte in inside {
            if byte == b'"' || byte == b'\\' && BACKSLASH_ESCAPES {
                text.push(b'\\');
            }
            text.push(byte);
        }
        text.extend([b"\"", after, b"\n"].concat());
    }
    sys::text::for_nvidia(&text).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn written_arguments_are_read_back() {
        let arguments = ["-La b", "", r"c:\d e\", r"\\host\f.obj", "it's"];
        assert_eq!(split(&text_of(&arguments.map(OsString::from))).unwrap(), arguments.map(str::as_bytes));
    }
}
