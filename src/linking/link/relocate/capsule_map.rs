//! Finds the place of a Mercury relocation among a capsule's packed instructions.

use crate::formats::cubin::relocation::{Field, Relocation};
use crate::formats::cubin::{Checked, Flaw, Module, Part, Plane, Section, capsule};

/// Relocations as (symbol, addend, offset), sorted.
type Sites = Vec<(u32, i64, u64)>;

pub struct CapsuleMap {
    records: Vec<capsule::CapsuleRecord>,
    machine: Sites,
    mercury: Sites,
}

impl CapsuleMap {
    pub fn new(module: &Module, section: &Section) -> Checked<Self> {
        let sites = |section: Option<&Section>| {
            let entries = section.into_iter().flat_map(|section| module.relocations_of(section));
            let mut sites: Sites =
                entries.map(|entry| (entry.symbol, entry.addend.unwrap_or(0), entry.offset)).collect();
            sites.sort_unstable();
            sites
        };
        let code = module.part(&module.functions[section.owner as usize], Plane::Machine, Part::Code);
        Ok(CapsuleMap {
            records: capsule::records(section.data, code.map_or(0, |code| code.size))?,
            machine: sites(code),
            mercury: sites(Some(section)),
        })
    }

    /// Where a capsule stores the field of a Mercury relocation; `None` if it derives that instruction
    /// from the machine code. The machine code has the same relocations in the same order, which tells
    /// which instruction is meant.
    pub fn offset(&self, entry: &Relocation, field: Field) -> Checked<Option<u64>> {
        let Some(instruction) = self.instruction(entry) else {
            return Err(Flaw::Unsupported("a Mercury relocation has no twin in the machine code".into()));
        };
        let record = self.records.get(self.records.partition_point(|record| record.instructions.end <= instruction));
        let Some(capsule::CapsuleRecord { bytes: record, .. }) =
            record.filter(|record| record.instructions.contains(&instruction))
        else {
            return Ok(None);
        };
        let offset = record.end.saturating_sub(capsule::INSTRUCTION_SIZE as usize)
            + (entry.offset % capsule::INSTRUCTION_SIZE) as usize;
        crate::formats::cubin::require(
            offset >= record.start && offset + field.reach() <= record.end,
            "a Mercury relocation is outside its instruction",
        )?;
        Ok(Some(offset as u64))
    }

    fn instruction(&self, entry: &Relocation) -> Option<u64> {
        let key = (entry.symbol, entry.addend.unwrap_or(0));
        let first = |sites: &Sites| sites.partition_point(|site| (site.0, site.1) < key);
        let rank = self.mercury.binary_search(&(key.0, key.1, entry.offset)).ok()? - first(&self.mercury);
        let twin = self.machine.get(first(&self.machine) + rank).filter(|site| (site.0, site.1) == key)?;
        Some(twin.2 / capsule::INSTRUCTION_SIZE)
    }
}
