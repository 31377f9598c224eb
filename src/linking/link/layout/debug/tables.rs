//! The formats of the register, frame and line tables, as far as cutting functions out of them needs.

use std::ops::Range;

use super::pruned::Pruned;
use crate::formats::cubin::{Checked, require, string_at, u16_at, u32_at, u64_at};

/// The size of a field in the register and line tables.
const WORD: usize = 4;
/// An entry of a frame table starts with DWARF's mark of 64-bit lengths, and then the length of its rest.
const FRAME_HEADER_SIZE: usize = 12;
/// What follows that header in a CIE. An FDE has the pointer to its CIE there.
const CIE_ID: u64 = u64::MAX;

/// Copies a register table, with empty ranges for the functions whose names `is_emptied` accepts. `None` if it is
/// damaged. Each function has a name, a count, and for each register a kind, a name, a place and a range of code.
pub fn registers(data: &[u8], is_emptied: impl Fn(&[u8]) -> bool) -> Option<Pruned> {
    let mut pruned = Pruned::default();
    pruned.keep(data, 0..data.len());
    let mut at = 0;
    while at < data.len() {
        let function = string_at(data, at.try_into().ok()?)?;
        let is_emptied = is_emptied(function);
        let count = u32_at(data, at + function.len() + 1)?;
        at += function.len() + 1 + WORD;
        for _ in 0..count {
            let name_at = at + WORD;
            let place_at = name_at + string_at(data, name_at.try_into().ok()?)?.len() + 1;
            let range_at = place_at + WORD;
            at = range_at + 2 * WORD;
            let range = pruned.bytes.get_mut(range_at..at)?;
            if is_emptied {
                range.fill(0);
            }
        }
    }
    Some(pruned)
}

/// Copies the pieces of a frame table that `stays` accepts. A piece is one function's CIE with the FDEs that follow it,
/// as ptxas writes them.
pub fn frames(data: &[u8], stays: impl Fn(&Range<usize>) -> bool) -> Checked<Pruned> {
    let mut pruned = Pruned { is_frame_table: true, ..Pruned::default() };
    let mut start = 0;
    let mut at = 0;
    while at < data.len() {
        let length = frame_entry_length(data, at).ok_or("a frame table's entry is damaged")?;
        // Each entry after a piece's first is an FDE.
        if at != start {
            pruned.cie_pointers.push((at + FRAME_HEADER_SIZE) as u64);
        }
        at += FRAME_HEADER_SIZE + length as usize;
        // A piece ends with the table, or where the next CIE starts.
        if at == data.len() || u64_at(data, at + FRAME_HEADER_SIZE) == Some(CIE_ID) {
            if stays(&(start..at)) {
                pruned.keep(data, start..at);
            }
            start = at;
        }
    }
    Ok(pruned)
}

/// The length of the entry at `at`, without its header; `None` if it is damaged.
fn frame_entry_length(data: &[u8], at: usize) -> Option<u64> {
    let length = u64_at(data, at + 4)?;
    let room = (data.len() - at - FRAME_HEADER_SIZE) as u64;
    (u32_at(data, at) == Some(u32::MAX) && (8..=room).contains(&length)).then_some(length)
}

const DAMAGED_LINES: &str = "a line table is damaged";

/// A DWARF unit of a line table.
struct LineUnit<'d> {
    /// The whole table up to the unit's end, so that the table's offsets apply.
    data: &'d [u8],
    header_end: usize,
    /// How many operands each standard opcode has, from opcode 1 on.
    operand_counts: &'d [u8],
}

impl<'d> LineUnit<'d> {
    /// Reads the header of the unit at `start` of the table.
    fn read(table: &'d [u8], start: usize) -> Checked<Self> {
        const VERSION_AT: usize = 4;
        const HEADER_LENGTH_AT: usize = 6;
        const OPCODE_BASE_AT: usize = 14;
        let length = u32_at(table, start).ok_or(DAMAGED_LINES)? as usize;
        let data = table.get(..start + WORD + length).ok_or(DAMAGED_LINES)?;
        let version = u16_at(data, start + VERSION_AT).ok_or(DAMAGED_LINES)?;
        require((2..=3).contains(&version), "a line table is not of DWARF version 2 or 3")?;
        let header_length = u32_at(data, start + HEADER_LENGTH_AT).ok_or(DAMAGED_LINES)? as usize;
        let header_end = start + HEADER_LENGTH_AT + WORD + header_length;
        require(header_end <= data.len(), DAMAGED_LINES)?;
        let base_at = start + OPCODE_BASE_AT;
        let opcode_base = usize::from(*data.get(base_at).ok_or(DAMAGED_LINES)?);
        let operand_counts = data.get(base_at + 1..base_at + opcode_base).ok_or(DAMAGED_LINES)?;
        Ok(LineUnit { data, header_end, operand_counts })
    }
}

