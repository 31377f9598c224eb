//! The command in the place of the host linker, or of a shadow toolkit's nvcc.

mod cmake;
mod dry_run;
mod failure;
mod linker;
mod nvcc_options;
mod stand_in;
mod stub;

use std::ffi::OsString;

use nvlink_rs::for_the_command::LinkerCall;

/// Runs the stand-in that `argv` calls for, and gives its exit status. `None` if the command was called as itself.
pub fn run(argv: &[OsString]) -> Option<u8> {
    match argv {
        [name, arguments @ ..] if LinkerCall::is_stand_in(name.as_ref()) => Some(linker::run(name.as_ref(), arguments)),
        [_, mode, script, arguments @ ..] if mode == "--stand-in" => Some(stand_in::run(script.as_ref(), arguments)),
        _ => None,
    }
}
