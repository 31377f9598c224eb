//! Takes the tables of frames, lines and registers apart by function, so that a difference in one function's entry
//! says nothing about the others.

use std::ops::Range;

use super::facts::{DebugEntry, DebugRow, Relocation, SectionName};
use crate::formats::cubin::{Unloaded, string_at, u32_at, u64_at};

/// Splits a debug table into its entries. `None` if the section is no such table, or holds something unknown. It is
/// then compared byte by byte.
pub fn entries<'c>(
    section: SectionName,
    data: &'c [u8],
    mut relocations: Vec<Relocation<'c>>,
) -> Option<Vec<DebugEntry<'c>>> {
    relocations.sort_by_key(|entry| (entry.offset, entry.kind));
    if relocations.last().is_some_and(|last| last.offset >= data.len() as u64) {
        return None;
    }
    let table = Table { data, relocations };
    match Unloaded::of_name(section.text) {
        Unloaded::Frames => table.frames(),
        Unloaded::Lines => table.lines(),
        Unloaded::Registers => table.registers(),
        Unloaded::OtherDebug | Unloaded::Metadata => None,
    }
}

struct Table<'c> {
    data: &'c [u8],
    relocations: Vec<Relocation<'c>>,
}

/// Set in each byte of a number in LEB128 but the last. The other seven bits are a digit.
const CONTINUES: u8 = 0x80;

#[derive(PartialEq)]
enum Sign {
    Signed,
    Unsigned,
}

/// Takes a number in LEB128 off the front. It may have at most 63 bits.
fn take_leb128(bytes: &mut &[u8], sign: Sign) -> Option<i64> {
    let length = bytes.iter().take(9).position(|byte| byte & CONTINUES == 0)? + 1;
    let digits = bytes.split_off(..length)?;
    // The lowest digit comes first.
    let value = digits.iter().rev().fold(0, |value, digit| value << 7 | i64::from(digit & !CONTINUES));
    // Shifting up and down by the unused bits extends the sign.
    let unused = 64 - 7 * length;
    Some(if sign == Sign::Signed { value << unused >> unused } else { value })
}

/// Takes `count` numbers in LEB128 off the front.
fn skip_numbers(bytes: &mut &[u8], count: u8) -> Option<()> {
    for _ in 0..count {
        let length = bytes.iter().position(|byte| byte & CONTINUES == 0)? + 1;
        bytes.split_off(..length)?;
    }
    Some(())
}

fn one_row(bytes: &[u8]) -> Vec<DebugRow> {
    vec![DebugRow { address: 0, bytes: bytes.to_vec() }]
}

/// A record of frames is in 64-bit DWARF. It has a mark, the length of what follows that length, and a pointer to its
/// CIE. An FDE goes on with the address of its code, and then the code's size.
const LENGTH_AT: usize = 4;
const CIE_POINTER_AT: usize = 12;
const CODE_ADDRESS_AT: usize = 20;
const CODE_SIZE_AT: usize = 28;
/// What a CIE has in place of that pointer.
const CIE_ID: u64 = u64::MAX;

