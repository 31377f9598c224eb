//! Finds NVIDIA's compilers.

use std::path::{Path, PathBuf};

use crate::config::Config;
use crate::target::Release;

pub const DEFAULT_HOME: &str = "/usr/local/cuda";

/// The roots of the toolkits to look in, the best first.
fn roots(config: &Config) -> Vec<PathBuf> {
    let parent = |path: &Path| path.join("..");
    // A driver that calls us through a shadow toolkit or with its -L and --nvvmpath tells us which toolkit it uses.
    let invoked_as = Some(config.program_path.as_path()).filter(|path| path.components().count() > 1);
    let library_paths =
        config.inputs.library_paths.iter().filter(|directory| directory.join("libcudadevrt.a").exists());
    let beside_libraries = library_paths.flat_map(|directory| [parent(directory), directory.join("../../..")]);
    let in_use = config
        .compile
        .nvvm_path
        .as_deref()
        .map(parent)
        .into_iter()
        .chain(invoked_as.and_then(Path::parent).map(parent))
        .chain(beside_libraries);
    config.compile.cuda_home.iter().cloned().chain(in_use).chain(environment_roots()).collect()
}

/// `CUDA_HOME`, then the toolkits that have a directory on `PATH`.
pub fn environment_roots() -> impl Iterator<Item = PathBuf> {
    let home = std::env::var_os("CUDA_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    home.into_iter()
        .chain(on_path("nvcc").filter_map(|nvcc| Some(nvcc.canonicalize().ok()?.parent()?.parent()?.to_path_buf())))
}

fn on_path(program: &'static str) -> impl Iterator<Item = PathBuf> {
    let directories: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    directories.into_iter().map(move |directory| directory.join(program)).filter(|path| path.is_file())
}

pub fn find_ptxas(config: &Config) -> Option<PathBuf> {
    let explicit = config.compile.ptxas.clone().or_else(|| std::env::var_os("NVLINK_RS_PTXAS").map(PathBuf::from));
    let in_toolkit = || roots(config).into_iter().map(|root| root.join("bin/ptxas")).find(|path| path.is_file());
    let found = explicit.or_else(in_toolkit).or_else(|| on_path("ptxas").next())?;
    // A shadow's ptxas only runs the real one, which is what the cache has to identify.
    let real =
        found.canonicalize().ok().map(|path| path.with_file_name("..").join(crate::shadow::MARKER).join("bin/ptxas"));
    real.filter(|real| real.is_file()).or(Some(found))
}

/// For the dynamic loader to find, if no toolkit has the library.
pub fn nvjitlink_names() -> impl Iterator<Item = PathBuf> {
    Release::majors().map(|major| PathBuf::from(format!("libnvJitLink.so.{major}")))
}

pub fn find_nvjitlink(config: &Config) -> Option<PathBuf> {
    let roots = roots(config).into_iter().chain([DEFAULT_HOME.into()]);
    let directories = roots.flat_map(|root| ["lib64", "lib"].map(|directory| root.join(directory)));
    directories
        .flat_map(|directory| nvjitlink_names().map(move |name| directory.join(name)))
        .find(|path| path.is_file())
}
