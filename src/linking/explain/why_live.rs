//! `--why-live`, and the same question for an undefined symbol: what needs it?

use super::chain;
use crate::formats::cubin::{Part, Plane, Space, elf};
use crate::foundations::diagnostics::{demangle, lossy};
use crate::linking::link::graph::{AddressUse, Graph};
use crate::linking::link::ids::{NodeId, SymbolId};
use crate::linking::link::liveness::{Liveness, Reason};
use crate::linking::link::program::Program;

pub struct Inquiry<'p, 'a> {
    pub program: &'p Program<'a>,
    pub graph: &'p Graph<'a>,
    pub live: &'p Liveness,
}

impl Inquiry<'_, '_> {
    /// Says whether and why each symbol named `wanted` is kept. That is a mangled name, or a C++ name with or without
    /// parameters.
    pub fn by_name(&self, wanted: &[u8]) -> String {
        let text = lossy(wanted);
        let is_wanted = |name: &[u8]| {
            name == wanted
                || demangle(name).strip_prefix(&text).is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
        };
        let named = self.program.symbols.ids().filter(|&id| {
            self.program.symbol(id).kind() != elf::STT_SECTION && is_wanted(self.program.symbol(id).name)
        });
        named.map(|id| self.answer(id).replace('\n', "\n    ") + "\n").collect()
    }

    /// Says whether a symbol is kept or removed, and why.
    fn answer(&self, id: SymbolId) -> String {
        let symbol = self.program.symbol(id);
        let subject = format!("{} ('{}')", demangle(symbol.name), self.program.module_of(id).name);
        match self.need(id) {
            Some(need) => format!("{subject} is kept: {need}"),
            None if symbol.is_kernel() => format!(
                "{subject} is removed: no host code names it\n\
                 if the driver API launches it, link with --ignore-host-info"
            ),
            None if symbol.is_function() || symbol.space() == Space::Shared => {
                format!("{subject} is removed: no kernel that the host uses reaches it")
            }
            None => format!("{subject} is kept: no live code uses it, but variables are never removed"),
        }
    }

    /// Says why live code needs `id`, with the chain of calls from a root; `None` if none does.
    pub fn need(&self, id: SymbolId) -> Option<String> {
        // The chain ends at the function itself or, for a variable, at a live function that uses it.
        let (function, ending) = match self.program.symbols[id].node {
            Some(node) if !self.live.has(node) => return None,
            Some(node) => (node, String::new()),
            None => (self.user(id)?, format!("\nuses {}", demangle(self.program.symbol(id).name))),
        };
        let nodes = self.live.chain(function);
        let root = match self.live.reasons[nodes[0]] {
            Reason::Kernel => "it is reached from a kernel that the host may launch".to_string(),
            Reason::AddressTaken => match self.graph.address_uses.iter().find(|each| each.used == nodes[0]) {
                Some(&AddressUse { user, .. }) => {
                    format!("{} takes the address of the first function here", demangle(self.program.name(user)))
                }
                None => "a variable holds the address of the first function here".to_string(),
            },
            _ => "no kernel reaches it, but -g, -r and --preserve-relocs keep unused functions".to_string(),
        };
        Some(format!("{root}:{}{ending}", chain(self.program, self.graph, &nodes)))
    }

    /// A live function whose code refers to a variable.
    fn user(&self, variable: SymbolId) -> Option<NodeId> {
        self.program.nodes.ids().filter(|&node| self.live.has(node)).find(|&node| {
            let Some(body) = self.program.body(node) else { return false };
            let mut entries =
                body.part(Plane::Machine, Part::Code).into_iter().flat_map(|code| body.module.relocations_of(code));
            entries.any(|entry| self.program.id(body.id, entry.symbol) == variable)
        })
    }
}
