//! The names of the markers in which a shadow keeps its settings.

pub const RELEASE_MARKER: &str = ".nvlink-rs-release";
pub const IDENTITY_MARKER: &str = ".nvlink-rs-identity";
pub const CACHE_MARKER: &str = ".nvlink-rs-cache";
pub const THIN_MARKER: &str = ".nvlink-rs-thin-lto";
pub const SLIM_MARKER: &str = ".nvlink-rs-slim";
pub const MARKERS: [&str; 5] = [RELEASE_MARKER, IDENTITY_MARKER, CACHE_MARKER, THIN_MARKER, SLIM_MARKER];
