//! Walks a section's relocations, and yields the patches to its bytes and the relocations that stay.

mod capsule_map;
mod decide;

use super::Linked;
use super::ids::{ModuleId, NodeId, SymbolId};
use super::layout::Contribution;
use super::program::Ranges;
use crate::config::Config;
use crate::cubin::relocation::{self, Action, Field, Relocation};
use crate::cubin::{Flaw, NONE, PoolKind, Role, Section, elf};
use crate::diagnostics::Result;
use capsule_map::CapsuleMap;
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
    pub kept: Vec<Outgoing>,
    /// The relocations that were applied, if they are to be preserved.
    pub applied: Vec<Outgoing>,
}

/// An input section on its way to the output.
pub struct Placed<'p, 'a> {
    pub module: ModuleId,
    pub section: &'p Section<'a>,
    pub offset: u64,
    /// The function that it belongs to, or its place in a pool.
    pub function: Option<NodeId>,
    pub contribution: Option<&'p Contribution>,
}

pub struct Relocator<'p, 'a> {
    pub config: &'p Config,
    pub linked: &'p Linked<'a>,
}

impl Relocator<'_, '_> {
    pub fn relocate(&self, placed: &Placed, out: &mut Relocated) -> Result<()> {
        let program = &self.linked.program;
        let module = &program.modules[placed.module];
        let pruned = placed.contribution.and_then(|contribution| contribution.pruned.as_deref());
        let is_relocated_data = placed.section.relocations != [NONE; 2] && placed.section.flags & elf::SHF_ALLOC != 0;
        let data = placed.contribution.filter(|_| is_relocated_data);
        let beaten = data.map_or_else(Ranges::default, |data| {
            program.beaten_ranges(placed.module, placed.section.plane(), data.section)
        });
        let mut capsule_map = None;
        let rela_comes_first = placed.section.relocations[1] < placed.section.relocations[0];
        let mut applied = [Vec::new(), Vec::new()];
        for entry in module
            .relocations_of(placed.section)
            .chain(pruned.iter().flat_map(|pruned| pruned.header_relocations.iter().copied()))
        {
            let Some(kind) = relocation::kind(entry.kind) else { continue };
            let translated =
                pruned.map_or(Some((entry.offset, 0)), |pruned| pruned.translate(entry.offset, kind.field.reach()));
            let Some((offset, piece)) = translated else { continue };
            // A beaten variable's bytes stay and its relocations go; in a constant bank, only those to beaten symbols.
            if beaten.contains(entry.offset)
                && (placed.section.role != Role::Pool(PoolKind::Constant)
                    || program.is_beaten(placed.module, entry.symbol))
            {
                continue;
            }
            let (symbol, was_rela) = (program.id(placed.module, entry.symbol), entry.addend.is_some());
            let is_section = program.symbol(symbol).kind() == elf::STT_SECTION;
            let entry = match pruned {
                // This is an FDE's pointer to its CIE, which starts the piece.
                Some(pruned) if pruned.is_frame_table && is_section => {
                    Relocation { addend: Some(piece as i64), ..entry }
                }
                _ => entry,
            };
            let outgoing = Outgoing { offset: placed.offset + offset, kind: entry.kind, symbol, addend: entry.addend };
            let base = || {
                if is_section { self.linked.layout.offset(program, symbol, placed.section.plane()) as i64 } else { 0 }
            };
            match self.decide(placed, &entry, kind, symbol)? {
                Decision::Drop => {}
                Decision::Keep(kind) => {
                    let base = base();
                    let addend = outgoing
                        .addend
                        .or((base != 0 || self.config.force_rela).then_some(0))
                        .map(|addend| addend.wrapping_add(base));
                    out.kept.push(Outgoing { kind, addend, ..outgoing });
                }
                Decision::Fill(field, value) => {
                    let offset = match placed.section.kind {
                        elf::SHT_CAPSULE => {
                            let blame = |flaw: Flaw| flaw.in_file(&module.name);
                            let map = match &mut capsule_map {
                                Some(map) => map,
                                empty => empty.insert(CapsuleMap::new(module, placed.section).map_err(blame)?),
                            };
                            map.offset(&entry, field).map_err(blame)?
                        }
                        _ => Some(offset),
                    };
                    out.patches.extend(offset.map(|offset| Patch { offset: offset as u32, field, value }));
                    if self.config.preserve_relocations
                        && kind.action != Action::ClearIfRemoved
                        && !program.symbol(symbol).is_dynamic_shared()
                    {
                        let addend = Some(outgoing.addend.unwrap_or(0).wrapping_add(base()));
                        applied[usize::from(was_rela != rela_comes_first)].push(Outgoing { addend, ..outgoing });
                    }
                }
            }
        }
        out.applied.extend(applied.into_iter().flatten());
        Ok(())
    }
}
