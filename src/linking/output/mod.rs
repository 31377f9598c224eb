//! Everything that a run writes: the cubin, the fatbin and its host object, the registration file, reports, and the
//! host linker script.

pub mod canvas;
pub mod cubin;
pub mod fatbin;
pub mod file;
pub mod host_object;
pub mod host_script;
pub mod packing;
pub mod registration;
pub mod reports;
