//! The vocabulary of the cubin format, and the checked reading of one relocatable cubin.

pub mod attribute;
mod bytes;
pub mod capsule;
mod compact;
pub mod compat;
pub mod elf;
pub mod file_layout;
mod flaw;
mod header;
pub mod instruction;
mod module;
pub mod note;
mod packed;
mod parse;
pub mod relocation;
mod section;
mod symbol;
mod system_calls;

pub use bytes::{slice_at, string_at, u16_at, u32_at, u64_at, words};
pub use flaw::{Checked, Flaw, require};
pub use header::HasHeader;
pub use module::{Function, Heritable, Mention, Module, Signed, Summary};
pub use packed::{Compression, Packed, Unpacker};
pub use parse::{Identity, identify, parse, provenance, table_bytes};
pub use section::{NONE, Part, Plane, PoolKind, Role, Section, TableKind, Unloaded};
pub use symbol::{Space, Symbol};
pub use system_calls::is_system_call;
