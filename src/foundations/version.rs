//! The release of this library.

/// The version of this library.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
