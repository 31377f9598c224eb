//! `.eh_frame`, so that debuggers and profilers can walk through the registration code.

use std::ops::Range;

use super::machine::Machine;

const POINTERS_ARE_RELATIVE_WORDS: u8 = 0x1b;

pub struct Function {
    /// In `.text`.
    pub code: Range<u64>,
    /// Its call frame instructions.
    pub frame: &'static [u8],
}

pub struct Table {
    pub bytes: Vec<u8>,
    /// Where each function's address goes.
    pub address_offsets: Vec<u64>,
}

/// Makes the section: a common entry (CIE), and an entry (FDE) for each function.
pub fn table(machine: &Machine, functions: &[Function]) -> Table {
    let mut bytes = Vec::new();
    let mut address_offsets = Vec::new();
    // Its id, its version and augmentation, the factors, the augmentation's data, and its instructions.
    add_entry(
        &mut bytes,
        &[&[0; 4], b"\x01zR\0", &machine.frame_factors, &[1, POINTERS_ARE_RELATIVE_WORDS], machine.entry_frame],
    );
    for Function { code, frame } in functions {
        // After its 4 bytes of length, an FDE has the distance from there back to the CIE, and then its address.
        let to_common_entry = bytes.len() as u32 + 4;
        let size = (code.end - code.start) as u32;
        address_offsets.push(u64::from(to_common_entry) + 4);
        // The zeros are room for the address, and an empty augmentation.
        add_entry(&mut bytes, &[&to_common_entry.to_le_bytes(), &[0; 4], &size.to_le_bytes(), &[0], frame]);
    }
    Table { bytes, address_offsets }
}

/// Appends an entry: its length, its `parts`, and padding.
fn add_entry(table: &mut Vec<u8>, parts: &[&[u8]]) {
    let body = parts.concat();
    let start = table.len();
    let size = (body.len() + 4).next_multiple_of(8);
    table.extend((size as u32 - 4).to_le_bytes().into_iter().chain(body));
    table.resize(start + size, 0);
}
