//! Linux.

pub mod conventions;
mod family;
pub mod files;
pub mod helper;
pub mod interruption;
pub mod links;
pub mod memory;
pub mod own_files;
pub mod places;
pub mod process;
pub mod scratch;
pub mod signals;
pub mod text;
