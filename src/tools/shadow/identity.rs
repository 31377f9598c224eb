//! Tells whether the real toolkit is still the one that a shadow was made for. A build cache knows a compiler by the
//! shadow's script alone, so that script must never come to stand for another compiler.

use std::fs::File;
use std::path::Path;

use crate::foundations::sys::files::modified_second;

/// The files that decide what nvcc makes of a source. A cache follows the headers itself.
const COMPILER_FILES: [&str; 7] = [
    "bin/nvcc",
    "bin/nvcc.profile",
    "bin/cudafe++",
    "nvvm/bin/cicc",
    "bin/ptxas",
    "bin/fatbinary",
    "bin/crt/link.stub",
];

/// A hash of what `add` takes from each of the compiler's files, and of which of them exist.
fn digest(real: &Path, add: impl Fn(&mut blake3::Hasher, &Path) -> std::io::Result<()>) -> String {
    let mut hasher = blake3::Hasher::new();
    for name in COMPILER_FILES {
        let suffix = if name.contains('.') { "" } else { std::env::consts::EXE_SUFFIX };
        let is_there = add(&mut hasher, &real.join(format!("{name}{suffix}"))).is_ok();
        hasher.update(&[is_there.into()]);
    }
    hasher.finalize().to_hex()[..32].into()
}

/// A hash of the files' sizes and times. The times are in whole seconds, which is what a container's image keeps.
fn stamp(real: &Path) -> String {
    digest(real, |hasher, path| {
        let metadata = path.metadata()?;
        hasher.update(&metadata.len().to_le_bytes());
        hasher.update(&modified_second(&metadata).to_le_bytes());
        Ok(())
    })
}

/// A hash of the contents of the compiler's files.
pub fn of_contents(real: &Path) -> String {
    digest(real, |hasher, path| hasher.update_reader(File::open(path)?).map(drop))
}

/// The text that a shadow keeps: the files' stamp, and the hash of their `contents`.
pub fn record(real: &Path, contents: &str) -> String {
    format!("{}-{contents}", stamp(real))
}

/// Whether the toolkit is still the one of the `record`. The contents are read only if the sizes or the times have
/// changed.
pub fn holds(record: &str, real: &Path) -> bool {
    record.split_once('-').is_some_and(|(stamped, contents)| stamped == stamp(real) || contents == of_contents(real))
}
