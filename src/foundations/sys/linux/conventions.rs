//! What nvlink and the tools around it do on this system, and not on every other.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// `--host-link`, `--check`, `--slim`, `--size` and `--host-object` know only ELF programs.
pub const KNOWS_HOST_LINKS: bool = true;
/// Host objects may be COFF as well as ELF.
pub const READS_COFF: bool = false;
/// A shadow toolkit is made of symbolic links and scripts, and not of copies.
pub const SHADOW_IS_LINKED: bool = true;

/// Those of the option table that nvlink does not have here.
pub const ABSENT_OPTIONS: [&str; 0] = [];
/// A backslash in an options file escapes the next byte. Otherwise it separates directories.
pub const BACKSLASH_ESCAPES: bool = true;
/// In an options file an argument loses its outer blanks even inside quotes, and an empty one is dropped.
pub const TRIMS_ARGUMENTS: bool = false;
/// What some editors put at the end of a text file.
pub const END_OF_TEXT: &[u8] = b"";
/// The command prints its messages on standard output. Otherwise they go to standard error.
pub const MESSAGES_GO_TO_STDOUT: bool = false;
/// After CUDA 12 too, nvlink takes `-r` and writes an executable.
pub const NVLINK_IGNORES_R: bool = false;
/// Longer arguments for nvlink go into an options file.
pub const LONG_COMMAND: usize = 100_000;
/// What the user's shell takes around a word.
pub const SHELL_QUOTE: char = '\'';

/// How programs and shared libraries start.
pub const PROGRAM_MAGIC: &[u8] = b"\x7fELF";
pub const SHARED_LIBRARY_EXTENSION: &[u8] = b"so";
/// `-l` passes over a library that is empty or for another CPU.
pub const SKIPS_UNFIT_LIBRARIES: bool = true;
/// Build systems pass these to every link, and none has a program's own device code.
pub const HOST_LIBRARIES: &str = "cudadevrt cudart cudart_static cuda m c rt dl pthread stdc++";

/// The name that starts messages, given the last part of `argv[0]`.
pub fn program_name(file_name: &str) -> &str {
    file_name
}

/// The file that `-l` looks for.
pub fn library_file(name: &OsStr) -> OsString {
    OsString::from_iter(["lib".as_ref(), name, ".a".as_ref()])
}

/// The `-l` name of a static or shared library.
pub fn library_name(path: &Path) -> Option<&str> {
    let name = path.file_name()?.to_str()?.strip_prefix("lib")?;
    name.strip_suffix(".a").or_else(|| name.strip_suffix(".so"))
}

/// Where `-l` looks for `file`, in order and as messages spell it.
pub fn library_places(file: &OsStr, directories: &[PathBuf]) -> Vec<PathBuf> {
    directories.iter().map(|directory| directory.join(file)).collect()
}

/// The directories in which `-l` looks after those of `-L`.
pub fn inherited_library_path() -> Vec<PathBuf> {
    let inherited = std::env::var_os("LIBRARY_PATH").unwrap_or_default();
    std::env::split_paths(&inherited).filter(|directory| !directory.as_os_str().is_empty()).collect()
}

/// Whether this input is looked for as if `-l` named it.
pub fn is_searched_for(_input: &Path) -> bool {
    false
}

/// The path under which device code without a host object is registered.
pub fn registered_path(input: &Path) -> PathBuf {
    std::fs::canonicalize(input).unwrap_or_else(|_| input.into())
}
