//! Chooses the output's symbols, and numbers them in nvlink's order.

use std::ops::Range;

use enum_map::enum_map;

use super::file_kind::FileKind;
use super::section::Rank;
use super::sections::Sections;
use super::symbols::{Count, Entry, Symbols};
use crate::formats::cubin::elf::{MERCURY_PREFIX, STT_SECTION};
use crate::formats::cubin::{Part, Plane, PoolKind, Role, Space};
use crate::linking::config::Config;
use crate::linking::dialect::TableSymbols;
use crate::linking::link::Linked;
use crate::linking::link::ids::{Id, ModuleId, NodeId, SectionId, SymbolId, Table};
use crate::linking::link::layout::UNPLACED;

/// Chooses the output's symbols and gives each its index: the local ones module by module, then those that the link
/// creates, and then the global ones.
pub fn number<'l, 'a>(
    config: &Config,
    file_kind: &dyn FileKind,
    linked: &'l Linked<'a>,
    sections: &Sections,
) -> Symbols<'l, 'a> {
    let program = &linked.program;
    let symbols = Symbols {
        linked,
        entries: Vec::with_capacity(program.symbols.len() + 16),
        indices: vec![0; program.symbols.len()].into(),
        instances: Default::default(),
        counts: Default::default(),
    };
    let section_indices = vec![0; sections.all.len()].into();
    let mut numbering = Numbering {
        file_kind,
        linked,
        sections,
        symbols,
        section_indices,
        globals: Vec::new(),
        last: Vec::new(),
        slot_banks: Vec::new(),
    };
    numbering.add(Entry::Null);
    if let Some(notes) = &sections.notes
        && linked.dialect.notes_have_symbols
    {
        numbering.add_section(Some(notes.tools), None);
        numbering.add_section(Some(notes.cuda), None);
    }
    let marks_declarations =
        (config.debug_requested || config.preserve_relocations) && linked.dialect.marks_declaring_modules;
    let mut start = 0;
    for (module, &end) in program.symbol_counts.entries() {
        numbering.add_module(module, start..end, marks_declarations);
        start = end;
    }
    numbering.add_created();
    numbering.finish()
}

struct Numbering<'n, 'l, 'a> {
    file_kind: &'n dyn FileKind,
    linked: &'l Linked<'a>,
    sections: &'n Sections<'n>,
    symbols: Symbols<'l, 'a>,
    /// 0 for a section that has no symbol yet.
    section_indices: Table<SectionId, u32>,
    globals: Vec<SymbolId>,
    /// The symbols of the parameter banks that Mercury lacks. They come last, since the two tables must agree on the
    /// rest.
    last: Vec<SymbolId>,
    /// The symbols of the parameter banks whose twins the layout creates, for texture slots.
    slot_banks: Vec<SymbolId>,
}

