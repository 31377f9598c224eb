//! The set of the output's sections, and the way from the link's things to theirs.

use super::section::{Info, Name, Prefix, Rank, Section};
use crate::config::Config;
use crate::cubin::attribute::{self, Rule};
use crate::cubin::elf::*;
use crate::cubin::note::BASE_RELEASE;
use crate::cubin::{NONE, Part, Plane, PoolKind};
use crate::link::Linked;
use crate::link::ids::{Id, NodeId, PoolId, SectionId, Table};
use crate::link::layout::{DYNAMIC_ALIGN, Extent, Pool};
use crate::link::program::Body;

/// The extent of a section of shared memory, if it is written. nvlink removes an empty one unless it looks
/// like dynamic memory. It adds the reserve before that step up to sm_90, and to every section after it from sm_100.
pub fn shared_extent(config: &Config, linked: &Linked, extent: Option<Extent>, is_in_use: bool) -> Option<Extent> {
    let (extent, reserve) = (extent?, config.reserved_shared());
    let (before, after) =
        if config.arch.has_mercury() { (0, reserve) } else { (if is_in_use { reserve } else { 0 }, 0) };
    let stays = extent.size + before > 0 || linked.layout.shared.has_dynamic && extent.align == DYNAMIC_ALIGN;
    stays.then_some(Extent { size: extent.size + before + after, ..extent })
}

/// The sections of one function, by plane and part.
type Parts = [[Option<SectionId>; Part::COUNT]; 2];

pub struct Sections<'a> {
    pub all: Table<SectionId, Section<'a>>,
    pub section_names: SectionId,
    pub strings: SectionId,
    /// The symbol table of each plane.
    pub symbol_tables: [Option<SectionId>; 2],
    /// The section indices that do not fit in the symbol tables.
    pub wide_tables: [Option<SectionId>; 2],
    pub tool_note: SectionId,
    pub cuda_note: SectionId,
    pub compat: Option<SectionId>,
    /// The module-wide attributes of each plane.
    pub attributes: [Option<SectionId>; 2],
    pub call_graph: [Option<SectionId>; 2],
    pub prototypes: [Option<SectionId>; 2],
    pub actions: Option<SectionId>,
    /// The file of `--nv-host`, in each plane.
    pub host: [Option<SectionId>; 2],
    pub overlay: Option<SectionId>,
    pub pools: Table<PoolId, SectionId>,
    pub(super) parts: Table<NodeId, Parts>,
}

impl<'a> Sections<'a> {
    /// The sections that exist before any contents are made. Companions are added as they turn out to be needed.
    pub fn new(config: &Config, linked: &Linked<'a>, has_host_file: bool) -> Self {
        let (program, mut sections) = (&linked.program, Sections::program_wide(config, linked, has_host_file));
        // Most functions have code, attributes and relocations, and kernels have some more.
        let functions = program.nodes.ids().filter(|&node| linked.live.has(node)).count() + linked.live.kernels.len();
        let planes = if config.arch.has_mercury() { 2 } else { 1 };
        sections.all.reserve(3 * planes * functions + 2 * linked.layout.pools.pools.len());
        for pool in linked.layout.pools.pools.iter() {
            sections.add_pool(config, linked, pool);
        }
        sections.add_overlay(config, linked);
        // Sections of one name keep the order of their modules.
        for (node, body) in program.modules.ids().flat_map(|id| linked.live.written_functions(program, id)) {
            body.module.planes().iter().for_each(|&plane| sections.add_function(config, linked, node, body, plane));
        }
        sections
    }