/// Copies a line table. Each DWARF unit keeps its header, and the sequences that `stays` accepts, sorted by `order`.
pub fn lines<Key: Ord>(
    data: &[u8],
    stays: impl Fn(&Range<usize>) -> bool,
    order: impl Fn(&Range<usize>) -> Key,
) -> Checked<Pruned> {
    let mut pruned = Pruned::default();
    let mut start = 0;
    while start < data.len() {
        let LineUnit { data: unit, header_end, operand_counts } = LineUnit::read(data, start)?;
        let mut at = header_end;
        let length_at = pruned.bytes.len();
        pruned.keep(data, start..at);
        let mut sequences = Vec::new();
        while at < unit.len() {
            let sequence = at..end_of_sequence(unit, at, operand_counts).ok_or(DAMAGED_LINES)?;
            at = sequence.end;
            if stays(&sequence) {
                sequences.push(sequence);
            }
        }
        sequences.sort_by_cached_key(&order);
        for sequence in sequences {
            pruned.keep(data, sequence);
        }
        // The unit starts with its length, which the cuts have changed.
        let length = (pruned.bytes.len() - length_at - WORD) as u32;
        pruned.bytes[length_at..length_at + WORD].copy_from_slice(&length.to_le_bytes());
        start = unit.len();
    }
    pruned.pieces.sort_unstable_by_key(|piece| piece.input.start);
    Ok(pruned)
}

/// Reads the unsigned LEB128 number at `at`, and moves `at` past it.
fn read_leb128(data: &[u8], at: &mut usize) -> Option<usize> {
    const HAS_MORE: u8 = 0x80;
    let rest = data.get(*at..)?;
    let digits = &rest[..=rest.iter().position(|byte| byte & HAS_MORE == 0)?];
    *at += digits.len();
    Some(digits.iter().rev().fold(0usize, |value, digit| value << 7 | usize::from(digit & !HAS_MORE)))
}

/// The offset after the sequence that starts at `at`; `None` if it is damaged.
fn end_of_sequence(unit: &[u8], mut at: usize, operand_counts: &[u8]) -> Option<usize> {
    const EXTENDED: u8 = 0;
    const END_SEQUENCE: u8 = 1;
    const FIXED_ADVANCE_PC: u8 = 9;
    while let Some(&opcode) = unit.get(at) {
        at += 1;
        match opcode {
            EXTENDED => {
                let length = read_leb128(unit, &mut at)?;
                let operation = unit.get(at..)?.get(..length)?;
                at += length;
                if operation == [END_SEQUENCE] {
                    break;
                }
            }
            FIXED_ADVANCE_PC => at += 2,
            _ => {
                // A standard opcode's operands are skipped. A special opcode has no count, and no operands.
                for _ in 0..operand_counts.get(usize::from(opcode) - 1).copied().unwrap_or(0) {
                    read_leb128(unit, &mut at)?;
                }
            }
        }
    }
    (at <= unit.len()).then_some(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks that `prune` turns the table of all `pieces` into the table of those that `stays` marks. `table` wraps
    /// joined pieces in any header that they need.
    fn check(
        pieces: &[Vec<u8>],
        stays: &[bool],
        table: impl Fn(Vec<u8>) -> Vec<u8>,
        prune: impl Fn(&[u8], &dyn Fn(&Range<usize>) -> bool) -> Pruned,
    ) {
        let whole = table(pieces.concat());
        // The pieces end the table, so a piece's start is counted from the end.
        let start_of = |piece: usize| whole.len() - pieces[piece..].concat().len();
        let pruned = prune(&whole, &|range| {
            let piece = (0..pieces.len()).find(|&piece| start_of(piece) == range.start).unwrap();
            assert_eq!(range.len(), pieces[piece].len());
            stays[piece]
        });
        assert_eq!(
            pruned.bytes,
            table(pieces.iter().zip(stays).filter(|&(_, &stays)| stays).flat_map(|(piece, _)| piece.clone()).collect())
        );
    }

    #[test]
    fn cutting_functions_out_gives_the_tables_of_the_others() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..200 {
            let stays = Vec::from_iter((0..random.usize(1..8)).map(|_| random.bool()));
            // An entry of a frame table is the mark of 64-bit lengths, a length, a pointer and `size` bytes of filler.
            let entry = |pointer: u64, size: usize| {
                [&[0xff; 4][..], &(8 + size as u64).to_le_bytes(), &pointer.to_le_bytes(), &vec![7; size]].concat()
            };
            // One function's piece is a CIE and one or two FDEs.
            let mut frame = |_| {
                [entry(u64::MAX, random.usize(..9)), entry(0, random.usize(..9)).repeat(random.usize(1..3))].concat()
            };
            check(
                &Vec::from_iter(stays.iter().map(&mut frame)),
                &stays,
                |table| table,
                |data, stays| frames(data, stays).unwrap(),
            );
            // Operands that look like the end of a sequence, a long number, and a special opcode.
            let operations: [&[u8]; 4] = [&[0, 4, 2, 0, 1, 1], &[9, 0, 1], &[2, 0x80, 0], &[0x20]];
            // One function's piece of a line table is some of those operations, and the end of a sequence.
            let mut sequence = |_| {
                [(0..random.usize(..6)).flat_map(|_| operations[random.usize(..4)].to_vec()).collect(), vec![0, 1, 1]]
                    .concat()
            };
            // The unit's header after its length: version 2, 14 more bytes, and nine standard opcodes.
            let header = [2, 0, 14, 0, 0, 0, 1, 1, 0, 1, 10, 0, 1, 1, 1, 1, 0, 0, 0, 1];
            let unit =
                |body: Vec<u8>| [&((header.len() + body.len()) as u32).to_le_bytes()[..], &header, &body].concat();
            check(&Vec::from_iter(stays.iter().map(&mut sequence)), &stays, unit, |data, stays| {
                lines(data, stays, |range| range.start).unwrap()
            });
        }
    }
}
