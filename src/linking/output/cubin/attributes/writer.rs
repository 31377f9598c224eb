//! Reads the inputs' records, and copies one with the output's symbol indices.

use crate::formats::cubin::attribute::{self, Attribute, Form, Refers, write_words};
use crate::formats::cubin::{Plane, words};
use crate::foundations::invariant::Invariant;
use crate::linking::link::Linked;
use crate::linking::link::ids::{ModuleId, NodeId, SymbolId};
use crate::linking::link::program::Body;
use crate::linking::link::resources::stays_external;
use crate::linking::output::cubin::symbols::Symbols;

/// A record's form, code and size, which its words follow.
const RECORD_HEADER_SIZE: usize = 4;

/// A function's records, in the output's order.
pub struct Records<'a> {
    /// Those that nvlink links.
    pub linked: Vec<Attribute<'a>>,
    /// Those that only machine code has. From sm_100 nvlink's compiler adds them afterwards.
    pub regenerated: Vec<Attribute<'a>>,
}

pub struct AttributeWriter<'w, 'a> {
    pub is_executable: bool,
    pub linked: &'w Linked<'a>,
    pub symbols: &'w Symbols<'w, 'a>,
}

impl<'w, 'a> AttributeWriter<'w, 'a> {
    /// Reads a function's records, and splits them into the linked ones, which are reversed, and the regenerated ones.
    /// Only machine code with a Mercury twin has regenerated records: those that the twin lacks and that the link does
    /// not pass up to kernels.
    pub(super) fn records(&self, body: Body<'_, 'a>, plane: Plane) -> Records<'a> {
        let mut linked = Vec::from_iter(self.function_records(body, plane));
        let mut regenerated = Vec::new();
        if plane == Plane::Machine && self.linked.dialect.has_mercury {
            let mut is_in_mercury = [false; 256];
            for found in self.function_records(body, Plane::Mercury) {
                is_in_mercury[usize::from(found.code)] = true;
            }
            let is_inherited = |code| {
                attribute::known_row(code).inheritance.is_some_and(|how| !how.needs_recompiling)
                    || code == attribute::EXTERNS
            };
            let is_regenerated = |code: u8| !is_in_mercury[usize::from(code)] && !is_inherited(code);
            regenerated.extend(linked.extract_if(.., |found| is_regenerated(found.code)));
        }
        linked.reverse();
        Records { linked, regenerated }
    }

    pub(super) fn body(&self, node: NodeId) -> Body<'w, 'a> {
        self.linked.program.body(node).or_broken("a written function has code")
    }

    /// A module's records, without those on symbols that the output lacks or takes from elsewhere.
    pub(super) fn module_records(&self, id: ModuleId, plane: Plane) -> impl Iterator<Item = Attribute<'a>> {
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

    /// A function's records. Where code from an earlier release lacks those records, its barrier count goes before
    /// them and its Mercury version after.
    fn function_records(&self, body: Body<'_, 'a>, plane: Plane) -> impl Iterator<Item = Attribute<'a>> + use<'a> {
        let dialect = &self.linked.dialect;
        let own = body.module.attributes_of(body.function, plane);
        let version = match dialect.default_mercury_version {
            Some(version) if own.clone().all(|found| found.code != attribute::MERCURY_ISA_VERSION) => {
                Some(Attribute::small(Form::Half, attribute::MERCURY_ISA_VERSION, version))
            }
            _ => None,
        };
        let flagged = if dialect.barriers_in_section_flags { 0 } else { body.module.flagged_barriers(body.function) };
        let barriers = (flagged != 0).then(|| Attribute::small(Form::Byte, attribute::NUM_BARRIERS, flagged as u16));
        barriers.into_iter().chain(own).chain(version)
    }

    /// Writes a list of externs, without the symbols that the output lacks.
    pub(super) fn write_externs(&self, externs: impl Iterator<Item = SymbolId>, out: &mut Vec<u8>) {
        let indices = externs.map(|symbol| self.symbols.index(symbol)).filter(|&index| index != 0);
        write_words(out, attribute::EXTERNS, &indices.collect::<Vec<_>>());
    }

    /// Writes a record of `module`, with the output's indices for the symbols that it names.
    pub(super) fn copy(&self, module: ModuleId, found: Attribute, out: &mut Vec<u8>) {
        let program = &self.linked.program;
        match attribute::known_row(found.code).refers {
            Refers::EveryWord => {
                let symbols = words(found.payload).map(|index| program.id(module, index));
                self.write_externs(symbols.filter(|&symbol| stays_external(program, symbol)), out);
            }
            Refers::FirstWord => {
                let at = out.len() + RECORD_HEADER_SIZE;
                found.write(out);
                out[at..at + 4].copy_from_slice(&self.symbols.index(program.id(module, found.word(0))).to_le_bytes());
            }
            Refers::Nothing => found.write(out),
        }
    }
}
