//! Answers "what does each kernel reach?" in one pass over the call graph's strongly connected components.
//!
//! To walk the graph from each kernel would take kernels times calls. So each cycle becomes one node, which leaves a
//! graph without cycles, and the nodes are taken callees first: each joins its own value with the results of those it
//! calls.
//!
//! ```text
//! k1 -> a -> b -> c, and c -> b      k2 -> c      components: {b, c}, {a}, {k1}, {k2}
//! registers a = 40, b = 24, c = 32:  {b, c} needs 32, {a} 40, so k1 needs 40 and k2 32
//! ```

use super::components::{Successors, components};
use super::graph::Graph;
use super::ids::{Id, Lists, NodeId};
use super::item_set::{ItemSet, Union};
use super::liveness::Liveness;
use crate::formats::cubin::NONE;

/// The part of the call graph that kernels reach, with each cycle made one component. Callees come first.
pub struct Reach {
    members: Lists<NodeId>,
    callees: Lists<u32>,
    recursive: Vec<bool>,
    /// Whether a recursion is within reach.
    unbounded: Vec<bool>,
    component_of: Vec<u32>,
    kernel_components: Vec<u32>,
}

#[cfg(test)]
impl Reach {
    /// `calls` has each function's callees, and the first is the only kernel.
    pub fn of_first(calls: &[&[usize]]) -> Self {
        let graph =
            Vec::from_iter(calls.iter().map(|callees| Vec::from_iter(callees.iter().copied().map(NodeId::new))));
        Reach::from_kernels(&graph, &[NodeId::new(0)])
    }
}

/// The call graph without the calls of idle functions.
struct LiveGraph<'g, 'a> {
    graph: &'g Graph<'a>,
    live: &'g Liveness,
    follows_pointers: bool,
}

impl Successors for LiveGraph<'_, '_> {
    fn node_count(&self) -> usize {
        self.graph.node_count()
    }

    fn successors(&self, node: NodeId) -> &[NodeId] {
        let is_cut =
            self.live.reasons[node].is_idle() || !self.follows_pointers && self.graph.signature(node).is_some();
        if is_cut { &[] } else { self.graph.successors(node) }
    }
}

impl Reach {
    pub fn new(graph: &Graph, live: &Liveness) -> Self {
        Reach::from_kernels(&LiveGraph { graph, live, follows_pointers: true }, &live.kernels)
    }

    /// As [`Reach::new`], without following calls through pointers.
    pub fn by_direct_calls(graph: &Graph, live: &Liveness) -> Self {
        Reach::from_kernels(&LiveGraph { graph, live, follows_pointers: false }, &live.kernels)
    }

    /// Condenses what `kernels` reach into components, and finds the calls and the recursions among those.
    fn from_kernels(graph: &impl Successors, kernels: &[NodeId]) -> Self {
        let (component_of, count) = components(graph, kernels);
        let reached = || component_of.iter().enumerate().filter(|&(_, &component)| component != NONE);
        let members = Lists::group(count, reached().map(|(node, &component)| (component as usize, NodeId::new(node))));
        let mut edges = Vec::new();
        let mut recursive = vec![false; count];
        // For each component, the last one that was seen to call it. That keeps an edge from being listed twice.
        let mut last_caller = vec![usize::MAX; count];
        for (component, is_recursive) in recursive.iter_mut().enumerate() {
            for callee in members.get(component).iter().flat_map(|&node| graph.successors(node)) {
                let callee = component_of[callee.index()];
                if callee as usize == component {
                    *is_recursive = true;
                } else if last_caller[callee as usize] != component {
                    last_caller[callee as usize] = component;
                    edges.push((component, callee));
                }
            }
        }
        let kernel_components = kernels.iter().map(|kernel| component_of[kernel.index()]).collect();
        // Callees come first, so one pass carries a recursion up to all its callers.
        let mut unbounded = recursive.clone();
        for &(caller, callee) in &edges {
            unbounded[caller] |= unbounded[callee as usize];
        }
        Reach {
            members,
            callees: Lists::group(count, edges.iter().copied()),
            recursive,
            unbounded,
            component_of,
            kernel_components,
        }
    }

    pub fn is_reached(&self, node: NodeId) -> bool {
        self.component_of[node.index()] != NONE
    }

    /// Whether a kernel reaches the node, and it lies on a cycle.
    pub fn is_recursive(&self, node: NodeId) -> bool {
        self.recursive.get(self.component_of[node.index()] as usize).is_some_and(|&recursive| recursive)
    }

    pub fn are_in_one_cycle(&self, one: NodeId, other: NodeId) -> bool {
        self.component_of[one.index()] == self.component_of[other.index()]
    }

    /// Whether a kernel reaches the node, and it lies on a cycle or reaches one.
    pub fn leads_to_recursion(&self, node: NodeId) -> bool {
        self.unbounded.get(self.component_of[node.index()] as usize).is_some_and(|&unbounded| unbounded)
    }

