//! Replays the order in which nvlink creates sections and symbols, which decides the order of the sections and of both
//! string tables. docs/format.md states the rules.
//!
//! Nothing here decides what the output holds. Whatever the replay does not meet is named and placed at the end.

use enum_map::{EnumMap, enum_map};
use foldhash::HashMap;

use super::file_kind::FileKind;
use super::section::{Companion, Prefix, Rank};
use super::sections::{Sections, Twins};
use super::strings::{Key, Stem, Strings};
use super::symbols::{Entry, Symbols};
use crate::cubin::elf::*;
use crate::cubin::{Module, Part, Plane, Role, Section, TableKind, is_system_call, relocation};
use crate::link::Linked;
use crate::link::ids::{Id, ModuleId, NodeId, PoolId, SectionId, SymbolId, Table};
use crate::link::program::Program;
use crate::link::resolve::MergeOrder;
use crate::target::{Header, TableSymbols};

pub struct History<'a> {
    pub strings: Strings<'a>,
    /// Every section, in the order of creation.
    pub sections: Vec<SectionId>,
    pub section_names: Table<SectionId, u32>,
    /// By the index of the symbol.
    pub symbol_names: Vec<EnumMap<Plane, u32>>,
    /// The room that stays unused after each string table.
    pub gaps: [(SectionId, u64); 2],
    pub signatures: HashMap<&'a [u8], u32>,
}

/// A section that nvlink may create, whether or not the output has it.
#[derive(Clone, Copy)]
enum Owner {
    Function(NodeId, Part),
    Pool(PoolId),
}

/// The name and the output's section in each plane.
#[derive(Clone, Copy)]
struct Created {
    keys: EnumMap<Plane, Key>,
    twins: Twins,
}

fn alone(section: impl Into<Option<SectionId>>) -> Twins {
    let section = section.into();
    enum_map! { Plane::Machine => section, Plane::Mercury => None }
}

struct Replay<'r, 'a> {
    file_kind: &'r dyn FileKind,
    linked: &'r Linked<'a>,
    sections: &'r Sections<'a>,
    symbols: &'r Symbols<'r, 'a>,
    history: History<'a>,
    /// A bit for each part and each of its tables of relocations.
    created_parts: Table<NodeId, u32>,
    created_pools: Table<PoolId, u32>,
    /// The plane that nvlink links.
    plane: Plane,
    has_mercury_twin: Table<PoolId, bool>,
    /// Each with its twin.
    mercury_sections: Vec<(SectionId, Option<SectionId>)>,
    has_overlay: bool,
    is_met: Table<SymbolId, bool>,
    /// The first symbol of the name, for each that shares its name with another.
    namesakes: HashMap<SymbolId, SymbolId>,
    /// The offsets of their names, and of the empty one, in the tables of sections and of symbols.
    shared_names: [HashMap<Key, u32>; 2],
    /// The offset of each section's name among the symbols' names.
    symbol_offsets: Table<SectionId, u32>,
    tables: TableNumbers,
}

pub fn replay<'a>(file_kind: &dyn FileKind, linked: &Linked<'a>, sections: &Sections<'a>, symbols: &Symbols<'_, 'a>) -> History<'a> {
    let program = &linked.program;
    let history = History {
        strings: Strings::default(),
        sections: Vec::with_capacity(sections.all.len()),
        section_names: vec![0; sections.all.len()].into(),
        symbol_names: vec![EnumMap::default(); symbols.entries.len()],
        gaps: [(sections.section_names, if linked.dialect.has_mercury { 36 } else { 0 }), (sections.strings, 0)],
        signatures: HashMap::default(),
    };
    let (pools, mut has_mercury_twin) = (&linked.layout.pools, Table::from(vec![false; sections.pools.len()]));
    for (id, twin) in pools.pools.ids().filter_map(|id| Some((id, pools.machine_twin(id)?))) {
        has_mercury_twin[twin] |= id != twin;
    }
    let mut replay = Replay {
        file_kind,
        linked,
        sections,
        symbols,
        history,
        created_parts: vec![0; program.nodes.len()].into(),
        created_pools: vec![0; sections.pools.len()].into(),
        plane: if linked.dialect.has_mercury { Plane::Mercury } else { Plane::Machine },
        has_mercury_twin,
        mercury_sections: Vec::new(),
        has_overlay: false,
        is_met: vec![false; program.symbols.len()].into(),
        namesakes: namesakes(program),
        shared_names: Default::default(),
        symbol_offsets: vec![0; sections.all.len()].into(),
        tables: TableNumbers::default(),
    };
    replay.start();
    let mut order = MergeOrder::default();
    for (id, module) in program.modules.entries() {
        order.plan(module);
        for &(section, index) in order.symbols() {
            let section = section.filter(|_| !program.is_beaten(id, index));
            section.into_iter().chain([index]).for_each(|index| replay.merge_symbol(id, module, index));
        }
        replay.merge_sections(id, module);
    }
    replay.lay_out();
    replay.finish();
    replay.history
}

