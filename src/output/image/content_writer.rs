//! Works out what one module adds to the output: its bytes with their patches, its relocations and its attributes.
//! Modules are independent here, so they are done in parallel.

use super::attributes::AttributeWriter;
use super::contents::{Bytes, Contents, Piece};
use super::section::Companion;
use super::sections::Sections;
use super::symbols::Symbols;
use crate::config::Config;
use crate::cubin::relocation::{self, Relocation};
use crate::cubin::{Flaw, Part, Plane};
use crate::diagnostics::{Result, lossy};
use crate::link::Linked;
use crate::link::ids::{ModuleId, NodeId, SectionId};
use crate::link::relocate::{Outgoing, Placed, Relocated, Relocator};

pub struct ContentWriter<'w, 'l, 'a> {
    pub config: &'l Config,
    pub linked: &'l Linked<'a>,
    pub sections: &'w Sections<'a>,
    pub symbols: &'w Symbols<'l, 'a>,
    pub relocated: &'w mut Relocated,
    pub out: &'w mut Contents<'l>,
}

impl<'l, 'a> ContentWriter<'_, 'l, 'a> {
    pub fn module(mut self, id: ModuleId) -> Result<Contents<'l>> {
        let Linked { program, live, layout, .. } = self.linked;
        let module = &program.modules[id];
        for contribution in layout.pools.of_module(id) {
            let (section, target) =
                (&module.sections[contribution.section as usize], self.sections.pools[contribution.pool]);
            self.copy(
                target,
                &Placed {
                    module: id,
                    section,
                    offset: contribution.offset,
                    function: None,
                    contribution: Some(contribution),
                },
            )?;
            self.flush_relocations(id, None, target, false)?;
        }
        let writer = AttributeWriter { config: self.config, linked: self.linked, symbols: self.symbols };
        let functions = live.written_functions(program, id);
        for &plane in module.planes() {
            if let Some(section) = self.sections.attributes[plane as usize] {
                self.out.append(section, None, |out| {
                    writer.module(id, plane, out);
                    functions.clone().for_each(|(node, _)| writer.stack_size(node, out));
                });
            }
        }
        for (node, body) in functions {
            for &plane in module.planes().iter().filter(|&&plane| body.part(plane, Part::Attributes).is_some()) {
                if let Some(code) = self.sections.part(node, plane, Part::Code) {
                    self.out.append(code, Some(Companion::Attributes), |out| writer.function(node, plane, out));
                }
            }
            [Part::Code, Part::Literals, Part::Parameters]
                .into_iter()
                .try_for_each(|part| self.part(id, node, part))?;
        }
        if !self.config.relocatable {
            self.out.append_bytes(self.sections.tool_note, None, Bytes::Lent(module.tool_notes));
        }
        Ok(self.out.take())
    }

    fn part(&mut self, id: ModuleId, node: NodeId, part: Part) -> Result<()> {
        let Linked { program, layout, .. } = self.linked;
        let mut twin_has_relocations = false;
        for &plane in program.modules[id].planes().iter().rev() {
            let Some(target) = self.sections.own_part(node, plane, part) else { continue };
            let kernel = self.linked.live.kernel_index(node);
            if part == Part::Literals {
                for &function in kernel.map_or(&[node][..], |kernel| &layout.banks.kernels[kernel].functions) {
                    self.literals(target, function, plane)?;
                }
            } else if let Some(section) = program.body(node).and_then(|body| body.part(plane, part)) {
                self.copy(
                    target,
                    &Placed { module: id, section, offset: 0, function: Some(node), contribution: None },
                )?;
            }
            if let Some(kernel) = kernel.filter(|_| part == Part::Parameters) {
                let addend = self.config.arch.has_mercury().then_some(0);
                let slot = |(symbol, offset)| Outgoing {
                    offset,
                    kind: relocation::slot_type(program.symbol(symbol).kind(), plane),
                    symbol,
                    addend,
                };
                self.relocated.kept.extend(layout.banks.slots(kernel, plane).map(slot));
            }
            let has_relocations = !self.relocated.kept.is_empty();
            self.flush_relocations(id, Some(node), target, twin_has_relocations)?;
            twin_has_relocations = has_relocations;
        }
        Ok(())
    }

    fn literals(&mut self, target: SectionId, function: NodeId, plane: Plane) -> Result<()> {
        let Linked { program, layout, .. } = self.linked;
        let literals = &layout.banks.literals[&function];
        for &(site, offset) in &literals.copies {
            let Some(section) = program.copy_at(site).and_then(|copy| copy.part(plane, Part::Literals)) else {
                continue;
            };
            self.copy(
                target,
                &Placed {
                    module: site.module,
                    section,
                    offset: literals.offset + offset,
                    function: Some(function),
                    contribution: None,
                },
            )?;
        }
        Ok(())
    }

    fn copy(&mut self, section: SectionId, placed: &Placed<'l, 'a>) -> Result<()> {
        Relocator { config: self.config, linked: self.linked }.relocate(placed, self.relocated)?;
        let pruned = placed.contribution.and_then(|contribution| contribution.pruned.as_deref());
        let bytes = match (pruned, placed.section.packed_at) {
            (Some(pruned), _) => Bytes::Lent(&pruned.bytes),
            (None, Some(start)) => {
                let module = &self.linked.program.modules[placed.module];
                self.out.packed = module.packed.map(|packed| (module.name.as_str(), packed));
                Bytes::Held { is_packed: true, start: start.get(), size: placed.section.size as u32 }
            }
            (None, None) => Bytes::Lent(placed.section.data),
        };
        let stored_at = placed.contribution.map_or(Some(placed.offset), |contribution| contribution.stored_at);
        let first_patch = self.out.patches.len() as u32;
        self.out.patches.append(&mut self.relocated.patches);
        if let Some(offset) = stored_at.filter(|_| bytes.len() > 0 && self.sections.all[section].alias.is_none()) {
            let patches = first_patch..self.out.patches.len() as u32;
            self.out.pieces.push(Piece { section, offset, bytes, patches, is_appended: false, companion: None });
        }
        Ok(())
    }

    /// Writes the relocations gathered for `section`. nvlink gives machine code a table, even an empty
    /// one, whenever its Mercury twin has one.
    fn flush_relocations(
        &mut self,
        module: ModuleId,
        function: Option<NodeId>,
        section: SectionId,
        even_if_empty: bool,
    ) -> Result<()> {
        let (program, symbols) = (&self.linked.program, self.symbols);
        let relocated = &mut *self.relocated;
        if let Some(lost) = relocated.kept.iter().find(|entry| symbols.index_from(function, entry.symbol) == 0) {
            let cause = format!(
                "a relocation needs '{}', which nothing keeps in the output",
                lossy(program.symbol(lost.symbol).name)
            );
            return Err(Flaw::Malformed(cause).in_file(&program.modules[module].name));
        }
        let write = |entry: &Outgoing, addend, out: &mut Vec<u8>| {
            Relocation {
                offset: entry.offset,
                kind: entry.kind,
                symbol: symbols.index_from(function, entry.symbol),
                addend,
            }
            .write(out)
        };
        for (companion, has_addend) in [(Companion::Rel, false), (Companion::Rela, true)] {
            let mut entries =
                relocated.kept.iter().rev().filter(|entry| entry.addend.is_some() == has_addend).peekable();
            if entries.peek().is_some() || has_addend && even_if_empty {
                self.out
                    .append(section, Some(companion), |out| entries.for_each(|entry| write(entry, entry.addend, out)));
            }
        }
        relocated.applied.retain(|entry| symbols.index(entry.symbol) != 0);
        if !relocated.applied.is_empty() {
            let entries = relocated.applied.iter().rev();
            self.out.append(section, Some(Companion::Resolved), |out| {
                entries.for_each(|entry| write(entry, entry.addend.or(Some(0)), out))
            });
        }
        relocated.kept.clear();
        relocated.applied.clear();
        Ok(())
    }
}
