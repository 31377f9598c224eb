//! Who uses what. Only explanations and maps ask, so a plain link never computes this.

use foldhash::HashSet;

use super::Linked;
use super::ids::{Id, NodeId};
use super::item_set::ItemSet;
use super::layout::{SymbolUse, placed_symbol_uses};
use crate::formats::cubin::Space;

pub struct SharedUses {
    /// Those of the largest variables come first.
    uses: Vec<SymbolUse>,
    /// For each kernel, the indices of the uses that it reaches.
    sets: Vec<ItemSet>,
}

/// Finds the uses of shared variables that each kernel reaches.
pub fn shared_variables(linked: &Linked) -> SharedUses {
    let mut uses = placed_symbol_uses(&linked.program);
    uses.retain(|each| linked.program.symbol(each.symbol).space() == Space::Shared);
    uses.sort_by_key(|each| std::cmp::Reverse(linked.program.symbol(each.symbol).size));
    let items = Vec::from_iter(uses.iter().enumerate().map(|(item, each)| (each.user, item)));
    let sets = linked.reach.collect(&items);
    SharedUses { uses, sets }
}

impl SharedUses {
    /// How many uses the kernels reach, summed over the kernels.
    pub fn count(&self) -> usize {
        self.sets.iter().map(ItemSet::len).sum()
    }

    /// The variables that a kernel reaches, the largest first, each with a function that uses it.
    pub fn of_kernel(&self, kernel: usize) -> Vec<SymbolUse> {
        let mut seen = HashSet::default();
        let mut firsts = Vec::new();
        for item in self.sets[kernel].iter() {
            if seen.insert(self.uses[item].symbol) {
                firsts.push(self.uses[item]);
            }
        }
        firsts
    }
}

pub struct LiteralsSize {
    pub function: NodeId,
    pub size: u64,
}

/// The functions whose literals fill a kernel's bank 2, with their sizes, the largest first.
pub fn literals(linked: &Linked, kernel: usize) -> Vec<LiteralsSize> {
    let banks = &linked.layout.banks;
    let size = |&function: &NodeId| Some(LiteralsSize { function, size: banks.literals.get(&function)?.extent.size });
    let mut sizes: Vec<_> = banks.kernels[kernel].functions.iter().filter_map(size).collect();
    sizes.sort_by_key(|literals| std::cmp::Reverse(literals.size));
    sizes
}

/// The recursive function that is nearest to `kernel`.
pub fn first_recursive(linked: &Linked, kernel: NodeId) -> Option<NodeId> {
    linked.graph.path(kernel, |node| linked.reach.is_recursive(node) && linked.graph.signature(node).is_none())?.pop()
}

/// For each function, the call that takes the most stack. A recursion counts as more than any other.
pub struct StackChains(Vec<Option<NodeId>>);

impl StackChains {
    /// Finds for each node the callee that leads to the deepest stack. Among equals, one in its own cycle wins.
    pub fn new(Linked { program, graph, reach, live, .. }: &Linked) -> Self {
        let frame = |node| program.code(node).map_or(0, |code| u64::from(code.frame));
        let own = |node| if reach.is_recursive(node) { u64::MAX } else { frame(node) };
        let depth = reach.fold_each(own, u64::max, u64::saturating_add);
        let deepest = |node: NodeId| {
            let callees = graph.successors(node).iter().copied().filter(|&callee| depth(callee) > 0);
            callees.max_by_key(|&callee| (depth(callee), reach.are_in_one_cycle(node, callee)))
        };
        let makes_calls = |node| reach.is_reached(node) && !live.reasons[node].is_idle();
        let nodes = (0..graph.node_count()).map(NodeId::new);
        StackChains(nodes.map(|node| if makes_calls(node) { deepest(node) } else { None }).collect())
    }

    /// The chain of calls that takes the most stack, from `kernel` on. A cycle ends with its first function again.
    pub fn of_kernel(&self, linked: &Linked, kernel: NodeId) -> impl Iterator<Item = Call> {
        let mut seen = HashSet::default();
        let first = Call { function: kernel, through_pointer: false };
        std::iter::successors(Some(first), move |caller| {
            let next = self.0[caller.function.index()]?;
            // A caller that has been seen before has closed a cycle, and is the chain's last function.
            if !seen.insert(caller.function) {
                return None;
            }
            let through_pointer = linked.graph.signature(next).is_some();
            // A signature's node is no function, so the chain goes on to its deepest candidate.
            let function = if through_pointer { self.0[next.index()]? } else { next };
            Some(Call { function, through_pointer })
        })
    }
}

pub struct Call {
    pub function: NodeId,
    pub through_pointer: bool,
}
