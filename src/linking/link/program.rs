//! The modules of a link, and what each of their symbols stands for.

use foldhash::{HashMap, HashSet};

use super::ids::{Id, ModuleId, NodeId, SymbolId, Table};
use crate::formats::cubin::relocation::Relocation;
use crate::formats::cubin::{Function, Module, NONE, Part, Plane, PoolKind, Role, Section, Symbol, attribute};
use crate::foundations::invariant::Invariant;

/// A symbol as one module has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Site {
    pub module: ModuleId,
    pub index: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct Resolved<'a> {
    /// The definition that counts or, without one, the first declaration.
    pub site: Site,
    /// A copy of the symbol at `site`. With it, a pass over all symbols reads memory in order.
    pub symbol: Symbol<'a>,
    pub node: Option<NodeId>,
    /// nvlink lists a symbol among the local ones if it first met it as a local or, in some releases, a weak
    /// definition.
    pub listed_as_local: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Node<'a> {
    pub symbol: SymbolId,
    /// An alias or a declaration has none.
    pub code: Option<Code>,
    pub is_kernel: bool,
    pub prototype: Option<&'a [u8]>,
}

/// Where a function is, and what it needs itself.
#[derive(Debug, Clone, Copy)]
pub struct Code {
    pub module: ModuleId,
    pub function: u32,
    pub registers: u32,
    pub frame: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct Common {
    pub symbol: SymbolId,
    pub align: u64,
}

/// The function in one of whose parts a symbol is defined.
#[derive(Debug, Clone, Copy)]
pub struct Owner {
    pub function: NodeId,
    /// Whether the symbol is in the copy of it that was chosen.
    pub is_chosen: bool,
}

/// A function's code, with the module that it comes from.
#[derive(Clone, Copy)]
pub struct Body<'p, 'a> {
    pub id: ModuleId,
    pub module: &'p Module<'a>,
    pub function: &'p Function,
}

impl<'p, 'a> Body<'p, 'a> {
    pub fn part(&self, plane: Plane, part: Part) -> Option<&'p Section<'a>> {
        self.module.part(self.function, plane, part)
    }

    /// How many barriers the function uses itself, whether an attribute or the flags of its code say so.
    pub fn barriers(&self) -> u32 {
        self.attribute(attribute::NUM_BARRIERS).unwrap_or(0).max(self.module.flagged_barriers(self.function))
    }

    /// The value of an attribute that holds one number.
    pub fn attribute(&self, code: u8) -> Option<u32> {
        self.module
            .attributes_of(self.function, Plane::Machine)
            .find(|found| found.code == code)
            .map(|found| found.value())
    }
}

/// Ranges of offsets, sorted by their starts.
#[derive(Default)]
pub struct Ranges(Vec<std::ops::Range<u64>>);

impl Ranges {
    pub fn contains(&self, offset: u64) -> bool {
        self.0.get(self.0.partition_point(|range| range.end <= offset)).is_some_and(|range| range.contains(&offset))
    }
}

#[derive(Default)]
pub struct Program<'a> {
    pub modules: Table<ModuleId, Box<Module<'a>>>,
    /// In the order in which nvlink would create them, on which some layouts depend.
    pub symbols: Table<SymbolId, Resolved<'a>>,
    pub nodes: Table<NodeId, Node<'a>>,
    /// How many symbols there were after each module.
    pub symbol_counts: Table<ModuleId, usize>,
    /// The common variables in the order of their first appearance.
    pub commons: Vec<Common>,
    /// Where a kernel has both weak and strong copies, nvlink joins their parameter banks. These are the sizes.
    pub(super) joined_banks: HashMap<NodeId, u64>,
    /// The functions whose replaced copies lose their debug relocations.
    pub(super) purged: HashSet<NodeId>,
    /// Where each module's symbols start in `ids` and `beaten`.
    pub(super) starts: Table<ModuleId, usize>,
    pub(super) ids: Vec<SymbolId>,
    pub(super) beaten: Vec<bool>,
}

impl<'a> Program<'a> {
    /// Whether a pass over it takes longer than starting a thread.
    pub fn is_large(&self) -> bool {
        self.symbols.len() > 20_000
    }

    /// The program's symbol that a module's symbol `index` stands for.
    pub fn id(&self, module: ModuleId, index: u32) -> SymbolId {
        self.ids[self.starts[module] + index as usize]
    }

    /// The node of a symbol that is known to be a function.
    pub fn node(&self, module: ModuleId, index: u32) -> NodeId {
        self.symbols[self.id(module, index)].node.or_broken("a function has a node")
    }

    /// Whether this definition lost to an earlier one. One that is replaced later is not beaten in this sense.
    pub fn is_beaten(&self, module: ModuleId, index: u32) -> bool {
        self.beaten[self.starts[module] + index as usize]
    }

    /// Whether this is the definition that counts.
    pub fn is_chosen(&self, module: ModuleId, index: u32) -> bool {
        self.symbols[self.id(module, index)].site == Site { module, index }
    }

    /// Whether no later module has replaced this definition: it is the chosen one, or one that lost to it. nvlink keeps
    /// some data of both kinds.
    pub fn outlasts_choice(&self, module: ModuleId, index: u32) -> bool {
        self.symbols[self.id(module, index)].site.module <= module
    }

