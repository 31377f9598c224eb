//! Temporary files and directories.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::windows::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;
use windows_sys::Win32::Storage::FileSystem::GetShortPathNameW;

use super::{text, wide};

/// A virus scanner, or a process that is just ending, may keep a file open for a moment.
const REMOVAL_TRIES: usize = 20;
const BETWEEN_TRIES: Duration = Duration::from_millis(10);

/// Words an error as a failure to make a file in the temporary directory.
fn in_temporary_directory(error: io::Error) -> io::Error {
    let place = std::env::temp_dir();
    io::Error::new(error.kind(), format!("no file can be made in '{}': {}", place.display(), error.kind()))
}

/// A file of which nothing is left however the link ends.
pub fn file(contents: &[u8]) -> io::Result<File> {
    let mut file = tempfile::tempfile().map_err(in_temporary_directory)?;
    file.write_all(contents)?;
    file.rewind().map(|()| file)
}

/// Reads a file from its start.
pub fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes).map(|_| bytes)
}

/// Whether the code page of NVIDIA's programs can spell the path.
fn suits_nvidia(path: &Path) -> bool {
    let name = path.as_os_str().as_encoded_bytes();
    text::from_code_page(&text::for_nvidia(name)).as_bytes() == name
}

/// The 8.3 form, which is ASCII where the volume has one.
#[allow(unsafe_code)]
fn short_form(path: &Path) -> Option<PathBuf> {
    let mut short = [0; 1024];
    // SAFETY: the name ends with a NUL, and the buffer has the stated length.
    let length = unsafe { GetShortPathNameW(wide(path).as_ptr(), short.as_mut_ptr(), short.len() as u32) } as usize;
    // A length of 0 is a failure, and one that fills the buffer means that the buffer is too small.
    (1..short.len()).contains(&length).then(|| OsString::from_wide(&short[..length]).into())
}

/// Makes a temporary directory. Its path is absolute, and if possible one that any program can take.
pub fn directory() -> io::Result<TempDir> {
    let mut place = std::env::temp_dir();
    if !suits_nvidia(&place) {
        place = short_form(&place).unwrap_or(place);
    }
    tempfile::Builder::new().prefix("nvlink-rs-").tempdir_in(place).map_err(in_temporary_directory)
}

/// A temporary directory whose files another process uses.
pub(super) struct SharedDirectory(pub TempDir);

impl Drop for SharedDirectory {
    fn drop(&mut self) {
        for _ in 0..REMOVAL_TRIES {
            if fs::remove_dir_all(&self.0).is_ok() {
                return;
            }
            std::thread::sleep(BETWEEN_TRIES);
        }
    }
}

/// The input and the output of a program that wants paths for them.
pub struct ToolFiles(SharedDirectory);

impl ToolFiles {
    pub fn new(input: &[u8]) -> io::Result<Self> {
        let files = ToolFiles(SharedDirectory(directory()?));
        fs::write(files.input_path(), for_text_mode(input))?;
        File::create(files.output_path())?;
        Ok(files)
    }

    // ptxas may record the names, so they are those that it sees on Linux.
    pub fn input_path(&self) -> PathBuf {
        self.0.0.path().join("0")
    }

    pub fn output_path(&self) -> PathBuf {
        self.0.0.path().join("1")
    }

    /// Sends all that the program prints to `messages`, and its temporary files to our directory.
    pub fn connect(&self, command: &mut Command, messages: io::PipeWriter) -> io::Result<()> {
        // ptxas makes files of its own, and cannot spell every name that TMP may have.
        command.env("TMP", self.0.0.path()).env("TEMP", self.0.0.path());
        command.stdin(Stdio::null()).stdout(messages.try_clone()?).stderr(messages);
        Ok(())
    }

    pub fn into_output(self) -> io::Result<Vec<u8>> {
        fs::read(self.output_path())
    }
}

/// Prepares `text` for ptxas.exe: a CR before an LF is doubled, and a Ctrl+Z becomes a blank. ptxas.exe reads in C's
/// text mode, which drops a CR before each LF and stops at a Ctrl+Z. To nvlink.exe the CR is part of the text, whose
/// hash names a section, and the Ctrl+Z is a blank.
fn for_text_mode(text: &[u8]) -> Vec<u8> {
    const CTRL_Z: u8 = 0x1a;
    let mut file = Vec::with_capacity(text.len());
    for &byte in text {
        if byte == b'\n' && file.ends_with(b"\r") {
            file.push(b'\r');
        }
        file.push(if byte == CTRL_Z { b' ' } else { byte });
    }
    file
}
