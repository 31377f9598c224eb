//! Walks a section's relocations, and yields the patches to its bytes and the relocations that stay.
//!
//! A relocation names a field of some bits, and the symbol whose place belongs there. The link knows the offsets in
//! shared and constant memory, and fills those in. Only the driver knows the addresses of functions and of global
//! variables, so those relocations stay, with the output's symbols. Those of removed functions are dropped.
//!
//! ```text
//! R_CUDA_ABS32_32           shared s + 4, and s is at 0x40       fill bits 32..64 with 0x44
//! R_CUDA_CONST_FIELD21_38   constant c, at 0x10 in bank 3        fill bits 38..59 with 3 << 16 | 0x10
//! R_CUDA_ABS32_LO_32        global g                             keep it for the driver
//! R_CUDA_64                 a removed function, in debug data    drop it
//! ```

mod capsule_map;
mod decide;
pub mod fill;
mod placed;

use enum_map::EnumMap;

use super::Linked;
use super::ids::SymbolId;
use crate::formats::cubin::relocation::{self, Action, Field, Kind, Relocation};
use crate::formats::cubin::{Flaw, Space, TableKind, elf};
use crate::foundations::diagnostics::Result;
use crate::linking::config::Config;
pub use capsule_map::CapsuleMap;
use decide::{Decider, Decision};
use fill::Bits;
pub use placed::{Deferral, Placed};

/// Bits to write into a copy of an input section.
#[derive(Debug, Clone, Copy)]
pub struct Patch {
    pub offset: u32,
    pub field: Field,
    pub value: u64,
}

/// A relocation with the program's symbol, and its offset in the output section.
#[derive(Debug, Clone, Copy)]
pub struct Outgoing {
    pub offset: u64,
    pub kind: u32,
    pub symbol: SymbolId,
    pub addend: Option<i64>,
}

/// The results for one output section. It is reused from one to the next.
#[derive(Default)]
pub struct Relocated {
    pub patches: Vec<Patch>,
    pub kept: EnumMap<TableKind, Vec<Outgoing>>,
    /// The relocations that were applied, if they are to be preserved.
    pub applied: Vec<Outgoing>,
}

impl Relocated {
    /// The kept REL entries, the kept RELA entries, and the applied ones.
    pub fn lists(&mut self) -> [&mut Vec<Outgoing>; 3] {
        let [rel, rela] = self.kept.as_mut_array();
        [rel, rela, &mut self.applied]
    }

    /// Adds a relocation that stays to the REL table or, if it has an addend, to the RELA table.
    pub fn keep(&mut self, entry: Outgoing) {
        self.kept[TableKind::for_addend(entry.addend)].push(entry);
    }
}

/// Decides on each relocation of a section, and adds the results to `out`. That includes those which pruning has added,
/// but not those of beaten variables or those past the section's cut.
pub fn relocate(
    config: &Config,
    linked: &Linked,
    deferral: &dyn Deferral,
    placed: &Placed,
    out: &mut Relocated,
) -> Result<()> {
    let Placed { module, section, .. } = *placed;
    let added = placed.pruned().map_or(&[][..], |pruned| &pruned.added_relocations);
    if !section.has_relocations() && added.is_empty() {
        return Ok(());
    }
    let program = &linked.program;
    let beaten = match placed.contribution {
        Some(data) if section.flags & elf::SHF_ALLOC != 0 => {
            program.beaten_ranges(module, section.plane(), data.section)
        }
        _ => Default::default(),
    };
    let mut relocator = Relocator {
        config,
        linked,
        placed,
        decider: Decider::new(linked, deferral, placed),
        capsule_map: None,
        applied: Default::default(),
    };
    let entries = program.modules[module].relocations_of(section).chain(added.iter().copied());
    let is_taken = |entry: &Relocation| {
        !program.drops_relocation(module, section, &beaten, entry) && placed.cut.is_none_or(|cut| entry.offset < cut)
    };
    for entry in entries.filter(is_taken) {
        relocator.apply(entry, out)?;
    }
    // The applied ones are listed in the order of the input's tables.
    let mut tables = [TableKind::Rel, TableKind::Rela];
    tables.sort_by_key(|&table| section.relocations[table]);
    for table in tables {
        out.applied.append(&mut relocator.applied[table]);
    }
    Ok(())
}

