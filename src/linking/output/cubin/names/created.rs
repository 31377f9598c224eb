//! The string tables as nvlink's linker leaves them: every name in the order of its creation, with those of sections
//! and symbols that it does not write. Each section has a symbol, so its name is in both tables.
//!
//! From sm_100 NVIDIA's compiler then renames the Mercury sections in place, and adds its own at the end. So does
//! whatever the history does not mention.

use enum_map::{EnumMap, enum_map};

use super::table::{Key, Stem};
use super::tables::Names;
use crate::formats::cubin::{Part, Plane, Signed, TableKind};
use crate::linking::dialect::Header;
use crate::linking::link::Linked;
use crate::linking::link::history::{Event, Target};
use crate::linking::link::ids::{ModuleId, SectionId, SymbolId, Table};
use crate::linking::output::cubin::section::{Companion, Prefix, Rank};
use crate::linking::output::cubin::sections::{Sections, Twins};
use crate::linking::output::cubin::symbols::{DYNAMIC_INSTANCE, Entry, Symbols};

/// The compiler sets aside room for the names of both tables of wide indices.
pub const ROOM_FOR_WIDE_TABLES: u8 = (".symtab_shndx\0".len() + ".nv.merc.symtab_shndx\0".len()) as u8;

/// A section that nvlink creates: its name, and the output's section, in each plane.
#[derive(Clone, Copy)]
struct Created {
    keys: EnumMap<Plane, Key>,
    twins: Twins,
}

/// A section that has no Mercury twin.
fn alone(section: impl Into<Option<SectionId>>) -> Twins {
    Twins::from_array([section.into(), None])
}

struct Namer<'n, 'l, 'a> {
    linked: &'l Linked<'a>,
    plane: Plane,
    sections: &'n Sections<'a>,
    symbols: &'n Symbols<'l, 'a>,
    names: Names<'l, 'a>,
    /// The offset of each section's name among the symbols' names.
    of_section_symbols: Table<SectionId, u32>,
    /// Those that the history mentions. They get their own names last.
    mercury_sections: Vec<MercurySection>,
}

struct MercurySection {
    id: SectionId,
    /// That of its twin in the machine plane.
    rank: Rank,
}

/// Fills `names` by going through the `events` of nvlink's history. Sections and local symbols are named as they are
/// met, and global symbols after them all. What the history does not mention comes last.
pub fn names<'l, 'a>(
    sections: &Sections<'a>,
    symbols: &Symbols<'l, 'a>,
    names: Names<'l, 'a>,
    events: &[Event],
) -> Names<'l, 'a> {
    let linked = symbols.linked;
    let of_section_symbols = vec![0; sections.all.len()].into();
    let plane = linked.dialect.linked_plane();
    let mut namer = Namer { linked, plane, sections, symbols, names, of_section_symbols, mercury_sections: Vec::new() };
    namer.start();
    let mut globals = Vec::new();
    let mut events = events.iter();
    while let Some(&event) = events.next() {
        match event {
            Event::Symbol(id) if linked.program.symbols[id].listed_as_local => namer.name_symbol(id),
            Event::Symbol(id) => globals.push(id),
            Event::Declaration(module) => {
                namer.name_mark(module);
            }
            Event::Section(target, table) => {
                let Some(created) = namer.find(target, table) else { continue };
                namer.name_section(created);
                // A parameter bank gets its table before it gets its symbol.
                if let (Target::Part(_, Part::Parameters), None) = (target, table)
                    && let Some(&Event::Section(target, table)) = events.next()
                    && let Some(table) = namer.find(target, table)
                {
                    namer.create(table);
                }
                namer.name_section_symbol(created);
            }
            Event::Overlay => namer.create_named(".nv_debug.shared", alone(sections.overlay)),
            Event::Compat => namer.create_if_written(alone(sections.compat)),
            Event::NvHost => namer.create_if_written(sections.nv_host),
            Event::CallTables => {
                namer.create_if_written(sections.call_graph);
                namer.create_named(".nv.prototype", sections.prototypes);
            }
        }
    }
    namer.create_if_written(alone(sections.actions));
    for id in globals {
        namer.name_symbol(id);
    }
    namer.finish();
    namer.names
}

