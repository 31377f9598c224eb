//! Keeps a link's troubles from ending or disturbing the process that runs it.

pub mod memory;
pub mod panics;
pub mod process;

pub use crate::foundations::sys::signals;
