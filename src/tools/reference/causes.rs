//! What a link's inputs have that makes nvlink differ from us. A departure excuses nothing unless its cause is here.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::facts::Text;
use crate::formats::cubin::note::{self, TOOL_NAME};
use crate::formats::cubin::relocation::{self, Field};
use crate::formats::cubin::{Module, Part, Plane, Space, Symbol, Unloaded};
use crate::foundations::target::{FastPath, Release};
use crate::linking::config::{Config, CubinKind};
use crate::linking::input::Unit;
use crate::linking::link::Linked;
use crate::linking::link::ids::{Id, ModuleId, NodeId};
use crate::linking::link::layout::{Fold, folds};
use crate::linking::link::liveness::Alias;
use crate::linking::link::program::{Body, Program};
use crate::linking::link::relocate::CapsuleMap;

/// What nvlink gives to all dynamic shared memory.
const USUAL_ALIGNMENT: u64 = 16;

pub type Names<'a> = HashSet<Text<'a>>;

/// What a relocation in code is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    StaticShared,
    /// Its own module declares it without a size.
    DynamicShared,
    Constant,
    Image,
    Other,
}

/// The bits that a relocation fills.
#[derive(Clone, Copy)]
pub struct Site {
    pub plane: Plane,
    pub offset: u64,
    pub field: Field,
    pub target: Target,
}

/// Where the literals of a function's losing copy lie, in the banks of the kernels that reach it.
pub struct LosingLiterals<'a> {
    pub function: Text<'a>,
    pub range: Range<u64>,
}

/// Why nvlink does not link a module.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Omission {
    CubinInArchive,
    NestedArchive,
    MergedObject,
    EarlyRuntime,
    FormerTarget,
}

/// What is known of a link beside its decisions.
#[derive(Clone, Copy)]
pub struct Setting<'s, 'a> {
    pub config: &'s Config,
    pub units: &'s [Unit<'a>],
    pub has_runtime: bool,
    /// libcudadevrt stands before other inputs.
    pub has_early_runtime: bool,
}

#[derive(Default)]
pub struct Causes<'a> {
    pub release: Release,
    pub newest_input: Release,
    pub has_mercury: bool,
    pub fast_path: FastPath,
    pub is_relocatable: bool,
    pub is_debug: bool,
    pub preserves_relocations: bool,
    pub is_lto_without_runtime: bool,
    /// Some input is an output of `-r`.
    pub is_relink: bool,
    /// The sites in the code of each live function, by its name.
    pub sites: HashMap<Text<'a>, Vec<Site>>,
    callers: HashMap<Text<'a>, Vec<Text<'a>>>,
    /// Some dynamic array, or some kernel's shared memory, is aligned to more than nvlink would align it.
    pub has_wide_alignment: bool,
    pub dynamic_arrays: Names<'a>,
    /// Some array is dynamic in one module, and has a size in another.
    pub has_sized_dynamic_array: bool,
    /// The functions that several modules define: as local ones, or else with weak copies.
    pub namesakes: Names<'a>,
    pub weak_copies: Names<'a>,
    pub losing_literals: Vec<LosingLiterals<'a>>,
    /// Both the aliases and their targets.
    pub aliases: Names<'a>,
    pub extensible: Names<'a>,
    /// The functions whose addresses nvlink may overlook, with all that they call.
    pub overlooked: Names<'a>,
    /// The kernels that only other kernels launch; and those with all that they call.
    pub spared_kernels: Names<'a>,
    pub reached_by_spared: Names<'a>,
    pub folds: Vec<Fold>,
    /// The functions that nvlink generates anew, for each of four reasons.
    pub optimized_in_debug_link: Names<'a>,
    pub debug_in_plain_link: Names<'a>,
    pub of_earlier_major: Names<'a>,
    pub of_earlier_gpu: Names<'a>,
    /// What the modules that nvlink leaves out define or declare.
    pub omitted: HashMap<Omission, Names<'a>>,
}

impl<'a> Causes<'a> {
    /// Gathers the causes of one link. `linked` is `None` if LTO left nothing to link.
    pub fn new(setting: Setting<'_, 'a>, linked: Option<&Linked<'a>>) -> Self {
        let config = setting.config;
        let mut causes = Causes {
            is_relocatable: matches!(config.kind, CubinKind::Relocatable),
            is_debug: config.debug_requested,
            preserves_relocations: config.preserve_relocations,
            is_lto_without_runtime: config.compile.lto && !setting.has_runtime,
            ..Causes::default()
        };
        if let Some(linked) = linked {
            causes.release = linked.dialect.release;
            causes.has_mercury = linked.dialect.has_mercury;
            causes.fast_path = linked.dialect.arch.fast_path();
            causes.add_modules(setting, linked);
            causes.add_repeated_functions(&linked.program);
            causes.add_functions(setting, linked);
            causes.add_calls(linked);
            causes.add_layout(linked);
        }
        causes
    }

