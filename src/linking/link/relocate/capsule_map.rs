//! Finds the place of a Mercury relocation among a capsule's packed instructions.

use crate::formats::cubin::relocation::{Field, Relocation};
use crate::formats::cubin::{Checked, Flaw, Module, Part, Plane, Section, capsule, require};

/// A relocation. Sorted, those to one target stand together in the order of the code.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Use {
    target: Target,
    offset: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Target {
    symbol: u32,
    addend: i64,
}

impl Use {
    fn of(entry: &Relocation) -> Self {
        Use { target: Target { symbol: entry.symbol, addend: entry.addend.unwrap_or(0) }, offset: entry.offset }
    }
}

/// A capsule's records, and its function's relocations in both planes.
pub struct CapsuleMap {
    records: Vec<capsule::CapsuleRecord>,
    machine: Vec<Use>,
    mercury: Vec<Use>,
}

impl CapsuleMap {
    /// Reads the records of the capsule `section`, and sorts its function's relocations in both planes.
    pub fn new(module: &Module, section: &Section) -> Checked<Self> {
        let uses = |section: Option<&Section>| {
            let entries = section.into_iter().flat_map(|section| module.relocations_of(section));
            let mut uses = Vec::from_iter(entries.map(|entry| Use::of(&entry)));
            uses.sort_unstable();
            uses
        };
        let code = module.part(&module.functions[section.owner as usize], Plane::Machine, Part::Code);
        Ok(CapsuleMap {
            records: capsule::records(section.data, code.map_or(0, |code| code.size))?,
            machine: uses(code),
            mercury: uses(Some(section)),
        })
    }

    /// Where a capsule stores the field of a Mercury relocation; `None` if it derives that instruction
    /// from the machine code. The machine code has the same relocations in the same order, which tells
    /// which instruction is meant.
    pub fn offset(&self, entry: &Relocation, field: Field) -> Checked<Option<u64>> {
        let Some(instruction) = self.twin_instruction(entry) else {
            return Err(Flaw::Unsupported("a Mercury relocation has no twin in the machine code".into()));
        };
        let record = self.records.get(self.records.partition_point(|record| record.instructions.end <= instruction));
        let Some(capsule::CapsuleRecord { bytes: record, .. }) =
            record.filter(|record| record.instructions.contains(&instruction))
        else {
            return Ok(None);
        };
        // A record may be longer than one instruction. The field lies in its last `INSTRUCTION_SIZE` bytes.
        let offset = record.end.saturating_sub(capsule::INSTRUCTION_SIZE as usize)
            + (entry.offset % capsule::INSTRUCTION_SIZE) as usize;
        require(
            offset >= record.start && offset + field.reach() <= record.end,
            "a Mercury relocation is outside its instruction",
        )?;
        Ok(Some(offset as u64))
    }

    /// The number of the machine instruction that has the twin: the nth use of a target in Mercury is its nth there.
    fn twin_instruction(&self, entry: &Relocation) -> Option<u64> {
        let wanted = Use::of(entry);
        let first = |uses: &[Use]| uses.partition_point(|found| found.target < wanted.target);
        let rank = self.mercury.binary_search(&wanted).ok()? - first(&self.mercury);
        let twin = self.machine.get(first(&self.machine) + rank).filter(|found| found.target == wanted.target)?;
        Some(twin.offset / capsule::INSTRUCTION_SIZE)
    }
}