impl Namer<'_, '_, '_> {
    /// Adds the signatures, and the sections that nvlink creates before it reads any module.
    fn start(&mut self) {
        let Linked { dialect, program, .. } = self.linked;
        let sections = self.sections;
        for (id, module) in program.modules.entries() {
            let stated =
                module.calls.address_taken.iter().chain(&module.calls.indirect).chain(&module.calls.prototypes);
            for &Signed { function, signature: text } in stated {
                if !program.is_beaten(id, function) {
                    self.names.intern(text, sections);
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
        if dialect.header == Header::InfoNote {
            self.create_if_written(alone(sections.compat));
        }
    }

    /// The name and the output's sections for `target`, or for its `table`. `None` for a function's literals, which
    /// nvlink deletes once they are in the banks of its kernels.
    fn find(&self, target: Target, table: Option<TableKind>) -> Option<Created> {
        let Linked { program, layout, .. } = self.linked;
        let sections = self.sections;
        let companions = |twins: Twins, kind| twins.map(|_, section| sections.companion(section?, kind));
        let (keys, twins) = match target {
            Target::Part(node, part) => {
                let own = |part| enum_map! { plane => sections.own_part(node, plane, part) };
                let twins = if part == Part::Attributes {
                    companions(own(Part::Code), Companion::Attributes)
                } else {
                    own(part)
                };
                if part == Part::Literals && twins[self.plane].is_none() {
                    return None;
                }
                let key = Key::plain(Stem::Symbol(program.nodes[node].symbol));
                (enum_map! { plane => Key { middle: Prefix::of_part(part, plane), ..key } }, twins)
            }
            Target::Pool(pool) => {
                let own = sections.pools[pool];
                let twin = layout.pools.machine_twin(pool).map(|twin| sections.pools[twin]);
                let twins = Twins::from_array([twin, Some(own).filter(|&own| Some(own) != twin)]);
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

    /// Adds a name to the sections' names, and gives its machine section the next place in the order. From sm_100 a
    /// machine section's name is padded to the length of its Mercury name. The Mercury twin is noted, to be named last.
    fn name_section(&mut self, Created { keys, twins }: Created) {
        let Names { speller, section_table, symbol_table, .. } = &mut self.names;
        let machine = twins[Plane::Machine];
        let mut key = keys[self.plane];
        if self.plane == Plane::Mercury && machine.is_some() {
            let [short, long] = keys.into_array().map(|key| speller.name(key, self.sections).len());
            key = Key { padding: long.saturating_sub(short) as u8, ..keys[Plane::Machine] };
            // The compiler sets aside room for a new name of a renamed section's symbol.
            symbol_table.gap += if long == short { 0 } else { long as u64 };
        }
        let offset = section_table.add(key, speller, self.sections);
        // An offset of 0 means that the section has no name yet.
        if let Some(section) = machine.filter(|&section| self.names.of_sections[section] == 0) {
            self.names.of_sections[section] = offset;
            self.names.order.push(section);
        }
        let rank = machine.map_or(Rank::Relocations, |machine| self.sections.all[machine].rank);
        if let Some(twin) = twins[Plane::Mercury] {
            self.mercury_sections.push(MercurySection { id: twin, rank });
        }
    }

    /// Adds a section's name to the symbols' names, and notes its offset for both twins.
    fn name_section_symbol(&mut self, Created { keys, twins }: Created) {
        let offset = self.names.add_symbol_name(keys[self.plane], self.sections);
        for section in twins.into_values().flatten() {
            self.of_section_symbols[section] = offset;
        }
    }

    /// Adds a section's name to both tables.
    fn create(&mut self, created: Created) {
        self.name_section(created);
        self.name_section_symbol(created);
    }

    /// Adds `name` to both tables, even if the output lacks the section.
    fn create_named(&mut self, name: &'static str, twins: Twins) {
        let keys = EnumMap::from_array([self.names.speller.text(name.as_bytes()); 2]);
        self.create(Created { keys, twins });
    }

    /// Adds a section's name to both tables, if the output has the section and it has no name yet.
    fn create_if_written(&mut self, twins: Twins) {
        if let Some(id) = twins[Plane::Machine].filter(|&id| self.names.of_sections[id] == 0) {
            self.create(Created {
                keys: EnumMap::from_array([self.names.key_of_section(self.sections, id); 2]),
                twins,
            });
        }
    }

    /// Gives the empty name to a module's nameless symbol, if it has one.
    fn name_mark(&mut self, module: ModuleId) {
        let mark = self.symbols.index(self.linked.program.id(module, 0));
        if mark != 0 {
            self.names.of_symbols[mark as usize] = EnumMap::from_array([self.names.intern(b"", self.sections); 2]);
        }
    }

    /// Adds the name of an input's symbol. Of the symbols that the output lacks, only the bounds of the unified tables
    /// keep their names.
    fn name_symbol(&mut self, id: SymbolId) {
        let symbol = self.linked.program.symbol(id);
        let index = self.symbols.index(id) as usize;
        if !symbol.name.is_empty() && (index != 0 || symbol.is_unified_table()) {
            let key = self.names.key_of_symbol(id);
            let offset = self.names.add_symbol_name(key, self.sections);
            // A symbol that the output lacks has the index 0, and the null symbol must stay without a name.
            self.names.of_symbols[index] = EnumMap::from_array([if index == 0 { 0 } else { offset }; 2]);
        }
    }

    /// Names the symbols and the sections that the history has left out, and with Mercury leaves room for the names of
    /// the wide tables.
    fn finish(&mut self) {
        self.name_remaining_symbols();
        self.append_remaining_sections();
        self.names.section_table.gap = if self.linked.dialect.has_mercury { ROOM_FOR_WIDE_TABLES.into() } else { 0 };
    }

    /// Names the symbols of sections, and the instances of dynamic shared memory.
    fn name_remaining_symbols(&mut self) {
        let sections = self.sections;
        for (index, &entry) in self.symbols.entries.iter().enumerate() {
            self.names.of_symbols[index] = EnumMap::from_array(match entry {
                Entry::Section { machine, mercury } => {
                    self.append(machine);
                    let offset = self.of_section_symbols[machine];
                    let is_renamed = sections.all[machine].name != sections.all[mercury].name.inner();
                    // These are the offsets for the machine table and for the Mercury table.
                    [if is_renamed { self.rename_symbol(machine) } else { offset }, offset]
                }
                Entry::DynamicInstance(_) => [self.names.intern(DYNAMIC_INSTANCE, sections); 2],
                _ => continue,
            });
        }
    }

    /// Names the machine sections that the history does not mention, and then Mercury's in the compiler's order.
    fn append_remaining_sections(&mut self) {
        let dialect = &self.linked.dialect;
        let sections = self.sections;
        let rest = || sections.all.ids().skip(1);
        for id in rest().filter(|&id| sections.all[id].plane() == Plane::Machine) {
            self.append(id);
        }
        let mut mercury = std::mem::take(&mut self.mercury_sections);
        // By rank, but the wide table goes with debug data. Without compact names, code is first and tables last.
        mercury.sort_by_key(|&MercurySection { id, rank }| match rank {
            Rank::Code if !dialect.compacts_names => 0,
            Rank::Tables if Some(id) == sections.wide_tables[Plane::Mercury] => Rank::Debug as u8,
            Rank::Tables if !dialect.compacts_names => u8::MAX,
            rank => rank as u8,
        });
        for id in mercury.into_iter().map(|section| section.id).chain(rest()) {
            self.append(id);
        }
    }

    /// Adds a section's name to the sections' names and gives it the next place in the order, unless it has a name. A
    /// machine section's goes into the symbols' names too. As the compiler does, it does not look for the name in the
    /// tables.
    fn append(&mut self, id: SectionId) {
        if self.names.of_sections[id] != 0 {
            return;
        }
        let key = self.names.key_of_section(self.sections, id);
        let names = &mut self.names;
        names.of_sections[id] = names.section_table.append(key, &names.speller, self.sections);
        names.order.push(id);
        if self.sections.all[id].plane() == Plane::Machine {
            self.of_section_symbols[id] = names.symbol_table.append(key, &names.speller, self.sections);
        }
    }

    /// Gives a section's symbol a new name, out of the room that was set aside, and gives its offset.
    fn rename_symbol(&mut self, section: SectionId) -> u32 {
        let key = self.names.key_of_section(self.sections, section);
        let Names { symbol_table, speller, .. } = &mut self.names;
        symbol_table.gap = symbol_table.gap.saturating_sub(self.sections.all[section].name.len() as u64 + 1);
        symbol_table.append(key, speller, self.sections)
    }
}
