//! Relocation types, one row each: the field that it fills, and who fills it.

use object::LittleEndian as LE;
use object::elf::{Rel64, Rela64};

use super::elf::{SHT_REL, STT_TEXTURE};
use super::{Plane, Section};
use crate::foundations::invariant::Invariant;

/// Mercury's types are numbered from here.
const MERCURY: u32 = 0x1_0000;

#[derive(Debug, Clone, Copy)]
pub struct Relocation {
    pub offset: u64,
    pub kind: u32,
    pub symbol: u32,
    /// `None` in a REL section, where the field itself holds the addend.
    pub addend: Option<i64>,
}

pub fn entry_size(section_kind: u32) -> usize {
    if section_kind == SHT_REL { size_of::<Rel64<LE>>() } else { size_of::<Rela64<LE>>() }
}

/// Decodes the entries of a REL or RELA section.
pub fn entries<'a>(table: &Section<'a>) -> impl DoubleEndedIterator<Item = Relocation> + use<'a> {
    table.data.chunks_exact(entry_size(table.kind)).map(|entry| {
        let (head, addend): (&Rel64<LE>, _) = object::from_bytes(entry).ok().or_broken("an entry holds a Rel64");
        let info = head.r_info.get(LE);
        Relocation {
            offset: head.r_offset.get(LE),
            kind: info as u32,
            symbol: (info >> 32) as u32,
            addend: addend.first_chunk().copied().map(i64::from_le_bytes),
        }
    })
}

impl Relocation {
    /// Appends it to `out` as a RELA entry, or without an addend as a REL entry.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let info = u64::from(self.symbol) << 32 | u64::from(self.kind);
        out.extend_from_slice([self.offset, info].map(u64::to_le_bytes).as_flattened());
        if let Some(addend) = self.addend {
            out.extend_from_slice(&addend.to_le_bytes());
        }
    }
}

/// A run of bits, counted from a relocation's offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Field {
    pub start: u8,
    pub width: u8,
}

impl Field {
    pub const WORD: Field = Field { start: 0, width: 32 };

    /// How many bytes from the relocation's offset the field reaches.
    pub fn reach(self) -> usize {
        usize::from(self.start + self.width).div_ceil(8)
    }

    /// The field, if it lies within `room` bytes. A 64-bit field with room for only 32 bits gives [`Field::WORD`],
    /// since ptxas gives a 32-bit pointer a 64-bit relocation, even at the end of a section. Otherwise it is `None`.
    pub fn within(self, room: u64) -> Option<Field> {
        match self.reach() as u64 {
            reach if reach <= room => Some(self),
            8 if self.width == 64 && room >= 4 => Some(Field::WORD),
            _ => None,
        }
    }

    /// A number in which just the field's bits are set.
    fn mask(self) -> u128 {
        ((1 << self.width) - 1) << self.start
    }

    /// The bytes that the field reaches, as one number.
    fn window(self, bytes: &[u8]) -> u128 {
        let mut window = [0; 16];
        window[..self.reach()].copy_from_slice(&bytes[..self.reach()]);
        u128::from_le_bytes(window)
    }

    /// The field's value in `bytes`, which start at the relocation's offset.
    pub fn read(self, bytes: &[u8]) -> u64 {
        ((self.window(bytes) & self.mask()) >> self.start) as u64
    }

    /// Puts the low bits of `value` into the field, and leaves the other bits of `bytes` as they are.
    pub fn write(self, bytes: &mut [u8], value: u64) {
        let other_bits = self.window(bytes) & !self.mask();
        let window = other_bits | (u128::from(value) << self.start & self.mask());
        bytes[..self.reach()].copy_from_slice(&window.to_le_bytes()[..self.reach()]);
    }

    /// Whether `value` fits as a signed or as an unsigned number.
    pub fn holds(self, value: i64) -> bool {
        self.width == 64 || (-(1 << (self.width - 1))..1 << self.width).contains(&value)
    }
}

