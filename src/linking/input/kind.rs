//! What an input is: by what its caller says, by its name, or by its contents.

use std::path::Path;

use super::{archive, coff, fatbin};
use crate::formats::cubin::{self, Identity};

pub(super) const LTO_IR_MAGIC: &[u8] = b"\xed\x43\x4e\x7f";

/// The kinds of input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum InputKind {
    /// Relocatable machine code.
    Cubin = 1,
    /// A container of code for several targets.
    Fatbin = 2,
    /// PTX text, with or without a final NUL.
    Ptx = 3,
    /// LTO IR, which needs `-dlto`.
    LtoIr = 4,
    /// An object for the host, as `nvcc -dc` makes it: ELF, or on Windows COFF too.
    Object = 5,
    /// A static library of such objects.
    Archive = 6,
}

impl InputKind {
    pub(crate) const ALL: [Self; 6] = [Self::Cubin, Self::Fatbin, Self::Ptx, Self::LtoIr, Self::Object, Self::Archive];

    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Cubin => "a cubin",
            Self::Fatbin => "a fatbin",
            Self::Ptx => "PTX",
            Self::LtoIr => "LTO IR",
            Self::Object => "a host object",
            Self::Archive => "an archive",
        }
    }

    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::Cubin => "cubin",
            Self::Fatbin => "fatbin",
            Self::Ptx => "ptx",
            Self::LtoIr => "ltoir",
            Self::Object => "o",
            Self::Archive => "a",
        }
    }

    /// The kind of device code that a path's extension stands for. nvlink knows these kinds by their extensions alone.
    pub(crate) fn of_name(path: &Path) -> Option<Self> {
        match path.extension()?.as_encoded_bytes() {
            b"cubin" => Some(Self::Cubin),
            b"fatbin" => Some(Self::Fatbin),
            b"ptx" => Some(Self::Ptx),
            b"ltoir" | b"nvvm" => Some(Self::LtoIr),
            _ => None,
        }
    }

    /// The kind that the bytes show by how they start, if any.
    pub(crate) fn of_contents(bytes: &[u8]) -> Option<Self> {
        match cubin::identify(bytes) {
            Identity::Device { .. } => Some(Self::Cubin),
            _ if bytes.starts_with(&cubin::elf::MAGIC) || coff::is_read(bytes) => Some(Self::Object),
            _ if archive::is_archive(bytes) => Some(Self::Archive),
            _ if bytes.starts_with(&fatbin::MAGIC) => Some(Self::Fatbin),
            _ if bytes.starts_with(LTO_IR_MAGIC) => Some(Self::LtoIr),
            _ => is_ptx(bytes).then_some(Self::Ptx),
        }
    }
}

/// Whether the text starts with `.version`, after any comments, as PTX does.
fn is_ptx(mut text: &[u8]) -> bool {
    loop {
        text = text.trim_ascii_start();
        let end: &[u8] = match text {
            [b'/', b'/', ..] => b"\n",
            [b'/', b'*', ..] => b"*/",
            _ => return text.starts_with(b".version"),
        };
        let Some(at) = memchr::memmem::find(&text[2..], end) else { return false };
        text = &text[2 + at + end.len()..];
    }
}
