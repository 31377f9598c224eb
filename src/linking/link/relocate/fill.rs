//! Computes what goes into a relocation's field, once its symbol has a place.

use crate::formats::cubin::relocation::{Action, Field, Kind, Relocation};

/// Where the linker has put a symbol.
#[derive(Clone, Copy)]
pub struct Location {
    pub offset: u64,
    pub bank: u64,
}

#[derive(Debug, PartialEq)]
pub struct Bits {
    pub field: Field,
    pub value: u64,
}

/// A value that its field is too narrow for.
#[derive(Debug, PartialEq)]
pub struct Overflow(pub i64);

/// The bits for the field of `entry`, whose symbol is at `location`; `None` for a kind that the linker does not fill.
/// `section` has the bytes that it applies to.
#[inline]
pub fn bits(entry: &Relocation, kind: &Kind, location: Location, section: &[u8]) -> Result<Option<Bits>, Overflow> {
    // Only a REL entry asks for this, and the parser has checked that it lies in its section.
    let stored = || kind.field.read(&section[entry.offset as usize..]);
    // The address for a field that lacks `shift` low bits.
    let address = |shift: u8| {
        let addend = entry.addend.unwrap_or_else(|| (stored() << shift) as i64);
        (location.offset as i64).wrapping_add(addend)
    };
    let value = match kind.action {
        Action::Address => fitted(kind.field, address(0))?,
        Action::Slice(shift) => address(0) as u64 >> shift,
        Action::Slot => fitted(kind.field, address(2) >> 2)?,
        Action::Constant(shift) => fitted(kind.field, address(shift) >> shift)? | location.bank << kind.field.width,
        _ => return Ok(None),
    };
    Ok(Some(Bits { field: kind.filled_field(), value }))
}

/// `value` cut to the width of `field`, if that holds it.
fn fitted(field: Field, value: i64) -> Result<u64, Overflow> {
    if !field.holds(value) {
        return Err(Overflow(value));
    }
    Ok(value as u64 & u64::MAX >> (64 - field.width))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::cubin::relocation::known_kind;

    const ABS32_32: u32 = 55;
    const ABS32_HI_32: u32 = 57;
    const ABS16_32: u32 = 59;
    const CONST_FIELD19_40: u32 = 64;
    const CONST_FIELD21_38: u32 = 66;

    /// An instruction after its relocation to `offset` in bank 3.
    fn relocated(instruction: u64, kind: u32, offset: u64, addend: Option<i64>) -> Result<u64, Overflow> {
        let mut bytes = instruction.to_le_bytes();
        let entry = Relocation { offset: 0, kind, symbol: 0, addend };
        let Bits { field, value } = bits(&entry, known_kind(kind), Location { offset, bank: 3 }, &bytes)?.unwrap();
        field.write(&mut bytes, value);
        Ok(u64::from_le_bytes(bytes))
    }

    #[test]
    fn the_addend_is_in_the_entry_or_else_in_the_field() {
        assert_eq!(relocated(9 << 32 | 0x7802, ABS32_32, 0x40, Some(4)), Ok(0x44 << 32 | 0x7802));
        assert_eq!(relocated(9 << 32 | 0x7802, ABS32_32, 0x40, None), Ok(0x49 << 32 | 0x7802));
    }

    #[test]
    fn a_constant_has_its_bank_after_its_offset_in_bytes_or_words() {
        assert_eq!(relocated(0, CONST_FIELD21_38, 0x10, Some(0)), Ok((3 << 16 | 0x10) << 38));
        assert_eq!(relocated(1 << 40, CONST_FIELD19_40, 0x10, None), Ok((3 << 14 | 5) << 40));
    }

    #[test]
    fn an_address_must_fit_unless_it_is_sliced() {
        assert_eq!(relocated(0, ABS16_32, 0xffff, Some(1)), Err(Overflow(0x10000)));
        assert_eq!(relocated(0, ABS32_HI_32, 7 << 32 | 1, Some(0)), Ok(7 << 32));
    }
}
