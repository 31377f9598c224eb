//! Cuts the entries of removed functions out of the debug tables of machine code.

use std::ops::Range;

use foldhash::HashSet;

use crate::cubin::relocation::{self, Relocation};
use crate::cubin::{Checked, Module, Plane, Role, Section, elf, require, string_at, u16_at, u32_at, u64_at};
use crate::diagnostics::Result;
use crate::link::ids::ModuleId;
use crate::link::liveness::Liveness;
use crate::link::program::Program;

/// The pieces of a section that stay, joined.
#[derive(Default)]
pub struct Pruned {
    pub bytes: Vec<u8>,
    /// Each piece's range in the input and its start in `bytes`.
    pieces: Vec<(Range<u64>, u64)>,
    pub is_frame_table: bool,
    pub header_relocations: Vec<Relocation>,
}

impl Pruned {
    fn keep(&mut self, data: &[u8], piece: Range<usize>) {
        self.pieces.push((piece.start as u64..piece.end as u64, self.bytes.len() as u64));
        self.bytes.extend_from_slice(&data[piece]);
    }

    /// Where the `size` bytes at `offset` went, and where their piece starts; `None` if they were cut out.
    pub fn translate(&self, offset: u64, size: usize) -> Option<(u64, u64)> {
        let (range, start) = self.pieces.get(self.pieces.partition_point(|(range, _)| range.end <= offset))?;
        (range.start <= offset && offset + size as u64 <= range.end).then(|| (start + offset - range.start, *start))
    }
}

/// What is left of the debug tables of a module's machine code, each with its section's index.
pub fn prune(program: &Program, live: &Liveness, id: ModuleId) -> Result<Vec<(u32, Pruned)>> {
    let module = &program.modules[id];
    let mut tables = Vec::new();
    for (index, section) in (0..).zip(&module.sections) {
        let is_machine_pool = matches!(section.role, Role::Pool(_)) && section.plane() == Plane::Machine;
        if is_machine_pool && elf::PRUNED_TABLES.contains(&section.name) {
            let table = prune_table(program, live, id, section).map_err(|flaw| flaw.in_file(&module.name))?;
            tables.extend(table.map(|table| (index, table)));
        }
    }
    Ok(tables)
}

/// `None` if the table stays as it is.
fn prune_table(program: &Program, live: &Liveness, id: ModuleId, section: &Section) -> Checked<Option<Pruned>> {
    let module = &program.modules[id];
    let is_written = |symbol| program.is_chosen(id, symbol) && live.has(program.node(id, symbol));
    if section.name == elf::REGISTER_TABLE {
        let removed = module.functions.iter().map(|function| function.symbol).filter(|&symbol| !is_written(symbol));
        let removed: HashSet<_> = removed.map(|symbol| module.symbols[symbol as usize].name).collect();
        let table = || registers(section.data, &removed).ok_or("a register table is damaged".into());
        return (!removed.is_empty()).then(table).transpose();
    }
    let mentions = mentions(module, section);
    let function_in = |piece: &Range<usize>| {
        let first = mentions.get(mentions.partition_point(|&(at, _)| at < piece.start));
        first.filter(|(at, _)| *at < piece.end).map(|&(_, symbol)| symbol)
    };
    let stays = |piece: &Range<usize>| function_in(piece).is_none_or(is_written);
    if section.name == elf::FRAME_TABLE {
        return frames(section.data, stays).map(Some);
    }
    let symbol_order = |piece: &Range<usize>| {
        let symbol = function_in(piece).map(|symbol| program.id(id, symbol));
        symbol.map(|symbol| (!program.symbols[symbol].listed_as_local, symbol))
    };
    let table = lines(section.data, stays, symbol_order)?;
    Ok(Some(Pruned { header_relocations: header_relocations(module, section), ..table }))
}

/// A line table's header points into `.debug_str`, but only its Mercury twin has the relocation for that.
fn header_relocations(module: &Module, section: &Section) -> Vec<Relocation> {
    let twin = module
        .sections
        .iter()
        .find(|twin| twin.name.strip_prefix(elf::MERCURY_PREFIX.as_bytes()) == Some(section.name));
    let to_sections = twin
        .into_iter()
        .flat_map(|twin| module.relocations_of(twin))
        .filter(|entry| module.symbols[entry.symbol as usize].kind() == elf::STT_SECTION);
    to_sections.map(|entry| Relocation { kind: relocation::WORD, ..entry }).collect()
}

