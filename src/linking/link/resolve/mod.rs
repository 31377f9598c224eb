//! Gives each global name one definition, a module at a time.
//!
//! The first symbol of a name gets a new id. Each later one is compared with what the name stands for so far, and
//! either takes its place, loses to it, or conflicts with it. A definition wins over a declaration, and a strong one
//! over a weak one. Of two weak copies of a function, the one with fewer registers wins. Local symbols never meet.
//!
//! ```text
//! a.cubin declares f                      f is a's declaration
//! b.cubin has a weak f, 40 registers      f is b's
//! c.cubin has a weak f, 48 registers      f stays b's; c's copy is *beaten*
//! d.cubin has a strong f                  f is d's; b's copy is *replaced*
//! e.cubin has a strong f                  a conflict
//! ```
//!
//! The two ways of losing differ, since nvlink has merged parts of a replaced copy already and leaves them behind.

mod choice;
mod order;

pub use choice::{Conflict, ConflictKind};
pub use order::MergeOrder;

use foldhash::HashMap;
use hashbrown::HashTable;

use super::ids::{Id, ModuleId, SymbolId};
use super::program::{Code, Common, Node, Program, Resolved, Site};
use crate::formats::cubin::{Function, Module, NONE, Part, Plane, Signed, Symbol, TableKind, is_system_call};
use crate::linking::dialect::Dialect;
use choice::Winner;
use order::Turn;

#[derive(Default)]
pub struct Resolver<'a> {
    pub program: Program<'a>,
    names: HashTable<GlobalName>,
    /// Each common variable's place in `Program::commons`.
    commons: HashMap<SymbolId, usize>,
    order: MergeOrder,
    conflicts: Vec<Conflict<'a>>,
    compares_header_registers: bool,
    merges_parameter_banks: bool,
    lists_weak_as_local: bool,
    commons_displace_zeros: bool,
}

struct GlobalName {
    hash: u32,
    symbol: SymbolId,
}

