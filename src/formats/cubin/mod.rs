//! The vocabulary of the cubin format, and the checked reading of one relocatable cubin.

pub mod attribute;
pub mod capsule;
mod compact;
pub mod compat;
pub mod elf;
pub mod file_layout;
mod header;
pub mod instruction;
mod module;
pub mod note;
mod packed;
mod parse;
pub mod relocation;
mod system_calls;

pub use header::HasHeader;
pub use module::{
    Function, Module, NONE, Part, Plane, PoolKind, Role, Section, Space, Summary, Symbol, TableKind, Unloaded,
};
pub use packed::{Compression, Packed, Unpacker};
pub use parse::{Identity, identify, parse, table_bytes, target_and_release};
pub use system_calls::is_system_call;

use crate::foundations::diagnostics::{Problem, Stop};

/// What is wrong with an input, before it is known which file to blame.
#[derive(Debug)]
pub enum Flaw {
    Malformed(String),
    Unsupported(String),
    /// It has functions or variables with the attribute `.unified`.
    Unified,
}

impl Flaw {
    pub fn in_file(self, file: &str) -> Stop {
        match self {
            Flaw::Malformed(cause) => Problem::Malformed(file.into(), cause).into(),
            Flaw::Unsupported(cause) => Problem::Unsupported(file.into(), cause).into(),
            Flaw::Unified => Problem::UnifiedWithoutIndex.with_note(format!(
                "'{file}' uses the attribute .unified, which needs --uidx-file and NVIDIA's nvlink"
            )),
        }
    }
}

impl From<&str> for Flaw {
    fn from(cause: &str) -> Self {
        Flaw::Malformed(cause.into())
    }
}

impl From<object::Error> for Flaw {
    fn from(error: object::Error) -> Self {
        Flaw::Malformed(error.to_string())
    }
}

pub type Checked<T> = Result<T, Flaw>;

pub fn require(holds: bool, cause: &str) -> Checked<()> {
    if holds { Ok(()) } else { Err(cause.into()) }
}

fn bytes_at<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

pub fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    bytes_at(bytes, at).map(u16::from_le_bytes)
}

pub fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    bytes_at(bytes, at).map(u32::from_le_bytes)
}

pub fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    bytes_at(bytes, at).map(u64::from_le_bytes)
}

pub fn words(bytes: &[u8]) -> impl Iterator<Item = u32> + '_ {
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

/// `size` bytes from `offset`, if all of them exist.
pub fn slice_at(bytes: &[u8], offset: u64, size: u64) -> Option<&[u8]> {
    bytes.get(usize::try_from(offset).ok()?..)?.get(..usize::try_from(size).ok()?)
}

/// The NUL-terminated string at `offset`.
pub fn string_at(table: &[u8], offset: u32) -> Option<&[u8]> {
    let tail = table.get(offset as usize..)?;
    memchr::memchr(0, tail).map(|end| &tail[..end])
}
