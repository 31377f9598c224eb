//! A slim shadow under CMake, which runs the host links itself.
//!
//! CMake links a target of CUDA sources with the `g++` that it finds on the `PATH` of nvcc's first run, so that run
//! has the shadow's launcher there. Other targets need the shadow's file for `CMAKE_PROJECT_INCLUDE`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nvlink_rs::for_the_command::{LinkerCall, Shadow};

fn has_word_ending(arguments: &[OsString], end: &str) -> bool {
    arguments.iter().any(|word| word.as_bytes().ends_with(end.as_bytes()))
}

fn search_path() -> Vec<PathBuf> {
    std::env::var_os("PATH").iter().flat_map(std::env::split_paths).collect()
}

/// Puts the shadow's launcher first on nvcc's `PATH`, if this is the run in which CMake identifies the compiler.
pub fn put_launcher_on_path(nvcc: &mut Command, arguments: &[OsString], shadow: &Shadow) {
    if let Some(directory) = shadow.launchers()
        && has_word_ending(arguments, "CMakeCUDACompilerId.cu")
    {
        nvcc.envs(std::env::join_paths([vec![directory], search_path()].concat()).map(|path| ("PATH", path)));
    }
}

/// The program that a launcher stands for: the first other one of its name on `PATH`.
pub fn launched(launcher: &Path) -> Option<PathBuf> {
    let name = launcher.file_name()?;
    let mut candidates = search_path().into_iter().map(|directory| directory.join(name));
    candidates.find(|path| path.canonicalize().is_ok_and(|path| path != launcher))
}

/// Whether this is CMake's device link of a target whose host link may bypass the launcher. That is so if a host
/// compiler is named or an input may be in another language, unless a `--host-link` stands above this process.
pub fn may_link_without_us(arguments: &[OsString]) -> bool {
    if !has_word_ending(arguments, "/cmake_device_link.o") || LinkerCall::is_expected() {
        return false;
    }
    // With a named host compiler, or an object of another language, CMake may not link with our `g++`.
    arguments
        .iter()
        .map(|word| word.as_bytes())
        .any(|word| word.starts_with(b"-ccbin") || may_bring_other_language(word))
}

/// Whether it names an object that is not made of CUDA, or an archive or a response file, which may hold one.
fn may_bring_other_language(word: &[u8]) -> bool {
    if word.ends_with(b".o") {
        return !word.ends_with(b".cu.o") && !word.ends_with(b"/cmake_device_link.o");
    }
    word.ends_with(b".a") || word.ends_with(b".rsp")
}