/// Makes a hash for the table of names. That takes its tag from the top bits, so a 32-bit hash must fill both halves.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl<'a> Resolver<'a> {
    /// A resolver with room for this many `symbols`.
    pub fn new(dialect: &Dialect, symbols: usize) -> Self {
        let mut resolver = Resolver {
            names: HashTable::with_capacity(symbols / 4),
            compares_header_registers: dialect.compares_header_registers,
            merges_parameter_banks: dialect.merges_parameter_banks,
            lists_weak_as_local: dialect.lists_weak_as_local,
            commons_displace_zeros: dialect.commons_displace_zeros,
            ..Resolver::default()
        };
        resolver.program.symbols.reserve(symbols);
        resolver.program.ids.reserve(symbols);
        resolver.program.beaten.reserve(symbols);
        resolver.program.nodes.reserve(symbols / 4);
        resolver
    }

    /// Merges `module`, and gives the conflicts that it brings. After any conflict the program is good only for
    /// explaining it.
    pub fn add(&mut self, module: Box<Module<'a>>) -> Vec<Conflict<'a>> {
        let program = &mut self.program;
        let start = program.ids.len();
        let count = module.symbols.len();
        let id = program.modules.push(module);
        program.starts.push(start);
        let unset = SymbolId::new(NONE as usize);
        program.ids.resize(start + count, unset);
        program.beaten.resize(start + count, false);
        let mut order = std::mem::take(&mut self.order);
        order.arrange(&self.program.modules[id]);
        for &Turn { symbol: index, section } in order.symbols().chain(&order.sections) {
            let is_new = |resolver: &Self, index| resolver.program.id(id, index) == unset;
            // A section's symbol goes first, unless the symbol that brings it is about to lose.
            if let Some(section) = section
                && is_new(self, section)
                && !self.will_be_beaten(Site { module: id, index })
            {
                self.merge(Site { module: id, index: section });
            }
            if is_new(self, index) {
                self.merge(Site { module: id, index });
            }
        }
        self.order = order;
        self.program.symbol_counts.push(self.program.symbols.len());
        self.attach_code(id);
        self.merge_prototypes(id);
        std::mem::take(&mut self.conflicts)
    }

    /// The global symbol with this symbol's name, if the program has one yet.
    fn find(&self, symbol: &Symbol) -> Option<SymbolId> {
        let same =
            |known: &GlobalName| known.hash == symbol.hash && self.program.symbol(known.symbol).name == symbol.name;
        self.names.find(widen(symbol.hash), same).map(|known| known.symbol)
    }

    /// Whether the symbol at `site`, which is not merged yet, is weak and will lose to what its name stands for so far.
    fn will_be_beaten(&self, site: Site) -> bool {
        let symbol = self.program.at(site);
        symbol.is_weak() && self.find(symbol).is_some_and(|id| matches!(self.replaces(site, id), Ok(false)))
    }

    /// Gives the symbol at `site` its id: a new one, or that of its name, whose definition it may then replace. It
    /// notes whether the symbol is beaten or common, and any conflict.
    fn merge(&mut self, site: Site) {
        let symbol = *self.program.at(site);
        let known = if symbol.is_local() { None } else { self.find(&symbol) };
        let id = known.unwrap_or_else(|| self.create(site, symbol));
        let slot = self.program.starts[site.module] + site.index as usize;
        self.program.ids[slot] = id;
        if known.is_some() {
            let old = self.program.symbols[id].site;
            if let Err(kind) = self.merge_kernels(site, id) {
                self.conflicts.push(Conflict { kind, new: site, old });
            }
            match self.replaces(site, id) {
                Ok(true) => self.replace(id, site, symbol),
                Ok(false) => self.program.beaten[slot] = symbol.is_defined() && symbol.is_weak(),
                Err(kind) => return self.conflicts.push(Conflict { kind, new: site, old }),
            }
        }
        if symbol.is_common() {
            self.note_common(id, symbol.value);
        }
    }

    /// Lists a common variable, with the largest alignment that any module asks for.
    fn note_common(&mut self, id: SymbolId, asked_align: u64) {
        let commons = &mut self.program.commons;
        let at = *self.commons.entry(id).or_insert(commons.len());
        match commons.get_mut(at) {
            Some(common) => common.align = asked_align.max(common.align),
            None => commons.push(Common { symbol: id, align: asked_align.max(1) }),
        }
    }

    /// Checks a symbol against the earlier one of its name, and fails if a kernel meets a device function. The rest
    /// applies to two copies of a kernel, where nvlink merges parameter banks. If both are weak, it fails if their
    /// banks differ in size. Otherwise it notes the sum of the sizes in `joined_banks`.
    fn merge_kernels(&mut self, site: Site, id: SymbolId) -> Result<(), ConflictKind<'a>> {
        let program = &mut self.program;
        let new = program.at(site);
        let Resolved { site: old_site, symbol: old, node, .. } = program.symbols[id];
        if new.is_kernel() != old.is_kernel() && new.is_function() && old.is_function() {
            return Err(ConflictKind::Kernel);
        }
        if !new.is_kernel() {
            return Ok(());
        }
        let bank = |site| Some(program.copy_at(site)?.part(Plane::Machine, Part::Parameters)?.size);
        let (Some(node), Some(size), Some(old_size)) = (node, bank(site), bank(old_site)) else {
            return Ok(());
        };
        if !self.merges_parameter_banks {
            return Ok(());
        }
        if !new.is_weak() || !old.is_weak() {
            *program.joined_banks.entry(node).or_insert(old_size) += size;
        } else if size != old_size {
            return Err(ConflictKind::ParameterBank);
        }
        Ok(())
    }

    /// Makes the symbol at `site` the one that `id` stands for. A function loses its code until that is attached anew,
    /// and is noted if its debug relocations are purged.
    fn replace(&mut self, id: SymbolId, site: Site, mut symbol: Symbol<'a>) {
        let Resolved { site: old_site, node, .. } = self.program.symbols[id];
        if let Some(node) = node
            && self.purges_debug_relocations(old_site)
        {
            self.program.purged.insert(node);
        }
        let resolved = &mut self.program.symbols[id];
        if resolved.symbol.is_common() {
            symbol.info = resolved.symbol.binding() << 4 | symbol.kind(); // it stays global
        }
        resolved.site = site;
        resolved.symbol = symbol;
        if let Some(node) = resolved.node {
            self.program.nodes[node].code = None;
            self.program.nodes[node].is_kernel = false;
        }
    }

    /// Whether the `replaced` copy's code has RELA relocations or, for a kernel, any. Replacing such a copy makes
    /// nvlink remove the debug relocations of all the function's replaced copies, earlier and later.
    fn purges_debug_relocations(&self, replaced: Site) -> bool {
        let Some(copy) = self.program.copy_at(replaced) else { return false };
        let Some(code) = copy.part(Plane::Mercury, Part::Code).or(copy.part(Plane::Machine, Part::Code)) else {
            return false;
        };
        let rela = copy.module.sections.get(code.relocations[TableKind::Rela] as usize);
        let has_rela = rela.is_some_and(|table| table.size > 0);
        has_rela || self.program.at(replaced).is_kernel() && code.has_relocations()
    }

    /// Gives the functions that are chosen from a module, so far, to their nodes.
    fn attach_code(&mut self, module: ModuleId) {
        let program = &mut self.program;
        for function in 0..program.modules[module].functions.len() {
            let Function { symbol, registers, frame, .. } = program.modules[module].functions[function];
            if program.is_chosen(module, symbol) {
                let node = program.node(module, symbol);
                let is_kernel = program.symbol(program.id(module, symbol)).is_kernel();
                program.nodes[node].code = Some(Code { module, function: function as u32, registers, frame });
                program.nodes[node].is_kernel = is_kernel;
            }
        }
    }

    /// Adds a local symbol, or the first of a global name. A function gets a node too.
    fn create(&mut self, site: Site, symbol: Symbol<'a>) -> SymbolId {
        let program = &mut self.program;
        let id = SymbolId::new(program.symbols.len());
        let node = symbol
            .is_function()
            .then(|| program.nodes.push(Node { symbol: id, code: None, is_kernel: false, prototype: None }));
        let listed_as_local = symbol.is_local() || self.lists_weak_as_local && symbol.is_weak() && symbol.is_defined();
        program.symbols.push(Resolved { site, symbol, node, listed_as_local });
        if !symbol.is_local() {
            let name = GlobalName { hash: symbol.hash, symbol: id };
            self.names.insert_unique(widen(symbol.hash), name, |name| widen(name.hash));
        }
        id
    }

    /// Whether the symbol at `new_site` takes the place of the one that `id` has so far.
    fn replaces(&self, new_site: Site, id: SymbolId) -> Result<bool, ConflictKind<'a>> {
        let old = &self.program.symbols[id];
        Ok(match choice::choose(self.program.at(new_site), &old.symbol, self.commons_displace_zeros)? {
            Winner::Old => false,
            Winner::New => true,
            Winner::BetterCopy => self.is_better(new_site, old.site),
        })
    }

    /// Whether the `new` weak copy of a function wins over the `old`. nvlink takes the one with fewer registers, then
    /// the one for the later virtual target.
    fn is_better(&self, new: Site, old: Site) -> bool {
        let cost = |site: Site| {
            let module = &self.program.modules[site.module];
            let registers = if self.compares_header_registers {
                module.section_of(self.program.at(site))?.info >> 24 // its top byte
            } else {
                module.owner_of(self.program.at(site))?.registers
            };
            Some((registers, std::cmp::Reverse(module.virtual_sm)))
        };
        cost(new) < cost(old)
    }

    /// Records the signatures that a module states. One that differs from an earlier one is a conflict, which is noted
    /// only if the module has no conflict yet. A system call's signature may differ after its `|`, and the later one
    /// then counts.
    fn merge_prototypes(&mut self, module: ModuleId) {
        for at in 0..self.program.modules[module].calls.prototypes.len() {
            let Signed { function: index, signature: new } = self.program.modules[module].calls.prototypes[at];
            let Resolved { site: defined, node: Some(node), .. } = self.program.symbols[self.program.id(module, index)]
            else {
                continue;
            };
            let old = *self.program.nodes[node].prototype.get_or_insert(new);
            // Callers add the driver's calling convention to the signatures of its functions, and a program's own
            // definition of one does not.
            let head = |signature: &'a [u8]| signature.split(|&byte| byte == b'|').next();
            if old != new && head(old) == head(new) && is_system_call(self.program.name(node)) {
                self.program.nodes[node].prototype = Some(new);
            } else if old != new && self.conflicts.is_empty() {
                self.conflicts.push(Conflict {
                    kind: ConflictKind::Prototype { new, old },
                    new: Site { module, index },
                    old: defined,
                });
            }
        }
    }

    /// The program, without the room that was reserved for symbols that turned out to be the same.
    pub fn finish(mut self) -> Program<'a> {
        self.program.symbols.shrink_to_fit();
        self.program.nodes.shrink_to_fit();
        self.program
    }

    /// Whether some function is declared that neither a module nor the driver defines.
    pub fn lacks_a_function(&self) -> bool {
        let is_missing = |symbol: &Symbol| !symbol.is_defined() && !is_system_call(symbol.name);
        self.program.nodes.iter().any(|node| node.code.is_none() && is_missing(self.program.symbol(node.symbol)))
    }
}
