//! Reads an options file into arguments.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use encoding_rs::{Encoding, UTF_8};

use super::{MAX_VALUES, ParseError, lossy};

/// Of all options files together, each counted as often as it is named.
pub const MAX_SIZE: u64 = 64 << 20;

/// `left` is how many more bytes may be read.
pub fn read_arguments(path: &[u8], left: &mut u64) -> Result<Vec<Vec<u8>>, ParseError> {
    let bad = |reason| ParseError::BadFile(lossy(path), reason);
    let mut bytes = Vec::new();
    File::open(OsStr::from_bytes(path))
        .and_then(|file| file.take(*left + 1).read_to_end(&mut bytes))
        .map_err(|_| ParseError::UnreadableFile(lossy(path)))?;
    *left = left.checked_sub(bytes.len() as u64).ok_or_else(|| bad("takes the options files past 64 MiB in all"))?;
    let text = decode(&bytes).ok_or_else(|| bad("is damaged UTF-16"))?;
    if text.contains(&0) {
        return Err(bad("holds NUL bytes: it is binary, or UTF-16 without a byte-order mark"));
    }
    split(&text)
}

/// Acts on a byte-order mark. Without one, or after UTF-8's, the bytes stay as they are: paths need not be UTF-8.
fn decode(bytes: &[u8]) -> Option<Cow<'_, [u8]>> {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    if encoding == UTF_8 {
        return Some(bytes[mark..].into());
    }
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..])?;
    Some(text.into_owned().into_bytes().into())
}

fn split(text: &[u8]) -> Result<Vec<Vec<u8>>, ParseError> {
    let mut arguments = Vec::new();
    let mut argument: Option<Vec<u8>> = None;
    let mut quoted = false;
    let mut bytes = text.iter().copied();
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
            // nvlink drops even an escaped quote; the escape only keeps it from opening or closing.
            b'\\' => argument.extend(Some(bytes.next().ok_or(ParseError::Stray(""))?).filter(|&next| next != b'"')),
            _ => argument.push(byte),
        }
    }
    if quoted {
        return Err(ParseError::Stray("\""));
    }
    arguments.extend(argument);
    Ok(arguments)
}
