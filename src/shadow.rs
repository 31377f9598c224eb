//! `--shadow-toolkit`: a toolkit of symbolic links in which only `bin/nvlink` differs from the real one.
//! nvcc puts its own directory first on `PATH`, so this is the way to give it another linker.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::compile::{process, toolkit};
use crate::diagnostics::{Problem, Result};
use crate::target::Release;
use crate::workers::Workers;

/// A link to the real toolkit, which also marks the directory as ours.
const MARKER: &str = ".nvlink-rs-shadow";
/// A link whose text is the toolkit's release.
const RELEASE_MARKER: &str = ".nvlink-rs-release";
const DEFAULT_HOME: &str = "/usr/local/cuda";

/// What a shadow toolkit tells the linker that is called through it.
#[derive(Default)]
pub struct Home {
    pub release: Option<Release>,
}

impl Home {
    pub fn of_this_process() -> Self {
        // nvcc passes a bare name as argv[0], and the path of the executable has its links resolved.
        let invoked_as = Path::new(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()));
        let marker = |name| invoked_as.parent()?.join("..").join(name).read_link().ok();
        Home { release: marker(RELEASE_MARKER).and_then(|text| Release::parse(text.to_str()?)) }
    }
}

/// Makes or renews the shadow, and says how to use it.
pub fn make(directory: &Path, cuda_home: Option<&Path>, linker: &Path, workers: &Workers) -> Result<String> {
    let refuse = |cause: String| Problem::Shadow(cause);
    let real = find_toolkit(cuda_home).map_err(refuse)?;
    let version = process::run(Command::new(real.join("bin/nvcc")).arg("--version"), workers)?;
    let version =
        version.map_err(|error| refuse(format!("could not run the nvcc in '{}': {error}", real.display())))?.output;
    let release = version.split_once("release ").and_then(|(_, rest)| Release::parse(rest.split(',').next()?));
    let release = release.ok_or_else(|| refuse(format!("the nvcc in '{}' names no release", real.display())))?;
    if release.is_too_old() {
        let needed = Release::OLDEST;
        return Err(refuse(format!("'{}' is CUDA {release}, and {needed} or later is needed", real.display())).into());
    }
    let failed = |error: io::Error| refuse(format!("'{}': {error}", directory.display()));
    let directory = resolve(directory).map_err(failed)?;
    if directory.starts_with(&real) {
        return Err(refuse(format!("'{}' is inside the real toolkit", directory.display())).into());
    }
    let old_links = own_links(&directory).map_err(failed)?;
    let old_links = old_links.ok_or_else(|| {
        refuse(format!("'{}' holds something that is not part of a shadow toolkit", directory.display()))
    })?;
    old_links
        .iter()
        .try_for_each(fs::remove_file)
        .and_then(|()| populate(&directory, &real, linker, release))
        .map_err(failed)?;
    let bin = quoted(&directory.join("bin"));
    Ok(format!(
        "{} now mirrors CUDA {release} in {}, with nvlink-rs as its nvlink.\n\
         For nvcc and make:  export PATH={bin}:\"$PATH\"\n\
         For CMake:          cmake -DCMAKE_CUDA_COMPILER={bin}/nvcc ...   (in a fresh build directory)\n\
         To see which linker made a program:  strings PROGRAM | grep nvlink-rs\n",
        directory.display(),
        real.display()
    ))
}

fn find_toolkit(cuda_home: Option<&Path>) -> std::result::Result<PathBuf, String> {
    let has_nvcc = |root: &PathBuf| root.join("bin/nvcc").is_file();
    let root = match cuda_home {
        Some(home) => {
            Some(home.to_path_buf()).filter(has_nvcc).ok_or_else(|| format!("'{}' has no bin/nvcc", home.display()))?
        }
        None => toolkit::environment_roots()
            .chain([DEFAULT_HOME.into()])
            .find(has_nvcc)
            .ok_or("no CUDA toolkit was found; name one with --cuda-home")?,
    };
    // Mirror the real toolkit, not an earlier shadow of it.
    root.join(MARKER)
        .canonicalize()
        .or_else(|_| root.canonicalize())
        .map_err(|error| format!("'{}': {error}", root.display()))
}

/// An absolute path without symbolic links, for a directory that need not exist.
fn resolve(directory: &Path) -> io::Result<PathBuf> {
    let absolute = std::path::absolute(directory)?;
    let existing = absolute.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("/"));
    let rest = absolute.strip_prefix(existing).unwrap_or(Path::new(""));
    if rest.components().any(|component| component == std::path::Component::ParentDir) {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok(existing.canonicalize()?.components().chain(rest.components()).collect())
}

fn entries(directory: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        listing => listing?.map(|entry| Ok(entry?.path())).collect(),
    }
}

/// The links of an earlier shadow in `directory`; `None` if it holds anything else.
fn own_links(directory: &Path) -> io::Result<Option<Vec<PathBuf>>> {
    let (marker, bin) = (directory.join(MARKER), directory.join("bin"));
    let mut links = entries(directory)?;
    let Ok(real) = marker.read_link() else { return Ok(links.is_empty().then_some(links)) };
    if !bin.is_symlink() {
        links.retain(|path| *path != bin);
        links.extend(entries(&bin)?);
    }
    let is_ours = |path: &PathBuf| {
        path.read_link().is_ok_and(|target| {
            target.starts_with(&real) || [bin.join("nvlink"), directory.join(RELEASE_MARKER)].contains(path)
        })
    };
    // The marker goes last, so that a run that is interrupted can be repeated.
    links.sort_by_key(|path| *path == marker);
    Ok(links.iter().all(is_ours).then_some(links))
}

fn populate(directory: &Path, real: &Path, linker: &Path, release: Release) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    symlink(real, directory.join(MARKER))?;
    symlink(release.to_string(), directory.join(RELEASE_MARKER))?;
    fs::create_dir_all(directory.join("bin"))?;
    for (folder, replaced) in [("", "bin"), ("bin", "nvlink")] {
        for path in entries(&real.join(folder))? {
            if let Some(name) = path.file_name().filter(|&name| name != replaced) {
                symlink(&path, directory.join(folder).join(name))?;
            }
        }
    }
    symlink(linker, directory.join("bin/nvlink"))
}

/// A path as one word of a shell command.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-+".contains(&byte));
    if is_plain { text.into_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