fn namesakes(program: &Program) -> HashMap<SymbolId, SymbolId> {
    let named = |is_local| program.symbols.entries().filter(move |(_, each)| each.symbol.is_local() == is_local && !each.symbol.name.is_empty());
    let (mut first, mut namesakes) = (HashMap::default(), HashMap::default());
    for (id, resolved) in named(true) {
        let earlier = *first.entry(resolved.symbol.name).or_insert(id);
        namesakes.extend([(id, earlier), (earlier, earlier)].into_iter().filter(|_| earlier != id));
    }
    for (id, resolved) in named(false).filter(|_| !first.is_empty()) {
        namesakes.extend(first.get(resolved.symbol.name).into_iter().flat_map(|&earlier| [(id, earlier), (earlier, earlier)]));
    }
    namesakes
}

impl<'a> Replay<'_, 'a> {
    fn add_name(&mut self, key: Key, is_of_symbol: bool) -> u32 {
        let (program, strings) = (&self.linked.program, &mut self.history.strings);
        let mut add = || match is_of_symbol {
            true => strings.add_symbol_name(key, program, self.sections),
            false => strings.add_section_name(key, program, self.sections),
        };
        match key.stem {
            Stem::Symbol(id) if self.namesakes.contains_key(&id) => {
                let key = Key { stem: Stem::Symbol(self.namesakes[&id]), ..key };
                *self.shared_names[usize::from(is_of_symbol)].entry(key).or_insert_with(add)
            }
            _ => add(),
        }
    }

    fn place(&mut self, key: Key, section: Option<SectionId>) {
        let offset = self.add_name(key, false);
        if let Some(section) = section.filter(|&section| self.history.section_names[section] == 0) {
            self.history.section_names[section] = offset;
            self.history.sections.push(section);
        }
    }

    /// nvlink's compiler renames a Mercury section in place.
    fn place_twins(&mut self, Created { keys, twins }: Created) {
        let strings = &self.history.strings;
        let length = |plane| strings.length(keys[plane], &self.linked.program, self.sections);
        let key = match twins[Plane::Machine] {
            Some(_) if self.plane == Plane::Mercury && length(Plane::Machine) != length(self.plane) => {
                let padding = length(self.plane).saturating_sub(length(Plane::Machine)) as u8;
                // It sets aside as much again for a new name of the section's symbol.
                self.history.gaps[1].1 += length(self.plane) as u64;
                Key { padding, ..keys[Plane::Machine] }
            }
            _ => keys[self.plane],
        };
        self.place(key, twins[Plane::Machine]);
        self.mercury_sections.extend(twins[Plane::Mercury].map(|twin| (twin, twins[Plane::Machine])));
    }

    fn name_section_symbol(&mut self, Created { keys, twins }: Created) {
        let offset = self.add_name(keys[self.plane], true);
        twins.into_values().flatten().for_each(|section| self.symbol_offsets[section] = offset);
    }

    /// nvlink gives each section a symbol, and keeps both names even if it writes neither.
    fn create(&mut self, key: Key, twins: Twins) {
        let created = Created { keys: enum_map! { _ => key }, twins };
        self.place_twins(created);
        self.name_section_symbol(created);
    }

    fn create_named(&mut self, name: &'static str, twins: Twins) {
        let key = self.history.strings.text(name.as_bytes());
        self.create(key, twins);
    }

    fn create_if_written(&mut self, twins: Twins) {
        if let Some(id) = twins[Plane::Machine].filter(|&id| self.history.section_names[id] == 0) {
            self.create(self.key_of(id), twins);
        }
    }

    fn key_of(&self, id: SectionId) -> Key {
        let name = self.sections.all[id].name;
        let stem = self.sections.function_of(id).map_or(Stem::Section(id), |node| Stem::Symbol(self.linked.program.nodes[node].symbol));
        Key { outer: name.outer, middle: name.middle, ..Key::plain(stem) }
    }

    /// The offset of a signature, or of the name of a symbol that has none.
    fn intern(&mut self, text: &'a [u8]) -> u32 {
        self.history.signatures.get(text).copied().unwrap_or_else(|| {
            let key = self.history.strings.text(text);
            let offset = self.add_name(key, true);
            self.history.signatures.insert(text, offset);
            offset
        })
    }

    fn start(&mut self) {
        let (program, sections) = (&self.linked.program, self.sections);
        self.create_named("", alone(SectionId::new(0)));
        for (id, module) in program.modules.entries() {
            let calls = &module.calls;
            for &(function, text) in calls.address_taken.iter().chain(&calls.indirect).chain(&calls.prototypes) {
                if !program.is_beaten(id, function) {
                    self.intern(text);
                }
            }
        }
        self.create_if_written(alone(sections.section_names));
        self.create_if_written(alone(sections.strings));
        self.create_if_written(sections.symbol_tables);
        self.create_named(".symtab_shndx", sections.wide_tables);
        if let Some(notes) = &sections.notes {
            self.create_if_written(alone(notes.tools));
            self.create_if_written(alone(notes.cuda));
        }
        self.create_named(".nv.info", sections.attributes);
        self.create_if_written(alone(sections.compat.filter(|_| self.linked.dialect.header == Header::InfoNote)));
    }

    /// `None` unless this is the first time that the section is asked for.
    fn first_time(&mut self, owner: Owner, table: Option<TableKind>) -> Option<Created> {
        let (Linked { program, live, layout, .. }, sections) = (self.linked, self.sections);
        let shift = table.map_or(0, |table| 1 + table as u32);
        let companions = |twins: Twins, kind| twins.map(|_, section| sections.companion(section?, kind));
        let (keys, twins) = match owner {
            Owner::Function(node, part) => {
                let bit = 1 << (3 * part as u32 + shift);
                ((live.has(node) || part == Part::Shared) && self.created_parts[node] & bit == 0).then(|| self.created_parts[node] |= bit)?;
                let twins = match part {
                    Part::Attributes => companions(enum_map! { plane => sections.own_part(node, plane, Part::Code) }, Companion::Attributes),
                    _ => enum_map! { plane => sections.own_part(node, plane, part) },
                };
                // The literals of a function go into the banks of its kernels.
                (part != Part::Literals || twins[self.plane].is_some()).then_some(())?;
                let key = Key::plain(Stem::Symbol(program.nodes[node].symbol));
                (enum_map! { plane => Key { middle: Prefix::of_part(part, plane), ..key } }, twins)
            }
            Owner::Pool(pool) => {
                (self.created_pools[pool] & 1 << shift == 0).then(|| self.created_pools[pool] |= 1 << shift)?;
                let (own, twin) = (sections.pools[pool], layout.pools.machine_twin(pool).map(|twin| sections.pools[twin]));
                let twins = enum_map! { Plane::Machine => twin, Plane::Mercury => Some(own).filter(|&own| Some(own) != twin) };
                (twins.map(|_, section| Key::plain(Stem::Section(section.unwrap_or(own)))), twins)
            }
        };
        let (outer, twins) = match table {
            None => (Prefix::None, twins),
            Some(TableKind::Rel) => (Prefix::Rel, companions(twins, Companion::Rel)),
            Some(TableKind::Rela) => (Prefix::Rela, companions(twins, Companion::Rela)),
        };
        Some(Created { keys: keys.map(|_, key| Key { outer, ..key }), twins })
    }

    /// Creates a section if it is new.
    fn touch(&mut self, owner: Owner, table: Option<TableKind>) {
        let Some(created) = self.first_time(owner, table) else { return };
        self.place_twins(created);
        if let (Owner::Function(_, Part::Parameters), None) = (owner, table) {
            self.touch(owner, Some(if self.plane == Plane::Mercury { TableKind::Rela } else { TableKind::Rel }));
        }
        self.name_section_symbol(created);
    }

    fn touch_overlay(&mut self) {
        if !std::mem::replace(&mut self.has_overlay, true) {
            self.create_named(".nv_debug.shared", alone(self.sections.overlay));
        }
    }

    /// `None` for a section that the link passes over.
    fn owner_of(&self, id: ModuleId, module: &Module, index: u32) -> Option<Owner> {
        let (Linked { program, layout, .. }, section) = (self.linked, module.sections.get(index as usize)?);
        let is_read = section.plane() == self.plane;
        match section.role {
            Role::Part(part) if is_read || matches!(part, Part::Shared | Part::Local | Part::Attributes) => {
                let function = module.functions[section.owner as usize].symbol;
                (!program.is_beaten(id, function) || part == Part::Literals).then(|| Owner::Function(program.node(id, function), part))
            }
            Role::Pool(_) => {
                let pool = layout.pools.contribution(id, index)?.pool;
                (is_read || !self.has_mercury_twin[pool]).then_some(Owner::Pool(pool))
            }
            _ => None,
        }
    }

    fn merge_symbol(&mut self, id: ModuleId, module: &Module, index: u32) {
        let (program, symbol) = (&self.linked.program, module.symbol(self.plane, index));
        let merged = program.id(id, index);
        let is_new = !std::mem::replace(&mut self.is_met[merged], true);
        if is_new && self.symbols.index(program.id(id, 0)) != 0 && program.is_function_first_declared_by(id, merged) {
            self.history.symbol_names[self.symbols.index(program.id(id, 0)) as usize] = EnumMap::from_array([self.intern(b""); 2]);
        }
        if is_new && symbol.kind() != STT_SECTION && self.symbols.is_listed_as_local(self.file_kind, merged) {
            self.name_symbol(merged);
        }
        if symbol.kind() == STT_SECTION && symbol.role == Role::SharedVariables || symbol.is_dynamic_shared() {
            self.touch_overlay();
        }
        let Some(owner) = self.owner_of(id, module, symbol.section).filter(|_| !program.is_beaten(id, index)) else { return };
        self.touch(owner, None);
        if let (Owner::Function(node, Part::Code), true) = (owner, symbol.is_kernel() || symbol.is_function() && is_system_call(symbol.name)) {
            self.touch(Owner::Function(node, Part::Attributes), None);
            self.touch(Owner::Function(node, Part::Shared), None);
        }
    }

    fn merge_sections(&mut self, id: ModuleId, module: &Module) {
        let is_table = |(_, section): &(u32, &Section)| matches!(section.role, Role::Table | Role::Part(Part::Attributes));
        let sections = || (0..).zip(&module.sections);
        for (index, section) in sections().filter(|each| !is_table(each)).chain(sections().filter(is_table)) {
            match section.kind {
                SHT_SHARED if section.role == Role::SharedVariables => self.touch_overlay(),
                SHT_COMPAT => self.create_if_written(alone(self.sections.compat)),
                SHT_REL | SHT_RELA | SHT_MERCURY_RELA => {
                    let Some(owner) = self.owner_of(id, module, section.info) else { continue };
                    self.merge_relocations(id, owner, module, section);
                }
                _ => self.owner_of(id, module, index).into_iter().for_each(|owner| self.touch(owner, None)),
            }
        }
    }

    /// A table appears with its first entry. A later one without an addend also leaves the name of a REL table behind.
    fn merge_relocations(&mut self, id: ModuleId, owner: Owner, module: &Module, table: &Section) {
        let program = &self.linked.program;
        let target = &module.sections[table.info as usize];
        let is_data = matches!(owner, Owner::Pool(_)) && target.flags & SHF_ALLOC != 0;
        let beaten = if is_data { program.beaten_ranges(id, target.plane(), table.info) } else { Default::default() };
        for (at, entry) in relocation::entries(table).filter(|entry| !program.drops_relocation(id, target, &beaten, entry)).enumerate() {
            self.touch(owner, Some(TableKind::for_addend(entry.addend)));
            if entry.addend.is_none() || entry.addend == Some(0) && at > 0 {
                if self.linked.dialect.names_unused_rel_tables {
                    self.touch(owner, Some(TableKind::Rel));
                }
                return;
            }
        }
    }

    fn lay_out(&mut self) {
        let (Linked { live, layout, .. }, sections) = (self.linked, self.sections);
        self.create_if_written(sections.host);
        layout.pools.common_pool.into_iter().for_each(|pool| self.touch(Owner::Pool(pool), None));
        self.create_if_written(sections.call_graph);
        self.create_named(".nv.prototype", sections.prototypes);
        if sections.overlay.is_some() {
            self.touch_overlay();
        }
        for &kernel in live.kernels.iter().filter(|&&kernel| sections.own_part(kernel, Plane::Mercury, Part::Parameters).is_some()) {
            self.touch(Owner::Function(kernel, Part::Parameters), None);
        }
        for copies in layout.banks.copies_of_literals.chunk_by(|one, next| one.1 == next.1) {
            let banks = || copies.iter().map(|&(kernel, _)| Owner::Function(kernel, Part::Literals));
            banks().for_each(|bank| self.touch(bank, None));
            let literals = self.linked.program.body(copies[0].1).and_then(|body| Some((body.module, body.part(self.plane, Part::Literals)?)));
            if literals.is_some_and(|(module, section)| module.relocations_of(section).next().is_some()) {
                banks().for_each(|bank| self.touch(bank, Some(TableKind::Rela)));
            }
        }
        self.create_if_written(alone(sections.actions));
    }

    /// A symbol that the output lacks still has its name there, unless nvlink deletes it.
    fn name_symbol(&mut self, id: SymbolId) {
        let (Linked { dialect, program, .. }, index) = (self.linked, self.symbols.index(id) as usize);
        let symbol = program.symbol(id);
        if symbol.name.is_empty() || index == 0 && !symbol.is_unified_table() {
            return;
        }
        let key = match dialect.table_symbols == TableSymbols::Numbered && symbol.is_literal() {
            true => Key { middle: Prefix::MercuryLiterals, ..self.history.strings.text(self.tables.stem(program, id)) },
            false => Key::plain(Stem::Symbol(id)),
        };
        let offset = self.add_name(key, true);
        if index != 0 {
            self.history.symbol_names[index] = enum_map! { _ => offset };
        }
    }

    fn finish(&mut self) {
        let (Linked { dialect, program, .. }, sections) = (self.linked, self.sections);
        for id in program.symbols.ids().filter(|&id| !self.symbols.is_listed_as_local(self.file_kind, id)).collect::<Vec<_>>() {
            self.name_symbol(id);
        }
        self.order_mercury_sections();
        for (index, &entry) in self.symbols.entries.iter().enumerate() {
            let names = match entry {
                Entry::Section { machine, mercury } => {
                    self.append(machine, true);
                    let (name, linked_name) = (sections.all[machine].name, sections.all[mercury].name.inner());
                    let keeps_name = name == linked_name || name.middle == Prefix::Literals && dialect.literal_banks_have_mercury_names;
                    let offset = self.symbol_offsets[machine];
                    let own = if keeps_name { offset } else { self.rename_symbol(machine) };
                    enum_map! { Plane::Machine => own, Plane::Mercury => offset }
                }
                Entry::DynamicInstance(_) => {
                    let key = self.history.strings.text(&b"externsharedinstance"[..]);
                    let offset = self.add_name(key, true);
                    enum_map! { _ => offset }
                }
                _ => continue,
            };
            self.history.symbol_names[index] = names;
        }
        sections.all.ids().skip(1).filter(|&id| sections.all[id].plane() == Plane::Machine).for_each(|id| self.append(id, true));
        let ordered = std::mem::take(&mut self.mercury_sections).into_iter().map(|(id, _)| id);
        ordered.chain(sections.all.ids().skip(1)).for_each(|id| self.append(id, false));
    }

    /// nvlink's compiler adds its sections' names without looking for them in the tables.
    fn append(&mut self, id: SectionId, has_symbol: bool) {
        if self.history.section_names[id] != 0 {
            return;
        }
        let (key, program, History { strings, section_names, sections, .. }) = (self.key_of(id), &self.linked.program, &mut self.history);
        section_names[id] = strings.add_section_name(key, program, self.sections);
        sections.push(id);
        if has_symbol {
            self.symbol_offsets[id] = strings.add_symbol_name(key, program, self.sections);
        }
    }

    fn rename_symbol(&mut self, section: SectionId) -> u32 {
        let (key, History { strings, gaps: [_, (_, gap)], .. }) = (self.key_of(section), &mut self.history);
        *gap = gap.saturating_sub(self.sections.all[section].name.len() as u64 + 1);
        strings.add_symbol_name(key, &self.linked.program, self.sections)
    }

    /// Capsules come first and the symbol tables last. The rest stand as their twins do.
    fn order_mercury_sections(&mut self) {
        self.mercury_sections.sort_by_key(|&(_, twin)| match twin.map_or(Rank::Relocations, |twin| self.sections.all[twin].rank) {
            Rank::Code => 0,
            Rank::Tables => u8::MAX,
            rank => rank as u8,
        });
    }
}

/// The indices of one module's literals, kept since its symbols come one after another.
#[derive(Default)]
struct TableNumbers(Option<ModuleId>, Vec<u32>);

impl TableNumbers {
    /// The function's name and the table's number in its module.
    fn stem(&mut self, program: &Program, id: SymbolId) -> Vec<u8> {
        let (site, symbols) = (program.symbols[id].site, &program.module_of(id).symbols);
        if self.0.replace(site.module) != Some(site.module) {
            self.1 = (0..).zip(symbols).filter(|(_, symbol)| symbol.is_literal()).map(|(index, _)| index).collect();
        }
        let number = self.1.partition_point(|&index| index <= site.index);
        [symbols[program.symbol(id).owner as usize].name, format!(".{number}").as_bytes()].concat()
    }
}
