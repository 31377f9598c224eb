//! Who uses what. Only explanations and maps ask, so a plain link never computes this.

use foldhash::HashSet;

use super::Linked;
use super::ids::{NodeId, SymbolId};
use super::layout::placed_symbol_uses;
use super::reach::ItemSet;
use crate::cubin::Space;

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
