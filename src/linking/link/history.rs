//! Replays the order in which nvlink creates sections and symbols. It decides the order of the output's sections and
//! of both string tables, and nothing about what they hold.
//!
//! For each module nvlink takes the functions, then the variables, then the other sections, and last the attributes and
//! the relocations. A module with a kernel `k` that calls `f` and uses a variable `n` gives:
//!
//! ```text
//! k .text.k .nv.info.k .nv.shared.k  f .text.f  .nv.global n  .debug_frame .nv.constant0.k  .nv.info.f .rela.text.k
//! ```
//!
//! From sm_100 it reads only the Mercury plane.

use super::Linked;
use super::ids::{ModuleId, NodeId, PoolId, SymbolId, Table};
use super::resolve::MergeOrder;
use crate::formats::cubin::elf::*;
use crate::formats::cubin::{Module, Part, Plane, Role, Section, TableKind, Unloaded, is_system_call, relocation};
use crate::linking::config::Config;

/// A section that nvlink creates, whether or not the output has it.
#[derive(Clone, Copy)]
pub enum Target {
    Part(NodeId, Part),
    Pool(PoolId),
}

#[derive(Clone, Copy)]
pub enum Event {
    Symbol(SymbolId),
    /// The first function that a module is the first to declare.
    Declaration(ModuleId),
    /// A section, or one of its tables of relocations.
    Section(Target, Option<TableKind>),
    Overlay,
    Compat,
    NvHost,
    CallTables,
}

/// One for a section itself, and one for each of its two tables.
const BITS_PER_SECTION: u32 = 3;

struct Replay<'r, 'a> {
    linked: &'r Linked<'a>,
    plane: Plane,
    events: Vec<Event>,
    /// What exists so far, in [`BITS_PER_SECTION`] bits for each part or pool.
    created_parts: Table<NodeId, u32>,
    created_pools: Table<PoolId, u32>,
    has_mercury_twin: Table<PoolId, bool>,
    is_met: Table<SymbolId, bool>,
    has_overlay: bool,
    /// A kernel that a list of the used ones leaves out is merged as a plain function.
    creates_unlaunched_kernels: bool,
    forces_rela: bool,
}

/// What nvlink would create in this link, in its order.
pub fn replay(config: &Config, linked: &Linked) -> Vec<Event> {
    let program = &linked.program;
    let pools = &linked.layout.pools;
    let mut replay = Replay {
        linked,
        plane: linked.dialect.linked_plane(),
        events: vec![Event::NvHost],
        created_parts: vec![0; program.nodes.len()].into(),
        created_pools: vec![0; pools.pools.len()].into(),
        has_mercury_twin: vec![false; pools.pools.len()].into(),
        is_met: vec![false; program.symbols.len()].into(),
        has_overlay: false,
        creates_unlaunched_kernels: !linked.has_list_of_kernels,
        forces_rela: config.force_rela,
    };
    // A machine pool is its own twin, so only a Mercury pool sets the mark.
    for (id, twin) in pools.pools.ids().filter_map(|id| Some((id, pools.machine_twin(id)?))) {
        replay.has_mercury_twin[twin] |= id != twin;
    }
    let mut order = MergeOrder::default();
    for (id, module) in program.modules.entries() {
        order.arrange(module);
        let mut has_declared = false;
        for turn in order.symbols() {
            replay.merge_symbol(id, module, turn.symbol, &mut has_declared);
        }
        replay.merge_sections(id, module);
    }
    replay.lay_out();
    replay.events
}

impl Replay<'_, '_> {
    /// Notes that a section, or one of its tables, is created, unless it exists already or is a dead function's. A
    /// parameter bank brings its table of relocations with it.
    fn create(&mut self, target: Target, table: Option<TableKind>) {
        // A section's first bit stands for itself, and the next two for its tables.
        let shift = table.map_or(0, |table| 1 + table as u32);
        let (created, bit) = match target {
            // Removing a kernel leaves the name of its shared memory behind.
            Target::Part(node, part) if !self.linked.live.has(node) && part != Part::Shared => return,
            Target::Part(node, part) => (&mut self.created_parts[node], 1 << (BITS_PER_SECTION * part as u32 + shift)),
            Target::Pool(pool) => (&mut self.created_pools[pool], 1 << shift),
        };
        if *created & bit != 0 {
            return;
        }
        *created |= bit;
        self.events.push(Event::Section(target, table));
        if let (Target::Part(_, Part::Parameters), None) = (target, table) {
            let is_rela = self.plane == Plane::Mercury || self.forces_rela;
            self.create(target, Some(if is_rela { TableKind::Rela } else { TableKind::Rel }));
        }
    }

    fn create_overlay(&mut self) {
        if !self.has_overlay {
            self.has_overlay = true;
            self.events.push(Event::Overlay);
        }
    }

    /// Creates the section that a module's section `index` goes into.
    fn create_from(&mut self, id: ModuleId, module: &Module, index: u32) {
        if module.sections.get(index as usize).is_some_and(|section| section.role == Role::SharedVariables) {
            self.create_overlay();
        } else if let Some(target) = self.target_of(id, module, index) {
            self.create(target, None);
        }
    }

