//! Chooses the output's symbols, and numbers them in nvlink's order.

use foldhash::HashMap;

use super::section::Rank;
use super::sections::Sections;
use super::symbol_table::converted;
use crate::config::Config;
use crate::cubin::elf::STT_SECTION;
use crate::cubin::{Part, Plane, Role, Space};
use crate::link::Linked;
use crate::link::ids::{Id, NodeId, SectionId, SymbolId, Table};
use crate::link::layout::{SharedHome, UNPLACED};

#[derive(Clone, Copy)]
pub enum Entry {
    Null,
    Named(SymbolId),
    /// In a relocatable output, one kernel's dynamic shared memory.
    DynamicInstance,
    /// A section, in each plane.
    Section([SectionId; 2]),
}

pub struct Symbols<'l, 'a> {
    config: &'l Config,
    linked: &'l Linked<'a>,
    pub entries: Vec<Entry>,
    /// 0 for a symbol that is left out.
    indices: Table<SymbolId, u32>,
    instances: HashMap<NodeId, u32>,
    /// From this entry on, sections are ones that no input had.
    pub first_created: usize,
    /// How many symbols each plane's table has, and its `sh_info`.
    pub counts: [(usize, u32); 2],
}

impl<'l, 'a> Symbols<'l, 'a> {
    pub fn new(config: &'l Config, linked: &'l Linked<'a>, sections: &Sections) -> Self {
        let program = &linked.program;
        let mut entries = Vec::with_capacity(program.symbols.len() + 16);
        entries.push(Entry::Null);
        let indices = vec![0; program.symbols.len()].into();
        let mut symbols = Symbols {
            config,
            linked,
            entries,
            indices,
            instances: HashMap::default(),
            first_created: 0,
            counts: [(0, 0); 2],
        };
        let mut numbered: Table<SectionId, u32> = vec![0; sections.all.len()].into();
        let mut add_section = |entries: &mut Vec<Entry>, machine: Option<SectionId>, mercury: Option<SectionId>| {
            let Some(machine) = machine.filter(|&machine| sections.has_symbol(config, machine)) else { return 0 };
            if numbered[machine] == 0 {
                numbered[machine] = entries.len() as u32;
                entries.push(Entry::Section([machine, mercury.unwrap_or(machine)]));
            }
            numbered[machine]
        };
        add_section(&mut symbols.entries, Some(sections.tool_note), None);
        add_section(&mut symbols.entries, Some(sections.cuda_note), None);
        let (mut globals, mut last) = (Vec::new(), Vec::new());
        let mut modules = program.symbol_counts.entries().peekable();
        for (id, resolved) in program.symbols.entries() {
            // A module's empty debug table has no symbol, but gets one in the output.
            while let Some((module, _)) = modules.next_if(|&(_, &count)| count <= id.index()) {
                for pool in
                    linked.layout.pools.of_module(module).iter().map(|contribution| sections.pools[contribution.pool])
                {
                    add_section(
                        &mut symbols.entries,
                        Some(pool).filter(|&pool| !config.arch.has_mercury() && sections.all[pool].rank == Rank::Debug),
                        None,
                    );
                }
            }
            if program.symbol(id).is_dynamic_shared() && config.keeps_shared_symbols() {
                add_section(&mut symbols.entries, sections.overlay, None);
            }
            if program.symbol(id).kind() == STT_SECTION {
                let home = symbols.home(sections, id, Plane::Machine);
                let twin = config.arch.has_mercury().then(|| symbols.home(sections, id, Plane::Mercury)).flatten();
                if home.is_some_and(|home| sections.all[home].rank == Rank::Parameters) {
                    last.push((id, home)); // Mercury has no parameter banks, and the two tables must agree on the rest
                    continue;
                }
                symbols.indices[id] = add_section(&mut symbols.entries, home, twin);
                if let Some((owner, true)) = program.owner(id) {
                    add_section(&mut symbols.entries, sections.part(owner, Plane::Machine, Part::Shared), None);
                }
            } else if symbols.keeps(sections, id) {
                if resolved.listed_as_local { symbols.add_named(id) } else { globals.push(id) }
            }
        }
        symbols.first_created = symbols.entries.len();
        let common = linked.layout.pools.common_pool.map(|pool| sections.pools[pool]);
        for [machine, mercury] in
            [sections.host, sections.call_graph, sections.prototypes, [common, None], [sections.overlay, None]]
        {
            add_section(&mut symbols.entries, machine, mercury);
        }
        for &kernel in &linked.live.kernels {
            let literals = |plane| sections.part(kernel, plane, Part::Literals);
            add_section(&mut symbols.entries, literals(Plane::Machine), literals(Plane::Mercury));
        }
        add_section(&mut symbols.entries, sections.actions, None);
        for &kernel in linked
            .live
            .kernels
            .iter()
            .filter(|&&kernel| config.relocatable && linked.layout.shared.uses_dynamic(kernel))
        {
            symbols.instances.insert(kernel, symbols.entries.len() as u32);
            symbols.entries.push(Entry::DynamicInstance);
        }
        let locals = symbols.entries.len() as u32;
        globals.into_iter().for_each(|id| symbols.add_named(id));
        symbols.counts = [(symbols.entries.len(), locals); 2];
        for (id, home) in last {
            symbols.indices[id] = add_section(&mut symbols.entries, home, None);
            symbols.counts[0] = (symbols.entries.len(), symbols.entries.len() as u32);
        }
        symbols
    }

