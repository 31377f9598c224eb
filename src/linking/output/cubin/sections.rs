//! The set of the output's sections, and the way from the link's things to theirs.

use enum_map::{EnumMap, enum_map};

use super::file_kind::FileKind;
use super::section::{Companion, Info, Name, Prefix, Rank, Section};
use crate::formats::cubin::attribute::{self, Refers};
use crate::formats::cubin::elf::*;
use crate::formats::cubin::note;
use crate::formats::cubin::{NONE, Part, Plane, PoolKind, Unloaded};
use crate::linking::dialect::{Dialect, Header};
use crate::linking::link::Linked;
use crate::linking::link::ids::{Id, NodeId, PoolId, SectionId, Table};
use crate::linking::link::layout::{DYNAMIC_ALIGN, Extent, Pool};
use crate::linking::link::program::Body;

/// The state of a section of shared memory when nvlink removes the empty ones.
#[derive(Clone, Copy, PartialEq)]
pub enum SharedSection {
    InUse,
    /// Its variables are gone, and it has no reserve for the system yet.
    Emptied,
}

/// The extent with which a section of shared memory is written. `None` if nvlink removes it, as it does an empty one
/// that does not look like dynamic memory. The dialect adds the system's reserve either before that removal, and then
/// only to a section in use, or after it, to any section that is left.
pub fn shared_extent(linked: &Linked, extent: Extent, state: SharedSection) -> Option<Extent> {
    let shared = &linked.layout.shared;
    let reserves_late = linked.dialect.reserves_after_removal;
    let size_at_removal =
        extent.size + if state == SharedSection::InUse && !reserves_late { shared.reserve } else { 0 };
    let looks_dynamic = shared.has_dynamic && extent.align == DYNAMIC_ALIGN;
    if size_at_removal == 0 && !looks_dynamic {
        return None;
    }
    Some(Extent { size: size_at_removal + if reserves_late { shared.reserve } else { 0 }, ..extent })
}

/// The sections of one function, by plane and part.
type Parts = EnumMap<Plane, EnumMap<Part, Option<SectionId>>>;
/// One section in each plane.
pub type Twins = EnumMap<Plane, Option<SectionId>>;

pub struct Notes {
    pub tools: SectionId,
    pub cuda: SectionId,
}

pub struct Sections<'a> {
    pub all: Table<SectionId, Section<'a>>,
    pub section_names: SectionId,
    pub strings: SectionId,
    /// The symbol table of each plane.
    pub symbol_tables: Twins,
    /// The section indices that do not fit in the symbol tables.
    pub wide_tables: Twins,
    pub notes: Option<Notes>,
    pub compat: Option<SectionId>,
    /// The program-wide attributes of each plane.
    pub attributes: Twins,
    pub call_graph: Twins,
    pub prototypes: Twins,
    pub actions: Option<SectionId>,
    /// The file of `--nv-host`, in each plane.
    pub nv_host: Twins,
    pub overlay: Option<SectionId>,
    pub pools: Table<PoolId, SectionId>,
    pub(super) parts: Table<NodeId, Parts>,
    pub(super) companions: Table<SectionId, EnumMap<Companion, Option<SectionId>>>,
}

impl Notes {
    /// Adds the tool note and the CUDA note, unless `header` has no notes.
    fn add(all: &mut Table<SectionId, Section>, header: Header, compat: Option<SectionId>) -> Option<Notes> {
        let name = match header {
            Header::Bare => return None,
            Header::VersionNote => note::VERSION_NOTE_NAME,
            Header::InfoNote => note::INFO_NOTE_NAME,
        };
        let note = |name, flags| Section { flags, ..Section::new(name, SHT_NOTE, Rank::Notes, 4) };
        let tools = all.push(note(note::TOOL_NOTE_NAME, SHF_TOOL_NOTE));
        let cuda = all.push(Section {
            link: Some(tools),
            info: compat.map_or(Info::Number(0), Info::Section),
            ..note(name, SHF_CUDA_NOTE | if compat.is_some() { SHF_INFO_LINK } else { 0 })
        });
        Some(Notes { tools, cuda })
    }
}

impl<'a> Sections<'a> {
    /// The sections that exist before any contents are made. Companions are added as they turn out to be needed.
    pub fn new(file_kind: &dyn FileKind, linked: &Linked<'a>, has_nv_host_file: bool) -> Self {
        let program = &linked.program;
        let mut sections = Sections::program_wide(file_kind, linked, has_nv_host_file);
        // Most functions have code, attributes and relocations, and kernels have some more.
        let functions = program.nodes.ids().filter(|&node| linked.live.has(node)).count() + linked.live.kernels.len();
        let planes = if linked.dialect.has_mercury { 2 } else { 1 };
        sections.all.reserve(3 * planes * functions + 2 * linked.layout.pools.pools.len());
        for pool in linked.layout.pools.pools.iter() {
            sections.add_pool(file_kind, linked, pool);
        }
        sections.add_overlay(file_kind, linked);
        // Sections of one name keep the order of their modules.
        for (node, body) in program.modules.ids().flat_map(|id| linked.live.written_functions(program, id)) {
            for &plane in body.module.planes() {
                sections.add_function(file_kind, linked, node, body, plane);
            }
        }
        sections
    }