    /// The section that a module's section `index` goes into; `None` if nvlink passes over it. It does so for the parts
    /// of a beaten copy, except its literals. Of the plane that it does not link, it takes only shared memory, local
    /// memory, attributes, and the pools without a Mercury twin.
    fn target_of(&self, id: ModuleId, module: &Module, index: u32) -> Option<Target> {
        let Linked { program, layout, .. } = self.linked;
        let section = module.sections.get(index as usize)?;
        let is_read = section.plane() == self.plane;
        match section.role {
            Role::Part(part) if is_read || matches!(part, Part::Shared | Part::Local | Part::Attributes) => {
                let function = module.functions[section.owner as usize].symbol;
                let counts = !program.is_beaten(id, function) || part == Part::Literals;
                counts.then(|| Target::Part(program.node(id, function), part))
            }
            Role::Pool(_) => {
                let pool = layout.pools.contribution(id, index)?.pool;
                (is_read || !self.has_mercury_twin[pool]).then_some(Target::Pool(pool))
            }
            _ => None,
        }
    }

    /// Notes the events of merging a module's symbol: the symbol if it is new, and the sections that it brings.
    /// `has_declared` says whether the module has had its [`Event::Declaration`], and is set when it gets it.
    fn merge_symbol(&mut self, id: ModuleId, module: &Module, index: u32, has_declared: &mut bool) {
        let program = &self.linked.program;
        let symbol = module.symbol(self.plane, index);
        if symbol.kind() == STT_SECTION || program.is_beaten(id, index) {
            return;
        }
        if !symbol.is_function() {
            self.create_from(id, module, symbol.section);
        }
        let merged = program.id(id, index);
        if !self.is_met[merged] {
            self.is_met[merged] = true;
            if program.is_function_first_declared_by(id, merged) && !*has_declared {
                *has_declared = true;
                self.events.push(Event::Declaration(id));
            }
            self.events.push(Event::Symbol(merged));
        }
        if symbol.is_dynamic_shared() {
            self.create_overlay();
        }
        // A function brings its code. A kernel or a system call also brings its attributes and its shared memory.
        if symbol.is_function()
            && let Some(code @ Target::Part(node, _)) = self.target_of(id, module, symbol.section)
        {
            self.create(code, None);
            let is_launched = self.linked.live.has(node) && !self.linked.live.spared_kernels.contains(&node);
            let is_kernel = symbol.is_kernel() && (self.creates_unlaunched_kernels || is_launched);
            if is_kernel || is_system_call(symbol.name) {
                self.create(Target::Part(node, Part::Attributes), None);
                self.create(Target::Part(node, Part::Shared), None);
            }
        }
    }

    /// Notes what merging a module's sections creates. Attributes and tables come after the others.
    fn merge_sections(&mut self, id: ModuleId, module: &Module) {
        let is_table =
            |(_, section): &(u32, &Section)| matches!(section.role, Role::Table | Role::Part(Part::Attributes));
        let sections = || (0..).zip(&module.sections);
        for (index, section) in sections().filter(|each| !is_table(each)).chain(sections().filter(is_table)) {
            match section.kind {
                SHT_COMPAT => self.events.push(Event::Compat),
                SHT_REL | SHT_RELA | SHT_MERCURY_RELA => self.merge_relocations(id, module, section),
                _ => self.create_from(id, module, index),
            }
        }
    }

    /// Notes the tables that merging a table of relocations creates. The first entry that is not dropped creates a
    /// table of its own kind, and with `--force-rela` a RELA table too. In some releases a later entry whose addend is
    /// 0 creates a REL table.
    fn merge_relocations(&mut self, id: ModuleId, module: &Module, table: &Section) {
        let Some(target) = self.target_of(id, module, table.info) else { return };
        let Linked { dialect, program, .. } = self.linked;
        let section = &module.sections[table.info as usize];
        let is_data = matches!(target, Target::Pool(_)) && section.flags & SHF_ALLOC != 0;
        let beaten = if is_data { program.beaten_ranges(id, section.plane(), table.info) } else { Default::default() };
        let has_lines = section.unloaded() == Some(Unloaded::Lines);
        let is_dropped = |entry: &relocation::Relocation| {
            program.drops_relocation(id, section, &beaten, entry) || has_lines && program.is_beaten(id, entry.symbol)
        };
        let mut entries = relocation::entries(table).filter(|entry| !is_dropped(entry));
        let Some(first) = entries.next() else { return };
        self.create(target, Some(TableKind::for_addend(first.addend)));
        if self.forces_rela {
            self.create(target, Some(TableKind::Rela));
        }
        if dialect.names_unused_rel_tables && entries.any(|entry| entry.addend == Some(0)) {
            self.create(target, Some(TableKind::Rel));
        }
    }

    /// Notes the sections that nvlink creates as it lays out memory, after all modules are merged.
    fn lay_out(&mut self) {
        let Linked { program, live, layout, .. } = self.linked;
        if let Some(pool) = layout.pools.common_pool {
            self.create(Target::Pool(pool), None);
        }
        self.events.push(Event::CallTables);
        for (&kernel, _) in live.kernels.iter().zip(&layout.banks.kernels).filter(|(_, banks)| banks.has_slots) {
            self.create(Target::Part(kernel, Part::Parameters), None);
        }
        // A function's literals create its kernels' banks, and then their tables if the literals have relocations.
        for copies in layout.banks.copies_of_literals.chunk_by(|one, next| one.function == next.function) {
            let banks = || copies.iter().map(|copy| Target::Part(copy.kernel, Part::Literals));
            for bank in banks() {
                self.create(bank, None);
            }
            if let Some(body) = program.body(copies[0].function)
                && let Some(literals) = body.part(self.plane, Part::Literals)
                && body.module.relocations_of(literals).next().is_some()
            {
                for bank in banks() {
                    self.create(bank, Some(TableKind::Rela));
                }
            }
        }
    }
}