/// The work on one section.
struct Relocator<'r, 'a> {
    config: &'r Config,
    linked: &'r Linked<'a>,
    placed: &'r Placed<'r, 'a>,
    decider: Decider<'r, 'a>,
    capsule_map: Option<CapsuleMap>,
    applied: EnumMap<TableKind, Vec<Outgoing>>,
}

impl Relocator<'_, '_> {
    /// Decides on one relocation and carries that out: it adds a patch or a kept relocation to `out`, or nothing. One
    /// in a piece that was pruned away is dropped. A filled one that is to be preserved is noted in `self.applied`.
    fn apply(&mut self, mut entry: Relocation, out: &mut Relocated) -> Result<()> {
        let program = &self.linked.program;
        let placed = self.placed;
        let mut kind = relocation::known_kind(entry.kind);
        // A 64-bit field with room for only one word in its section is narrowed to that.
        let narrowed;
        if placed.contribution.is_some() && entry.offset + kind.field.reach() as u64 > placed.section.size {
            let field = kind.field.within(placed.section.size.saturating_sub(entry.offset));
            narrowed = Kind { field: field.unwrap_or(kind.field), ..*kind };
            kind = &narrowed;
        }
        let symbol = program.id(placed.module, entry.symbol);
        let table = TableKind::for_addend(entry.addend);
        let mut offset = entry.offset;
        if let Some(pruned) = placed.pruned() {
            let Some(moved) = pruned.translate(offset, kind.field.reach()) else { return Ok(()) };
            offset = moved.offset;
            // This is an FDE's pointer to its CIE, which starts the piece.
            if pruned.is_frame_table && program.symbol(symbol).kind() == elf::STT_SECTION {
                entry.addend = Some(moved.piece_start as i64);
            }
        }
        let outgoing = |kind| Outgoing { offset: placed.offset + offset, kind, symbol, addend: entry.addend };
        match self.decider.decide(&entry, kind, symbol)? {
            Decision::Drop => {}
            Decision::Keep(kind) => {
                let mut kept = self.retargeted(outgoing(kind));
                if self.config.force_rela {
                    kept.addend.get_or_insert(0);
                }
                out.keep(kept);
            }
            Decision::Fill(Bits { field, value }) => {
                let stored_at = if placed.section.kind == elf::SHT_CAPSULE {
                    self.offset_in_capsule(&entry, field)?
                } else {
                    Some(offset)
                };
                if let Some(offset) = stored_at {
                    out.patches.push(Patch { offset: offset as u32, field, value });
                }
                if self.is_preserved(kind, symbol) {
                    let mut applied = self.retargeted(outgoing(entry.kind));
                    applied.addend.get_or_insert(0);
                    self.applied[table].push(applied);
                }
            }
        }
        Ok(())
    }

    /// Makes a relocation refer to what the output has: an alias's target, or its module's part of a joined section.
    #[inline]
    fn retargeted(&self, entry: Outgoing) -> Outgoing {
        let Linked { program, layout, .. } = self.linked;
        // The output has one symbol for a joined section, so the addend must skip the earlier modules' parts.
        let is_section = program.symbol(entry.symbol).kind() == elf::STT_SECTION;
        let start = if is_section { layout.offset(program, entry.symbol, self.placed.section.plane()) } else { None };
        let base = start.unwrap_or(0) as i64;
        let addend = match entry.addend {
            Some(addend) => Some(addend.wrapping_add(base)),
            None if base != 0 => Some(base),
            None => None,
        };
        Outgoing { symbol: program.without_alias(entry.symbol), addend, ..entry }
    }

    /// Whether `--preserve-relocs` lists a relocation that was applied.
    fn is_preserved(&self, kind: &Kind, symbol: SymbolId) -> bool {
        let symbol = self.linked.program.symbol(symbol);
        self.config.preserve_relocations
            && (self.linked.dialect.lists_all_applied_relocations || symbol.space() == Space::Shared)
            && kind.action != Action::ClearIfRemoved
            && !symbol.is_dynamic_shared()
            && !symbol.is_texture_like()
    }

    /// Where the capsule stores a relocation's field, if it does.
    fn offset_in_capsule(&mut self, entry: &Relocation, field: Field) -> Result<Option<u64>> {
        let module = &self.linked.program.modules[self.placed.module];
        let blame = |flaw: Flaw| flaw.in_file(&module.name);
        let map = match &mut self.capsule_map {
            Some(map) => map,
            empty => empty.insert(CapsuleMap::new(module, self.placed.section).map_err(blame)?),
        };
        map.offset(entry, field).map_err(blame)
    }
}