    /// The functions that have a relocation for `target`.
    pub fn users_of(&self, target: Target) -> Names<'a> {
        let users = self.sites.iter().filter(|(_, sites)| sites.iter().any(|site| site.target == target));
        users.map(|(&name, _)| name).collect()
    }

    /// These functions, and all that reach them.
    pub fn with_callers(&self, functions: &Names<'a>) -> Names<'a> {
        let mut found = Names::default();
        let mut waiting = Vec::from_iter(functions.iter().copied());
        while let Some(name) = waiting.pop() {
            if found.insert(name) {
                waiting.extend(self.callers.get(name).into_iter().flatten());
            }
        }
        found
    }

    /// Notes the modules' newest release, their dynamic arrays and whether one is widely aligned or has a size
    /// elsewhere, and whether any module is an output of `-r`. It also notes the symbols of the modules that nvlink
    /// would leave out, by the reason.
    fn add_modules(&mut self, setting: Setting<'_, 'a>, Linked { program, dialect, .. }: &Linked<'a>) {
        let units: HashMap<&str, &Unit> = setting.units.iter().map(|unit| (unit.name.as_str(), unit)).collect();
        let mut seen_files = HashSet::default();
        for (id, module) in program.modules.entries() {
            self.newest_input = self.newest_input.max(module.release);
            self.is_relink |= module.summary.is_nvlinks
                || note::tools(module.tool_notes).any(|tool| tool.name == TOOL_NAME.as_bytes());
            for (symbol, index) in module.symbols.iter().zip(0..).filter(|(symbol, _)| symbol.is_dynamic_shared()) {
                self.dynamic_arrays.insert(symbol.name);
                self.has_wide_alignment |= symbol.value > USUAL_ALIGNMENT;
                self.has_sized_dynamic_array |= program.symbol(program.id(id, index)).size > 0;
            }
            let is_first_of_file = seen_files.insert(module.name.as_str());
            let omission = match units.get(module.name.as_str()) {
                Some(unit) if unit.on_demand => Omission::CubinInArchive,
                Some(unit) if unit.is_in_nested_archive => Omission::NestedArchive,
                Some(unit) if unit.module_ids.len() > 1 && !is_first_of_file => Omission::MergedObject,
                Some(unit) if unit.is_runtime && setting.has_early_runtime => Omission::EarlyRuntime,
                _ if module.arch.renamed().is_some_and(|now| now.sm == dialect.arch.sm) => Omission::FormerTarget,
                _ => continue,
            };
            self.omitted.entry(omission).or_default().extend(module.symbols.iter().map(|symbol| symbol.name));
        }
    }

    /// Notes the functions that are defined more than once.
    fn add_repeated_functions(&mut self, program: &Program<'a>) {
        let mut local = Names::default();
        let mut global = Names::default();
        for module in program.modules.iter() {
            for symbol in module.functions.iter().map(|function| &module.symbols[function.symbol as usize]) {
                let (seen, repeated) = if symbol.is_local() {
                    (&mut local, &mut self.namesakes)
                } else {
                    (&mut global, &mut self.weak_copies)
                };
                if !seen.insert(symbol.name) {
                    repeated.insert(symbol.name);
                }
            }
        }
    }

    /// Notes the sites and the aliases of the live functions, which of them are from `-ewp`, and which nvlink would
    /// generate anew.
    fn add_functions(&mut self, setting: Setting<'_, 'a>, Linked { program, live, dialect, .. }: &Linked<'a>) {
        let recompiled = setting.units.iter().filter(|unit| unit.has_ptx_in_place_of_code);
        let recompiled = HashSet::from_iter(recompiled.map(|unit| unit.name.as_str()));
        // ptxas says which register holds what only under `-g`.
        let has_debug_information =
            |module: &Module| module.sections.iter().any(|section| section.unloaded() == Some(Unloaded::Registers));
        let is_debug = Vec::from_iter(program.modules.iter().map(|module| has_debug_information(module)));
        let has_debug_module = is_debug.contains(&true);
        for node in program.nodes.ids().filter(|&node| live.has(node)) {
            let Some(body) = program.body(node) else { continue };
            let name = program.name(node);
            self.sites.entry(name).or_default().extend(sites(program, body));
            if body.module.is_extensible {
                self.extensible.insert(name);
            }
            if recompiled.contains(body.module.name.as_str()) {
                self.of_earlier_gpu.insert(name);
            }
            if !dialect.has_mercury {
                continue;
            }
            if self.is_debug && !is_debug[body.id.index()] {
                self.optimized_in_debug_link.insert(name);
            }
            if !self.is_debug && has_debug_module {
                self.debug_in_plain_link.insert(name);
            }
            if body.module.release.major() < dialect.release.major() {
                self.of_earlier_major.insert(name);
            }
        }
        for &Alias { target, alias } in &live.aliases {
            self.aliases.extend([program.name(target), program.name(alias)]);
        }
    }

    /// Notes each function's callers, and the functions that nvlink would remove though they can be reached.
    fn add_calls(&mut self, linked: &Linked<'a>) {
        let Linked { program, graph, live, .. } = linked;
        // An indirect call is an edge to its signature, which no function's name can equal.
        let name = |node: NodeId| graph.signature(node).unwrap_or_else(|| program.name(node));
        for caller in (0..graph.node_count()).map(NodeId::new) {
            for callee in graph.callees(caller) {
                self.callers.entry(name(callee)).or_default().push(name(caller));
            }
        }
        // This gives the names of some functions and of all that they reach, by calls or by taking addresses.
        let with_callees = |mut waiting: Vec<NodeId>| {
            let mut seen = HashSet::default();
            while let Some(node) = waiting.pop() {
                if seen.insert(node) {
                    waiting.extend(graph.callees(node).into_iter().chain(graph.addresses_used_by(node)));
                }
            }
            Names::from_iter(seen.into_iter().map(name))
        };
        let taken = graph.functions_with_address_taken();
        self.overlooked = with_callees(taken.filter(|&function| self.weak_copies.contains(name(function))).collect());
        self.spared_kernels = live.spared_kernels.iter().map(|&kernel| name(kernel)).collect();
        self.reached_by_spared = with_callees(live.spared_kernels.iter().copied().collect());
    }

    /// Notes wide alignments, the constants that nvlink would fold, and the literals of losing copies.
    fn add_layout(&mut self, Linked { program, layout, .. }: &Linked<'a>) {
        self.has_wide_alignment |= layout.shared.kernels.iter().flatten().any(|extent| extent.align > USUAL_ALIGNMENT);
        self.folds = folds(program, &layout.pools);
        for (&function, literals) in &layout.banks.literals {
            let losing = literals.copies.iter().filter(|copy| !program.is_chosen(copy.site.module, copy.site.index));
            let ranges = losing.map(|copy| literals.offset + copy.bytes.start..literals.offset + copy.bytes.end);
            self.losing_literals.extend(ranges.map(|range| LosingLiterals { function: program.name(function), range }));
        }
    }
}