/// What a relocation computes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// The symbol's address. The linker fills it in if it is an offset into shared, constant or debug data.
    Address,
    /// The address's bits from this one up; the rest are dropped.
    Slice(u8),
    /// An offset into a constant bank, without this many low bits. The bank's number follows the field.
    Constant(u8),
    /// A texture's slot in the parameter bank, counted in words.
    Slot,
    /// Only the driver knows the value.
    Driver,
    /// A function's address, by way of the unified table if there is one. Without one it becomes this type.
    Unified(u32),
    /// Zero the field if the function is removed.
    ClearIfRemoved,
    /// Marks an instruction that only a link with yield support changes.
    Yield,
}

#[derive(Debug, Clone, Copy)]
pub struct Kind {
    pub name: &'static str,
    pub action: Action,
    pub field: Field,
}

impl Kind {
    /// All the bits that it fills. An offset into a constant bank is followed by the bank's number.
    pub fn filled_field(&self) -> Field {
        const BANK_BITS: u8 = 5;
        match self.action {
            Action::Constant(_) => Field { width: self.field.width + BANK_BITS, ..self.field },
            _ => self.field,
        }
    }
}

pub const WORD: u32 = 1;
pub const DOUBLE_WORD: u32 = 2;
const TEXTURE_HEADER: u32 = 6;
const SAMPLER_HEADER: u32 = 7;
const SURFACE_HEADER: u32 = 52;
const LOW_SAMPLER_HEADER: u32 = 101;
/// Those of a sampler and of a surface follow it.
const MERCURY_TEXTURE_HEADER: u32 = MERCURY + 11;

/// The type by which the driver fills the slot of a texture, a sampler or a surface.
pub fn slot_type(symbol_kind: u8, plane: Plane, has_low_samplers: bool) -> u32 {
    // This is 0 for a texture, 1 for a sampler and 2 for a surface.
    let which = usize::from(symbol_kind - STT_TEXTURE);
    if plane == Plane::Mercury {
        MERCURY_TEXTURE_HEADER + which as u32
    } else {
        [TEXTURE_HEADER, if has_low_samplers { LOW_SAMPLER_HEADER } else { SAMPLER_HEADER }, SURFACE_HEADER][which]
    }
}

/// Each plane has fewer types than this.
const TYPES: usize = 128;

/// The rows of [`describe`], by plane. Looking one up is faster than matching.
static KINDS: [[Option<Kind>; TYPES]; 2] = {
    let mut kinds = [[None; TYPES]; 2];
    let mut number = 0;
    while number < TYPES {
        kinds[0][number] = describe(number as u32);
        kinds[1][number] = describe(MERCURY + number as u32);
        number += 1;
    }
    kinds
};

/// The row of a relocation type, if it is known.
pub fn kind(number: u32) -> Option<&'static Kind> {
    // The quotient is the plane, and the remainder is the type within it.
    KINDS.get((number / MERCURY) as usize)?.get((number % MERCURY) as usize)?.as_ref()
}

/// The row of a type that the parser has accepted.
#[inline]
pub fn known_kind(number: u32) -> &'static Kind {
    kind(number).or_broken("a parsed relocation has a row")
}

