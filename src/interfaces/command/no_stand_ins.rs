//! Takes the place of `stand_ins` on a system where the command is only ever called as a linker of device code.

pub fn run(_argv: &[std::ffi::OsString]) -> Option<u8> {
    None
}
