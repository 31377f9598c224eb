//! All that differs between operating systems. Each has a directory with the same files, whose names say the effect.

pub mod jobserver;

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;

pub use system::*;
