//! Makes and removes the tree of symbolic links.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::target::Release;
use crate::toolkit::SHADOW_MARKER as MARKER;

/// A link whose text is the toolkit's release.
pub const RELEASE_MARKER: &str = ".nvlink-rs-release";
/// A link to the cache that links through this shadow use.
pub const CACHE_MARKER: &str = ".nvlink-rs-cache";
/// A link that is there if LTO through this shadow is thin.
pub const THIN_MARKER: &str = ".nvlink-rs-thin-lto";
const LINKER: &str = "bin/nvlink";
/// nvcc is ours for the device-link step. ptxas is no link, since clang resolves it to find the toolkit.
const STAND_INS: [&str; 2] = ["bin/nvcc", "bin/ptxas"];
/// What follows the linker's path in the script of a stand-in.
const SCRIPT_END: &[u8] = b" --stand-in\n";
/// Of a script's first line, in kernels before 5.1.
const MAX_SCRIPT: usize = 127;

pub struct Tree<'t> {
    pub directory: &'t Path,
    pub real: &'t Path,
    pub linker: &'t Path,
    pub release: Release,
    pub cache: Option<&'t Path>,
    pub thin_lto: bool,
}

/// Whether a directory of the toolkit is made anew, not linked. conda's nvcc finds its programs by way of
/// `targets/CPU/../../bin`, which would leave the shadow at a link.
fn is_mirrored(relative: &Path) -> bool {
    relative == Path::new("bin") || relative.starts_with("targets") && relative.components().count() <= 2
}

fn is_stand_in(relative: &Path) -> bool {
    STAND_INS.iter().any(|name| relative == Path::new(name))
}

fn entries(directory: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        listing => listing?.map(|entry| Ok(entry?.file_name().into())).collect(),
    }
}

impl Tree<'_> {
    /// A stand-in, if there can be one. It runs the linker, but is no link to it, since tools resolve such links.
    pub fn script(&self) -> Option<Vec<u8>> {
        let linker = self.linker.as_os_str().as_encoded_bytes();
        let script = [b"#!", linker, SCRIPT_END].concat();
        let can_run = script.len() <= MAX_SCRIPT && !linker.iter().any(u8::is_ascii_whitespace);
        (can_run && !self.release.is_unknown()).then_some(script)
    }

    pub fn make(&self) -> io::Result<()> {
        fs::create_dir_all(self.directory)?;
        symlink(self.real, self.directory.join(MARKER))?;
        symlink(self.release.to_string(), self.directory.join(RELEASE_MARKER))?;
        self.cache.map(|cache| symlink(cache, self.directory.join(CACHE_MARKER))).transpose()?;
        self.thin_lto.then(|| symlink("on", self.directory.join(THIN_MARKER))).transpose()?;
        self.mirror(Path::new(""))?;
        // NVIDIA's wheels have only lib, and their nvcc looks in lib64.
        if self.real.join("lib/libcudart_static.a").exists()
            && !self.real.join("lib64").exists()
            && !self.real.join("targets").exists()
        {
            symlink(self.real.join("lib"), self.directory.join("lib64"))?;
        }
        symlink(self.linker, self.directory.join(LINKER))
    }

    fn mirror(&self, folder: &Path) -> io::Result<()> {
        for relative in entries(&self.real.join(folder))?.into_iter().map(|name| folder.join(name)) {
            let (real, own) = (self.real.join(&relative), self.directory.join(&relative));
            if is_mirrored(&relative) && real.is_dir() {
                fs::create_dir(own)?;
                self.mirror(&relative)?;
            } else if let Some(script) = is_stand_in(&relative).then(|| self.script()).flatten() {
                fs::File::options().write(true).create_new(true).mode(0o777).open(own)?.write_all(&script)?;
            } else if relative != Path::new(LINKER) {
                symlink(real, own)?;
            }
        }
        Ok(())
    }
}

/// Empties `directory` if it holds a shadow or nothing. If it holds anything else, this says so and changes nothing.
pub fn remove(directory: &Path) -> io::Result<bool> {
    let marker = directory.join(MARKER);
    let Ok(real) = marker.read_link() else { return Ok(entries(directory)?.is_empty()) };
    let (mut folders, mut links, mut visited) = (vec![PathBuf::new()], Vec::new(), 0);
    while let Some(folder) = folders.get(visited).cloned() {
        visited += 1;
        for relative in entries(&directory.join(&folder))?.into_iter().map(|name| folder.join(name)) {
            let is_own =
                [LINKER, RELEASE_MARKER, CACHE_MARKER, THIN_MARKER].iter().any(|own| relative == Path::new(own));
            match directory.join(&relative).read_link() {
                Ok(target) if is_own || target.starts_with(&real) => links.push(directory.join(relative)),
                Err(_) if is_mirrored(&relative) && directory.join(&relative).is_dir() => folders.push(relative),
                Err(_) if is_stand_in(&relative) && fs::read(directory.join(&relative))?.ends_with(SCRIPT_END) => {
                    links.push(directory.join(relative))
                }
                _ => return Ok(false),
            }
        }
    }
    // The marker goes last, so that a run that is interrupted can be repeated.
    links.iter().filter(|&link| *link != marker).try_for_each(fs::remove_file)?;
    folders[1..].iter().rev().try_for_each(|folder| fs::remove_dir(directory.join(folder)))?;
    fs::remove_file(marker).map(|()| true)
}
