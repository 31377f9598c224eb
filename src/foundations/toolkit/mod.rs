//! The one search for NVIDIA's toolkit: from wheels, conda or a system's packages. The command, the library, the
//! Python package and the shadow all use it.

use std::env::consts::EXE_SUFFIX;
use std::env::{split_paths, var_os};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

pub use crate::foundations::sys::own_files::{dynamic_loader, ours as own_file};
use crate::foundations::sys::{conventions, files, links, own_files, places};
use crate::foundations::target::Release;

/// In a shadow toolkit, the link to the real one.
pub const SHADOW_MARKER: &str = ".nvlink-rs-shadow";

/// Changes whenever a file does.
#[derive(Clone, PartialEq)]
pub struct FileState(pub Vec<u8>);

impl FileState {
    pub fn of(path: &Path) -> Option<Self> {
        files::state_of(path).map(FileState)
    }
}

/// What a command line tells about its toolkit.
#[derive(Default)]
pub struct Hints<'h> {
    pub cuda_home: Option<&'h Path>,
    pub nvvm_path: Option<&'h Path>,
    /// `argv[0]`.
    pub program: Option<&'h Path>,
    pub library_paths: &'h [PathBuf],
}

/// The entries of a directory from the last name to the first, since the newest release has the last name.
fn newest_first(directory: PathBuf) -> Vec<PathBuf> {
    let mut entries = Vec::from_iter(fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()));
    entries.sort_by(|one, other| other.cmp(one));
    entries
}

/// NVIDIA's wheels in a Python environment. Those of CUDA 13 share a directory, and those of CUDA 12 have one each.
fn wheels_in(environment: PathBuf) -> impl Iterator<Item = PathBuf> {
    let directories = places::package_directories(&environment, newest_first);
    directories.into_iter().map(|packages| packages.join("nvidia")).flat_map(newest_first)
}

fn path_in_variable(name: &str) -> Option<PathBuf> {
    var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn program_file(name: impl AsRef<Path>) -> OsString {
    OsString::from_iter([name.as_ref().as_os_str(), EXE_SUFFIX.as_ref()])
}

/// The path of a program in the `bin` of the toolkit at `root`.
pub fn program_in(root: &Path, name: impl AsRef<Path>) -> PathBuf {
    root.join("bin").join(program_file(name))
}

/// Each program of this name on `PATH`, in order.
pub fn on_path(name: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    let program = program_file(name);
    let directories = Vec::from_iter(split_paths(&var_os("PATH").unwrap_or_default()));
    directories.into_iter().map(move |directory| directory.join(&program)).filter(|path| path.is_file())
}

/// The directories that may be toolkits, the best first. Each is looked for only when the earlier ones did not do.
pub fn roots<'h>(hints: &Hints<'h>) -> impl Iterator<Item = PathBuf> + use<'h> {
    let homes = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(path_in_variable);
    let all = hinted_at(hints)
        .chain(beside_our_wheel())
        .chain(homes)
        .chain(of_programs_on_path())
        .chain(in_active_environments())
        .chain(installed_by_pip())
        .chain(places::system_toolkits(newest_first));
    // A shadow stands for its real toolkit, and a directory that does not exist is dropped.
    all.filter_map(|root| files::canonical(&shadowed_by(&root)).or_else(|_| files::canonical(&root)).ok())
}

fn above(path: &Path) -> PathBuf {
    path.join("..")
}

/// The roots that the command line suggests: `--cuda-home`, and those around NVVM, the program and each libcudadevrt.
fn hinted_at<'h>(hints: &Hints<'h>) -> impl Iterator<Item = PathBuf> + use<'h> {
    // The directory in `argv[0]`, unless that is a bare name.
    let invoked_as = hints.program.filter(|path| path.components().count() > 1).and_then(Path::parent);
    let runtime = conventions::library_file("cudadevrt".as_ref());
    let runtimes = hints.library_paths.iter().filter(move |directory| directory.join(&runtime).exists());
    let above_hints = hints.nvvm_path.into_iter().chain(invoked_as).map(above);
    let above_runtimes = runtimes.flat_map(|directory| places::FROM_RUNTIME_TO_ROOT.map(|up| directory.join(up)));
    hints.cuda_home.map(PathBuf::from).into_iter().chain(above_hints).chain(above_runtimes)
}

