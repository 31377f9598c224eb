//! Works out what one module adds to the output: its bytes with their patches, its relocations and its attributes.
//! Modules are independent here, so they are done in parallel.

use super::attributes::AttributeWriter;
use super::contents::{Bytes, Contents, PackedCubin, Piece};
use super::file_kind::FileKind;
use super::section::{Companion, Name};
use super::sections::Sections;
use super::symbols::Symbols;
use crate::formats::cubin::relocation::{self, Relocation};
use crate::formats::cubin::{Flaw, Part, Plane, TableKind};
use crate::foundations::diagnostics::{Result, lossy};
use crate::linking::config::Config;
use crate::linking::input::{Arena, Bump};
use crate::linking::link::Linked;
use crate::linking::link::ids::{ModuleId, NodeId, SectionId};
use crate::linking::link::layout::{Literals, LiteralsPart, Slot};
use crate::linking::link::relocate::{Outgoing, Placed, Relocated, relocate};

/// One thread's output for the current module, and the buffers that it reuses.
#[derive(Default)]
pub struct Buffers<'l> {
    contents: Contents<'l>,
    table: Vec<u8>,
    bump: Bump<'l>,
}

impl<'l> Buffers<'l> {
    /// Puts what `write` makes at the start of a section or of its companion.
    fn prepend(
        &mut self,
        arena: &Arena<'l>,
        section: SectionId,
        companion: Option<Companion>,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> Result<()> {
        self.table.clear();
        write(&mut self.table);
        self.contents.prepend(section, companion, self.bump.copy(arena, &self.table)?);
        Ok(())
    }
}

/// Whether a section gets a RELA table that has no entries. nvlink gives machine code one whenever its Mercury twin has
/// relocations.
#[derive(Clone, Copy, PartialEq)]
enum EmptyTable {
    Written,
    Omitted,
}

pub struct ContentWriter<'w, 'l, 'a> {
    pub config: &'l Config,
    pub file_kind: &'l dyn FileKind,
    pub linked: &'l Linked<'a>,
    pub sections: &'w Sections<'a>,
    pub symbols: &'w Symbols<'l, 'a>,
    pub relocated: &'w mut Relocated,
    pub arena: &'w Arena<'l>,
    pub out: &'w mut Buffers<'l>,
}

