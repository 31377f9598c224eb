//! Stands in for the host linker below `--host-link`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;

use nvlink_rs::Severity;
use nvlink_rs::for_the_command::{LinkerCall, sign_receipt};

use super::failure::{could_not_run, fatal};
use crate::link::{Role, link};

/// Does the host link with the device link that it needs, or hands it to the real linker. Gives the exit status, unless
/// the real linker takes this process's place.
pub fn run(name: &Path, arguments: &[OsString]) -> u8 {
    // The receipt tells `--host-link` that a stand-in was called. It is signed again if we report an error.
    sign_receipt(0);
    let call = match LinkerCall::begin(name, arguments) {
        Ok(call) => call,
        Err(cause) => return fatal(&cause),
    };
    // A call without options for us goes to the real linker.
    let Some(mut argv) = call.options.clone() else {
        let error = call.plain_command(arguments).exec();
        return could_not_run(&call.linker, error);
    };
    argv.push(call.linker.into());
    argv.extend_from_slice(arguments);
    let outcome = link(argv, Role { shadow: call.shadow, linker_in: Some(call.directory) });
    if outcome.diagnostics.iter().any(|diagnostic| diagnostic.severity >= Severity::Error) {
        sign_receipt(outcome.exit_code);
    }
    outcome.exit_code
}