    /// The sections that belong to no function and no pool: the tables, the notes and the like.
    fn program_wide(file_kind: &dyn FileKind, linked: &Linked<'a>, has_nv_host_file: bool) -> Self {
        let Linked { dialect, program, .. } = linked;
        let mut all: Table<SectionId, Section> = Table::default();
        all.push(Section::new("", 0, Rank::Tables, 0));
        let section_names = all.push(Section::new(".shstrtab", SHT_STRTAB, Rank::Tables, 1));
        let strings = all.push(Section::new(".strtab", SHT_STRTAB, Rank::Tables, 1));
        let mercury = |kind| dialect.has_mercury.then_some(kind);
        let symbols = Section { entry_size: SYMBOL_SIZE as u8, ..Section::new(".symtab", SHT_SYMTAB, Rank::Tables, 8) };
        let symbol_tables = add_twins(&mut all, symbols, mercury(SHT_MERCURY_SYMTAB), enum_map! { _ => Some(strings) });
        let mut attributes = Twins::default();
        if has_attributes(linked) {
            let section = Section::new(".nv.info", SHT_INFO, Rank::Metadata, 4);
            attributes = add_twins(&mut all, section, mercury(SHT_MERCURY_INFO), symbol_tables);
        }
        let mut nv_host = Twins::default();
        if has_nv_host_file {
            let section = Section::new(".nv.host", SHT_HOST, Rank::Metadata, 8);
            nv_host = add_twins(&mut all, section, mercury(SHT_HOST), Twins::default());
        }
        let calls_twin = |kind| dialect.call_graph_has_twin.then_some(kind);
        let section = table_of_pairs(".nv.callgraph", SHT_CALLGRAPH, 4);
        let call_graph = add_twins(&mut all, section, calls_twin(SHT_MERCURY_CALLGRAPH), symbol_tables);
        let mut prototypes = Twins::default();
        if program.nodes.ids().any(|node| linked.listed_prototype(node).is_some()) {
            let section = table_of_pairs(".nv.prototype", SHT_PROTOTYPE, 4);
            prototypes = add_twins(&mut all, section, calls_twin(SHT_MERCURY_PROTOTYPE), symbol_tables);
        }
        let compat =
            dialect.has_compat_section.then(|| all.push(Section::new(".nv.compat", SHT_COMPAT, Rank::Metadata, 4)));
        let notes = Notes::add(&mut all, dialect.header, compat);
        let actions = file_kind
            .has_relocation_actions(linked)
            .then(|| all.push(table_of_pairs(".nv.rel.action", SHT_REL_ACTION, 8)));
        Sections {
            all,
            section_names,
            strings,
            symbol_tables,
            wide_tables: Twins::default(),
            notes,
            compat,
            attributes,
            call_graph,
            prototypes,
            actions,
            nv_host,
            overlay: None,
            pools: Table::default(),
            companions: Table::default(),
            parts: vec![Parts::default(); program.nodes.len()].into(),
        }
    }

    /// Adds the output section of a pool. A Mercury pool with the same bytes as its twin shares them.
    fn add_pool(&mut self, file_kind: &dyn FileKind, linked: &Linked, pool: &Pool<'a>) {
        let (kind, rank) = match pool.kind {
            _ if pool.plane() == Plane::Mercury => (pool.section_kind, Rank::Mercury),
            PoolKind::Initialized => (SHT_PROGBITS, Rank::Initialized),
            PoolKind::Constant | PoolKind::Addresses => (SHT_PROGBITS, Rank::Constant),
            PoolKind::Zeroed | PoolKind::ReservedShared => (SHT_NOBITS, Rank::Zeroed),
            PoolKind::Unloaded(Unloaded::Metadata) => (pool.section_kind, Rank::Metadata),
            PoolKind::Unloaded(_) => (pool.section_kind, Rank::Debug),
        };
        let name = match pool.name.strip_prefix(MERCURY_PREFIX.as_bytes()) {
            Some(stem) => Name { outer: Prefix::Mercury, ..Name::plain(stem) },
            None => Name::plain(pool.name),
        };
        let twin =
            pool.shares_bytes_with.filter(|&twin| linked.layout.pools.pools[twin].extent.size == pool.extent.size);
        let alias = twin.and_then(|twin| self.pools.get(twin.index()).copied());
        let kind = file_kind.section_kind(pool.section_kind, kind);
        let section = self.all.push(Section {
            flags: pool.flags,
            extent: pool.extent,
            alias,
            ..Section::new(name, kind, rank, 1)
        });
        self.pools.push(section);
    }

