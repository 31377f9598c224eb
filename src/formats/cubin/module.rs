//! One relocatable cubin, decoded and checked. Names and contents are borrowed from its bytes.

use std::num::NonZeroU32;

use enum_map::{Enum, EnumMap};

use super::relocation::{self, Relocation};
use super::{Packed, attribute, elf};
use crate::foundations::target::{Arch, Release};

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
    /// Only the name tells them apart.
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
    /// Empty for a function's parts, which are named after the function.
    pub name: &'a [u8],
    /// Empty if the section has no bytes in the file, or has them at `packed_at`.
    pub data: &'a [u8],
    /// Where its bytes are in the image of [`Module::packed`], if they are only there.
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Space {
    None,
    Global,
    Shared,
    Local,
    Constant,
    /// The shared memory that is set aside for the system.
    Reserved,
}

#[derive(Debug, Clone, Copy)]
pub struct Symbol<'a> {
    pub name: &'a [u8],
    /// For a shared or common variable, its alignment.
    pub value: u64,
    pub size: u64,
    /// 0 if undefined, [`Symbol::COMMON`], or a section's index.
    pub section: u32,
    /// Of the name, if the symbol is not local.
    pub hash: u32,
    /// Of its section; [`Role::Table`] without one. This and `owner` spare later stages a visit to the section.
    pub role: Role,
    /// If its section is part of a function, that function's symbol.
    pub owner: u32,
    pub info: u8,
    pub other: u8,
}

impl Symbol<'_> {
    pub const COMMON: u32 = NONE;
    pub const NULL: Symbol<'static> =
        Symbol { name: &[], value: 0, size: 0, section: 0, hash: 0, role: Role::Table, owner: NONE, info: 0, other: 0 };

    pub fn kind(&self) -> u8 {
        self.info & 0xf
    }

    pub fn binding(&self) -> u8 {
        self.info >> 4
    }

    pub fn is_local(&self) -> bool {
        self.binding() == elf::STB_LOCAL
    }

    pub fn is_weak(&self) -> bool {
        self.binding() == elf::STB_WEAK
    }

    pub fn is_function(&self) -> bool {
        self.kind() == elf::STT_FUNC
    }

    pub fn is_kernel(&self) -> bool {
        self.is_function() && self.other & elf::STO_KERNEL != 0
    }

    /// A texture, sampler or surface. It is never undefined. A kernel's parameter has the kernel's section, and others have none.
    pub fn is_image(&self) -> bool {
        (elf::STT_TEXTURE..=elf::STT_SURFACE).contains(&self.kind())
    }

    pub fn is_common(&self) -> bool {
        self.section == Self::COMMON
    }

    pub fn is_defined(&self) -> bool {
        self.section != 0
    }

    pub fn is_managed(&self) -> bool {
        self.other & elf::STO_MANAGED != 0
    }

    pub fn is_internal(&self) -> bool {
        self.other & 3 == elf::STO_INTERNAL
    }

    pub fn space(&self) -> Space {
        match (self.other & elf::STO_SPACE) >> 5 {
            1 => Space::Global,
            2 => Space::Shared,
            3 => Space::Local,
            4 => Space::Constant,
            5 => Space::Reserved,
            _ => Space::None,
        }
    }

    /// An `extern __shared__` array, whose size is given at the launch.
    pub fn is_dynamic_shared(&self) -> bool {
        self.space() == Space::Shared && self.size == 0
    }

    /// ptxas leaves these behind: a nameless symbol, or a label that debug information names and the code lost.
    pub fn is_stray_label(&self) -> bool {
        self.info == elf::STT_NOTYPE && !self.is_defined()
    }

    /// A jump table or a literal that the compiler has named.
    pub fn is_literal(&self) -> bool {
        self.role == Role::Part(Part::Literals) && self.is_internal()
    }

    /// An entry point inside another function's code, which ptxas marks with `$`.
    pub fn is_subroutine(&self) -> bool {
        self.is_local() && self.is_defined() && self.name.starts_with(b"$")
    }

    /// The size of the parameter bank, which libcudadevrt asks for.
    pub fn is_bank_size(&self) -> bool {
        !self.is_defined() && self.name == b".nv.ptx.const0.size"
    }

    /// Whether its place in the output depends on which functions use it.
    pub fn is_placed_by_use(&self) -> bool {
        self.space() == Space::Shared || self.is_image()
    }

    /// The bounds of the unified function and data tables, which every module declares.
    pub fn is_unified_table(&self) -> bool {
        !self.is_defined() && (self.name.starts_with(b"__UFT") || self.name.starts_with(b"__UDT"))
    }

    /// A value that the driver or the link supplies, such as the size of a sampler's descriptor.
    pub fn is_supplied(&self) -> bool {
        !self.is_defined() && (self.is_weak() && self.kind() == elf::STT_OBJECT || self.name.starts_with(b".nv."))
    }
}

/// A function that has code in this module.
#[derive(Debug, Clone, Copy)]
pub struct Function {
    pub symbol: u32,
    /// The section of each [`Part`] in each [`Plane`].
    pub parts: EnumMap<Plane, EnumMap<Part, u32>>,
    pub registers: u32,
    pub frame: u32,
    /// The limit that a kernel was compiled for.
    pub max_registers: Option<u32>,
}