    fn program_wide(config: &Config, linked: &Linked<'a>, has_host_file: bool) -> Self {
        let program = &linked.program;
        let mut all: Table<SectionId, Section> = Table::default();
        all.push(Section::new("", 0, Rank::Tables, 0));
        let section_names = all.push(Section::new(".shstrtab", SHT_STRTAB, Rank::Tables, 1));
        let strings = all.push(Section::new(".strtab", SHT_STRTAB, Rank::Tables, 1));
        let mercury = config.arch.has_mercury();
        let mut twins = |section: Section<'a>, mercury_kind: u32, wanted: [bool; 2], links: [Option<SectionId>; 2]| {
            let name = Name { outer: Prefix::Mercury, ..section.name };
            let twin = Section {
                name,
                kind: mercury_kind,
                flags: SHF_MERCURY,
                rank: Rank::Mercury,
                link: links[1],
                ..section.clone()
            };
            [
                wanted[0].then(|| all.push(Section { link: links[0], ..section })),
                (wanted[1] && mercury).then(|| all.push(twin)),
            ]
        };
        let symbols = Section { entry_size: SYMBOL_SIZE as u8, ..Section::new(".symtab", SHT_SYMTAB, Rank::Tables, 8) };
        let symbol_tables = twins(symbols, SHT_MERCURY_SYMTAB, [true; 2], [Some(strings); 2]);
        let attributes = twins(
            Section::new(".nv.info", SHT_INFO, Rank::Metadata, 4),
            SHT_MERCURY_INFO,
            [has_attributes(linked); 2],
            symbol_tables,
        );
        let host =
            twins(Section::new(".nv.host", SHT_HOST, Rank::Metadata, 8), SHT_HOST, [has_host_file; 2], [None; 2]);
        let pairs = |name, kind, align| Section { entry_size: 8, ..Section::new(name, kind, Rank::Metadata, align) };
        // Later releases give the call graph and the prototypes twins too.
        let later = mercury && program.release() > BASE_RELEASE;
        let call_graph =
            twins(pairs(".nv.callgraph", SHT_CALLGRAPH, 4), SHT_MERCURY_CALLGRAPH, [true, later], symbol_tables);
        let has_prototypes = program.nodes.ids().any(|node| linked.listed_prototype(node).is_some());
        let prototypes = twins(
            pairs(".nv.prototype", SHT_PROTOTYPE, 4),
            SHT_MERCURY_PROTOTYPE,
            [has_prototypes, has_prototypes && later],
            symbol_tables,
        );
        let tool_note =
            all.push(Section { flags: SHF_TOOL_NOTE, ..Section::new(".note.nv.tkinfo", SHT_NOTE, Rank::Notes, 4) });
        let compat = config
            .arch
            .has_compat_section()
            .then(|| all.push(Section::new(".nv.compat", SHT_COMPAT, Rank::Metadata, 4)));
        let cuda_note = all.push(Section {
            flags: SHF_CUDA_NOTE | compat.map_or(0, |_| SHF_INFO_LINK),
            link: Some(tool_note),
            info: compat.map_or(Info::Number(0), Info::Section),
            ..Section::new(".note.nv.cuinfo", SHT_NOTE, Rank::Notes, 4)
        });
        let actions = (!mercury && !config.relocatable).then(|| all.push(pairs(".nv.rel.action", SHT_REL_ACTION, 8)));
        Sections {
            all,
            section_names,
            strings,
            symbol_tables,
            wide_tables: [None; 2],
            tool_note,
            cuda_note,
            compat,
            attributes,
            call_graph,
            prototypes,
            actions,
            host,
            overlay: None,
            pools: Table::default(),
            parts: vec![Parts::default(); program.nodes.len()].into(),
        }
    }

    fn add_pool(&mut self, config: &Config, linked: &Linked, pool: &Pool<'a>) {
        let is_debug = pool.name.starts_with(b".debug_") || pool.name.starts_with(b".nv_debug_");
        let (kind, rank) = match pool.kind {
            _ if pool.plane() == Plane::Mercury => (pool.section_kind, Rank::Mercury),
            PoolKind::Initialized => (SHT_PROGBITS, Rank::Initialized),
            PoolKind::Constant => (SHT_PROGBITS, Rank::Constant),
            PoolKind::Zeroed | PoolKind::ReservedShared => (SHT_NOBITS, Rank::Zeroed),
            PoolKind::Unloaded => (pool.section_kind, if is_debug { Rank::Debug } else { Rank::Metadata }),
        };
        let name = match pool.name.strip_prefix(MERCURY_PREFIX.as_bytes()) {
            Some(stem) => Name { outer: Prefix::Mercury, ..Name::plain(stem) },
            None => Name::plain(pool.name),
        };
        let twin =
            pool.shares_bytes_with.filter(|&twin| linked.layout.pools.pools[twin].extent.size == pool.extent.size);
        let alias = twin.and_then(|twin| self.pools.get(twin.index()).copied());
        let kind = if config.relocatable { pool.section_kind } else { kind };
        let section = self.all.push(Section {
            flags: pool.flags,
            extent: pool.extent,
            alias,
            ..Section::new(name, kind, rank, 1)
        });
        self.pools.push(section);
    }

    /// `.nv_debug.shared` gives the debugger a home for the variables of several kernels.
    fn add_overlay(&mut self, config: &Config, linked: &Linked) {
        let overlay = linked.layout.shared.overlay;
        let emptied = overlay.map(|overlay| Extent { size: 0, ..overlay });
        let extent = if config.keeps_shared_symbols() {
            shared_extent(config, linked, overlay, true)
        } else {
            shared_extent(config, linked, emptied, false)
        };
        let Some(extent) = extent else { return };
        let kind = if config.relocatable { SHT_SHARED } else { SHT_NOBITS };
        let section =
            Section { flags: SHF_WRITE | SHF_ALLOC, extent, ..Section::new(".nv_debug.shared", kind, Rank::Zeroed, 1) };
        self.overlay = Some(self.all.push(section));
    }

    /// Adds the tables of wide section indices, if they are needed. No section may be added after this.
    pub fn add_wide_tables(&mut self, linked: &Linked) {
        let limit = SHN_LORESERVE as usize;
        let is_wide = self.all.len() >= limit || count_before_removal(linked).any(|count| count >= limit);
        self.wide_tables = self.symbol_tables.map(|table| {
            let Section { name, flags, rank, .. } = self.all[table.filter(|_| is_wide)?];
            let section = Section::new(Name { stem: b".symtab_shndx", ..name }, SHT_SYMTAB_SHNDX, rank, 4);
            Some(self.all.push(Section { entry_size: 4, link: table, flags, ..section }))
        });
    }

    pub fn own_part(&self, function: NodeId, plane: Plane, part: Part) -> Option<SectionId> {
        self.parts[function][plane as usize][part as usize]
    }

    /// As [`Sections::own_part`], but sections without contents serve both planes.
    pub fn part(&self, function: NodeId, plane: Plane, part: Part) -> Option<SectionId> {
        self.own_part(function, plane, part).or(self.own_part(function, Plane::Machine, part))
    }

    /// Whether nvlink gives a section a symbol: it does not for shared memory that was empty when it looked.
    pub fn has_symbol(&self, config: &Config, id: SectionId) -> bool {
        let section = &self.all[id];
        let is_shared = section.name.middle == Prefix::Shared || self.overlay == Some(id);
        let size_if_empty = match config.relocatable {
            true => section.extent.align,
            false if config.arch.has_mercury() => config.reserved_shared(),
            false => 0,
        };
        !is_shared || section.extent.size > size_if_empty
    }
}

/// Whether `.nv.info` has anything to hold.
fn has_attributes(Linked { program, live, .. }: &Linked) -> bool {
    let mut of_modules =
        program.modules.iter().flat_map(|module| attribute::records(module.attributes[0].unwrap_or_default()));
    program.nodes.ids().any(|node| live.has(node) && program.code(node).is_some())
        || of_modules.any(|found| attribute::rule(found.code) != Rule::Symbol)
}

/// A running count of the sections that nvlink has before it removes dead code.
fn count_before_removal(linked: &Linked) -> impl Iterator<Item = usize> {
    const TABLES: usize = 11;
    let of_function = |body: Body| -> usize {
        let parts = body.function.parts.as_flattened().iter().filter_map(|&at| body.module.sections.get(at as usize));
        parts.map(|part| 1 + part.relocations.iter().filter(|&&table| table != NONE).count()).sum()
    };
    let functions = linked.program.nodes.ids().filter_map(|node| linked.program.body(node)).map(of_function);
    [TABLES + linked.layout.pools.pools.len()].into_iter().chain(functions).scan(0, |total, count| {
        *total += count;
        Some(*total)
    })
}
