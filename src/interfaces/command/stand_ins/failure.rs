//! How a stand-in gives up. Each function prints its line and gives the exit status.

use std::io;
use std::path::Path;

use crate::printing::show;

pub fn fatal(text: &str) -> u8 {
    show(&format!("nvlink-rs fatal   : {text}\n"));
    1
}

pub fn could_not_run(program: impl AsRef<Path>, error: io::Error) -> u8 {
    fatal(&format!("Could not run '{}': {error}", program.as_ref().display()))
}
