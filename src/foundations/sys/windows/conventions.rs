//! What nvlink.exe and the tools around it do on this system, and not on every other.

use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};

/// `--host-link`, `--check`, `--slim`, `--size` and `--host-object` know only ELF programs.
pub const KNOWS_HOST_LINKS: bool = false;
/// Host objects may be COFF as well as ELF.
pub const READS_COFF: bool = true;
/// Only a privileged user can make symbolic links.
pub const SHADOW_IS_LINKED: bool = false;

/// Those of the option table that nvlink does not have here.
pub const ABSENT_OPTIONS: [&str; 3] = ["gen-host-linker-script", "shared", "host-ccbin"];
/// A backslash in an options file escapes the next byte. Otherwise it separates directories.
pub const BACKSLASH_ESCAPES: bool = false;
/// In an options file an argument loses its outer blanks even inside quotes, and an empty one is dropped.
pub const TRIMS_ARGUMENTS: bool = true;
/// What some editors put at the end of a text file.
pub const END_OF_TEXT: &[u8] = b"\x1a";
/// The command prints its messages on standard output. Otherwise they go to standard error.
pub const MESSAGES_GO_TO_STDOUT: bool = true;
/// After CUDA 12 too, nvlink takes `-r` and writes an executable.
pub const NVLINK_IGNORES_R: bool = true;
/// Longer arguments for nvlink go into an options file. A command line has at most 32,767 letters, quotes included.
pub const LONG_COMMAND: usize = 10_000;
/// What the user's shell takes around a word.
pub const SHELL_QUOTE: char = '"';

/// How programs and shared libraries start.
pub const PROGRAM_MAGIC: &[u8] = b"MZ";
pub const SHARED_LIBRARY_EXTENSION: &[u8] = b"dll";
/// `-l` takes the first file of the name, whatever it holds.
pub const SKIPS_UNFIT_LIBRARIES: bool = false;

/// nvlink.exe knows it in lower case only.
const LIBRARY_ENDING: &str = ".lib";

fn has_library_ending(name: &OsStr) -> bool {
    name.as_encoded_bytes().ends_with(LIBRARY_ENDING.as_bytes())
}
/// Build systems pass these to every link, and none has a program's own device code.
pub const HOST_LIBRARIES: &str =
    "cudadevrt cudart cudart_static cuda kernel32 user32 gdi32 winspool shell32 ole32 oleaut32 uuid comdlg32 advapi32";

/// The name that starts messages, given the last part of `argv[0]`.
pub fn program_name(file_name: &str) -> &str {
    file_name.rsplit_once('.').map_or(file_name, |(stem, _)| stem)
}

/// The file that `-l` looks for.
pub fn library_file(name: &OsStr) -> OsString {
    if has_library_ending(name) { name.into() } else { OsString::from_iter([name, LIBRARY_ENDING.as_ref()]) }
}

/// The `-l` name of a library.
pub fn library_name(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()?.strip_suffix(LIBRARY_ENDING)
}

/// Where `-l` looks for `file`, in order and as messages spell it: in each directory, joined by one `/`. A path with a
/// root is looked for only as it is.
pub fn library_places(file: &OsStr, directories: &[PathBuf]) -> Vec<PathBuf> {
    if Path::new(file).has_root() {
        return vec![file.into()];
    }
    let place = |directory: &PathBuf| {
        let directory = directory.to_string_lossy();
        format!("{}/{}", directory.trim_end_matches(['/', '\\']), file.display()).into()
    };
    directories.iter().map(place).collect()
}

/// The directories in which `-l` looks after those of `-L`: none, since nvlink.exe heeds neither `LIBRARY_PATH` nor
/// `LIB`.
pub fn inherited_library_path() -> Vec<PathBuf> {
    Vec::new()
}

/// Whether this input is looked for as if `-l` named it. Builds name libraries so for Microsoft's linker.
pub fn is_searched_for(input: &Path) -> bool {
    let is_bare = input.file_name() == Some(input.as_os_str());
    is_bare && has_library_ending(input.as_os_str()) && !input.exists()
}

/// The path under which device code without a host object is registered. Nothing in it is resolved.
pub fn registered_path(input: &Path) -> PathBuf {
    if matches!(input.components().next(), Some(Component::Prefix(_) | Component::RootDir)) {
        return input.into();
    }
    std::env::current_dir().unwrap_or_default().join(input)
}