    /// Whether `id` is a function, not a kernel and not listed as local, that `module` only declared: its chosen
    /// definition is in another module, or it has none. The caller must know that `module` is the first that had `id`.
    pub fn is_function_first_declared_by(&self, module: ModuleId, id: SymbolId) -> bool {
        let Resolved { site, symbol, listed_as_local, .. } = &self.symbols[id];
        symbol.is_function()
            && !symbol.is_kernel()
            && !listed_as_local
            && (site.module != module || !symbol.is_defined())
    }

    /// The bytes of a section that belong to beaten variables, in order.
    pub fn beaten_ranges(&self, module: ModuleId, plane: Plane, section: u32) -> Ranges {
        let beaten = (0..self.modules[module].symbols.len() as u32).filter(|&index| self.is_beaten(module, index));
        let inside =
            beaten.map(|index| self.modules[module].symbol(plane, index)).filter(|symbol| symbol.section == section);
        let mut ranges: Vec<_> = inside.map(|symbol| symbol.value..symbol.value + symbol.size).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        Ranges(ranges)
    }

    /// Whether the link drops `entry` because it lies in one of the section's `beaten` ranges. In a constant bank it is
    /// dropped only if the symbol that it refers to is beaten too.
    pub fn drops_relocation(&self, module: ModuleId, section: &Section, beaten: &Ranges, entry: &Relocation) -> bool {
        let is_bank = matches!(section.role, Role::Pool(PoolKind::Constant | PoolKind::Addresses));
        beaten.contains(entry.offset) && (!is_bank || self.is_beaten(module, entry.symbol))
    }

    /// The copy of a function that has this symbol.
    pub fn copy_at(&self, site: Site) -> Option<Body<'_, 'a>> {
        let module = &self.modules[site.module];
        Some(Body { id: site.module, module, function: module.owner_of(self.at(site))? })
    }

    /// The symbol as its own module has it, chosen or not.
    pub fn at(&self, site: Site) -> &Symbol<'a> {
        &self.modules[site.module].symbols[site.index as usize]
    }

    /// The chosen definition of a symbol or, without one, its first declaration.
    pub fn symbol(&self, id: SymbolId) -> &Symbol<'a> {
        &self.symbols[id].symbol
    }

    /// The chosen symbol as one plane has it.
    pub fn symbol_in(&self, plane: Plane, id: SymbolId) -> &Symbol<'a> {
        let Resolved { site, symbol, .. } = &self.symbols[id];
        if plane == Plane::Machine { symbol } else { self.modules[site.module].symbol(plane, site.index) }
    }

    pub fn module_of(&self, id: SymbolId) -> &Module<'a> {
        &self.modules[self.symbols[id].site.module]
    }

    pub fn name(&self, node: NodeId) -> &'a [u8] {
        self.symbol(self.nodes[node].symbol).name
    }

    /// Where the chosen code of a node is; `None` for an alias, a declaration or a signature.
    pub fn code(&self, node: NodeId) -> Option<Code> {
        self.nodes.get(node.index())?.code
    }

    /// The chosen code of a node, with its module; `None` where [`Program::code`] is.
    pub fn body(&self, node: NodeId) -> Option<Body<'_, 'a>> {
        let Code { module: id, function, .. } = self.code(node)?;
        let module = &self.modules[id];
        Some(Body { id, module, function: &module.functions[function as usize] })
    }

    /// The function in one of whose parts a symbol is defined.
    pub fn owner(&self, id: SymbolId) -> Option<Owner> {
        let Resolved { site: Site { module, .. }, symbol: Symbol { owner, .. }, .. } = self.symbols[id];
        (owner != NONE).then(|| Owner { function: self.node(module, owner), is_chosen: self.is_chosen(module, owner) })
    }

    /// For a function that has another's code, that other one.
    pub fn aliased(&self, node: NodeId) -> Option<NodeId> {
        let alias = self.nodes.get(node.index()).filter(|function| function.code.is_none())?;
        self.owner(alias.symbol).map(|owner| owner.function)
    }

    /// As [`Program::aliased`], for a name that `.alias` gives to the start of a function.
    pub fn alias_target(&self, node: NodeId) -> Option<NodeId> {
        self.aliased(node).filter(|&target| {
            let alias = self.symbol(self.nodes[node].symbol);
            let target = self.symbol(self.nodes[target].symbol);
            alias.value == target.value && !alias.is_subroutine()
        })
    }

    /// The symbol of an alias's target; for any other symbol, itself.
    #[inline]
    pub fn without_alias(&self, id: SymbolId) -> SymbolId {
        let target = self.symbols[id].node.and_then(|node| self.alias_target(node));
        target.map_or(id, |target| self.nodes[target].symbol)
    }

    /// The size of a kernel's parameter bank.
    pub fn parameters_size(&self, kernel: NodeId) -> Option<u64> {
        let own = self.body(kernel)?.part(Plane::Machine, Part::Parameters)?.size;
        Some(self.joined_banks.get(&kernel).copied().unwrap_or(own))
    }
}