/// What the passes over the whole program need from a module. It is gathered in parallel while the module is in
/// the cache, so that they need not search for it. Numbers are symbol indices, a function's first.
#[derive(Debug, Default)]
pub struct Summary {
    /// The symbols in shared memory.
    pub shared_variables: Vec<u32>,
    /// The alignment of the sections with [`Role::SharedVariables`]; 0 without any.
    pub shared_align: u32,
    /// Where code refers to a symbol that [`Symbol::is_placed_by_use`].
    pub placed_uses: Vec<(u32, u32)>,
    /// The code and each word of the attributes that kernels inherit, unless it could not change theirs, and of the
    /// lists of externs. They are in the file's order.
    pub heritable: Vec<(u32, (u8, u32))>,
    pub has_literals: bool,
    /// It is an output of a `-r` that filled in offsets which only the final link can know.
    pub has_fixed_addresses: bool,
    pub is_nvlinks: bool,
    /// It has an attribute that only modules of one release may share.
    pub is_release_bound: bool,
}

/// The lists of `.nv.callgraph` and `.nv.prototype`. Numbers are symbol indices; bytes are signatures.
#[derive(Debug, Default)]
pub struct Calls<'a> {
    pub direct: Vec<(u32, u32)>,
    pub address_taken: Vec<(u32, &'a [u8])>,
    pub indirect: Vec<(u32, &'a [u8])>,
    pub address_uses: Vec<(u32, u32)>,
    pub prototypes: Vec<(u32, &'a [u8])>,
}

#[derive(Debug)]
pub struct Module<'a> {
    /// The file, or `archive:member`.
    pub name: String,
    pub arch: Arch,
    pub virtual_sm: u16,
    pub release: Release,
    /// See [`elf::ET_EXTENSIBLE`]. Its code holds the offsets of its own shared and constant data already.
    pub is_extensible: bool,
    pub sections: Vec<Section<'a>>,
    pub symbols: Vec<Symbol<'a>>,
    /// The Mercury twins of the first symbols; empty before sm_100.
    pub mercury_symbols: Vec<Symbol<'a>>,
    pub summary: Summary,
    pub functions: Vec<Function>,
    pub calls: Calls<'a>,
    /// The module-wide `.nv.info` section of each plane.
    pub attributes: EnumMap<Plane, u32>,
    pub compat: Option<&'a [u8]>,
    pub tool_notes: &'a [u8],
    /// The compressed cubin, if some sections were left in it until they are written.
    pub packed: Option<Packed<'a>>,
}

impl<'a> Module<'a> {
    /// A generous guess at the memory that a link's tables will take for it.
    pub fn link_bytes(&self) -> usize {
        1024 * (self.sections.len() + self.symbols.len())
    }

    pub fn symbol(&self, plane: Plane, index: u32) -> &Symbol<'a> {
        match (plane, self.mercury_symbols.get(index as usize)) {
            (Plane::Mercury, Some(twin)) => twin,
            _ => &self.symbols[index as usize],
        }
    }

    /// The section that holds `symbol`, if it is defined in one.
    pub fn section_of(&self, symbol: &Symbol) -> Option<&Section<'a>> {
        if symbol.is_defined() { self.sections.get(symbol.section as usize) } else { None }
    }

    /// The function whose part holds `symbol`.
    pub fn owner_of(&self, symbol: &Symbol) -> Option<&Function> {
        self.functions.get(self.section_of(symbol)?.owner as usize)
    }

    pub fn part(&self, function: &Function, plane: Plane, part: Part) -> Option<&Section<'a>> {
        self.sections.get(function.parts[plane][part] as usize)
    }

    /// The barrier count that a cubin without notes keeps in the flags of a function's code.
    pub fn flagged_barriers(&self, function: &Function) -> u32 {
        let flags = self.part(function, Plane::Machine, Part::Code).map_or(0, |code| code.flags);
        (flags & elf::SHF_BARRIERS) >> elf::SHF_BARRIERS.trailing_zeros()
    }

    pub fn attributes_of(
        &self,
        function: &Function,
        plane: Plane,
    ) -> impl Iterator<Item = attribute::Attribute<'a>> + Clone + use<'a> {
        attribute::records(self.part(function, plane, Part::Attributes).map_or(&[], |section| section.data))
    }

    pub fn own_attributes(&self, plane: Plane) -> impl Iterator<Item = attribute::Attribute<'a>> + use<'a> {
        attribute::records(self.sections.get(self.attributes[plane] as usize).map_or(&[], |section| section.data))
    }

    pub fn relocations_of(&self, section: &Section) -> impl Iterator<Item = Relocation> {
        section
            .relocations
            .into_values()
            .filter_map(|index| self.sections.get(index as usize))
            .flat_map(relocation::entries)
    }

    pub fn has_mercury(&self) -> bool {
        !self.mercury_symbols.is_empty()
    }

    pub fn planes(&self) -> &'static [Plane] {
        if self.has_mercury() { &[Plane::Machine, Plane::Mercury] } else { &[Plane::Machine] }
    }
}
