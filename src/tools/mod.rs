//! What goes on around a device link: host links, their checks, and the comparison with nvlink.

#[cfg(target_os = "linux")]
pub mod check;
#[cfg(target_os = "linux")]
pub mod host_files;
#[cfg(target_os = "linux")]
pub mod host_link;
#[cfg(target_os = "linux")]
pub mod libraries;
pub mod reference;
pub mod shadow;
#[cfg(target_os = "linux")]
pub mod size;
