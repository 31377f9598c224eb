//! Who uses what. Only explanations and maps ask, so a plain link never computes this.

use foldhash::HashSet;

use super::Linked;
use super::ids::{Id, NodeId, SymbolId};
use super::layout::placed_symbol_uses;
use super::reach::ItemSet;
use crate::formats::cubin::Space;

pub struct SharedUses {
    uses: Vec<(NodeId, SymbolId)>,
    sets: Vec<ItemSet>,
}

pub fn shared_variables(linked: &Linked) -> SharedUses {
    let mut uses = placed_symbol_uses(&linked.program);
    uses.retain(|&(_, symbol)| linked.program.symbol(symbol).space() == Space::Shared);
    uses.sort_by_key(|&(_, symbol)| std::cmp::Reverse(linked.program.symbol(symbol).size));
    let sets =
        linked.reach.collect(&uses.iter().enumerate().map(|(item, &(node, _))| (node, item)).collect::<Vec<_>>());
    SharedUses { uses, sets }
}

impl SharedUses {
    /// Summed over the kernels.
    pub fn count(&self) -> usize {
        self.sets.iter().map(ItemSet::len).sum()
    }

    /// The variables that a kernel reaches, the largest first, each with a function that uses it.
    pub fn of_kernel(&self, kernel: usize) -> Vec<(SymbolId, NodeId)> {
        let mut seen = HashSet::default();
        self.sets[kernel]
            .iter()
            .map(|item| self.uses[item])
            .filter(|&(_, symbol)| seen.insert(symbol))
            .map(|(user, symbol)| (symbol, user))
            .collect()
    }
}

/// The functions whose literals fill a kernel's bank 2, with their sizes, the largest first.
pub fn literals(linked: &Linked, kernel: usize) -> Vec<(NodeId, u64)> {
    let size = |&node: &NodeId| Some((node, linked.layout.banks.literals.get(&node)?.extent.size));
    let mut sizes: Vec<_> = linked.layout.banks.kernels[kernel].functions.iter().filter_map(size).collect();
    sizes.sort_by_key(|&(_, size)| std::cmp::Reverse(size));
    sizes
}

/// The recursive function that is nearest to `kernel`.
pub fn first_recursive(linked: &Linked, kernel: NodeId) -> Option<NodeId> {
    linked.graph.path(kernel, |node| linked.reach.is_recursive(node) && linked.graph.signature(node).is_none())?.pop()
}

/// For each function, the call that takes the most stack. A recursion counts as more than any other.
pub struct StackChains(Vec<Option<NodeId>>);

impl StackChains {
    pub fn new(Linked { program, graph, reach, live, .. }: &Linked) -> Self {
        let frame = |node| program.code(node).map_or(0, |code| u64::from(code.frame));
        let own = |node| if reach.is_recursive(node) { u64::MAX } else { frame(node) };
        let depth = reach.fold_each(own, u64::max, u64::saturating_add);
        let deepest = |node: NodeId| {
            let callees = graph.successors(node).iter().copied().filter(|&callee| depth(callee) > 0);
            callees.max_by_key(|&callee| (depth(callee), reach.are_in_one_cycle(node, callee)))
        };
        let calls = |node: &NodeId| reach.is_reached(*node) && !live.reasons[*node].is_idle();
        StackChains(
            (0..graph.node_count()).map(|node| Some(NodeId::new(node)).filter(calls).and_then(deepest)).collect(),
        )
    }

    /// Each function from `kernel` on, and whether it is called through a pointer. A cycle ends with its first again.
    pub fn from(&self, linked: &Linked, kernel: NodeId) -> impl Iterator<Item = (NodeId, bool)> {
        let (mut seen, is_pointer) = (HashSet::default(), |node| linked.graph.signature(node).is_some());
        std::iter::successors(Some((kernel, false)), move |&(caller, _)| {
            let next = self.0[caller.index()].filter(|_| seen.insert(caller))?;
            if is_pointer(next) { Some((self.0[next.index()]?, true)) } else { Some((next, false)) }
        })
    }
}
