//! A section of an input, and what it is to the link.

use std::num::NonZeroU32;

use enum_map::{Enum, EnumMap};

use super::elf;

/// The absent index.
pub const NONE: u32 = u32::MAX;

/// From sm_100 a cubin describes its program twice, with two symbol tables that share their numbering.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Enum)]
pub enum Plane {
    Machine,
    Mercury,
}

impl Plane {
    /// The plane of a section with these flags.
    pub fn of_flags(flags: u32) -> Plane {
        if flags & elf::SHF_MERCURY == 0 { Plane::Machine } else { Plane::Mercury }
    }
}

/// A section that belongs to one function, and stays or goes with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Enum)]
pub enum Part {
    Code,
    Attributes,
    /// Constant bank 2: the compiler's literals and jump tables.
    Literals,
    /// Constant bank 0 of a kernel.
    Parameters,
    Shared,
    Local,
}

/// A relocation's addend is in the field that it fills, or in the relocation itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Enum)]
pub enum TableKind {
    Rel,
    Rela,
}

impl TableKind {
    pub fn for_addend(addend: Option<i64>) -> TableKind {
        if addend.is_some() { TableKind::Rela } else { TableKind::Rel }
    }
}

/// A section that is joined to those of the same name in other modules.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PoolKind {
    Initialized,
    Zeroed,
    Constant,
    /// Constant bank 4, through which position-independent code finds addresses.
    Addresses,
    ReservedShared,
    Unloaded(Unloaded),
}

/// A pool that the driver does not load.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unloaded {
    Frames,
    Lines,
    Registers,
    OtherDebug,
    Metadata,
}

impl Unloaded {
    /// The kind of an unloaded pool, which only its name tells.
    pub fn of_name(name: &[u8]) -> Unloaded {
        match name.strip_prefix(elf::MERCURY_PREFIX.as_bytes()).unwrap_or(name) {
            b".debug_frame" => Unloaded::Frames,
            b".debug_line" | b".nv_debug_line_sass" => Unloaded::Lines,
            b".nv_debug_info_reg_sass" => Unloaded::Registers,
            name if name.starts_with(b".debug_") || name.starts_with(b".nv_debug_") => Unloaded::OtherDebug,
            _ => Unloaded::Metadata,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A table that the linker reads, and writes anew.
    Table,
    Part(Part),
    Pool(PoolKind),
    /// The shared variables that belong to no one kernel.
    SharedVariables,
}

#[derive(Debug, Clone, Copy)]
pub struct Section<'a> {
    /// Empty but for pools and notes. A function's parts are named after the function.
    pub name: &'a [u8],
    /// Empty if the section has no bytes in the file, or has them at `packed_at`.
    pub data: &'a [u8],
    /// Where its bytes are in the image of [`super::Module::packed`], if they are only there.
    pub packed_at: Option<NonZeroU32>,
    pub size: u64,
    pub kind: u32,
    pub flags: u32,
    pub align: u32,
    pub info: u32,
    pub role: Role,
    /// For a part, the index of its function.
    pub owner: u32,
    pub symbol: u32,
    /// The sections of relocations that apply to this one.
    pub relocations: EnumMap<TableKind, u32>,
}

impl Section<'_> {
    pub fn plane(&self) -> Plane {
        Plane::of_flags(self.flags)
    }

    pub fn has_relocations(&self) -> bool {
        self.relocations.values().any(|&table| table != NONE)
    }

    pub fn unloaded(&self) -> Option<Unloaded> {
        if let Role::Pool(PoolKind::Unloaded(kind)) = self.role { Some(kind) } else { None }
    }

    /// Whether it is a debug table that can lose its entries on removed functions.
    pub fn is_prunable(&self) -> bool {
        self.plane() == Plane::Machine
            && matches!(self.unloaded(), Some(Unloaded::Frames | Unloaded::Lines | Unloaded::Registers))
    }

    /// Whether the two are the very same bytes of their cubin, as Mercury twins can be.
    pub fn shares_bytes_with(&self, other: &Section) -> bool {
        match self.packed_at {
            Some(_) => (self.packed_at, self.size) == (other.packed_at, other.size),
            None => other.packed_at.is_none() && std::ptr::eq(self.data, other.data),
        }
    }
}
