//! How the stand-ins for the host linker are found and told what to do, and how a command is kept from them.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::surroundings::Surroundings;

/// gcc and clang look here for their programs, after the directories of `-B`.
pub const SEARCH_PATH: &str = "COMPILER_PATH";
/// The start of the name of each directory of stand-ins.
pub const DIRECTORY_PREFIX: &str = "nvlink-rs-linkers-";
/// Our options, for the stand-ins of the command.
pub const ORDERS: &str = "NVLINK_RS_HOST_LINK";
/// A file in which a stand-in notes that it has run.
pub const RECEIPT: &str = "NVLINK_RS_HOST_LINK_RECEIPT";
/// The real linker, where that is known beforehand.
pub const REAL_LINKER: &str = "NVLINK_RS_HOST_LINKER";

pub fn holds_stand_ins(directory: &Path) -> bool {
    directory.file_name().is_some_and(|name| name.as_bytes().starts_with(DIRECTORY_PREFIX.as_bytes()))
}

/// Takes the stand-ins and their orders out of the environment, so that a command meets none.
pub fn leave(surroundings: &mut Surroundings) {
    let mut directories = surroundings.directories(SEARCH_PATH);
    directories.retain(|directory| !holds_stand_ins(directory));
    surroundings.set_directories(SEARCH_PATH, directories);
    for name in [ORDERS, RECEIPT, REAL_LINKER] {
        surroundings.unset(name);
    }
}

/// Puts one directory of stand-ins first where drivers look for their linker.
pub fn enter(surroundings: &mut Surroundings, stand_ins: &Path) {
    leave(surroundings);
    let directories = [vec![stand_ins.into()], surroundings.directories(SEARCH_PATH)].concat();
    surroundings.set_directories(SEARCH_PATH, directories);
}
