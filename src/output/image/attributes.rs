//! Rewrites `.nv.info` sections with the output's symbol indices and the kernels' needs.

use super::symbols::Symbols;
use crate::config::Config;
use crate::cubin::attribute::{self, Attribute, FORM_FLAG, FORM_SIZED, Merge, Rule, write_words};
use crate::cubin::{Plane, words};
use crate::link::Linked;
use crate::link::ids::{ModuleId, NodeId};
use crate::link::liveness::Reason;
use crate::link::resources::{Needs, stays_external};

/// The stack size of a kernel that reaches a recursion.
const UNKNOWN_SIZE: u32 = u32::MAX;
/// What code from CUDA 12 counts as.
const FIRST_MERCURY_VERSION: u16 = 0x100;

pub struct AttributeWriter<'w, 'a> {
    pub config: &'w Config,
    pub linked: &'w Linked<'a>,
    pub symbols: &'w Symbols<'w, 'a>,
}

impl AttributeWriter<'_, '_> {
    /// A relocatable output leaves the propagation to the final link.
    fn needs(&self, node: NodeId) -> Option<&Needs> {
        let propagates = !self.config.relocatable && self.linked.live.reasons[node] != Reason::AddressTaken;
        self.linked.live.kernel_index(node).filter(|_| propagates).map(|kernel| &self.linked.needs[kernel])
    }

    /// A module's part of the program-wide section.
    pub fn module(&self, id: ModuleId, plane: Plane, out: &mut Vec<u8>) {
        let program = &self.linked.program;
        let module = &program.modules[id];
        for found in attribute::records(module.attributes[plane as usize].unwrap_or_default()) {
            if attribute::rule(found.code) != Rule::Symbol {
                self.copy(id, found, out);
                continue;
            }
            let index = found.word(0);
            let symbol = program.id(id, index);
            let is_stack_bound = matches!(found.code, attribute::MIN_STACK_SIZE | attribute::MAX_STACK_SIZE);
            let is_other_copy = module.symbols[index as usize].is_defined() && !program.is_chosen(id, index);
            if self.symbols.index(symbol) == 0 || is_other_copy || is_stack_bound && !self.config.relocatable {
                continue;
            }
            match program.symbols[symbol]
                .node
                .filter(|_| found.code == attribute::REGISTERS)
                .and_then(|node| self.needs(node))
            {
                Some(needs) => {
                    write_words(out, found.code, &[self.symbols.index(symbol), needs.registers.amount as u32])
                }
                None => self.copy(id, found, out),
            }
        }
    }

    /// A kernel's entry in the program-wide section.
    pub fn stack_size(&self, kernel: NodeId, out: &mut Vec<u8>) {
        if let Some(needs) = self.needs(kernel) {
            let size = needs.stack.map_or(UNKNOWN_SIZE, |stack| stack.amount.min(UNKNOWN_SIZE.into()) as u32);
            write_words(out, attribute::MIN_STACK_SIZE, &[self.symbols.function_index(kernel), size]);
        }
    }

    pub fn function(&self, node: NodeId, plane: Plane, out: &mut Vec<u8>) {
        let Some(body) = self.linked.program.body(node) else { return };
        let own = || body.module.attributes_of(body.function, plane);
        if self.config.arch.has_mercury() && own().all(|found| found.code != attribute::MERCURY_VERSION) {
            Attribute::small(attribute::FORM_HALF, attribute::MERCURY_VERSION, FIRST_MERCURY_VERSION).write(out);
        }
        let Some(needs) = self.needs(node) else {
            let moves = |found: &Attribute| matches!(attribute::rule(found.code), Rule::Inherit(Merge::Move, _));
            return own()
                .filter(|found| self.config.relocatable || !moves(found))
                .for_each(|found| self.copy(body.id, found, out));
        };
        let unknown_stack = needs.stack.is_none().then_some((attribute::CALL_STACK_SIZE, &[UNKNOWN_SIZE][..]));
        let merged = needs.inherited.iter().map(|(code, words)| (*code, words.as_slice()));
        let merged =
            merged.filter(|(code, _)| unknown_stack.is_none_or(|(replaced, _)| *code != replaced)).chain(unknown_stack);
        for found in
            own().filter(|found| found.code != attribute::EXTERNS && merged.clone().all(|(code, _)| code != found.code))
        {
            self.copy(body.id, found, out);
        }
        for (code, words) in merged {
            match attribute::rule(code) {
                Rule::Inherit(_, FORM_SIZED) => write_words(out, code, words),
                Rule::Inherit(_, FORM_FLAG) => Attribute::small(FORM_FLAG, code, 0).write(out),
                Rule::Inherit(_, form) => Attribute::small(form, code, words[0].min(u16::MAX.into()) as u16).write(out),
                _ => {}
            }
        }
        let has_slots = self
            .linked
            .live
            .kernel_index(node)
            .is_some_and(|kernel| self.linked.layout.banks.kernels[kernel].has_slots);
        if has_slots && self.config.arch.has_mercury() && plane == Plane::Machine {
            attribute::IMAGE_BANKS.iter().for_each(|&code| Attribute::small(attribute::FORM_BYTE, code, 0).write(out));
        }
        self.write_externs(needs.externs.iter().map(|&symbol| self.symbols.index(symbol)), out);
    }

    fn write_externs(&self, indices: impl Iterator<Item = u32>, out: &mut Vec<u8>) {
        write_words(out, attribute::EXTERNS, &indices.filter(|&index| index != 0).collect::<Vec<_>>());
    }

    fn copy(&self, module: ModuleId, found: Attribute, out: &mut Vec<u8>) {
        let program = &self.linked.program;
        match attribute::rule(found.code) {
            Rule::Externs => {
                let symbols = words(found.payload).map(|index| program.id(module, index));
                let external = symbols.filter(|&symbol| stays_external(program, symbol));
                self.write_externs(external.map(|symbol| self.symbols.index(symbol)), out);
            }
            Rule::Symbol => {
                let at = out.len() + 4;
                found.write(out);
                out[at..at + 4].copy_from_slice(&self.symbols.index(program.id(module, found.word(0))).to_le_bytes());
            }
            _ => found.write(out),
        }
    }
}
