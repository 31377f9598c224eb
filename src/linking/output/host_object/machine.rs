//! What a host object needs to know of a CPU.

use object::Architecture;
use object::elf::{GnuPropertyType, RelocationType};
use object::write::Object;

/// What an instruction refers to.
#[derive(Clone, Copy)]
pub enum Place {
    Import(&'static str),
    /// The handle at 0, the used size of each array at 8, and the callbacks from 16 up to the fatbins.
    State,
    Fatbins,
    Wrapper,
    Unregister,
    Record,
    ModuleWrapper,
    ModuleName,
    ModuleSlot,
}

#[derive(Clone, Copy)]
pub struct Instruction {
    pub bytes: &'static [u8],
    pub operand: Option<Operand>,
}

/// A relocation of an instruction's last four bytes.
#[derive(Clone, Copy)]
pub struct Operand {
    pub relocation: RelocationType,
    pub place: Place,
}

/// A GNU property, and the features that it states.
pub struct Protection {
    pub property: GnuPropertyType,
    pub features: u32,
}

pub struct Machine {
    pub architecture: Architecture,
    /// The branch protection that the code is fit for. A program has it only if all of its objects say so.
    pub protection: Protection,
    pub code_align: u64,
    pub pointer: RelocationType,
    pub relative_word: RelocationType,
    pub operand_bias: i64,
    /// `__cudaRegisterLinkedBinary<id>(callback, _, _, keep)`: adds the module's wrapper, slot and name to its
    /// arguments, and jumps to `record`.
    pub entry: &'static [Instruction],
    pub record: &'static [Instruction],
    pub unregister: &'static [Instruction],
    /// A function that only jumps to another. The relocation applies to its last four bytes.
    pub jump: &'static [u8],
    pub jump_relocation: RelocationType,
    /// DWARF's alignment of code and of data, and its column for the return address.
    pub frame_factors: [u8; 3],
    /// The call frame instructions at a function's entry, and those for the body of `record`.
    pub entry_frame: &'static [u8],
    pub record_frame: &'static [u8],
}

impl Machine {
    /// Says in `object` that its code is fit for the branch protection.
    pub fn declare_protection(&self, object: &mut Object) {
        let Protection { property, features } = self.protection;
        object.add_elf_gnu_property_u32(property, features);
    }
}

/// An instruction without a relocation.
pub const fn plain(bytes: &'static [u8]) -> Instruction {
    Instruction { bytes, operand: None }
}

/// An instruction that refers to `place`.
pub const fn with(bytes: &'static [u8], relocation: RelocationType, place: Place) -> Instruction {
    Instruction { bytes, operand: Some(Operand { relocation, place }) }
}