impl<'c> Table<'c> {
    /// The entry for these bytes of the table, with their relocations. Those tell which function it is about.
    fn entry(&self, range: Range<usize>, rows: Vec<DebugRow>) -> DebugEntry<'c> {
        let before = |offset: usize| self.relocations.partition_point(|entry| entry.offset < offset as u64);
        let inside = self.relocations[before(range.start)..before(range.end)].iter();
        let relocations = inside.map(|&entry| Relocation { offset: entry.offset - range.start as u64, ..entry });
        let relocations = Vec::from_iter(relocations);
        DebugEntry { function: relocations.iter().find_map(|entry| entry.symbol.home.owner), relocations, rows }
    }

    /// Splits a table of frames into an entry for each FDE, the record of one function. Each entry includes the CIE,
    /// the common record, that came last before it.
    fn frames(&self) -> Option<Vec<DebugEntry<'c>>> {
        let mut entries = Vec::new();
        let mut common: Option<Range<usize>> = None;
        let mut is_common_used = true;
        let mut start = 0;
        while start < self.data.len() {
            let length = usize::try_from(u64_at(self.data, start + LENGTH_AT)?).ok()?;
            let end = (start + CIE_POINTER_AT).checked_add(length)?;
            let record = self.data.get(start..end)?;
            let pointer = u64_at(self.data, start + CIE_POINTER_AT)?;
            if pointer == CIE_ID {
                // A CIE is compared only as a part of its FDEs, so it needs one, and may have no relocations.
                if !is_common_used || !self.entry(start..end, Vec::new()).relocations.is_empty() {
                    return None;
                }
                common = Some(start..end);
                is_common_used = false;
            } else {
                let common = common.clone()?;
                // The pointer is compared relative to that CIE, so that the place in the table does not count.
                let distance = pointer.wrapping_sub(common.start as u64).to_le_bytes();
                let mut entry = self.entry(start..end, Vec::new());
                let to_code = entry.relocations.iter().find(|entry| entry.offset == CODE_ADDRESS_AT as u64);
                let code_start = to_code.and_then(|entry| entry.addend).unwrap_or(0) as u64;
                let code_address = record.get(CODE_ADDRESS_AT..CODE_SIZE_AT)?;
                let head = [&self.data[common], &record[..LENGTH_AT], &distance, code_address].concat();
                entry.rows = frame_rows(head, code_start, record.get(CODE_SIZE_AT..)?)?;
                entries.push(entry);
                is_common_used = true;
            }
            start = end;
        }
        if is_common_used { Some(entries) } else { None }
    }

    /// Splits a table of lines into an entry for each unit's header, and one for each sequence.
    fn lines(&self) -> Option<Vec<DebugEntry<'c>>> {
        // A unit starts with its length, its version and the length of its header. Each length counts from its own end.
        const VERSION_AT: usize = 4;
        const HEADER_LENGTH_AT: usize = 6;
        const HEADER_FIELDS_AT: usize = 10;
        let mut entries = Vec::new();
        let mut start = 0;
        while start < self.data.len() {
            let end = start + VERSION_AT + u32_at(self.data, start)? as usize;
            let mut at = start + HEADER_FIELDS_AT + u32_at(self.data, start + HEADER_LENGTH_AT)? as usize;
            let header = self.data.get(start + VERSION_AT..at)?;
            let mut program = self.data.get(at..end)?;
            entries.push(self.entry(start..at, one_row(header)));
            while !program.is_empty() {
                let rows = line_rows(header, &mut program)?;
                let mut entry = self.entry(at..end - program.len(), rows);
                // A sequence means something only with its unit's files.
                entry.rows[0].bytes.extend(blake3::hash(header).as_bytes());
                entries.push(entry);
                at = end - program.len();
            }
            start = end;
        }
        Some(entries)
    }

    /// Splits a table of registers into an entry for each function. There a function has a name, a count, and for each
    /// register a kind, a name, a place and a range of code.
    fn registers(&self) -> Option<Vec<DebugEntry<'c>>> {
        const COUNT_SIZE: usize = 4;
        const KIND_SIZE: usize = 4;
        const PLACE_AND_RANGE_SIZE: usize = 12;
        let mut entries = Vec::new();
        let mut start = 0;
        while start < self.data.len() {
            let function = string_at(self.data, start.try_into().ok()?)?;
            let count_at = start + function.len() + 1;
            let mut end = count_at + COUNT_SIZE;
            for _ in 0..u32_at(self.data, count_at)? {
                let name = string_at(self.data, (end + KIND_SIZE).try_into().ok()?)?;
                end += KIND_SIZE + name.len() + 1 + PLACE_AND_RANGE_SIZE;
            }
            let rows = one_row(self.data.get(start..end)?);
            entries.push(DebugEntry { function: Some(function), ..self.entry(start..end, rows) });
            start = end;
        }
        Some(entries)
    }
}

