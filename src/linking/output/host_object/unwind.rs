//! `.eh_frame`, so that debuggers and profilers can walk through the registration code.

use super::machine::Machine;

const POINTERS_ARE_RELATIVE_WORDS: u8 = 0x1b;

/// Each function has its range and its call frame instructions. This also gives where each one's address goes.
pub fn table(machine: &Machine, functions: &[((u64, u64), &[u8])]) -> (Vec<u8>, Vec<u64>) {
    let (mut table, mut starts) = (Vec::new(), Vec::new());
    let add = |table: &mut Vec<u8>, parts: &[&[u8]]| {
        let (body, start) = (parts.concat(), table.len());
        let size = (body.len() + 4).next_multiple_of(8);
        table.extend((size as u32 - 4).to_le_bytes().into_iter().chain(body));
        table.resize(start + size, 0);
    };
    add(
        &mut table,
        &[&[0; 4], b"\x01zR\0", &machine.frame_units, &[1, POINTERS_ARE_RELATIVE_WORDS], machine.entry_frame],
    );
    for &((start, end), instructions) in functions {
        let to_common_entry = table.len() as u32 + 4;
        starts.push(u64::from(to_common_entry) + 4);
        add(
            &mut table,
            &[&to_common_entry.to_le_bytes(), &[0; 4], &((end - start) as u32).to_le_bytes(), &[0], instructions],
        );
    }
    (table, starts)
}
