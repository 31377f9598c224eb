//! The formats of the register, frame and line tables, as far as cutting functions out of them needs.

use std::ops::Range;

use super::pruned::Pruned;
use crate::formats::cubin::{Checked, require, string_at, u16_at, u32_at, u64_at};

/// Each function has a name, a count, and for each register a kind, a name, a place and a range of code.
/// Entries are never cut out, only given empty ranges.
pub fn registers(data: &[u8], is_emptied: impl Fn(&[u8]) -> bool) -> Option<Pruned> {
    let mut pruned = Pruned::default();
    pruned.keep(data, 0..data.len());
    let mut at = 0;
    while at < data.len() {
        let function = string_at(data, at.try_into().ok()?)?;
        let is_emptied = is_emptied(function);
        let count = u32_at(data, at + function.len() + 1)?;
        at += function.len() + 5;
        for _ in 0..count {
            at += 4 + string_at(data, (at + 4).try_into().ok()?)?.len() + 1 + 12;
            let range = pruned.bytes.get_mut(at - 8..at)?;
            if is_emptied {
                range.fill(0);
            }
        }
    }
    Some(pruned)
}

/// ptxas gives each function a CIE of its own, followed by its FDEs. These stay or go together.
pub fn frames(data: &[u8], stays: impl Fn(&Range<usize>) -> bool) -> Checked<Pruned> {
    let mut pruned = Pruned { is_frame_table: true, ..Pruned::default() };
    let mut start = 0;
    let mut at = 0;
    while at < data.len() {
        let length = frame_entry_length(data, at).ok_or("a frame table's entry is damaged")?;
        if at != start {
            pruned.cie_pointers.push(at as u64 + 12);
        }
        at += 12 + length as usize;
        if at == data.len() || u64_at(data, at + 12) == Some(u64::MAX) {
            if stays(&(start..at)) {
                pruned.keep(data, start..at);
            }
            start = at;
        }
    }
    Ok(pruned)
}

/// An entry starts with DWARF's mark of 64-bit lengths, and then the length of its rest.
fn frame_entry_length(data: &[u8], at: usize) -> Option<u64> {
    let length = u64_at(data, at + 4)?;
    let room = (data.len() - at - 12) as u64;
    (u32_at(data, at) == Some(u32::MAX) && (8..=room).contains(&length)).then_some(length)
}

/// Each unit keeps its header, and the sequences of the functions that stay, in the order of their symbols.
pub fn lines<Key: Ord>(
    data: &[u8],
    stays: impl Fn(&Range<usize>) -> bool,
    order: impl Fn(&Range<usize>) -> Key,
) -> Checked<Pruned> {
    let damaged = "a line table is damaged";
    let mut pruned = Pruned::default();
    let mut start = 0;
    while start < data.len() {
        let unit = u32_at(data, start).and_then(|length| data.get(..start + 4 + length as usize)).ok_or(damaged)?;
        let version = u16_at(unit, start + 4).ok_or(damaged)?;
        require((2..=3).contains(&version), "a line table is not of DWARF version 2 or 3")?;
        let mut at = start + 10 + u32_at(unit, start + 6).ok_or(damaged)? as usize;
        require(at <= unit.len(), damaged)?;
        let opcode_base = usize::from(*unit.get(start + 14).ok_or(damaged)?);
        let operand_counts = unit.get(start + 15..start + 14 + opcode_base).ok_or(damaged)?;
        let length_at = pruned.bytes.len();
        pruned.keep(data, start..at);
        let mut sequences = Vec::new();
        while at < unit.len() {
            let sequence = at..end_of_sequence(unit, at, operand_counts).ok_or(damaged)?;
            at = sequence.end;
            if stays(&sequence) {
                sequences.push(sequence);
            }
        }
        sequences.sort_by_cached_key(&order);
        for sequence in sequences {
            pruned.keep(data, sequence);
        }
        let length = (pruned.bytes.len() - length_at - 4) as u32;
        pruned.bytes[length_at..length_at + 4].copy_from_slice(&length.to_le_bytes());
        start = unit.len();
    }
    pruned.pieces.sort_unstable_by_key(|piece| piece.input.start);
    Ok(pruned)
}

fn end_of_sequence(unit: &[u8], mut at: usize, operand_counts: &[u8]) -> Option<usize> {
    const EXTENDED: u8 = 0;
    const END_SEQUENCE: u8 = 1;
    const FIXED_ADVANCE_PC: u8 = 9;
    let leb128 = |at: &mut usize| {
        let digits = &unit.get(*at..)?[..=unit.get(*at..)?.iter().position(|byte| byte & 0x80 == 0)?];
        *at += digits.len();
        Some(digits.iter().rev().fold(0usize, |value, digit| value << 7 | usize::from(digit & 0x7f)))
    };
    while let Some(&opcode) = unit.get(at) {
        at += 1;
        match opcode {
            EXTENDED => {
                let length = leb128(&mut at)?;
                let operation = unit.get(at..)?.get(..length)?;
                at += length;
                if operation == [END_SEQUENCE] {
                    break;
                }
            }
            FIXED_ADVANCE_PC => at += 2,
            _ => {
                for _ in 0..operand_counts.get(usize::from(opcode) - 1).copied().unwrap_or(0) {
                    leb128(&mut at)?;
                }
            }
        }
    }
    (at <= unit.len()).then_some(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Cuts some of the pieces out by `prune`, which must give the table of the others.
    fn check(
        pieces: &[Vec<u8>],
        stays: &[bool],
        table: impl Fn(Vec<u8>) -> Vec<u8>,
        prune: impl Fn(&[u8], &dyn Fn(&Range<usize>) -> bool) -> Pruned,
    ) {
        let whole = table(pieces.concat());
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
            let entry = |pointer: u64, size: usize| {
                [&[0xff; 4][..], &(8 + size as u64).to_le_bytes(), &pointer.to_le_bytes(), &vec![7; size]].concat()
            };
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
            let mut sequence = |_| {
                [(0..random.usize(..6)).flat_map(|_| operations[random.usize(..4)].to_vec()).collect(), vec![0, 1, 1]]
                    .concat()
            };
            let header = [2, 0, 14, 0, 0, 0, 1, 1, 0, 1, 10, 0, 1, 1, 1, 1, 0, 0, 0, 1];
            let unit =
                |body: Vec<u8>| [&((header.len() + body.len()) as u32).to_le_bytes()[..], &header, &body].concat();
            check(&Vec::from_iter(stays.iter().map(&mut sequence)), &stays, unit, |data, stays| {
                lines(data, stays, |range| range.start).unwrap()
            });
        }
    }
}