    fn add_named(&mut self, id: SymbolId) {
        self.indices[id] = self.entries.len() as u32;
        self.entries.push(Entry::Named(id));
    }

    pub fn index(&self, id: SymbolId) -> u32 {
        self.indices[id]
    }

    /// The index of a symbol that `function` refers to.
    pub fn index_from(&self, function: Option<NodeId>, id: SymbolId) -> u32 {
        let instance = function
            .and_then(|function| self.instances.get(&function))
            .filter(|_| self.linked.program.symbol(id).is_dynamic_shared());
        instance.copied().unwrap_or(self.indices[id])
    }

    pub fn function_index(&self, node: NodeId) -> u32 {
        self.indices[self.linked.program.nodes[node].symbol]
    }

    fn keeps(&self, sections: &Sections, id: SymbolId) -> bool {
        let (config, Linked { program, live, .. }) = (self.config, self.linked);
        let symbol = program.symbol(id);
        let has_home = || self.home(sections, id, Plane::Machine).is_some();
        match program.symbols[id].node {
            // A name with `$` marks a subroutine inside another function's code.
            Some(_) if symbol.is_local() && symbol.name.starts_with(b"$") && symbol.is_defined() => has_home(),
            Some(node) => live.has(node) && (!symbol.is_defined() || has_home()),
            None if symbol.is_stray_label() => false,
            None if symbol.is_unified_table() => config.relocatable,
            None if symbol.is_bank_size() => config.relocatable,
            None if symbol.is_internal() => {
                (config.relocatable || config.preserve_relocations) && program.owner(id).is_some() && has_home()
            }
            None if symbol.space() == Space::Shared => {
                let is_unplaced = || {
                    !config.debug
                        && !config.relocatable
                        && converted(config, self.linked, id, Plane::Machine).value == UNPLACED
                };
                config.keeps_shared_symbols() && (has_home() || !symbol.is_defined()) && !is_unplaced()
            }
            None => !symbol.is_defined() || has_home(),
        }
    }

    /// The output section in which a symbol lies.
    pub fn home(&self, sections: &Sections, id: SymbolId, plane: Plane) -> Option<SectionId> {
        let Linked { program, layout, .. } = self.linked;
        let symbol = program.symbol_in(plane, id);
        if symbol.is_common() {
            return layout.pools.common_pool.map(|pool| sections.pools[pool]);
        }
        match (symbol.space() == Space::Shared).then(|| layout.shared.place(id)).flatten() {
            Some((SharedHome::Kernel(kernel), _)) => return sections.part(kernel, plane, Part::Shared),
            Some((SharedHome::Overlay, _)) => return sections.overlay,
            None => {}
        }
        match symbol.role {
            Role::Pool(_) => {
                let contribution = layout.pools.contribution(program.symbols[id].site.module, symbol.section);
                contribution.map(|contribution| sections.pools[contribution.pool])
            }
            Role::Part(part) => {
                let (owner, is_chosen) = program.owner(id)?;
                let outlasts_its_copy = part == Part::Literals || part == Part::Parameters && symbol.is_internal();
                sections.part(owner, plane, part).filter(|_| is_chosen || outlasts_its_copy)
            }
            Role::SharedVariables if symbol.kind() == STT_SECTION => sections.overlay,
            Role::SharedVariables | Role::Table => None,
        }
    }
}
