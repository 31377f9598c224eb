//! Decides which functions stay. Variables always stay, as in nvlink.
//!
//! The roots are the kernels that the host may launch, and whatever they call stays. A call through a pointer may reach
//! any function of its signature whose address is taken. A function whose address is taken and whose signature nothing
//! calls stays only so that the address means something: it is idle, and its own callees go.
//!
//! ```text
//! kernel k calls f, and a pointer to int(int)      table = { g: int(int), h: void() }      h calls i
//! k, f and g are live; h is idle; i goes, as does a kernel that no host code names
//! ```

use foldhash::HashSet;

use super::graph::Graph;
use super::ids::{ModuleId, NodeId, Table};
use super::patterns::Patterns;
use super::program::{Body, Program};
use crate::formats::cubin::{NONE, PoolKind, Role};

/// Why a node is in the output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Dead,
    /// A kernel that the host may launch.
    Kernel,
    AddressTaken,
    /// Nothing reaches it, but an option keeps dead code.
    Kept,
    /// A kernel that an option keeps although the host does not launch it.
    Unlaunched,
    CalledBy(NodeId),
}

impl Reason {
    /// Whether the code stays without being fit to run: its callees count for nothing.
    pub fn is_idle(self) -> bool {
        matches!(self, Reason::AddressTaken | Reason::Unlaunched)
    }
}

/// What stays beside the code that the launched kernels reach.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    Reached,
    /// All code, but only the launched kernels can run.
    Code,
    All,
}

/// `alias` is another name for the function `target`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Alias {
    pub target: NodeId,
    pub alias: NodeId,
}

pub struct Liveness {
    pub reasons: Table<NodeId, Reason>,
    /// The kernels that stay, in the order of the nodes.
    pub kernels: Vec<NodeId>,
    /// Those of them that the host does not launch, unless everything is kept.
    pub spared_kernels: HashSet<NodeId>,
    /// The one kernel that can run, if there is just one. nvlink takes it for the whole program.
    pub sole_kernel: Option<NodeId>,
    /// The live aliases, in the order of their targets.
    pub aliases: Vec<Alias>,
    /// Each function's place in `kernels`, or [`NONE`].
    kernel_indices: Table<NodeId, u32>,
    /// Whether it is known which kernels the host uses.
    pub follows_host: bool,
}

/// Makes the call graph, and finds what is alive in it. `launched` matches the kernels that the host uses; without it,
/// all may be. Like nvlink, the graph overlooks an address that is taken of a beaten weak copy. If such a function
/// comes out dead, both are made again, and the dead functions to which that module's variables point are then
/// *rescued*: they count as having their addresses taken.
pub fn analyze<'a>(program: &Program<'a>, launched: Option<&Patterns>, keep: Keep) -> (Graph<'a>, Liveness) {
    let is_launched = |&node: &NodeId| {
        program.nodes[node].is_kernel && launched.is_none_or(|patterns| patterns.matches(program.name(node)))
    };
    let roots: Vec<NodeId> = program.nodes.ids().filter(is_launched).collect();
    let attempt = |rescued: &HashSet<NodeId>| {
        let graph = Graph::new(program, rescued);
        let live = Liveness { follows_host: launched.is_some(), ..Liveness::new(program, &graph, &roots, keep) };
        (graph, live)
    };
    let (graph, live) = attempt(&HashSet::default());
    // Here nvlink would remove a function that a variable points to, and leave the pointer null.
    let mut modules: Vec<ModuleId> =
        graph.overlooked.iter().filter(|each| !live.has(each.function)).map(|each| each.module).collect();
    modules.dedup();
    let rescued: HashSet<NodeId> = modules
        .into_iter()
        .flat_map(|module| pointed_to(program, module))
        .filter(|&function| !live.has(function))
        .collect();
    if rescued.is_empty() { (graph, live) } else { attempt(&rescued) }
}

/// The functions whose addresses are in a module's variables.
fn pointed_to(program: &Program, id: ModuleId) -> Vec<NodeId> {
    let module = &program.modules[id];
    let mut functions = Vec::new();
    for (index, section) in module.sections.iter().enumerate() {
        if matches!(section.role, Role::Pool(PoolKind::Initialized | PoolKind::Constant)) {
            let beaten = program.beaten_ranges(id, section.plane(), index as u32);
            let pointers = module.relocations_of(section).filter(|entry| !beaten.contains(entry.offset));
            functions.extend(pointers.filter_map(|entry| program.symbols[program.id(id, entry.symbol)].node));
        }
    }
    functions
}

impl Liveness {
    /// Marks what stays, starting from the `launched` kernels, and lists the kernels and the aliases among that.
    fn new(program: &Program, graph: &Graph, launched: &[NodeId], keep: Keep) -> Self {
        let mut live = Liveness {
            reasons: vec![Reason::Dead; graph.node_count()].into(),
            kernels: Vec::new(),
            spared_kernels: HashSet::default(),
            sole_kernel: None,
            aliases: Vec::new(),
            kernel_indices: vec![NONE; program.nodes.len()].into(),
            follows_host: false,
        };
        live.mark(program, graph, launched.iter().copied(), Reason::Kernel);
        // `Keep::All` keeps every function, and `Keep::Code` all but the kernels, each with what it calls.
        if keep != Keep::Reached {
            let is_kept = |&node: &NodeId| keep == Keep::All || !program.nodes[node].is_kernel;
            live.mark(program, graph, program.nodes.ids().filter(is_kept), Reason::Kept);
        }
        // Kernels whose addresses are taken count as launched, unless the host launches exactly one kernel. nvlink
        // treats that one as the whole program.
        if launched.len() != 1 {
            let kernels = graph.functions_with_address_taken().filter(|&function| program.nodes[function].is_kernel);
            live.mark(program, graph, kernels, Reason::Kernel);
        }
        // With `Keep::Code` only kernels are still dead here. They stay as idle.
        if keep == Keep::Code {
            for node in program.nodes.ids() {
                live.keep_idle(node, Reason::Unlaunched);
            }
        }
        live.keep_uncalled(program, graph);
        live.list_kernels(program, launched, keep);
        let aliases = program.nodes.ids().filter(|&node| live.has(node));
        live.aliases =
            aliases.filter_map(|alias| Some(Alias { target: program.alias_target(alias)?, alias })).collect();
        live.aliases.sort_unstable();
        live
    }

