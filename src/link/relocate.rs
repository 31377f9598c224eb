//! Decides for each relocation whether we fill it in, leave it for the driver, or drop it.

use super::Linked;
use super::capsule_map::CapsuleMap;
use super::ids::{ModuleId, NodeId, SymbolId};
use super::layout::{Contribution, UNPLACED};
use super::program::{Ranges, Site};
use crate::config::Config;
use crate::cubin::relocation::{self, Action, Field, Kind, Relocation};
use crate::cubin::{Flaw, Module, NONE, Part, Plane, PoolKind, Role, Section, Space, Symbol, elf};
use crate::diagnostics::{Problem, Result, lossy};

const BANK_BITS: u8 = 5;
/// The debug tables that have an entry for each copy of a function, not one that any copy can serve.
const PER_COPY_TABLES: [&[u8]; 3] = [b"debug_frame", b"debug_line", b"nv_debug_line_sass"];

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

enum Decision {
    Drop,
    Keep(u32),
    Fill(Field, u64),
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
            // A beaten variable's bytes stay, but lose their relocations; in a constant bank, only those to beaten symbols.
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

    /// When nvlink replaces a function, it removes the old copy's debug relocations only from RELA tables, and only if its code has a RELA table.
    fn is_discarded_copy(&self, site: Site, entry: &Relocation) -> bool {
        let program = &self.linked.program;
        let code = || {
            program
                .copy_at(site)
                .and_then(|copy| copy.part(Plane::Mercury, Part::Code).or(copy.part(Plane::Machine, Part::Code)))
        };
        program.is_beaten(site.module, site.index)
            || entry.addend.is_some()
                && !program.is_chosen(site.module, site.index)
                && code().is_some_and(|code| code.relocations[1] != NONE)
    }

    fn decide(&self, placed: &Placed, entry: &Relocation, kind: &Kind, id: SymbolId) -> Result<Decision> {
        let Linked { program, live, layout, .. } = self.linked;
        let resolved = &program.symbols[id];
        let symbol = &resolved.symbol;
        let in_debug_table = placed.section.role == Role::Pool(PoolKind::Unloaded);
        if let Some(node) = resolved.node {
            let is_per_copy =
                || in_debug_table && PER_COPY_TABLES.iter().any(|name| placed.section.name.ends_with(name));
            return Ok(match kind.action {
                _ if is_per_copy()
                    && self.is_discarded_copy(Site { module: placed.module, index: entry.symbol }, entry) =>
                {
                    Decision::Drop
                }
                Action::ClearIfRemoved if !live.has(node) => Decision::Fill(kind.field, 0),
                Action::ClearIfRemoved | Action::Yield => Decision::Drop,
                _ if !live.has(node) => Decision::Drop,
                Action::Unified(plain) if !self.config.relocatable => Decision::Keep(plain),
                _ => Decision::Keep(entry.kind),
            });
        }
        if matches!(kind.action, Action::Yield | Action::ClearIfRemoved) || symbol.is_stray_label() {
            return Ok(Decision::Drop);
        }
        if symbol.is_unified_table() {
            return Ok(Decision::Drop); // there is no table, so the offset stays zero
        }
        if self.config.relocatable && symbol.kind() != elf::STT_SECTION && !symbol.is_bank_size() {
            let in_kernel = placed.function.is_some_and(|function| program.nodes[function].is_kernel);
            if if symbol.is_dynamic_shared() { in_kernel } else { symbol.is_weak() || !symbol.is_defined() } {
                return Ok(Decision::Keep(entry.kind));
            }
        }
        let (value, bank) = match (symbol.space(), symbol.role) {
            _ if symbol.is_image() => {
                match layout.banks.slot(id, placed.section.plane()).filter(|_| kind.action != Action::Driver) {
                    Some(slot) => (slot, 0),
                    None => return Ok(Decision::Keep(entry.kind)),
                }
            }
            (Space::Reserved, _) if placed.section.kind == elf::SHT_CAPSULE => return Ok(Decision::Keep(entry.kind)),
            _ if symbol.is_bank_size() => (layout.bank_size(), 0),
            (Space::Shared, _) if symbol.is_dynamic_shared() && !in_debug_table => {
                (placed.function.map_or(UNPLACED, |function| layout.shared.dynamic_offset(function)), 0)
            }
            (Space::Shared | Space::Local, _) => (layout.offset(program, id, Plane::Machine), 0),
            (_, Role::Pool(PoolKind::Constant)) => (layout.offset(program, id, Plane::Machine), 3),
            (_, Role::Part(Part::Literals)) => (layout.offset(program, id, Plane::Machine), 2),
            (_, Role::Part(Part::Parameters) | Role::Pool(PoolKind::Unloaded | PoolKind::ReservedShared)) => {
                (layout.offset(program, id, placed.section.plane()), 0)
            }
            _ => return Ok(Decision::Keep(if let Action::Unified(plain) = kind.action { plain } else { entry.kind })),
        };
        let stored = || {
            placed
                .section
                .data
                .get(entry.offset as usize..)
                .filter(|_| placed.section.kind != elf::SHT_CAPSULE)
                .map_or(0, |bytes| kind.field.read(bytes))
        };
        let with_addend =
            |shift: u8| (value as i64).wrapping_add(entry.addend.unwrap_or_else(|| (stored() << shift) as i64));
        let fitted = |value: i64| match kind.field.holds(value) {
            true => Ok(value as u64 & u64::MAX >> (64 - kind.field.width)),
            false => Err(overflow(&program.modules[placed.module], symbol, kind, value)),
        };
        Ok(match kind.action {
            Action::Address => Decision::Fill(kind.field, fitted(with_addend(0))?),
            Action::Slice(_) if symbol.space() == Space::Constant && placed.function.is_some() => {
                Decision::Keep(entry.kind)
            }
            Action::Slice(shift) => Decision::Fill(kind.field, with_addend(0) as u64 >> shift),
            Action::Slot => Decision::Fill(kind.field, fitted(with_addend(2) >> 2)?),
            Action::Constant(shift) => {
                let field = Field { width: kind.field.width + BANK_BITS, ..kind.field };
                Decision::Fill(field, fitted(with_addend(shift) >> shift)? | bank << kind.field.width)
            }
            _ => Decision::Keep(entry.kind),
        })
    }
}

fn overflow(module: &Module, symbol: &Symbol, kind: &Kind, value: i64) -> Problem {
    Problem::RelocationOverflow(kind.name.into(), lossy(symbol.name), module.name.clone(), value)
}