/// The bits that relocations fill in a function's code, in each plane.
fn sites(program: &Program, body: Body) -> Vec<Site> {
    let mut sites = Vec::new();
    for &plane in body.module.planes() {
        let Some(code) = body.part(plane, Part::Code) else { continue };
        let map = if plane == Plane::Mercury { CapsuleMap::new(body.module, code).ok() } else { None };
        for entry in body.module.relocations_of(code) {
            let field = relocation::known_kind(entry.kind).filled_field();
            let offset = match &map {
                Some(map) => map.offset(&entry, field).ok().flatten(),
                None => Some(entry.offset),
            };
            let target = target(program, body.id, body.module.symbol(plane, entry.symbol), entry.symbol);
            sites.extend(offset.map(|offset| Site { plane, offset, field, target }));
        }
    }
    sites
}

/// What a relocation is for, by the definition chosen for its symbol. `own` is that symbol as the module has it.
fn target(program: &Program, module: ModuleId, own: &Symbol, index: u32) -> Target {
    let chosen = program.symbol(program.id(module, index));
    match chosen.space() {
        _ if chosen.is_texture_like() => Target::Image,
        Space::Shared if own.is_dynamic_shared() => Target::DynamicShared,
        Space::Shared => Target::StaticShared,
        Space::Constant => Target::Constant,
        _ if chosen.is_bank_size() => Target::Constant,
        _ => Target::Other,
    }
}
