//! The record by which a device link remembers the images that it was made from.
//!
//! It is a section of the host object that is not loaded, with a line `ID CODE=DIGEST` for each image. The digest is
//! XXH3-128 of the image as its fatbin stores it. Readers pass over words that they do not know.

use std::fmt;

use super::fatbin::{Code, Entry};

pub const SECTION: &str = ".nvlink_rs.linked";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageDigest {
    pub code: Code,
    pub hash: u128,
}

impl ImageDigest {
    pub fn of(entry: &Entry) -> Self {
        ImageDigest { code: entry.code, hash: xxhash_rust::xxh3::xxh3_128(entry.opaque().bytes) }
    }

    /// Reads a word of the form `CODE=DIGEST`.
    pub fn parse(word: &str) -> Option<Self> {
        let (code, hash) = word.split_once('=')?;
        Some(ImageDigest { code: Code::parse(code)?, hash: u128::from_str_radix(hash, 16).ok()? })
    }
}

impl fmt::Display for ImageDigest {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}={:032x}", self.code, self.hash)
    }
}

/// Splits each line of this record, or of that of `--slim`, into its id and the words after that.
pub fn lines(record: &[u8]) -> impl Iterator<Item = (&[u8], std::str::Split<'_, char>)> {
    let lines = str::from_utf8(record).unwrap_or_default().lines().filter_map(|line| line.split_once(' '));
    lines.map(|(id, words)| (id.as_bytes(), words.split(' ')))
}