/// The name, the action and the field of each known relocation type.
const fn describe(number: u32) -> Option<Kind> {
    use Action::{Address, ClearIfRemoved, Constant, Driver, Slice, Slot, Unified, Yield};

    let (name, action, start, width) = match number {
        WORD => ("R_CUDA_32", Address, 0, 32),
        DOUBLE_WORD => ("R_CUDA_64", Address, 0, 64),
        3 => ("R_CUDA_G32", Driver, 0, 32),
        4 => ("R_CUDA_G64", Driver, 0, 64),
        TEXTURE_HEADER => ("R_CUDA_TEX_HEADER_INDEX", Driver, 0, 20),
        SAMPLER_HEADER => ("R_CUDA_SAMP_HEADER_INDEX", Driver, 20, 12),
        34 => ("R_CUDA_FUNC_DESC_32", Driver, 0, 32),
        35 => ("R_CUDA_FUNC_DESC_64", Driver, 0, 64),
        42 => ("R_CUDA_ABS32_20", Address, 20, 32),
        43 => ("R_CUDA_ABS32_LO_20", Slice(0), 20, 32),
        44 => ("R_CUDA_ABS32_HI_20", Slice(32), 20, 32),
        45 => ("R_CUDA_ABS24_20", Address, 20, 24),
        46 => ("R_CUDA_ABS16_20", Address, 20, 16),
        47 => ("R_CUDA_FUNC_DESC32_20", Driver, 20, 32),
        48 => ("R_CUDA_FUNC_DESC32_LO_20", Driver, 20, 32),
        49 => ("R_CUDA_FUNC_DESC32_HI_20", Driver, 20, 32),
        50 => ("R_CUDA_CONST_FIELD19_20", Constant(2), 20, 14),
        51 => ("R_CUDA_BINDLESSOFF13_36", Slot, 36, 13),
        SURFACE_HEADER => ("R_CUDA_SURF_HEADER_INDEX", Driver, 0, 20),
        54 => ("R_CUDA_CONST_FIELD21_20", Constant(0), 20, 16),
        55 => ("R_CUDA_ABS32_32", Address, 32, 32),
        56 => ("R_CUDA_ABS32_LO_32", Slice(0), 32, 32),
        57 => ("R_CUDA_ABS32_HI_32", Slice(32), 32, 32),
        58 => ("R_CUDA_ABS47_34", Driver, 34, 47),
        59 => ("R_CUDA_ABS16_32", Address, 32, 16),
        60 => ("R_CUDA_ABS24_32", Address, 32, 24),
        61 => ("R_CUDA_FUNC_DESC32_32", Driver, 32, 32),
        62 => ("R_CUDA_FUNC_DESC32_LO_32", Driver, 32, 32),
        63 => ("R_CUDA_FUNC_DESC32_HI_32", Driver, 32, 32),
        64 => ("R_CUDA_CONST_FIELD19_40", Constant(2), 40, 14),
        65 => ("R_CUDA_BINDLESSOFF14_40", Slot, 40, 14),
        66 => ("R_CUDA_CONST_FIELD21_38", Constant(0), 38, 16),
        68 => ("R_CUDA_YIELD_OPCODE9_0", Yield, 0, 9),
        69 => ("R_CUDA_YIELD_CLEAR_PRED4_87", Yield, 87, 4),
        70 => ("R_CUDA_32_LO", Slice(0), 0, 32),
        71 => ("R_CUDA_32_HI", Slice(32), 0, 32),
        72 => ("R_CUDA_UNUSED_CLEAR32", ClearIfRemoved, 0, 32),
        73 => ("R_CUDA_UNUSED_CLEAR64", ClearIfRemoved, 0, 64),
        74 => ("R_CUDA_ABS24_40", Address, 40, 24),
        75 => ("R_CUDA_ABS55_16_34", Driver, 16, 66),
        76..=83 => ("R_CUDA_8_n", Slice(8 * (number - 76) as u8), 0, 8),
        84..=91 => ("R_CUDA_G8_n", Driver, 0, 8),
        92..=99 => ("R_CUDA_FUNC_DESC_8_n", Driver, 0, 8),
        100 => ("R_CUDA_ABS20_44", Address, 44, 20),
        LOW_SAMPLER_HEADER => ("R_CUDA_SAMP_HEADER_INDEX_0", Driver, 0, 12),
        102 => ("R_CUDA_UNIFIED", Unified(2), 0, 64),
        103 => ("R_CUDA_UNIFIED_32", Unified(1), 0, 32),
        104..=111 => ("R_CUDA_UNIFIED_8_n", Unified(number - 104 + 76), 0, 8),
        112 => ("R_CUDA_UNIFIED32_LO_32", Unified(56), 32, 32),
        113 => ("R_CUDA_UNIFIED32_HI_32", Unified(57), 32, 32),
        114 => ("R_CUDA_ABS56_16_34", Driver, 16, 66),
        115 => ("R_CUDA_CONST_FIELD22_37", Constant(0), 37, 17),
        _ => match number.wrapping_sub(MERCURY) {
            1 => ("R_MERCURY_G64", Driver, 0, 64),
            2 => ("R_MERCURY_ABS64", Address, 0, 64),
            3 => ("R_MERCURY_ABS32", Address, 0, 32),
            4 => ("R_MERCURY_ABS16", Address, 0, 16),
            5 => ("R_MERCURY_ABS32_LO", Slice(0), 0, 32),
            6 => ("R_MERCURY_ABS32_HI", Slice(32), 0, 32),
            7 => ("R_MERCURY_PROG_REL64", Driver, 0, 64),
            8 => ("R_MERCURY_PROG_REL32", Driver, 0, 32),
            9 | 10 => ("R_MERCURY_PROG_REL32_HALF", Driver, 0, 32),
            11..=13 => ("R_MERCURY_HEADER_INDEX", Driver, 0, 32),
            14 => ("R_MERCURY_UNUSED_CLEAR64", ClearIfRemoved, 0, 64),
            15 => ("R_MERCURY_FUNC_DESC_64", Driver, 0, 64),
            16..=23 => ("R_MERCURY_8_n", Slice(8 * (number - MERCURY - 16) as u8), 0, 8),
            24..=39 | 42..=49 => ("R_MERCURY_BYTE_n", Driver, 0, 8),
            40 | 41 | 60 => ("R_MERCURY_ABS_PROG_REL32", Driver, 0, 32),
            50 => ("R_MERCURY_UNIFIED", Unified(MERCURY + 2), 0, 64),
            51 => ("R_MERCURY_UNIFIED_32", Unified(MERCURY + 3), 0, 32),
            52..=59 => ("R_MERCURY_UNIFIED_8_n", Unified(number - 52 + 16), 0, 8),
            61 => ("R_MERCURY_ABS_PROG_REL64", Driver, 0, 64),
            62 => ("R_MERCURY_UNIFIED32_LO", Unified(MERCURY + 5), 0, 32),
            63 => ("R_MERCURY_UNIFIED32_HI", Unified(MERCURY + 6), 0, 32),
            _ => return None,
        },
    };
    Some(Kind { name, action, field: Field { start, width } })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_its_own_bits_and_no_others() {
        let mut random = fastrand::Rng::with_seed(3);
        let bit = |bytes: &[u8], at: u8| bytes[usize::from(at / 8)] >> (at % 8) & 1;
        for _ in 0..2000 {
            let width = random.u8(1..=64);
            let (field, value) = (Field { start: random.u8(..=128 - width), width }, random.u64(..));
            let before = random.u128(..).to_le_bytes();
            let mut after = before;
            field.write(&mut after[..field.reach()], value);
            // Each bit inside the field is the value's, and each bit outside it is unchanged.
            for at in 0..128u8 {
                let own = at.checked_sub(field.start).filter(|&own| own < width);
                assert_eq!(bit(&after, at), own.map_or(bit(&before, at), |own| bit(&value.to_le_bytes(), own)));
            }
            // Reading gives back the low `width` bits of the value.
            assert_eq!(field.read(&after), value & u64::MAX >> (64 - width));
        }
    }

    #[test]
    fn a_field_holds_signed_and_unsigned_values() {
        let field = Field { start: 3, width: 8 };
        assert_eq!([-129, -128, 255, 256].map(|value| field.holds(value)), [false, true, true, false]);
    }
}
