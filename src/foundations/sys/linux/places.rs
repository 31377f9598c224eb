//! Where toolkits and Python's packages lie.

use std::path::{Path, PathBuf};

/// From the directory of the device runtime to its toolkit.
pub const FROM_RUNTIME_TO_ROOT: [&str; 2] = ["..", "../../.."];
/// From `CONDA_PREFIX` to its toolkit.
pub const TOOLKIT_IN_ENVIRONMENT: &str = "";
pub const NVJITLINK_DIRECTORIES: [&str; 2] = ["lib64", "lib"];
/// Programs that lie one directory below a Python environment.
pub const PYTHON_PROGRAMS: [&str; 2] = ["pip", "python3"];

pub fn nvjitlink_name(major: u16) -> String {
    format!("libnvJitLink.so.{major}")
}

/// The entries of a directory, the newest release first.
pub type Listing = fn(PathBuf) -> Vec<PathBuf>;

fn starts_with(path: &Path, start: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
}

/// The directories that may hold a Python environment's packages.
pub fn package_directories(environment: &Path, list: Listing) -> Vec<PathBuf> {
    let pythons = list(environment.join("lib")).into_iter().filter(|path| starts_with(path, "python"));
    pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|packages| python.join(packages))).collect()
}

/// Where a plain `pip install` may put its packages, beside its own environment.
pub fn shared_environments(_list: Listing) -> Vec<PathBuf> {
    let home = std::env::var_os("HOME").filter(|home| !home.is_empty());
    home.map(|home| Path::new(&home).join(".local")).into_iter().chain(["/usr/local".into()]).collect()
}

/// Where installers put toolkits, the best first.
pub fn system_toolkits(list: Listing) -> impl Iterator<Item = PathBuf> {
    let versioned = ["/usr/local".into()].into_iter().flat_map(list).filter(|path| starts_with(path, "cuda-"));
    ["/usr/local/cuda", "/opt/cuda", "/usr"].into_iter().map(PathBuf::from).chain(versioned)
}