/// NVIDIA's wheels in the environment that has ours. Our wheel has the command in ENVIRONMENT/bin, and the library in
/// site-packages/nvlink_rs/lib.
fn beside_our_wheel() -> impl Iterator<Item = PathBuf> {
    std::iter::once_with(own_files::ours).flatten().flat_map(|file| {
        // For the command this is the environment, and for the library it is site-packages/nvlink_rs.
        let Some(prefix) = file.parent().map(above) else { return Vec::new() };
        newest_first(prefix.join("../nvidia")).into_iter().chain(wheels_in(prefix)).collect()
    })
}

/// The roots of each nvcc and ptxas on `PATH`.
fn of_programs_on_path() -> impl Iterator<Item = PathBuf> {
    let programs = ["nvcc", "ptxas"].into_iter().flat_map(on_path);
    programs.filter_map(|program| Some(files::canonical(&program).ok()?.parent()?.parent()?.into()))
}

/// The active conda and virtual environments, and NVIDIA's wheels in them.
fn in_active_environments() -> impl Iterator<Item = PathBuf> {
    let environments = ["CONDA_PREFIX", "VIRTUAL_ENV"].into_iter().filter_map(path_in_variable);
    environments.flat_map(|prefix| [prefix.join(places::TOOLKIT_IN_ENVIRONMENT)].into_iter().chain(wheels_in(prefix)))
}

/// NVIDIA's wheels where a plain `pip install` puts its packages.
fn installed_by_pip() -> impl Iterator<Item = PathBuf> {
    let pythons = places::PYTHON_PROGRAMS.into_iter().flat_map(on_path);
    let of_pythons = pythons.filter_map(|path| path.parent().map(above));
    let shared = std::iter::once_with(|| places::shared_environments(newest_first)).flatten();
    of_pythons.chain(shared).flat_map(wheels_in)
}

/// A path to the real toolkit, which exists only if `root` is a shadow.
fn shadowed_by(root: &Path) -> PathBuf {
    links::through_marker(root.join(SHADOW_MARKER))
}

/// The paths that are files, without those that lead to the same file as an earlier one.
fn distinct(paths: impl Iterator<Item = PathBuf>) -> impl Iterator<Item = PathBuf> {
    let mut seen = Vec::new();
    paths.filter(move |path| {
        let Some(state) = FileState::of(path) else { return false };
        let is_new = path.is_file() && !seen.contains(&state);
        if is_new {
            seen.push(state);
        }
        is_new
    })
}

/// The programs that may be ptxas, the best first: that of each toolkit, and then those on `PATH`.
pub fn ptxas_candidates<'h>(hints: &Hints<'h>) -> impl Iterator<Item = PathBuf> + use<'h> {
    distinct(roots(hints).map(|root| program_in(&root, "ptxas")).chain(on_path("ptxas").map(past_shadow)))
}

/// The real ptxas if this one is a shadow's, which only runs that. Any other is given back as it is.
pub fn past_shadow(ptxas: PathBuf) -> PathBuf {
    // Its toolkit is the directory above its `bin`. Only in a shadow does that have the marker.
    let real = files::canonical(&ptxas).map(|path| program_in(&shadowed_by(&path.with_file_name("..")), "ptxas"));
    real.ok().filter(|real| real.is_file()).unwrap_or(ptxas)
}

/// The libraries that may be nvJitLink, the best first. The last ones are bare names, for the dynamic loader to find.
pub fn nvjitlink_candidates<'h>(hints: &Hints<'h>) -> impl Iterator<Item = PathBuf> + use<'h> {
    let names = || Release::majors().map(|major| PathBuf::from(places::nvjitlink_name(major)));
    let directories = roots(hints).flat_map(|root| places::NVJITLINK_DIRECTORIES.map(|directory| root.join(directory)));
    let in_toolkits = directories.flat_map(move |directory| names().map(move |name| directory.join(name)));
    let already_loaded = std::iter::once_with(move || own_files::nvjitlink(names())).flatten();
    distinct(in_toolkits.chain(already_loaded)).chain(names())
}
