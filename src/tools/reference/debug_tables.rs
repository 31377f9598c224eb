//! Takes the tables of frames, lines and registers apart by function, so that a difference in one function's entry
//! says nothing about the others.

use std::ops::Range;

use super::facts::{DebugEntry, DebugRow, Relocation, SectionName};
use crate::formats::cubin::{Unloaded, string_at, u32_at, u64_at};

/// `None` if the section is no such table, or holds something unknown. It is then compared byte by byte.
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

/// Takes a number in LEB128 off the front.
fn leb128(bytes: &mut &[u8], is_signed: bool) -> Option<i64> {
    let length = bytes.iter().take(9).position(|byte| byte & 0x80 == 0)? + 1;
    let value = bytes.split_off(..length)?.iter().rev().fold(0, |value, digit| value << 7 | i64::from(digit & 0x7f));
    let unused = 64 - 7 * length;
    Some(if is_signed { value << unused >> unused } else { value })
}

fn take_numbers(bytes: &mut &[u8], count: u8) -> Option<()> {
    for _ in 0..count {
        let length = bytes.iter().position(|byte| byte & 0x80 == 0)? + 1;
        bytes.split_off(..length)?;
    }
    Some(())
}

fn plain(bytes: &[u8]) -> Vec<DebugRow> {
    vec![DebugRow { address: 0, bytes: bytes.to_vec() }]
}

impl<'c> Table<'c> {
    fn entry(&self, range: Range<usize>, rows: Vec<DebugRow>) -> DebugEntry<'c> {
        let before = |offset: usize| self.relocations.partition_point(|entry| entry.offset < offset as u64);
        let inside = self.relocations[before(range.start)..before(range.end)].iter();
        let relocations = inside.map(|&entry| Relocation { offset: entry.offset - range.start as u64, ..entry });
        let relocations = Vec::from_iter(relocations);
        DebugEntry { function: relocations.iter().find_map(|entry| entry.symbol.home.owner), relocations, rows }
    }

    /// An entry for each FDE, with the CIE before it.
    fn frames(&self) -> Option<Vec<DebugEntry<'c>>> {
        let mut entries = Vec::new();
        let mut common: Option<Range<usize>> = None;
        let mut is_common_used = true;
        let mut start = 0;
        while start < self.data.len() {
            let end = (start + 12).checked_add(u64_at(self.data, start + 4)?.try_into().ok()?)?;
            let record = self.data.get(start..end)?;
            let pointer = u64_at(self.data, start + 12)?;
            if pointer == u64::MAX {
                if !is_common_used || !self.entry(start..end, Vec::new()).relocations.is_empty() {
                    return None;
                }
                common = Some(start..end);
                is_common_used = false;
            } else {
                let common = common.clone()?;
                let distance = pointer.wrapping_sub(common.start as u64).to_le_bytes();
                let mut entry = self.entry(start..end, Vec::new());
                let first = entry.relocations.iter().find(|entry| entry.offset == 20).and_then(|entry| entry.addend);
                let head = [&self.data[common], &record[..4], &distance, record.get(20..28)?].concat();
                entry.rows = frame_rows(head, first.unwrap_or(0) as u64, record.get(28..)?)?;
                entries.push(entry);
                is_common_used = true;
            }
            start = end;
        }
        if is_common_used { Some(entries) } else { None }
    }

    /// An entry for each unit's header, and one for each sequence.
    fn lines(&self) -> Option<Vec<DebugEntry<'c>>> {
        let mut entries = Vec::new();
        let mut start = 0;
        while start < self.data.len() {
            let end = start + 4 + u32_at(self.data, start)? as usize;
            let mut at = start + 10 + u32_at(self.data, start + 6)? as usize;
            let header = self.data.get(start + 4..at)?;
            let mut program = self.data.get(at..end)?;
            entries.push(self.entry(start..at, plain(header)));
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

    /// Each function has a name, a count, and for each register a kind, a name, a place and a range of code.
    fn registers(&self) -> Option<Vec<DebugEntry<'c>>> {
        let mut entries = Vec::new();
        let mut start = 0;
        while start < self.data.len() {
            let function = string_at(self.data, start.try_into().ok()?)?;
            let mut end = start + function.len() + 5;
            for _ in 0..u32_at(self.data, end - 4)? {
                end += 4 + string_at(self.data, (end + 4).try_into().ok()?)?.len() + 1 + 12;
            }
            let rows = plain(self.data.get(start..end)?);
            entries.push(DebugEntry { function: Some(function), ..self.entry(start..end, rows) });
            start = end;
        }
        Some(entries)
    }
}

/// `rest` is the size of the code and the instructions of its FDE. The last row is at the end of the code.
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
        match *program.split_off_first()? {
            ADVANCE_LOC4 => {
                let address = row.address.wrapping_add(scale * u64::from(u32_at(program.split_off(..4)?, 0)?));
                rows.push(std::mem::replace(&mut row, DebugRow { address, bytes: Vec::new() }));
                continue;
            }
            0x00 | 0x0a | 0x0b => {}
            0x06..=0x08 | 0x0d | 0x0e | 0x13 => take_numbers(&mut program, 1)?,
            0x05 | 0x09 | 0x0c | 0x11 | 0x12 | 0x14 | 0x15 => take_numbers(&mut program, 2)?,
            // An expression, for the frame or for a register.
            opcode @ (0x0f | 0x10 | 0x16) => {
                take_numbers(&mut program, u8::from(opcode != 0x0f))?;
                let length = leb128(&mut program, false)?;
                program.split_off(..length as usize)?;
            }
            _ => return None,
        }
        row.bytes.extend(&before[..before.len() - program.len()]);
    }
    rows.extend([row, DebugRow { address: end, bytes: Vec::new() }]);
    Some(rows)
}

/// Takes a sequence off the `program`. A row has its operations on all but the address and line, and its line.
fn line_rows(header: &[u8], program: &mut &[u8]) -> Option<Vec<DebugRow>> {
    const EXTENDED: u8 = 0;
    const COPY: u8 = 1;
    const ADVANCE_PC: u8 = 2;
    const ADVANCE_LINE: u8 = 3;
    const END_SEQUENCE: &[u8] = &[1];
    let &[scale, _, line_base, line_range @ 1..=u8::MAX, opcode_base, ref operand_counts @ ..] = header.get(6..)?
    else {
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
                address = address.checked_add(i64::from((opcode - opcode_base) / line_range))?;
                line = line.checked_add(i64::from(line_base as i8) + i64::from((opcode - opcode_base) % line_range))?;
                is_row = true;
            }
            COPY => {}
            ADVANCE_PC => address = address.checked_add(leb128(program, false)?)?,
            ADVANCE_LINE => line = line.checked_add(leb128(program, true)?)?,
            EXTENDED => {
                let length = leb128(program, false)?;
                is_last = program.split_off(..length as usize)? == END_SEQUENCE;
                bytes.extend(&before[..before.len() - program.len()]);
            }
            _ => {
                take_numbers(program, *operand_counts.get(usize::from(opcode) - 1)?)?;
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
