//! Response files, as gcc and the linkers read them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::options::{ParseError, file::MAX_SIZE};

const MAX_FILES: usize = 1000;

/// The words, with those of each `@file` in its place, to any depth. One that cannot be read stays as it is. It fails
/// if the files are too many or too large.
pub fn expanded(words: &[OsString], directory: &Path) -> Result<Vec<OsString>> {
    // `pending` is a stack with the next word on top, so words go onto it in reverse.
    let (mut done, mut pending) = (Vec::new(), Vec::from_iter(words.iter().rev().cloned()));
    let (mut files, mut bytes) = (0, 0);
    while let Some(word) = pending.pop() {
        let path = word.as_bytes().strip_prefix(b"@").map(|name| directory.join(OsStr::from_bytes(name)));
        let Some(path) = path.filter(|path| path.is_file()) else {
            done.push(word);
            continue;
        };
        files += 1;
        bytes += path.metadata().map_or(0, |found| found.len());
        if files > MAX_FILES || bytes > MAX_SIZE {
            return Err(Problem::Options(ParseError::TooManyValues).with_note("or its response files name each other"));
        }
        match std::fs::read(path) {
            Ok(text) => pending.extend(split(&text).into_iter().rev()),
            Err(_) => done.push(word),
        }
    }
    Ok(done)
}

/// Splits a response file into words. Unlike in a shell, a backslash escapes inside either kind of quotes too, and `#`
/// is an ordinary character.
fn split(text: &[u8]) -> Vec<OsString> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        if quote.is_none() && byte.is_ascii_whitespace() {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match byte {
            b'\\' => word.extend(bytes.next()),
            _ if quote == Some(byte) => quote = None,
            b'\'' | b'"' if quote.is_none() => quote = Some(byte),
            _ => word.push(byte),
        }
    }
    words.into_iter().chain(word).map(OsString::from_vec).collect()
}

/// The text of a response file that holds these words.
pub fn response_file(words: &[OsString]) -> Vec<u8> {
    let mut text = Vec::new();
    for word in words {
        text.push(b'"');
        for &byte in word.as_bytes() {
            if b"\\'\"".contains(&byte) {
                text.push(b'\\');
            }
            text.push(byte);
        }
        text.extend(b"\"\n");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_those_that_gcc_sees() {
        let words = split(b"#a.o 'b c'\"d\"\r\n'\\$ORIGIN' e\\ f \"\"");
        assert_eq!(words, ["#a.o", "b cd", "$ORIGIN", "e f", ""]);
    }
}
