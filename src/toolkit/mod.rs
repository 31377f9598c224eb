//! The one search for NVIDIA's toolkit: from wheels, conda or a system's packages. The command, the library, the
//! Python module and the shadow all use it.

mod own_files;

pub use own_files::{dynamic_loader, ours as own_file};

use std::env::{split_paths, var_os};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::target::Release;

/// In a shadow toolkit, the link to the real one.
pub const SHADOW_MARKER: &str = ".nvlink-rs-shadow";
const SYSTEM_HOMES: [&str; 3] = ["/usr/local/cuda", "/opt/cuda", "/usr"];

/// Changes whenever a file does.
#[derive(Clone, PartialEq)]
pub struct FileState(pub Vec<u8>);

impl FileState {
    pub fn of(path: &Path) -> Option<Self> {
        let stat = path.metadata().ok()?;
        let times = [stat.mtime(), stat.mtime_nsec(), stat.ctime(), stat.ctime_nsec()].map(i64::to_le_bytes);
        Some(FileState(
            [[stat.dev(), stat.ino(), stat.len()].map(u64::to_le_bytes).as_flattened(), times.as_flattened()].concat(),
        ))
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

fn listing(directory: PathBuf) -> Vec<PathBuf> {
    let mut entries = Vec::from_iter(fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()));
    // The newest release has the last name.
    entries.sort_by(|one, other| other.cmp(one));
    entries
}

/// NVIDIA's wheels in a Python environment. Those of CUDA 13 share a directory, and those of CUDA 12 have one each.
fn wheels_in(environment: PathBuf) -> impl Iterator<Item = PathBuf> {
    let is_python =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"));
    let pythons = listing(environment.join("lib")).into_iter().filter(is_python);
    pythons
        .flat_map(|python| ["site-packages", "dist-packages"].map(|packages| python.join(packages).join("nvidia")))
        .flat_map(listing)
}

fn variable(name: &str) -> Option<PathBuf> {
    var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn on_path(program: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    let directories = Vec::from_iter(split_paths(&var_os("PATH").unwrap_or_default()));
    directories.into_iter().map(move |directory| directory.join(&program)).filter(|path| path.is_file())
}

/// The directories that may be toolkits, the best first. Each is looked for only when the earlier ones did not do.
pub fn roots<'h>(hints: &Hints<'h>) -> impl Iterator<Item = PathBuf> + use<'h> {
    let above = |path: &Path| path.join("..");
    let invoked_as = hints.program.filter(|path| path.components().count() > 1).and_then(Path::parent);
    let runtimes = hints.library_paths.iter().filter(|directory| directory.join("libcudadevrt.a").exists());
    let named =
        hints.cuda_home.map(PathBuf::from).into_iter().chain(hints.nvvm_path.into_iter().chain(invoked_as).map(above));
    let named = named.chain(runtimes.flat_map(move |directory| [above(directory), directory.join("../../..")]));
    // Our wheel has the command in ENVIRONMENT/bin, and the library in site-packages/nvlink_rs/lib.
    let beside_ours = std::iter::once_with(own_files::ours).flatten().flat_map(move |file| {
        let Some(prefix) = file.parent().map(above) else { return Vec::new() };
        listing(prefix.join("../nvidia")).into_iter().chain(wheels_in(prefix)).collect()
    });
    let homes = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(variable);
    let programs = ["nvcc", "ptxas"].into_iter().flat_map(on_path);
    let of_programs = programs.filter_map(|program| Some(program.canonicalize().ok()?.parent()?.parent()?.into()));
    let environments = ["CONDA_PREFIX", "VIRTUAL_ENV"].into_iter().filter_map(variable);
    let environments = environments.flat_map(|prefix| [prefix.clone()].into_iter().chain(wheels_in(prefix)));
    // Where a plain `pip install` puts its packages.
    let of_pythons =
        ["pip", "python3"].into_iter().flat_map(on_path).filter_map(move |path| Some(above(path.parent()?)));
    let for_pip = of_pythons.chain(variable("HOME").map(|home| home.join(".local"))).chain(["/usr/local".into()]);
    let environments = environments.chain(for_pip.flat_map(wheels_in));
    let is_toolkit =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"cuda-"));
    let versioned = ["/usr/local".into()].into_iter().flat_map(listing).filter(is_toolkit);
    let system = SYSTEM_HOMES.into_iter().map(PathBuf::from).chain(versioned);
    let all = named.chain(beside_ours).chain(homes).chain(of_programs).chain(environments).chain(system);
    all.filter_map(|root| root.join(SHADOW_MARKER).canonicalize().or_else(|_| root.canonicalize()).ok())
}

/// The files that exist, each once.
fn distinct(paths: impl Iterator<Item = PathBuf>) -> impl Iterator<Item = PathBuf> {
    let mut seen = Vec::new();
    paths.filter(move |path| {
        let state = FileState::of(path).filter(|state| path.is_file() && !seen.contains(state));
        state.map(|state| seen.push(state)).is_some()
    })
}

pub fn ptxas_candidates<'h>(hints: &Hints<'h>) -> impl Iterator<Item = PathBuf> + use<'h> {
    distinct(roots(hints).map(|root| root.join("bin/ptxas")).chain(on_path("ptxas").map(past_shadow)))
}

/// A shadow's ptxas only runs the real one.
pub fn past_shadow(ptxas: PathBuf) -> PathBuf {
    let real = ptxas.canonicalize().map(|path| path.with_file_name("..").join(SHADOW_MARKER).join("bin/ptxas"));
    real.ok().filter(|real| real.is_file()).unwrap_or(ptxas)
}

/// The last ones are bare names, for the dynamic loader to find.
pub fn nvjitlink_candidates<'h>(hints: &Hints<'h>) -> impl Iterator<Item = PathBuf> + use<'h> {
    let names = || Release::majors().map(|major| PathBuf::from(format!("libnvJitLink.so.{major}")));
    let directories = roots(hints).flat_map(|root| ["lib64", "lib"].map(|directory| root.join(directory)));
    let in_toolkits = directories.flat_map(move |directory| names().map(move |name| directory.join(name)));
    distinct(in_toolkits.chain(std::iter::once_with(own_files::nvjitlink).flatten())).chain(names())
}
