//! A link runs more than once, but a pipe can be read only once. So what a linker would read from its standard input,
//! or from a shell's `<(…)`, is first saved in a file.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use memchr::memmem;
use tempfile::TempDir;

use crate::foundations::diagnostics::{Problem, Result};
use crate::tools::host_files::command::HostCommand;
use crate::tools::host_files::scratch;

const STANDARD_INPUT: &str = "/dev/stdin";
const DESCRIPTORS: [&str; 2] = ["/dev/fd/", "/proc/self/fd/"];

/// The command with files in place of its streams. They last as long as this.
pub struct Saved {
    pub command: HostCommand,
    _directory: TempDir,
}

/// Saves each stream that the command reads in a file. `None` if it reads none.
pub fn save(command: &HostCommand) -> Result<Option<Saved>> {
    if command.arguments.iter().all(|word| split(word).is_none()) {
        return Ok(None);
    }
    let (mut command, directory) = (command.clone(), scratch::directory()?);
    for (number, word) in command.arguments.iter_mut().enumerate() {
        let Some(StreamWord { option, stream }) = split(word) else { continue };
        let unreadable = |error| Problem::UnreadableInput(stream.display().to_string()).with_note(error);
        let file = directory.path().join(format!("stream-{number}"));
        scratch::write(&file, &fs::read(stream).map_err(unreadable)?)?;
        *word = OsString::from_iter([option, file.as_os_str()]);
    }
    Ok(Some(Saved { command, _directory: directory }))
}

/// A word that ends with the name of a stream to read.
struct StreamWord<'w> {
    /// What stands before that name.
    option: &'w OsStr,
    stream: &'w Path,
}

/// Splits a word before the name of its stream, if it ends with one. That is standard input, or a descriptor that is
/// open only for reading.
fn split(word: &OsStr) -> Option<StreamWord<'_>> {
    let mut starts = DESCRIPTORS.iter().chain([&STANDARD_INPUT]);
    let (before, name) =
        word.as_bytes().split_at(starts.find_map(|start| memmem::find(word.as_bytes(), start.as_bytes()))?);
    let name = Path::new(OsStr::from_bytes(name));
    // The link of a descriptor has the permissions with which it was opened.
    let is_read_only = fs::symlink_metadata(name).is_ok_and(|link| link.permissions().mode() & 0o200 == 0);
    // The name stands alone, or after `@`, `-T` or `--option=`.
    let is_whole_value = matches!(before, [] | [b'@'] | [b'-', _] | [b'-', .., b'=']);
    if is_whole_value && (name == Path::new(STANDARD_INPUT) || is_read_only) {
        return Some(StreamWord { option: OsStr::from_bytes(before), stream: name });
    }
    None
}