impl<'l, 'a> Numbering<'_, 'l, 'a> {
    /// Appends a symbol, and gives its index.
    fn add(&mut self, entry: Entry) -> u32 {
        self.symbols.entries.push(entry);
        self.symbols.entries.len() as u32 - 1
    }

    /// The index of a section's symbol, which is added if it is new; 0 if it gets none.
    fn add_section(&mut self, machine: Option<SectionId>, mercury: Option<SectionId>) -> u32 {
        let Some(machine) = machine.filter(|&machine| self.sections.has_symbol(self.file_kind, self.linked, machine))
        else {
            return 0;
        };
        if self.section_indices[machine] == 0 {
            self.section_indices[machine] = self.add(Entry::Section { machine, mercury: mercury.unwrap_or(machine) });
        }
        self.section_indices[machine]
    }

    /// The output section in which a symbol lies.
    fn home(&self, id: SymbolId, plane: Plane) -> Option<SectionId> {
        self.symbols.home(self.sections, id, plane)
    }

    /// Adds `ids`, the symbols that this module was the first to have, and those of its debug sections. With
    /// `marks_declarations`, a nameless symbol goes before the first function that it only declares.
    fn add_module(&mut self, module: ModuleId, ids: Range<usize>, marks_declarations: bool) {
        let program = &self.linked.program;
        let mut lacks_mark = marks_declarations;
        for id in ids.map(SymbolId::new) {
            if lacks_mark && program.is_function_first_declared_by(module, id) {
                self.symbols.indices[program.id(module, 0)] = self.add(Entry::Nameless);
                lacks_mark = false;
            }
            let symbol = program.symbol(id);
            if symbol.kind() == STT_SECTION && matches!(symbol.role, Role::Pool(PoolKind::Unloaded(_))) {
                self.add_debug_sections(module, symbol.section);
            }
            self.add_input_symbol(id);
        }
        self.add_debug_sections(module, u32::MAX);
    }

    /// Numbers a local symbol or a section's, if the output keeps it. A global one waits until all the local ones have
    /// their numbers. A dynamic array may bring the overlay's symbol before it.
    fn add_input_symbol(&mut self, id: SymbolId) {
        let program = &self.linked.program;
        let sections = self.sections;
        if program.symbol(id).is_dynamic_shared() && self.file_kind.keeps_shared_symbols() {
            self.add_section(sections.overlay, None);
        }
        if program.symbol(id).kind() == STT_SECTION {
            self.add_input_section(id);
        } else if self.keeps(id) {
            if program.symbols[id].listed_as_local {
                self.symbols.indices[id] = self.add(Entry::Named(id));
            } else {
                self.globals.push(id);
            }
        }
    }

    /// Adds the symbol of the output section into which an input section went, and then that of its function's shared
    /// memory. For a losing copy of a weak function it adds the symbol of the winner's section, and leaves `id` without
    /// an index. With Mercury, a parameter bank is only queued: in `last` if it has no twin, or else in `slot_banks`.
    fn add_input_section(&mut self, id: SymbolId) {
        let Linked { dialect, program, .. } = self.linked;
        let sections = self.sections;
        let role = program.symbol(id).role;
        let owner = program.owner(id);
        // The copy that replaces a weak function takes over the symbols of its sections.
        let home = |plane| match (role, owner) {
            (Role::Part(part), Some(owner)) if !owner.is_chosen => sections.part(owner.function, plane, part),
            _ => self.home(id, plane),
        };
        let machine = home(Plane::Machine);
        let twin = if dialect.has_mercury { home(Plane::Mercury) } else { None };
        // A losing copy's symbol has no home. It can bring a section's symbol about, but gets no index itself.
        let has_home = self.home(id, Plane::Machine).is_some();
        if role == Role::Part(Part::Parameters) && dialect.has_mercury {
            let lacks_twin = machine.is_some_and(|machine| sections.all[machine].rank == Rank::Parameters);
            let waiting = if lacks_twin { &mut self.last } else { &mut self.slot_banks };
            if has_home {
                waiting.push(id);
            }
            return;
        }
        let index = self.add_section(machine, twin);
        if has_home {
            self.symbols.indices[id] = index;
        }
        if let Some(owner) = owner {
            self.add_section(sections.part(owner.function, Plane::Machine, Part::Shared), None);
        }
    }

    /// Adds symbols for a module's debug sections with indices below `before`, where they lack one. A module's empty
    /// debug table has no symbol, but it can get one if another module fills it.
    fn add_debug_sections(&mut self, module: ModuleId, before: u32) {
        let pools = &self.linked.layout.pools;
        let sections = self.sections;
        for contribution in pools.of_module(module).iter().take_while(|contribution| contribution.section < before) {
            let pool = sections.pools[contribution.pool];
            let section = &sections.all[pool];
            if section.rank == Rank::Debug && section.extent.size > 0 && self.section_indices[pool] == 0 {
                let twin = pools.named(&[MERCURY_PREFIX.as_bytes(), section.name.stem].concat());
                self.add_section(Some(pool), twin.map(|twin| sections.pools[twin]));
            }
        }
    }

    /// Adds the local symbols that no input had.
    fn add_created(&mut self) {
        let Linked { layout, live, .. } = self.linked;
        let sections = self.sections;

        let common = layout.pools.common_pool.map(|pool| sections.pools[pool]);
        self.add_section(sections.nv_host[Plane::Machine], sections.nv_host[Plane::Mercury]);
        self.add_section(common, None);
        for twins in [sections.call_graph, sections.prototypes] {
            self.add_section(twins[Plane::Machine], twins[Plane::Mercury]);
        }
        self.add_section(sections.overlay, None);
        let slot_banks = std::mem::take(&mut self.slot_banks);
        for id in self.in_order_of_kernels(slot_banks) {
            self.symbols.indices[id] = self.add_section(self.home(id, Plane::Machine), self.home(id, Plane::Mercury));
        }
        for copy in &layout.banks.copies_of_literals {
            let literals = |plane| sections.part(copy.kernel, plane, Part::Literals);
            self.add_section(literals(Plane::Machine), literals(Plane::Mercury));
        }
        self.add_section(sections.actions, None);
        if self.file_kind.keeps_link_symbols() {
            for &kernel in live.kernels.iter().filter(|&&kernel| layout.shared.has_own_dynamic_offset(kernel)) {
                let index = self.add(Entry::DynamicInstance(kernel));
                self.symbols.instances.insert(kernel, index);
            }
        }
    }

    /// Sorts the symbols of parameter banks by the symbols of their kernels' code sections.
    fn in_order_of_kernels(&self, mut banks: Vec<SymbolId>) -> Vec<SymbolId> {
        banks.sort_by_cached_key(|&id| self.linked.program.owner(id).map(|kernel| self.code_symbol(kernel.function)));
        banks
    }

    /// The index of the symbol of a function's code section.
    fn code_symbol(&self, function: NodeId) -> Option<u32> {
        self.sections.own_part(function, Plane::Machine, Part::Code).map(|code| self.section_indices[code])
    }

    /// Numbers the global symbols, and then the parameter banks that come last. Gives all the symbols, with each
    /// plane's counts.
    fn finish(mut self) -> Symbols<'l, 'a> {
        let locals = self.symbols.entries.len() as u32;
        for id in std::mem::take(&mut self.globals) {
            self.symbols.indices[id] = self.add(Entry::Named(id));
        }
        self.symbols.counts = enum_map! { _ => Count { all: self.symbols.entries.len(), locals } };
        let last = std::mem::take(&mut self.last);
        for id in self.in_order_of_kernels(last) {
            self.symbols.indices[id] = self.add_section(self.home(id, Plane::Machine), None);
            let all = self.symbols.entries.len();
            let locals = if self.linked.dialect.counts_late_locals { all as u32 } else { locals };
            self.symbols.counts[Plane::Machine] = Count { all, locals };
        }
        self.symbols.entries.shrink_to_fit();
        self.symbols
    }

    /// Whether the output keeps this symbol, which is not a section's. In general it stays if it is undefined or its
    /// section is in the output, and a function must be live too. Stray labels never stay. For the link's own, internal
    /// and shared symbols, the kind of file decides as well.
    fn keeps(&self, id: SymbolId) -> bool {
        let Linked { dialect, program, live, .. } = self.linked;
        let file_kind = self.file_kind;
        let symbol = program.symbol(id);
        let has_home = || self.home(id, Plane::Machine).is_some();
        let drops_literals = || dialect.table_symbols == TableSymbols::Dropped && file_kind.is_executable();
        let is_beaten_literal = || {
            symbol.role == Role::Part(Part::Literals)
                && program.is_beaten(program.symbols[id].site.module, symbol.owner)
        };
        match program.symbols[id].node {
            Some(_) if symbol.is_subroutine() => has_home(),
            Some(node) => live.has(node) && (!symbol.is_defined() || has_home()),
            None if symbol.is_stray_label() => false,
            None if symbol.is_unified_table() || symbol.is_bank_size() => file_kind.keeps_link_symbols(),
            None if symbol.is_literal() && drops_literals() => false,
            None if symbol.is_internal() && symbol.is_dynamic_shared() => file_kind.keeps_link_symbols(),
            None if symbol.is_internal() => {
                file_kind.keeps_internal_symbols() && program.owner(id).is_some() && !is_beaten_literal() && has_home()
            }
            None if symbol.space() == Space::Shared => {
                file_kind.keeps_shared_symbols()
                    && (has_home() || !symbol.is_defined())
                    && (file_kind.keeps_unplaced_symbols() || self.looks_placed(id))
            }
            None => !symbol.is_defined() || has_home(),
        }
    }

    /// Whether a shared variable's offset differs from `UNPLACED` (all ones) when nvlink tests it. Without
    /// `reserves_after_removal`, the system's reserved bytes have been added by then. That wraps `UNPLACED` round to a
    /// small offset, so an unplaced variable passes too.
    fn looks_placed(&self, id: SymbolId) -> bool {
        let Linked { dialect, program, layout, .. } = self.linked;
        if dialect.reserves_after_removal {
            return layout.offset(program, id, Plane::Machine) != Some(UNPLACED);
        }
        // The reserve turns the mark of an unplaced symbol into an offset.
        self.file_kind.symbol(self.linked, id, Plane::Machine).value != UNPLACED
    }
}