impl<'l, 'a> ContentWriter<'_, 'l, 'a> {
    /// Gives all that a module adds to the output: its parts of the pools, its program-wide attributes, the sections of
    /// its written functions, and its tool notes.
    pub fn write_module(mut self, id: ModuleId) -> Result<Contents<'l>> {
        let Linked { program, live, layout, .. } = self.linked;
        let module = &program.modules[id];
        for contribution in layout.pools.of_module(id) {
            let section = &module.sections[contribution.section as usize];
            let target = self.sections.pools[contribution.pool];
            let offset = contribution.offset;
            let placed =
                Placed { module: id, section, offset, cut: None, function: None, contribution: Some(contribution) };
            self.copy(target, &placed)?;
            self.flush_relocations(id, None, target, EmptyTable::Omitted)?;
        }
        let writer = AttributeWriter {
            is_executable: self.file_kind.is_executable(),
            linked: self.linked,
            symbols: self.symbols,
        };
        for &plane in module.planes() {
            if let Some(section) = self.sections.attributes[plane] {
                self.out.prepend(self.arena, section, None, |out| writer.write_module(id, plane, out))?;
            }
        }
        for (node, body) in live.written_functions(program, id) {
            for &plane in module.planes().iter().filter(|&&plane| body.part(plane, Part::Attributes).is_some()) {
                if let Some(code) = self.sections.part(node, plane, Part::Code) {
                    self.out.prepend(self.arena, code, Some(Companion::Attributes), |out| {
                        writer.write_function(node, plane, out)
                    })?;
                }
            }
            for part in [Part::Code, Part::Literals, Part::Parameters] {
                self.add_part(id, node, part)?;
            }
        }
        // A `-r` output keeps a module's notes only if they must tell the next link of fixed addresses.
        if let Some(notes) = &self.sections.notes
            && (self.file_kind.is_executable() || module.summary.has_fixed_addresses)
        {
            self.out.contents.append(notes.tools, None, module.tool_notes);
        }
        Ok(self.out.contents.take())
    }

    /// Adds one part of a function, with its relocations. Mercury's goes first, since it decides about an empty table.
    fn add_part(&mut self, id: ModuleId, node: NodeId, part: Part) -> Result<()> {
        let program = &self.linked.program;
        let mut empty_table = EmptyTable::Omitted;
        for &plane in program.modules[id].planes().iter().rev() {
            let Some(target) = self.sections.own_part(node, plane, part) else { continue };
            if part == Part::Literals {
                self.add_bank_of_literals(target, node, plane)?;
            } else if let Some(section) = program.body(node).and_then(|body| body.part(plane, part)) {
                self.copy(
                    target,
                    &Placed { module: id, section, offset: 0, cut: None, function: Some(node), contribution: None },
                )?;
            }
            if part == Part::Parameters {
                self.relocate_slots(node, plane);
            }
            let has_relocations = self.relocated.kept.values().any(|entries| !entries.is_empty());
            self.flush_relocations(id, Some(node), target, empty_table)?;
            empty_table = if has_relocations { EmptyTable::Written } else { EmptyTable::Omitted };
        }
        Ok(())
    }

    /// Adds bank 2 of a kernel, or the literals of a function that keeps its own. In the output's table, the functions
    /// stand in the bank's order, and each one's relocations run from the last to the first. They are left in
    /// `self.relocated` in the opposite order, since [`Self::flush_relocations`] reverses them.
    fn add_bank_of_literals(&mut self, target: SectionId, node: NodeId, plane: Plane) -> Result<()> {
        let Linked { live, layout, .. } = self.linked;
        let functions = match live.kernel_index(node) {
            Some(kernel) => &layout.banks.kernels[kernel].functions[..],
            None => &[node],
        };
        for &function in functions {
            let lengths_before = self.relocated.lists().map(|list| list.len());
            self.add_literals(target, function, plane)?;
            let Literals { offset, starts, .. } = &layout.banks.literals[&function];
            let number_of_literal = |entry: &Outgoing| starts.partition_point(|start| offset + start <= entry.offset);
            let is_callee = function != node;
            for (list, length_before) in self.relocated.lists().into_iter().zip(lengths_before) {
                let added = &mut list[length_before..];
                // nvlink copies a callee's literals into the bank one by one, each with its relocations.
                if is_callee {
                    added.sort_by_key(number_of_literal);
                }
                added.reverse();
            }
        }
        // Each function's entries were reversed above, so this reverses only the order of the functions.
        for list in self.relocated.lists() {
            list.reverse();
        }
        Ok(())
    }

    /// Adds the relocations by which the driver fills a kernel's texture slots.
    fn relocate_slots(&mut self, node: NodeId, plane: Plane) {
        let Linked { dialect, program, live, layout, .. } = self.linked;
        let Some(kernel) = live.kernel_index(node) else { return };
        let addend = dialect.describes_texture_slots.then_some(0);
        for Slot { image, offset } in layout.banks.slots(kernel, plane) {
            // A parameter has a slot in every kernel, but only its own kernel fills it.
            if program.owner(image).is_none_or(|owner| owner.function == node && owner.is_chosen) {
                let kind = relocation::slot_type(program.symbol(image).kind(), plane, dialect.samplers_fill_low_bits);
                self.relocated.keep(Outgoing { offset, kind, symbol: image, addend });
            }
        }
    }

    /// Adds the literals of each copy of `function` to the bank `target`.
    fn add_literals(&mut self, target: SectionId, function: NodeId, plane: Plane) -> Result<()> {
        let Linked { program, layout, .. } = self.linked;
        let literals = &layout.banks.literals[&function];
        for &LiteralsPart { site, ref bytes } in &literals.copies {
            let Some(section) = program.copy_at(site).and_then(|copy| copy.part(plane, Part::Literals)) else {
                continue;
            };
            self.copy(
                target,
                &Placed {
                    module: site.module,
                    section,
                    offset: literals.offset + bytes.start,
                    cut: Some(bytes.end - bytes.start),
                    function: Some(function),
                    contribution: None,
                },
            )?;
        }
        Ok(())
    }

    /// Relocates an input section, and adds its bytes and their patches to `section`. The relocations that stay gather
    /// in `self.relocated`. No bytes are added if folding has dropped them, or `section` shares its twin's.
    fn copy(&mut self, section: SectionId, placed: &Placed<'l, 'a>) -> Result<()> {
        relocate(self.config, self.linked, self.file_kind, placed, self.relocated)?;
        let data = placed.section.data;
        let bytes = match (placed.pruned(), placed.section.packed_at) {
            (Some(pruned), _) => Bytes::Ready(&pruned.bytes),
            (None, Some(start)) => {
                let module = &self.linked.program.modules[placed.module];
                self.out.contents.packed = module.packed.map(|image| PackedCubin { file: &module.name, image });
                Bytes::Packed { start: start.get(), size: placed.cut.unwrap_or(placed.section.size) as u32 }
            }
            (None, None) => Bytes::Ready(placed.cut.and_then(|cut| data.get(..cut as usize)).unwrap_or(data)),
        };
        let stored_at = placed.contribution.map_or(Some(placed.offset), |contribution| contribution.stored_at);
        let first_patch = self.out.contents.patches.len() as u32;
        self.out.contents.patches.append(&mut self.relocated.patches);
        if let Some(offset) = stored_at
            && bytes.len() > 0
            && self.sections.all[section].alias.is_none()
        {
            let patches = first_patch..self.out.contents.patches.len() as u32;
            self.out.contents.pieces.push(Piece { section, offset, bytes, patches, end: None, companion: None });
        }
        Ok(())
    }

    /// Whether this is a line table whose relocations the compiler writes anew, from first to last, as from sm_100.
    fn is_rewritten_line_table(&self, section: SectionId) -> bool {
        let is_named = |name| self.sections.all[section].name == Name::from(name);
        let is_rewritten = self.linked.dialect.has_mercury && self.file_kind.is_executable();
        is_rewritten && (is_named(".debug_line") || is_named(".nv_debug_line_sass"))
    }

    /// Moves the relocations gathered for `section` into its tables. They go to the front of each table, the last
    /// first. For a rewritten line table they go to the end instead, sorted by offset. An applied one whose symbol the
    /// output lacks is left out, and a kept one is then an error.
    fn flush_relocations(
        &mut self,
        module: ModuleId,
        function: Option<NodeId>,
        section: SectionId,
        empty_table: EmptyTable,
    ) -> Result<()> {
        let is_line_table = self.is_rewritten_line_table(section);
        let Relocated { kept, applied, .. } = &mut *self.relocated;
        let symbols = self.symbols;
        let mut lost = None;
        let mut write = |entry: &Outgoing, out: &mut Vec<u8>| {
            let symbol = symbols.index_from(function, entry.symbol);
            if symbol == 0 {
                lost.get_or_insert(entry.symbol);
            }
            Relocation { offset: entry.offset, kind: entry.kind, symbol, addend: entry.addend }.write(out);
        };
        applied.retain(|entry| symbols.index(entry.symbol) != 0);
        let kept = kept.iter_mut().map(|(table, entries)| match table {
            TableKind::Rel => (Companion::Rel, entries),
            TableKind::Rela => (Companion::Rela, entries),
        });
        for (companion, entries) in kept.chain([(Companion::Resolved, applied)]) {
            if is_line_table && !entries.is_empty() {
                self.out.table.clear();
                entries.sort_by_key(|entry| entry.offset);
                for entry in entries.drain(..) {
                    write(&entry, &mut self.out.table);
                }
                self.out.contents.append(section, Some(companion), self.out.bump.copy(self.arena, &self.out.table)?);
            } else if !entries.is_empty() || companion == Companion::Rela && empty_table == EmptyTable::Written {
                let write_all = |out: &mut Vec<u8>| {
                    for entry in entries.drain(..).rev() {
                        write(&entry, out);
                    }
                };
                self.out.prepend(self.arena, section, Some(companion), write_all)?;
            }
        }
        let Some(lost) = lost else { return Ok(()) };
        let program = &self.linked.program;
        let cause =
            format!("a relocation needs '{}', which nothing keeps in the output", lossy(program.symbol(lost).name));
        Err(Flaw::Malformed(cause).in_file(&program.modules[module].name))
    }
}
