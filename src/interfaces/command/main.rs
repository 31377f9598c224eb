//! The command: a client of the library that prints.

mod link;
mod printing;
#[cfg_attr(not(target_os = "linux"), path = "no_stand_ins.rs")]
mod stand_ins;

use std::process::ExitCode;

use link::{Role, link};
use nvlink_rs::for_the_command::interruption;

fn main() -> ExitCode {
    let argv: Vec<_> = std::env::args_os().collect();
    let status = stand_ins::run(&argv).unwrap_or_else(|| link(argv, Role::default()).exit_code);
    interruption::end_if_requested();
    status.into()
}
