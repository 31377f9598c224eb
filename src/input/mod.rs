//! Files, archives, host objects and fatbins, decoded into one [`Unit`] each.

pub mod archive;
mod arena;
mod decode;
pub mod fatbin;
pub mod host;
mod host_uses;
mod loader;
pub mod origin;
mod prelinked;
mod storage;
mod unit;

pub use arena::{Arena, Bump};
pub use host_uses::HostUses;
pub use loader::{Loaded, Loader, MemoryInput, search_path};
pub use storage::{FileId, Storage};
pub use unit::{Absence, Image, Source, Unit};