/// Splits the instructions of an FDE into rows, with a new one at each advance of the address. `rest` is the size of
/// the code and those instructions. The first row is at `start` and begins with `head`, and an empty last one is at the
/// end of the code.
fn frame_rows(head: Vec<u8>, start: u64, rest: &[u8]) -> Option<Vec<DebugRow>> {
    const ADVANCE_LOC4: u8 = 4;
    const CODE_ALIGNMENT_AT: usize = 22;
    let scale = u64::from(*head.get(CODE_ALIGNMENT_AT)?);
    let end = start.wrapping_add(u64_at(rest, 0)?);
    let mut rows = Vec::new();
    let mut row = DebugRow { address: start, bytes: head };
    let mut program = &rest[8..];
    while !program.is_empty() {
        let before = program;
        let opcode = *program.split_off_first()?;
        if opcode == ADVANCE_LOC4 {
            let distance = u64::from(u32_at(program.split_off(..4)?, 0)?);
            let address = row.address.wrapping_add(scale * distance);
            rows.push(std::mem::replace(&mut row, DebugRow { address, bytes: Vec::new() }));
            continue;
        }
        skip_frame_operands(opcode, &mut program)?;
        // The whole instruction that was just passed over goes into the row.
        row.bytes.extend(&before[..before.len() - program.len()]);
    }
    rows.extend([row, DebugRow { address: end, bytes: Vec::new() }]);
    Some(rows)
}

/// Takes the operands of a `DW_CFA_` instruction off the `program`. `None` if the `opcode` is unknown.
fn skip_frame_operands(opcode: u8, program: &mut &[u8]) -> Option<()> {
    match opcode {
        // nop, remember_state and restore_state.
        0x00 | 0x0a | 0x0b => Some(()),
        // restore_extended, undefined, same_value, def_cfa_register, def_cfa_offset and def_cfa_offset_sf.
        0x06..=0x08 | 0x0d | 0x0e | 0x13 => skip_numbers(program, 1),
        // offset_extended, register, def_cfa, offset_extended_sf, def_cfa_sf, val_offset and val_offset_sf.
        0x05 | 0x09 | 0x0c | 0x11 | 0x12 | 0x14 | 0x15 => skip_numbers(program, 2),
        // def_cfa_expression.
        0x0f => skip_expression(program),
        // expression and val_expression, which name a register first.
        0x10 | 0x16 => {
            skip_numbers(program, 1)?;
            skip_expression(program)
        }
        _ => None,
    }
}

fn skip_expression(program: &mut &[u8]) -> Option<()> {
    let length = take_leb128(program, Sign::Unsigned)?;
    program.split_off(..length as usize).map(drop)
}

/// Takes one sequence off a DWARF line `program`, runs it, and gives its rows. A row's bytes are its operations on all
/// but the address and the line, and then its line.
fn line_rows(header: &[u8], program: &mut &[u8]) -> Option<Vec<DebugRow>> {
    const EXTENDED: u8 = 0;
    const COPY: u8 = 1;
    const ADVANCE_PC: u8 = 2;
    const ADVANCE_LINE: u8 = 3;
    const END_SEQUENCE: &[u8] = &[1];
    const VERSION_AND_LENGTH_SIZE: usize = 6;
    let fields = header.get(VERSION_AND_LENGTH_SIZE..)?;
    let &[scale, _, line_base, line_range @ 1..=u8::MAX, opcode_base, ref operand_counts @ ..] = fields else {
        return None;
    };
    let mut rows = Vec::new();
    let mut bytes = Vec::new();
    let mut address = 0i64;
    let mut line = 1i64;
    loop {
        let before = *program;
        let opcode = *program.split_off_first()?;
        let mut is_row = opcode == COPY;
        let mut is_last = false;
        match opcode {
            _ if opcode >= opcode_base => {
                // A special opcode advances both the address and the line.
                let special = opcode - opcode_base;
                address = address.checked_add(i64::from(special / line_range))?;
                line = line.checked_add(i64::from(line_base as i8) + i64::from(special % line_range))?;
                is_row = true;
            }
            COPY => {}
            ADVANCE_PC => address = address.checked_add(take_leb128(program, Sign::Unsigned)?)?,
            ADVANCE_LINE => line = line.checked_add(take_leb128(program, Sign::Signed)?)?,
            EXTENDED => {
                let length = take_leb128(program, Sign::Unsigned)?;
                is_last = program.split_off(..length as usize)? == END_SEQUENCE;
                bytes.extend(&before[..before.len() - program.len()]);
            }
            _ => {
                skip_numbers(program, *operand_counts.get(usize::from(opcode) - 1)?)?;
                bytes.extend(&before[..before.len() - program.len()]);
            }
        }
        if is_row || is_last {
            bytes.extend(line.to_le_bytes());
            let address = address.checked_mul(scale.into())? as u64;
            rows.push(DebugRow { address, bytes: std::mem::take(&mut bytes) });
        }
        if is_last {
            return Some(rows);
        }
    }
}