    /// Keeps, as idle, each dead function whose address is taken. If it lies in another function's code, that one is
    /// kept as idle too. Of its callees only the undefined ones are kept.
    fn keep_uncalled(&mut self, program: &Program, graph: &Graph) {
        let uncalled: Vec<NodeId> =
            graph.functions_with_address_taken().filter(|&function| !self.has(function)).collect();
        for &function in &uncalled {
            let owner = program.owner(program.nodes[function].symbol).map(|owner| owner.function);
            for node in owner.into_iter().chain([function]) {
                self.keep_idle(node, Reason::AddressTaken);
            }
        }
        let is_declaration = |&callee: &NodeId| {
            graph.signature(callee).is_none() && !program.symbol(program.nodes[callee].symbol).is_defined()
        };
        for &function in &uncalled {
            let declarations = graph.successors(function).iter().copied().filter(is_declaration);
            self.mark(program, graph, declarations, Reason::CalledBy(function));
        }
    }

    /// Fills in the fields about kernels, once it is known which of them stay.
    fn list_kernels(&mut self, program: &Program, launched: &[NodeId], keep: Keep) {
        self.kernels = program.nodes.ids().filter(|&node| program.nodes[node].is_kernel && self.has(node)).collect();
        if keep != Keep::All {
            self.spared_kernels.extend(self.kernels.iter().filter(|kernel| launched.binary_search(kernel).is_err()));
        }
        for (&kernel, index) in self.kernels.iter().zip(0..) {
            self.kernel_indices[kernel] = index;
        }
        if let &[only] = launched
            && self.kernels.iter().all(|&kernel| kernel == only || self.reasons[kernel].is_idle())
        {
            self.sole_kernel = Some(only);
        }
    }

    /// Keeps a node that is dead so far, but not what it calls.
    fn keep_idle(&mut self, node: NodeId, reason: Reason) {
        if !self.has(node) {
            self.reasons[node] = reason;
        }
    }

    /// Makes the dead ones among `roots` live for `reason`, and then all that they reach. It goes breadth first, so
    /// that the reasons spell shortest chains.
    fn mark(&mut self, program: &Program, graph: &Graph, roots: impl Iterator<Item = NodeId>, reason: Reason) {
        let mut queue: Vec<NodeId> = roots.filter(|&root| !self.has(root)).collect();
        for &root in &queue {
            self.reasons[root] = reason;
        }
        let mut done = 0;
        while let Some(&node) = queue.get(done) {
            done += 1;
            // A function launches the kernels whose addresses it takes.
            let launched = graph.addresses_used_by(node).filter(|&used| program.nodes[used].is_kernel);
            for next in graph.successors(node).iter().copied().chain(program.aliased(node)).chain(launched) {
                if !self.has(next) {
                    self.reasons[next] = Reason::CalledBy(node);
                    queue.push(next);
                }
            }
        }
    }

    /// Whether a node stays in the output.
    pub fn has(&self, node: NodeId) -> bool {
        self.reasons[node] != Reason::Dead
    }

    /// How many live aliases a function has.
    pub fn alias_count(&self, function: NodeId) -> usize {
        let first = self.aliases.partition_point(|each| each.target < function);
        self.aliases[first..].iter().take_while(|each| each.target == function).count()
    }

    /// A module's functions that go into the output: the live ones whose copy was chosen.
    pub fn written_functions<'p, 'a>(
        &self,
        program: &'p Program<'a>,
        id: ModuleId,
    ) -> impl Iterator<Item = (NodeId, Body<'p, 'a>)> + Clone {
        let module = &*program.modules[id];
        let chosen = module.functions.iter().filter(move |function| program.is_chosen(id, function.symbol));
        let bodies = chosen.map(move |function| (program.node(id, function.symbol), Body { id, module, function }));
        bodies.filter(|&(node, _)| self.has(node))
    }

    /// A live kernel's place in the tables that have a row for each.
    pub fn kernel_index(&self, node: NodeId) -> Option<usize> {
        let index = self.kernel_indices[node];
        (index != NONE).then_some(index as usize)
    }

    /// As [`Liveness::kernel_index`], but not for a kernel that is idle.
    pub fn launchable_index(&self, node: NodeId) -> Option<usize> {
        if self.reasons[node].is_idle() { None } else { self.kernel_index(node) }
    }

    /// The calls that lead to `node`, from the root that keeps it.
    pub fn chain(&self, node: NodeId) -> Vec<NodeId> {
        let caller =
            |&node: &NodeId| if let Reason::CalledBy(caller) = self.reasons[node] { Some(caller) } else { None };
        let mut chain: Vec<NodeId> = std::iter::successors(Some(node), caller).collect();
        chain.reverse();
        chain
    }
}
