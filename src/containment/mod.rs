//! Keeps a link's troubles from ending or disturbing the process that runs it.

mod family;
pub mod memory;
pub mod panics;
pub mod process;
pub mod signals;