/// Each function has a name, a count, and for each register a kind, a name, a place and a range of code.
/// The entries of removed functions stay, with empty ranges.
fn registers(data: &[u8], removed: &HashSet<&[u8]>) -> Option<Pruned> {
    let mut pruned = Pruned::default();
    pruned.keep(data, 0..data.len());
    let mut at = 0;
    while at < data.len() {
        let function = string_at(data, at.try_into().ok()?)?;
        let (is_removed, count) = (removed.contains(function), u32_at(data, at + function.len() + 1)?);
        at += function.len() + 5;
        for _ in 0..count {
            at += 4 + string_at(data, (at + 4).try_into().ok()?)?.len() + 1 + 12;
            let range = pruned.bytes.get_mut(at - 8..at)?;
            if is_removed {
                range.fill(0);
            }
        }
    }
    Some(pruned)
}

/// Where `section` names functions, in order, with their symbols.
fn mentions(module: &Module, section: &Section) -> Vec<(usize, u32)> {
    let of_functions =
        module.relocations_of(section).filter(|entry| module.symbols[entry.symbol as usize].is_function());
    let mut mentions: Vec<_> = of_functions.map(|entry| (entry.offset as usize, entry.symbol)).collect();
    mentions.sort_unstable();
    mentions
}

/// ptxas gives each function a CIE of its own, followed by its FDEs. These stay or go together.
fn frames(data: &[u8], stays: impl Fn(&Range<usize>) -> bool) -> Checked<Pruned> {
    let mut pruned = Pruned { is_frame_table: true, ..Pruned::default() };
    let (mut start, mut at) = (0, 0);
    while at < data.len() {
        let length = u64_at(data, at + 4)
            .filter(|&length| u32_at(data, at) == Some(u32::MAX) && length <= (data.len() - at - 12) as u64);
        at += 12 + length.ok_or("a frame table's entry is damaged")? as usize;
        if at == data.len() || u64_at(data, at + 12) == Some(u64::MAX) {
            if stays(&(start..at)) {
                pruned.keep(data, start..at);
            }
            start = at;
        }
    }
    Ok(pruned)
}

/// Each unit keeps its header, and the sequences of the functions that stay, in the order of their symbols.
fn lines<Key: Ord>(
    data: &[u8],
    stays: impl Fn(&Range<usize>) -> bool,
    order: impl Fn(&Range<usize>) -> Key,
) -> Checked<Pruned> {
    let damaged = "a line table is damaged";
    let (mut pruned, mut start) = (Pruned::default(), 0);
    while start < data.len() {
        let unit = u32_at(data, start).and_then(|length| data.get(..start + 4 + length as usize)).ok_or(damaged)?;
        let version = u16_at(unit, start + 4).ok_or(damaged)?;
        require((2..=3).contains(&version), "a line table is not of DWARF version 2 or 3")?;
        let mut at = start + 10 + u32_at(unit, start + 6).ok_or(damaged)? as usize;
        let opcode_base = usize::from(*unit.get(start + 14).filter(|_| at <= unit.len()).ok_or(damaged)?);
        let operand_counts = unit.get(start + 15..start + 14 + opcode_base).ok_or(damaged)?;
        let length_at = pruned.bytes.len();
        pruned.keep(data, start..at);
        let mut sequences = Vec::new();
        while at < unit.len() {
            let sequence = at..end_of_sequence(unit, at, operand_counts).ok_or(damaged)?;
            at = sequence.end;
            sequences.extend(Some(sequence).filter(&stays));
        }
        sequences.sort_by_cached_key(&order);
        sequences.into_iter().for_each(|sequence| pruned.keep(data, sequence));
        let length = (pruned.bytes.len() - length_at - 4) as u32;
        pruned.bytes[length_at..length_at + 4].copy_from_slice(&length.to_le_bytes());
        start = unit.len();
    }
    pruned.pieces.sort_unstable_by_key(|(range, _)| range.start);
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
            _ => (0..operand_counts.get(usize::from(opcode) - 1).copied().unwrap_or(0))
                .try_for_each(|_| leb128(&mut at).map(drop))?,
        }
    }
    Some(at).filter(|&end| end <= unit.len())
}
