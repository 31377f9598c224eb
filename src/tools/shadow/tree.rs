//! Makes and removes the tree of symbolic links.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::defaults::Defaults;
use super::identity;
use super::markers::{IDENTITY_MARKER, MARKERS, RELEASE_MARKER};
use super::shell::quoted;
use crate::foundations::sys::links::{symlink, write_marker, write_script};
use crate::foundations::target::Release;
use crate::foundations::toolkit::SHADOW_MARKER as MARKER;

const LINKER: &str = "bin/nvlink";
/// nvcc is ours for the device-link step. ptxas is no link, since clang resolves it to find the toolkit.
pub const STAND_INS: [&str; 2] = ["bin/nvcc", "bin/ptxas"];
pub const CCACHE_HEADER: &str = ".nvlink-rs-compiler.h";
/// For `CMAKE_PROJECT_INCLUDE`. CMake links with the host compiler, and not through the shadow's nvcc.
pub const CMAKE_FILE: &str = "nvlink-rs-host-link.cmake";
pub const LAUNCHERS: &str = ".nvlink-rs-launchers";
const LAUNCHER: &str = ".nvlink-rs-launchers/g++";
const STAND_IN_OPTION: &str = " --stand-in";

pub struct Tree<'t> {
    pub directory: &'t Path,
    pub real: &'t Path,
    pub linker: &'t Path,
    pub release: Release,
    pub defaults: &'t Defaults,
}

pub(super) fn cmake_option(directory: &Path) -> String {
    format!("-DCMAKE_PROJECT_INCLUDE={}", quoted(&directory.join(CMAKE_FILE)))
}

/// Whether the toolkit is from NVIDIA's wheels. They have their libraries in `lib`, under names with versions only, and
/// their nvcc looks in `lib64`.
fn is_wheel(real: &Path) -> bool {
    let has = |name| real.join(name).exists();
    has("lib/libcudart_static.a") && !has("lib/libcudart.so") && !has("targets")
}

/// Whether a directory of the toolkit is made anew, not linked. conda's nvcc finds its programs by way of
/// `targets/CPU/../../bin`, which would leave the shadow at a link.
fn is_mirrored(relative: &Path) -> bool {
    relative == Path::new("bin") || relative.starts_with("targets") && relative.components().count() <= 2
}

fn is_stand_in(relative: &Path) -> bool {
    STAND_INS.iter().chain([&LAUNCHER]).any(|name| relative == Path::new(name))
}

/// The names in a directory. One that does not exist has none.
pub(super) fn entries(directory: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        listing => listing?.map(|entry| Ok(entry?.file_name().into())).collect(),
    }
}

impl Tree<'_> {
    /// The shell script of the stand-ins. A stand-in runs the linker, but is no link to it, since tools resolve such
    /// links. It differs for each toolkit.
    fn script(&self, identity: &str) -> io::Result<Vec<u8>> {
        let word = |text: &[u8]| shlex::bytes::try_quote(text).map(Vec::from).map_err(io::Error::other);
        let complaint = format!(
            "nvlink-rs fatal   : The shadow toolkit '{}' needs '{}', which has been moved or removed, perhaps with its \
             Python environment. Install nvlink-rs, and renew the shadow with: {}",
            self.directory.display(),
            self.linker.display(),
            self.defaults.renewal(self.directory, None)
        );
        let start = format!("#!/bin/sh\n# nvlink-rs stands in for CUDA {}, {identity}\nset -- ", self.release);
        let middle = format!("{STAND_IN_OPTION} \"$0\" \"$@\"\n[ -x \"$1\" ] && exec \"$@\"\nprintf '%s\\n' ");
        let linker = word(self.linker.as_os_str().as_encoded_bytes())?;
        let complaint = word(complaint.as_bytes())?;
        Ok([start.as_bytes(), &linker, middle.as_bytes(), &complaint, b" >&2\nexit 127\n"].concat())
    }

    /// The text of a header that names the real nvcc. On a hit ccache runs no compiler, but it compares each file that
    /// the preprocessor has named.
    fn header_for_ccache(&self) -> String {
        let nvcc = self.real.join("bin/nvcc");
        // A byte that is not plain in a C string is written in octal.
        let escaped = String::from_iter(nvcc.as_os_str().as_encoded_bytes().iter().map(|&byte| match byte {
            b'"' | b'\\' | b'?' | ..b' ' | 0x7f.. => format!("\\{byte:03o}"),
            _ => char::from(byte).to_string(),
        }));
        format!("#line 1 \"{escaped}\"\n")
    }

    /// The text of [`CMAKE_FILE`].
    fn cmake_file(&self) -> String {
        let slim = self.defaults.slim_text();
        let linker = "\\\"${CMAKE_CURRENT_LIST_DIR}/bin/nvlink\\\"";
        format!("set_property(GLOBAL PROPERTY RULE_LAUNCH_LINK \"{linker}{slim} --host-link\")\n")
    }

    /// Makes the directory and its markers, and gives the identity of the real toolkit.
    pub(super) fn begin(&self) -> io::Result<String> {
        let identity = identity::of_contents(self.real);
        fs::create_dir_all(self.directory)?;
        write_marker(self.real, &self.directory.join(MARKER))?;
        write_marker(self.release.to_string(), &self.directory.join(RELEASE_MARKER))?;
        write_marker(identity::record(self.real, &identity), &self.directory.join(IDENTITY_MARKER))?;
        self.defaults.write(self.directory)?;
        Ok(identity)
    }

    /// Makes the whole shadow: its markers, the links into the real toolkit, the stand-ins, the files for ccache and
    /// CMake, and the link to our program as its nvlink.
    pub fn make(&self) -> io::Result<()> {
        let identity = self.begin()?;
        if is_wheel(self.real) {
            fs::create_dir(self.directory.join("lib"))?;
            link_libraries(self.directory, self.real)?;
            symlink("lib", self.directory.join("lib64"))?;
        }
        fs::write(self.directory.join(CCACHE_HEADER), self.header_for_ccache())?;
        fs::write(self.directory.join(CMAKE_FILE), self.cmake_file())?;
        let script = self.script(&identity)?;
        if !self.defaults.slim.is_empty() {
            fs::create_dir(self.directory.join(LAUNCHERS))?;
            write_script(&self.directory.join(LAUNCHER), &script)?;
        }
        self.mirror(Path::new(""), &script)?;
        symlink(self.linker, self.directory.join(LINKER))
    }

    /// Fills the shadow's `folder` with links to the real one's entries, and with `script` for each stand-in.
    fn mirror(&self, folder: &Path, script: &[u8]) -> io::Result<()> {
        for relative in entries(&self.real.join(folder))?.into_iter().map(|name| folder.join(name)) {
            let real = self.real.join(&relative);
            let own = self.directory.join(&relative);
            if is_mirrored(&relative) && real.is_dir() {
                fs::create_dir(own)?;
                self.mirror(&relative, script)?;
            } else if is_stand_in(&relative) {
                write_script(&own, script)?;
            } else if relative != Path::new(LINKER) && !own.exists() {
                symlink(real, own)?;
            }
        }
        Ok(())
    }
}

