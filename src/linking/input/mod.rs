//! Files, archives, host objects and fatbins, decoded into one [`Unit`] each.

pub mod alignment;
pub mod archive;
mod arena;
pub mod coff;
mod decode;
pub mod digest;
pub mod fatbin;
pub mod host;
mod host_object;
mod host_uses;
mod kind;
mod loader;
pub mod memory;
pub mod origin;
mod prelinked;
mod storage;
mod unit;

pub use arena::{Arena, Bump};
pub use host_uses::HostUses;
pub use kind::InputKind;
pub use loader::{Loaded, Loader, UndecodedRuntime, library_places, search_path};
pub use memory::MemoryInput;
pub use storage::{FileId, KeptFile, SharedFiles, Storage};
pub use unit::{Absence, Image, Lender, ModuleDigest, Source, Unit};
