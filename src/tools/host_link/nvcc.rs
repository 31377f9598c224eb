//! Whether the nvcc above a host link was told to make no device link.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use memchr::memmem;

use crate::tools::host_files::command::HostCommand;
use crate::tools::host_files::survey::Survey;

/// nvcc sets it for the programs that it runs.
const SET_BY_NVCC: &str = "_NVVM_BRANCH_";
const ADDED_FLAGS: [&str; 2] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"];
/// The option itself, and those behind which it can hide.
const SIGNS_OF_NODLINK: [&str; 5] = ["-nodlink", "-no-device-link", "-optf", "-options-file", "\0@"];
/// A shell, the host compiler and collect2 stand between nvcc and the linker.
const MOST_ANCESTORS: usize = 6;

/// Whether an nvcc runs this link, and was told to make no device link. The linker's words decide where they can.
/// Otherwise nvcc's own options are searched, and if those cannot be read the answer is yes.
pub fn is_nodlink(linker: &HostCommand, survey: &Survey) -> bool {
    let has_word = |end: &[u8]| survey.words.iter().any(|word| word.as_bytes().ends_with(end));
    if linker.surroundings.variable(SET_BY_NVCC).is_none() || has_word(b"_dlink.o") {
        return false;
    }
    // nvcc links the device runtime, yet no object of a device link.
    if has_word(b"-lcudadevrt") {
        return true;
    }
    // With neither word, nvcc had `-nodlink` or merely `-cudart none`. Only its own options tell the two apart.
    let Some(mut flags) = command_line_of_nvcc() else { return true };
    flags.extend(
        ADDED_FLAGS.iter().filter_map(|name| linker.surroundings.variable(name)).flat_map(OsString::into_encoded_bytes),
    );
    SIGNS_OF_NODLINK.iter().any(|sign| memmem::find(&flags, sign.as_bytes()).is_some())
}

/// The command line of the nvcc among this process's ancestors, with a zero after each word.
fn command_line_of_nvcc() -> Option<Vec<u8>> {
    let mut process = std::process::id().to_string();
    for _ in 0..MOST_ANCESTORS {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        if field("Name:")? == "nvcc" {
            return fs::read(format!("/proc/{process}/cmdline")).ok();
        }
        process = field("PPid:")?.into();
    }
    None
}
