//! A symbol of an input, and the kinds that the link tells apart.

use super::elf;
use super::section::{NONE, Part, Role};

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
    /// A hash of the name, if the symbol is not local.
    pub hash: u32,
    /// The role of its section, or [`Role::Table`] without one. This and `owner` spare later stages a visit to the
    /// section.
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

    /// Its `STT_` type.
    pub fn kind(&self) -> u8 {
        self.info & 0xf
    }

    /// Its `STB_` binding.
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

    /// Whether it is a texture, sampler or surface. Such a symbol is never reported as undefined. A kernel's parameter
    /// has the kernel's section, and others have none.
    pub fn is_texture_like(&self) -> bool {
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
        self.other & elf::STO_VISIBILITY == elf::STO_INTERNAL
    }

    /// The memory space that the top bits of `st_other` name.
    pub fn space(&self) -> Space {
        match (self.other & elf::STO_SPACE) >> elf::STO_SPACE.trailing_zeros() {
            1 => Space::Global,
            2 => Space::Shared,
            3 => Space::Local,
            4 => Space::Constant,
            5 => Space::Reserved,
            _ => Space::None,
        }
    }

    /// Whether it is an `extern __shared__` array, whose size is given at the launch.
    pub fn is_dynamic_shared(&self) -> bool {
        self.space() == Space::Shared && self.size == 0
    }

    /// Whether it is an undefined local symbol without a type. ptxas leaves those behind: nameless symbols, and labels
    /// that debug information names and the code has lost.
    pub fn is_stray_label(&self) -> bool {
        self.info == elf::STT_NOTYPE && !self.is_defined()
    }

    /// Whether it is a jump table or a literal that the compiler has named.
    pub fn is_literal(&self) -> bool {
        self.role == Role::Part(Part::Literals) && self.is_internal()
    }

    /// Whether it is an entry point inside another function's code, which ptxas marks with `$`.
    pub fn is_subroutine(&self) -> bool {
        self.is_local() && self.is_defined() && self.name.starts_with(b"$")
    }

    /// Whether it stands for the size of the parameter bank, which libcudadevrt asks for.
    pub fn is_bank_size(&self) -> bool {
        !self.is_defined() && self.name == b".nv.ptx.const0.size"
    }

    /// Whether its place in the output depends on which functions use it.
    pub fn is_placed_by_use(&self) -> bool {
        self.space() == Space::Shared || self.is_texture_like()
    }

    /// Whether it is a bound of the unified function or data table, which every module declares.
    pub fn is_unified_table(&self) -> bool {
        !self.is_defined() && (self.name.starts_with(b"__UFT") || self.name.starts_with(b"__UDT"))
    }

    /// Whether the driver or the link supplies its value, such as the size of a sampler's descriptor.
    pub fn is_supplied(&self) -> bool {
        let is_weak_object = self.is_weak() && self.kind() == elf::STT_OBJECT;
        !self.is_defined() && (is_weak_object || self.name.starts_with(b".nv."))
    }
}
