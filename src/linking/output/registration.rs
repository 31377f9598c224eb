//! The modules that the host program registers, and the `--register-link-binaries` file that lists them as C macros.

use crate::foundations::sys;
use crate::linking::input::{Unit, host};

const ENTRY_START: &[u8] = b"DEFINE_REGISTER_FUNC(";

/// The ids of the units' modules. An id becomes part of a C identifier, so each byte that cannot be in one becomes `_`.
pub fn ids(units: &[Unit]) -> Vec<Vec<u8>> {
    let plain = |&byte: &u8| if byte.is_ascii_alphanumeric() || byte == b'$' { byte } else { b'_' };
    units.iter().flat_map(|unit| &unit.module_ids).map(|id| id.iter().map(plain).collect()).collect()
}

/// The file that lists `ids`.
pub fn text(ids: &[Vec<u8>]) -> Vec<u8> {
    let mut text = format!("#define NUM_PRELINKED_OBJECTS {}\n", ids.len()).into_bytes();
    for id in ids {
        text.extend([ENTRY_START, id, b")\n"].concat());
    }
    sys::text::with_native_lines(&text).into_owned()
}

/// The ids that such a file lists.
pub fn parse(text: &[u8]) -> Vec<Vec<u8>> {
    sys::text::from_native(text)
        .split(|&byte| byte == b'\n')
        .filter_map(|line| Some(line.strip_prefix(ENTRY_START)?.strip_suffix(b")")?.into()))
        .collect()
}

/// Whether `earlier` is libcudadevrt's module and otherwise just `ids`. There is one list for all targets, and if
/// any of them needed the library, its module must stay registered.
pub fn adds_only_runtime(earlier: &[Vec<u8>], ids: &[Vec<u8>]) -> bool {
    let is_runtime = |id: &Vec<u8>| host::is_device_runtime(id);
    earlier.iter().any(is_runtime) && earlier.iter().filter(|id| !is_runtime(id)).eq(ids)
}
