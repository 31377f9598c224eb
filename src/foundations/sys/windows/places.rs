//! Where toolkits and Python's packages lie.

use std::env::var_os;
use std::path::{Path, PathBuf};

/// From the directory of the device runtime, `lib\x64` or `lib`, to its toolkit.
pub const FROM_RUNTIME_TO_ROOT: [&str; 2] = [r"..\..", ".."];
/// From `CONDA_PREFIX` to its toolkit.
pub const TOOLKIT_IN_ENVIRONMENT: &str = "Library";
pub const NVJITLINK_DIRECTORIES: [&str; 3] = [r"bin\x64", r"bin\x86_64", "bin"];
/// Programs that lie one directory below a Python environment.
pub const PYTHON_PROGRAMS: [&str; 2] = ["pip", "python"];

pub fn nvjitlink_name(major: u16) -> String {
    format!("nvJitLink_{major}0_0.dll")
}

/// The entries of a directory, the newest release first.
pub type Listing = fn(PathBuf) -> Vec<PathBuf>;

/// The directories that may hold a Python environment's packages. The second is that of `pip install --user`.
pub fn package_directories(environment: &Path, _list: Listing) -> Vec<PathBuf> {
    vec![environment.join(r"Lib\site-packages"), environment.join("site-packages")]
}

/// Where a plain `pip install` may put its packages, beside its own environment.
pub fn shared_environments(list: Listing) -> Vec<PathBuf> {
    var_os("APPDATA").map_or(Vec::new(), |data| list(Path::new(&data).join("Python")))
}

/// Where installers put toolkits, the best first.
pub fn system_toolkits(list: Listing) -> impl Iterator<Item = PathBuf> {
    let home = var_os("ProgramFiles").map(|programs| Path::new(&programs).join(r"NVIDIA GPU Computing Toolkit\CUDA"));
    home.into_iter().flat_map(list)
}
