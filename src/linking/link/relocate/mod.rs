//! Walks a section's relocations, and yields the patches to its bytes and the relocations that stay.

mod capsule_map;
mod decide;

use enum_map::EnumMap;

use super::Linked;
use super::ids::{ModuleId, NodeId, SymbolId};
use super::layout::{Contribution, Pruned};
use crate::formats::cubin::relocation::{self, Action, Field, Kind, Relocation};
use crate::formats::cubin::{Flaw, Section, Space, TableKind, Unloaded, elf};
use crate::foundations::diagnostics::Result;
use crate::linking::config::Config;
pub use capsule_map::CapsuleMap;
use decide::Decision;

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
    pub fn lists(&mut self) -> [&mut Vec<Outgoing>; 3] {
        let [rel, rela] = self.kept.as_mut_array();
        [rel, rela, &mut self.applied]
    }

    pub fn keep(&mut self, entry: Outgoing) {
        self.kept[TableKind::for_addend(entry.addend)].push(entry);
    }
}

/// An input section on its way to the output.
pub struct Placed<'p, 'a> {
    pub module: ModuleId,
    pub section: &'p Section<'a>,
    pub offset: u64,
    /// Where the section is cut, if the output takes only its start.
    pub cut: Option<u64>,
    /// The function that it belongs to, or its place in a pool.
    pub function: Option<NodeId>,
    pub contribution: Option<&'p Contribution>,
}

impl<'p> Placed<'p, '_> {
    pub fn pruned(&self) -> Option<&'p Pruned> {
        self.contribution?.pruned.as_deref()
    }
}

/// Says which relocations are left for another link.
pub trait Deferral {
    fn defers(&self, linked: &Linked, placed: &Placed, kind: &Kind, symbol: SymbolId) -> bool;
}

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
    // These debug tables have an entry for each copy of a function, not one that any copy can serve.
    let drops_losing_copies = !linked.dialect.relocates_losing_debug_entries
        && matches!(section.unloaded(), Some(Unloaded::Frames | Unloaded::Lines));
    let mut relocator = Relocator {
        config,
        linked,
        deferral,
        placed,
        drops_losing_copies,
        capsule_map: None,
        applied: Default::default(),
    };
    let entries = program.modules[module].relocations_of(section).chain(added.iter().copied());
    let is_taken = |entry: &Relocation| {
        !program.drops_relocation(module, section, &beaten, entry) && placed.cut.is_none_or(|cut| entry.offset < cut)
    };
    entries.filter(is_taken).try_for_each(|entry| relocator.apply(entry, out))?;
    // The applied ones are listed in the order of the input's tables.
    let mut tables = [TableKind::Rel, TableKind::Rela];
    tables.sort_by_key(|&table| section.relocations[table]);
    tables.into_iter().for_each(|table| out.applied.append(&mut relocator.applied[table]));
    Ok(())
}

/// The work on one section.
struct Relocator<'r, 'a> {
    config: &'r Config,
    linked: &'r Linked<'a>,
    deferral: &'r dyn Deferral,
    placed: &'r Placed<'r, 'a>,
    drops_losing_copies: bool,
    capsule_map: Option<CapsuleMap>,
    applied: EnumMap<TableKind, Vec<Outgoing>>,
}

impl Relocator<'_, '_> {
    fn apply(&mut self, mut entry: Relocation, out: &mut Relocated) -> Result<()> {
        let (Linked { program, layout, .. }, placed) = (self.linked, self.placed);
        let mut kind = relocation::known_kind(entry.kind);
        let narrowed;
        if placed.contribution.is_some() && entry.offset + kind.field.reach() as u64 > placed.section.size {
            let field = kind.field.within(placed.section.size.saturating_sub(entry.offset));
            narrowed = Kind { field: field.unwrap_or(kind.field), ..*kind };
            kind = &narrowed;
        }
        let (symbol, table) = (program.id(placed.module, entry.symbol), TableKind::for_addend(entry.addend));
        let is_section = program.symbol(symbol).kind() == elf::STT_SECTION;
        let mut offset = entry.offset;
        if let Some(pruned) = placed.pruned() {
            let Some((moved, piece)) = pruned.translate(offset, kind.field.reach()) else { return Ok(()) };
            offset = moved;
            // This is an FDE's pointer to its CIE, which starts the piece.
            if pruned.is_frame_table && is_section {
                entry.addend = Some(piece as i64);
            }
        }
        let outgoing = |kind, needs_addend: bool| {
            let base = is_section.then(|| layout.offset(program, symbol, placed.section.plane())).flatten().unwrap_or(0)
                as i64;
            let addend =
                entry.addend.or((base != 0 || needs_addend).then_some(0)).map(|addend| addend.wrapping_add(base));
            Outgoing { offset: placed.offset + offset, kind, symbol: program.without_alias(symbol), addend }
        };
        match self.decide(&entry, kind, symbol)? {
            Decision::Drop => {}
            Decision::Keep(kind) => out.keep(outgoing(kind, self.config.force_rela)),
            Decision::Fill(field, value) => {
                let stored_at = if placed.section.kind == elf::SHT_CAPSULE {
                    self.in_capsule(&entry, field)?
                } else {
                    Some(offset)
                };
                out.patches.extend(stored_at.map(|offset| Patch { offset: offset as u32, field, value }));
                if self.is_preserved(kind, symbol) {
                    self.applied[table].push(outgoing(entry.kind, true));
                }
            }
        }
        Ok(())
    }

    fn is_preserved(&self, kind: &Kind, symbol: SymbolId) -> bool {
        let symbol = self.linked.program.symbol(symbol);
        self.config.preserve_relocations
            && (self.linked.dialect.lists_all_applied_relocations || symbol.space() == Space::Shared)
            && kind.action != Action::ClearIfRemoved
            && !symbol.is_dynamic_shared()
            && !symbol.is_image()
    }

    /// Where the capsule stores a relocation's field, if it does.
    fn in_capsule(&mut self, entry: &Relocation, field: Field) -> Result<Option<u64>> {
        let module = &self.linked.program.modules[self.placed.module];
        let blame = |flaw: Flaw| flaw.in_file(&module.name);
        let map = match &mut self.capsule_map {
            Some(map) => map,
            empty => empty.insert(CapsuleMap::new(module, self.placed.section).map_err(blame)?),
        };
        map.offset(entry, field).map_err(blame)
    }
}
