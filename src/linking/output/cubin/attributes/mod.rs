//! Copies the records of `.nv.info` sections, with the output's symbol indices.

mod inherited;

use super::symbols::Symbols;
use crate::formats::cubin::attribute::{self, Attribute, Form, Refers, write_words};
use crate::formats::cubin::{Plane, words};
use crate::foundations::invariant::Invariant;
use crate::linking::link::Linked;
use crate::linking::link::ids::{ModuleId, NodeId, SymbolId};
use crate::linking::link::program::Body;
use crate::linking::link::resources::stays_external;

pub struct AttributeWriter<'w, 'a> {
    pub is_executable: bool,
    pub linked: &'w Linked<'a>,
    pub symbols: &'w Symbols<'w, 'a>,
}

impl<'w, 'a> AttributeWriter<'w, 'a> {
    /// A module's part of the program-wide `.nv.info`.
    pub fn module(&self, id: ModuleId, plane: Plane, out: &mut Vec<u8>) {
        for found in Vec::from_iter(self.of_module(id, plane)).into_iter().rev() {
            if self.is_executable { inherited::of_module(self, id, found, out) } else { self.copy(id, found, out) }
        }
    }

    /// What follows all modules there.
    pub fn stack_sizes(&self) -> Vec<u8> {
        if self.is_executable { inherited::stack_sizes(self) } else { Vec::new() }
    }

    pub fn function(&self, node: NodeId, plane: Plane, out: &mut Vec<u8>) {
        let body = self.body(node);
        let mut own = Vec::from_iter(self.of_function(body, plane));
        let mut regenerated = Vec::new();
        if plane == Plane::Machine && self.linked.dialect.has_mercury {
            // nvlink links the Mercury records, and its compiler then adds those that only machine code has.
            let mut is_linked = [false; 256];
            self.of_function(body, Plane::Mercury).for_each(|found| is_linked[usize::from(found.code)] = true);
            let is_inherited = |code| {
                attribute::known_row(code).inheritance.is_some_and(|how| !how.needs_recompiling)
                    || code == attribute::EXTERNS
            };
            regenerated
                .extend(own.extract_if(.., |found| !is_linked[usize::from(found.code)] && !is_inherited(found.code)));
        }
        own.reverse();
        match self.is_executable {
            true => inherited::function(self, node, plane, [own, regenerated], out),
            false => own.into_iter().chain(regenerated).for_each(|found| self.copy(body.id, found, out)),
        }
        let Linked { dialect, live, layout, .. } = self.linked;
        let has_slots = live.kernel_index(node).is_some_and(|kernel| layout.banks.kernels[kernel].has_slots);
        if has_slots && dialect.describes_texture_slots && plane == Plane::Machine {
            for code in [attribute::BINDLESS_TEXTURE_BANK, attribute::BINDLESS_SURFACE_BANK] {
                Attribute::small(Form::Byte, code, 0).write(out);
            }
        }
    }

    fn body(&self, node: NodeId) -> Body<'w, 'a> {
        self.linked.program.body(node).or_broken("a written function has code")
    }

    /// A module's records, without those on symbols that the output lacks or takes from elsewhere.
    fn of_module(&self, id: ModuleId, plane: Plane) -> impl Iterator<Item = Attribute<'a>> {
        let program = &self.linked.program;
        let module = &program.modules[id];
        let is_written = move |index: u32| {
            let is_other_copy = module.symbols[index as usize].is_defined() && !program.is_chosen(id, index);
            self.symbols.index(program.id(id, index)) != 0 && !is_other_copy
        };
        module.own_attributes(plane).filter(move |found| {
            attribute::known_row(found.code).refers != Refers::FirstWord || is_written(found.word(0))
        })
    }

    /// A function's records, after those that code from an earlier release lacks.
    fn of_function(&self, body: Body<'_, 'a>, plane: Plane) -> impl Iterator<Item = Attribute<'a>> + use<'a> {
        let (dialect, own) = (&self.linked.dialect, body.module.attributes_of(body.function, plane));
        let version = match dialect.default_mercury_version {
            Some(version) if own.clone().all(|found| found.code != attribute::MERCURY_ISA_VERSION) => {
                Some(Attribute::small(Form::Half, attribute::MERCURY_ISA_VERSION, version))
            }
            _ => None,
        };
        let flagged = if dialect.barriers_in_section_flags { 0 } else { body.module.flagged_barriers(body.function) };
        let barriers = (flagged != 0).then(|| Attribute::small(Form::Byte, attribute::NUM_BARRIERS, flagged as u16));
        version.into_iter().chain(barriers).chain(own)
    }

    fn write_externs(&self, externs: impl Iterator<Item = SymbolId>, out: &mut Vec<u8>) {
        let indices = externs.map(|symbol| self.symbols.index(symbol)).filter(|&index| index != 0);
        write_words(out, attribute::EXTERNS, &indices.collect::<Vec<_>>());
    }

    fn copy(&self, module: ModuleId, found: Attribute, out: &mut Vec<u8>) {
        let program = &self.linked.program;
        match attribute::known_row(found.code).refers {
            Refers::EveryWord => {
                let symbols = words(found.payload).map(|index| program.id(module, index));
                self.write_externs(symbols.filter(|&symbol| stays_external(program, symbol)), out);
            }
            Refers::FirstWord => {
                let at = out.len() + 4;
                found.write(out);
                out[at..at + 4].copy_from_slice(&self.symbols.index(program.id(module, found.word(0))).to_le_bytes());
            }
            Refers::Nothing => found.write(out),
        }
    }
}