    /// Adds `.nv_debug.shared`, which gives the debugger a home for the variables of several kernels.
    fn add_overlay(&mut self, file_kind: &dyn FileKind, linked: &Linked) {
        let Some(overlay) = linked.layout.shared.overlay else { return };
        let extent = if file_kind.keeps_shared_symbols() {
            shared_extent(linked, overlay, SharedSection::InUse)
        } else {
            shared_extent(linked, Extent { size: 0, ..overlay }, SharedSection::Emptied)
        };
        let Some(extent) = extent else { return };
        let kind = file_kind.section_kind(SHT_SHARED, SHT_NOBITS);
        let section =
            Section { flags: SHF_WRITE | SHF_ALLOC, extent, ..Section::new(".nv_debug.shared", kind, Rank::Zeroed, 1) };
        self.overlay = Some(self.all.push(section));
    }

    /// Adds the tables of wide section indices, if the sections are too many for 16 bits, or were so before dead code
    /// was removed. No section may be added after this.
    pub fn add_wide_tables(&mut self, dialect: &Dialect, is_wide_before_removal: bool) {
        if self.all.len() < SHN_LORESERVE as usize && !is_wide_before_removal {
            return;
        }
        self.wide_tables = self.symbol_tables.map(|_, table| {
            let Section { name, flags, rank, .. } = self.all[table?];
            let rank = if rank == Rank::Tables && dialect.wide_table_follows_debug { Rank::Notes } else { rank };
            let section = Section::new(Name { stem: b".symtab_shndx", ..name }, SHT_SYMTAB_SHNDX, rank, 4);
            Some(self.all.push(Section { entry_size: 4, link: table, flags, ..section }))
        });
    }

    /// The section that holds a function's part in this very plane.
    pub fn own_part(&self, function: NodeId, plane: Plane, part: Part) -> Option<SectionId> {
        self.parts[function][plane][part]
    }

    /// As [`Sections::own_part`], but where this plane lacks the part, the machine plane's section serves.
    pub fn part(&self, function: NodeId, plane: Plane, part: Part) -> Option<SectionId> {
        self.own_part(function, plane, part).or(self.own_part(function, Plane::Machine, part))
    }

    /// The section of this kind that describes `target`, if it has been added.
    pub fn companion(&self, target: SectionId, companion: Companion) -> Option<SectionId> {
        self.companions.get(target.index())?[companion]
    }

    /// The function to which a section belongs.
    pub fn function_of(&self, id: SectionId) -> Option<NodeId> {
        match self.all[id].info {
            Info::Function(node, _) => Some(node),
            Info::Section(target) => self.function_of(target),
            Info::Number(_) => None,
        }
    }

    /// Whether nvlink gives a section a symbol: it does not for shared memory that was empty when it looked.
    pub fn has_symbol(&self, file_kind: &dyn FileKind, linked: &Linked, id: SectionId) -> bool {
        let section = &self.all[id];
        let is_shared = section.name.middle == Prefix::Shared || self.overlay == Some(id);
        !is_shared || section.extent.size > file_kind.empty_shared_size(linked, section.extent)
    }
}

/// Adds `section` and, with a `mercury_kind`, its twin of that type. Each links to the one of `links` in its plane.
fn add_twins<'a>(
    all: &mut Table<SectionId, Section<'a>>,
    section: Section<'a>,
    mercury_kind: Option<u32>,
    links: Twins,
) -> Twins {
    let mut twins = Twins::default();
    twins[Plane::Machine] = Some(all.push(Section { link: links[Plane::Machine], ..section.clone() }));
    if let Some(kind) = mercury_kind {
        let name = Name { outer: Prefix::Mercury, ..section.name };
        let link = links[Plane::Mercury];
        let twin = Section { name, kind, flags: SHF_MERCURY, rank: Rank::Mercury, link, ..section };
        twins[Plane::Mercury] = Some(all.push(twin));
    }
    twins
}

/// A section whose entries are pairs of words.
fn table_of_pairs<'a>(name: &'static str, kind: u32, align: u64) -> Section<'a> {
    Section { entry_size: 8, ..Section::new(name, kind, Rank::Metadata, align) }
}

/// Whether `.nv.info` has anything to hold: some live function has code, or a module has a record that is not about one
/// symbol.
fn has_attributes(Linked { program, live, .. }: &Linked) -> bool {
    let mut of_modules = program.modules.iter().flat_map(|module| module.own_attributes(Plane::Machine));
    program.nodes.ids().any(|node| live.has(node) && program.code(node).is_some())
        || of_modules.any(|found| attribute::known_row(found.code).refers != Refers::FirstWord)
}

/// Whether nvlink has too many sections for 16-bit indices before it removes dead code.
pub fn is_wide_before_removal(linked: &Linked) -> bool {
    const TABLES: usize = 11;
    let mut total = TABLES + linked.layout.pools.pools.len();
    for body in linked.program.nodes.ids().filter_map(|node| linked.program.body(node)) {
        if total >= SHN_LORESERVE as usize {
            break;
        }
        total += section_count(body);
    }
    total >= SHN_LORESERVE as usize
}

/// How many sections a function has: its parts in both planes, and their tables of relocations.
fn section_count(body: Body) -> usize {
    let indices = body.function.parts.values().flat_map(EnumMap::values);
    let parts = indices.filter_map(|&at| body.module.sections.get(at as usize));
    parts.map(|part| 1 + part.relocations.values().filter(|&&table| table != NONE).count()).sum()
}