/// Gives each library of a wheel its own name and, for `-l` and CMake, the name without a version.
fn link_libraries(directory: &Path, real: &Path) -> io::Result<()> {
    let mut names = entries(&real.join("lib"))?;
    // The last name, which has the latest version, is the first to ask for the name without one.
    names.sort_by(|one, other| other.cmp(one));
    let link = |own: &Path, name: &Path| match symlink(real.join("lib").join(name), directory.join("lib").join(own)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome,
    };
    for name in &names {
        link(name, name)?;
    }
    for name in &names {
        if let Some(plain) = without_version(name) {
            link(&plain, name)?;
        }
    }
    Ok(())
}

fn without_version(library: &Path) -> Option<PathBuf> {
    let (stem, _version) = library.to_str()?.split_once(".so.")?;
    Some(format!("{stem}.so").into())
}

/// Links the libraries that pip may have added to the toolkit. A shadow that cannot be written gets them when it is
/// renewed.
pub fn add_new_libraries(directory: &Path, real: &Path) {
    let lib_time = |home: &Path| {
        let folder = home.join("lib").symlink_metadata().ok().filter(|found| found.is_dir())?;
        folder.modified().ok()
    };
    if let (Some(ours), Some(theirs)) = (lib_time(directory), lib_time(real))
        && ours <= theirs
    {
        let _ = link_libraries(directory, real);
    }
}

/// What an entry in the directory of a shadow is.
enum Found {
    OwnFile,
    OwnFolder,
    Foreign,
}

/// Tells whether an entry of a shadow is one that we have made. A link is ours by its name, or if it leads into the
/// `real` toolkit. A folder or a plain file is ours by its name, and a stand-in must also have our option in its text.
fn identify(directory: &Path, relative: &Path, real: &Path) -> io::Result<Found> {
    let path = directory.join(relative);
    let is_one_of = |names: &[&str]| names.iter().any(|name| relative == Path::new(name));
    if let Ok(target) = path.read_link() {
        let is_own = is_one_of(&[LINKER, "lib64"]) || is_one_of(&MARKERS) || target.starts_with(real);
        return Ok(if is_own { Found::OwnFile } else { Found::Foreign });
    }
    if (is_mirrored(relative) || is_one_of(&["lib", LAUNCHERS])) && path.is_dir() {
        return Ok(Found::OwnFolder);
    }
    let is_script =
        is_stand_in(relative) && memchr::memmem::find(&fs::read(&path)?, STAND_IN_OPTION.as_bytes()).is_some();
    Ok(if is_script || is_one_of(&[CCACHE_HEADER, CMAKE_FILE]) { Found::OwnFile } else { Found::Foreign })
}

/// Empties `directory` if it holds a shadow or nothing. Otherwise this changes nothing and gives `false`.
pub fn remove(directory: &Path) -> io::Result<bool> {
    let marker = directory.join(MARKER);
    let Ok(real) = marker.read_link() else { return Ok(entries(directory)?.is_empty()) };
    let mut folders = vec![PathBuf::new()];
    let mut files = Vec::new();
    let mut visited = 0;
    while let Some(folder) = folders.get(visited).cloned() {
        visited += 1;
        for relative in entries(&directory.join(&folder))?.into_iter().map(|name| folder.join(name)) {
            match identify(directory, &relative, &real)? {
                Found::OwnFile => files.push(directory.join(relative)),
                Found::OwnFolder => folders.push(relative),
                Found::Foreign => return Ok(false),
            }
        }
    }
    // The marker goes last, so that a run that is interrupted can be repeated.
    for file in files.iter().filter(|&file| *file != marker) {
        fs::remove_file(file)?;
    }
    // The first folder is `directory` itself, which stays. Of the others, the inner ones go first.
    for folder in folders[1..].iter().rev() {
        fs::remove_dir(directory.join(folder))?;
    }
    fs::remove_file(marker)?;
    Ok(true)
}