    /// Combines the `value`s of all that each kernel reaches, and gives one result for each kernel. A component's
    /// result is `enter(own, below)`: `own` joins the values of its nodes, and `below` joins the results of the
    /// components that it calls.
    pub fn fold<T: Clone + Default>(
        &self,
        value: impl Fn(NodeId) -> T,
        join: impl Fn(T, T) -> T,
        enter: impl Fn(T, T) -> T,
    ) -> Vec<T> {
        let results = self.fold_components(value, join, enter);
        self.kernel_components.iter().map(|&component| results[component as usize].clone()).collect()
    }

    /// As [`Reach::fold`], but gives a function that looks up the result of any node. That is 0 for one that no kernel
    /// reaches.
    pub fn fold_each(
        &self,
        value: impl Fn(NodeId) -> u64,
        join: fn(u64, u64) -> u64,
        enter: fn(u64, u64) -> u64,
    ) -> impl Fn(NodeId) -> u64 {
        let results = self.fold_components(value, join, enter);
        move |node| results.get(self.component_of[node.index()] as usize).copied().unwrap_or_default()
    }

    /// As [`Reach::fold`], but gives the result of each component.
    fn fold_components<T: Clone + Default>(
        &self,
        value: impl Fn(NodeId) -> T,
        join: impl Fn(T, T) -> T,
        enter: impl Fn(T, T) -> T,
    ) -> Vec<T> {
        let mut results: Vec<T> = Vec::with_capacity(self.members.len());
        for component in 0..self.members.len() {
            let own = self.members.get(component).iter().map(|&node| value(node)).fold(T::default(), &join);
            let callees = self.callees.get(component).iter();
            let below = callees.map(|&callee| results[callee as usize].clone()).fold(T::default(), &join);
            results.push(enter(own, below));
        }
        results
    }

    /// For each kernel, the set of the items of the nodes that it reaches, itself included. Each of `items` pairs a
    /// node with a number that it holds.
    pub fn collect(&self, items: &[(NodeId, usize)]) -> Vec<ItemSet> {
        let Some(highest) = items.iter().map(|&(_, item)| item).max() else {
            return vec![ItemSet::default(); self.kernel_components.len()];
        };
        let count = self.members.len();
        let reached = items.iter().filter(|&&(node, _)| self.is_reached(node));
        let own = Lists::group(count, reached.map(|&(node, item)| (self.component_of[node.index()] as usize, item)));
        // A set is freed after its last reader, or a long chain would hold quadratic memory.
        let mut readers = vec![0u32; count];
        for &component in self.callees.flat().iter().chain(&self.kernel_components) {
            readers[component as usize] += 1;
        }
        let mut union = Union::up_to(highest);
        let mut sets: Vec<ItemSet> = Vec::with_capacity(count);
        for component in 0..count {
            let callees = self.callees.get(component);
            let below = callees.iter().map(|&callee| &sets[callee as usize]).filter(|set| !set.is_empty());
            let set = union.of(own.get(component), below);
            sets.push(set);
            for &callee in callees {
                readers[callee as usize] -= 1;
                if readers[callee as usize] == 0 {
                    sets[callee as usize] = ItemSet::default();
                }
            }
        }
        self.kernel_components.iter().map(|&component| sets[component as usize].clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Successors for Vec<Vec<NodeId>> {
        fn node_count(&self) -> usize {
            self.len()
        }

        fn successors(&self, node: NodeId) -> &[NodeId] {
            &self[node.index()]
        }
    }

    /// What is one or more calls away.
    fn below(graph: &[Vec<NodeId>], start: usize) -> Vec<usize> {
        let (mut seen, mut open) = (vec![false; graph.len()], graph[start].clone());
        while let Some(node) = open.pop() {
            if !std::mem::replace(&mut seen[node.index()], true) {
                open.extend(&graph[node.index()]);
            }
        }
        (0..graph.len()).filter(|&node| seen[node]).collect()
    }

    #[test]
    fn one_pass_agrees_with_a_search_from_each_kernel() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let count = random.usize(1..40);
            let graph: Vec<Vec<NodeId>> = (0..count)
                .map(|_| (0..random.usize(..3)).map(|_| NodeId::new(random.usize(..count))).collect())
                .collect();
            let kernels = Vec::from_iter((0..count).filter(|_| random.u8(..4) == 0).map(NodeId::new));
            let reach = Reach::from_kernels(&graph, &kernels);
            // Each node holds the item `5 * node`, which spreads the items over several words.
            let sets = reach.collect(&Vec::from_iter((0..count).map(|node| (NodeId::new(node), 5 * node))));
            let most = reach.fold(|node| node.index(), usize::max, usize::max);
            for (at, &kernel) in kernels.iter().enumerate() {
                let reached = std::collections::BTreeSet::from_iter(
                    below(&graph, kernel.index()).into_iter().chain([kernel.index()]),
                );
                // `collect` gives the items of all reached nodes, and `fold` the highest of those nodes.
                assert!(sets[at].iter().eq(reached.iter().map(|node| 5 * node)) && Some(&most[at]) == reached.last());
                // A node is recursive if it lies below itself.
                let is_recursive = |node: usize| below(&graph, node).contains(&node);
                assert_eq!(reach.leads_to_recursion(kernel), reached.iter().any(|&node| is_recursive(node)));
                assert!(reached.iter().all(|&node| reach.is_recursive(NodeId::new(node)) == is_recursive(node)));
            }
        }
    }
}
