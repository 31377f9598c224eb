//! Answers "what does each kernel reach?" in one pass over the call graph's strongly connected components.
//!
//! To walk the graph from each kernel would take kernels times calls. So each cycle becomes one node, which leaves a graph
//! without cycles, and the nodes are taken callees first: each joins its own value with the results of those it calls.
//!
//! ```text
//! k1 -> a -> b -> c, and c -> b      k2 -> c      components: {b, c}, {a}, {k1}, {k2}
//! registers a = 40, b = 24, c = 32:  {b, c} needs 32, {a} 40, so k1 needs 40 and k2 32
//! ```

use std::rc::Rc;

use super::graph::Graph;
use super::ids::{Id, Lists, NodeId};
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

/// A set of small numbers, as the non-zero 64-bit words of a bit set with their indices.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct ItemSet(Option<Rc<[(u32, u64)]>>);

impl ItemSet {
    fn words(&self) -> &[(u32, u64)] {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn len(&self) -> usize {
        self.words().iter().map(|(_, word)| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> + Clone {
        self.words().iter().flat_map(|&(index, word)| {
            let rest = std::iter::successors(Some(word), |word| Some(word & (word - 1)).filter(|&rest| rest != 0));
            rest.map(move |bits| 64 * index as usize + bits.trailing_zeros() as usize)
        })
    }
}

#[cfg(test)]
impl ItemSet {
    pub fn of(items: &[usize]) -> Self {
        Union { dense: vec![0; items.iter().max().map_or(0, |most| most / 64 + 1)], used: Vec::new() }
            .of(items, [].iter())
    }
}

#[cfg(test)]
impl Reach {
    /// `calls` has each function's callees, and the first is the only kernel.
    pub fn of_first(calls: &[&[usize]]) -> Self {
        let graph =
            Vec::from_iter(calls.iter().map(|callees| Vec::from_iter(callees.iter().copied().map(NodeId::new))));
        Reach::of(&graph, &[NodeId::new(0)])
    }
}

/// For each of `count` items, the indices of the sets that hold it.
pub fn holders(sets: &[ItemSet], count: usize) -> Lists<u32> {
    Lists::group(count, sets.iter().zip(0..).flat_map(|(set, index)| set.iter().map(move |item| (item, index))))
}

/// The call graph without the calls of idle functions.
struct LiveGraph<'g, 'a> {
    graph: &'g Graph<'a>,
    live: &'g Liveness,
    follows_pointers: bool,
}

trait Successors {
    fn node_count(&self) -> usize;
    fn successors(&self, node: NodeId) -> &[NodeId];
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
        Reach::of(&LiveGraph { graph, live, follows_pointers: true }, &live.kernels)
    }

    pub fn by_direct_calls(graph: &Graph, live: &Liveness) -> Self {
        Reach::of(&LiveGraph { graph, live, follows_pointers: false }, &live.kernels)
    }

    fn of(graph: &impl Successors, kernels: &[NodeId]) -> Self {
        let (component_of, count) = components(graph, kernels);
        let reached = || component_of.iter().enumerate().filter(|&(_, &component)| component != NONE);
        let members = Lists::group(count, reached().map(|(node, &component)| (component as usize, NodeId::new(node))));
        let (mut edges, mut recursive, mut last_caller) = (Vec::new(), vec![false; count], vec![usize::MAX; count]);
        for (component, is_recursive) in recursive.iter_mut().enumerate() {
            for callee in members.get(component).iter().flat_map(|&node| graph.successors(node)) {
                let callee = component_of[callee.index()];
                if callee as usize == component {
                    *is_recursive = true;
                } else if std::mem::replace(&mut last_caller[callee as usize], component) != component {
                    edges.push((component, callee));
                }
            }
        }
        let kernel_components = kernels.iter().map(|kernel| component_of[kernel.index()]).collect();
        let mut unbounded = recursive.clone();
        edges.iter().for_each(|&(caller, callee)| unbounded[caller] |= unbounded[callee as usize]);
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

    pub fn is_recursive(&self, node: NodeId) -> bool {
        self.recursive.get(self.component_of[node.index()] as usize).is_some_and(|&recursive| recursive)
    }

    pub fn are_in_one_cycle(&self, one: NodeId, other: NodeId) -> bool {
        self.component_of[one.index()] == self.component_of[other.index()]
    }

    pub fn leads_to_recursion(&self, node: NodeId) -> bool {
        self.unbounded.get(self.component_of[node.index()] as usize).is_some_and(|&unbounded| unbounded)
    }

    /// For each kernel, `enter(own, below)`: `own` joins the values of a component's nodes, and `below`
    /// joins the results of the components that it calls.
    pub fn fold<T: Clone + Default>(
        &self,
        value: impl Fn(NodeId) -> T,
        join: impl Fn(T, T) -> T,
        enter: impl Fn(T, T) -> T,
    ) -> Vec<T> {
        let results = self.fold_components(value, join, enter);
        self.kernel_components.iter().map(|&component| results[component as usize].clone()).collect()
    }

    /// The same for every node.
    pub fn fold_each(
        &self,
        value: impl Fn(NodeId) -> u64,
        join: fn(u64, u64) -> u64,
        enter: fn(u64, u64) -> u64,
    ) -> impl Fn(NodeId) -> u64 {
        let results = self.fold_components(value, join, enter);
        move |node| results.get(self.component_of[node.index()] as usize).copied().unwrap_or_default()
    }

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

    /// For each kernel, the items of the nodes that it reaches, itself included.
    pub fn collect(&self, items: &[(NodeId, usize)]) -> Vec<ItemSet> {
        let Some(highest) = items.iter().map(|&(_, item)| item).max() else {
            return vec![ItemSet::default(); self.kernel_components.len()];
        };
        let count = self.members.len();
        let reached = items.iter().filter(|&&(node, _)| self.is_reached(node));
        let own = Lists::group(count, reached.map(|&(node, item)| (self.component_of[node.index()] as usize, item)));
        // A set is freed after its last reader, or a long chain would hold quadratic memory.
        let mut readers = vec![0u32; count];
        self.callees
            .flat()
            .iter()
            .chain(&self.kernel_components)
            .for_each(|&component| readers[component as usize] += 1);
        let mut union = Union { dense: vec![0; highest / 64 + 1], used: Vec::new() };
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

struct Union {
    dense: Vec<u64>,
    used: Vec<u32>,
}

impl Union {
    fn of<'s>(&mut self, items: &[usize], sets: impl Iterator<Item = &'s ItemSet> + Clone) -> ItemSet {
        let first = sets.clone().next();
        if items.is_empty() && sets.clone().nth(1).is_none() {
            return first.cloned().unwrap_or_default();
        }
        let own = items.iter().map(|item| ((item / 64) as u32, 1 << (item % 64)));
        for (index, bits) in sets.flat_map(ItemSet::words).copied().chain(own) {
            if self.dense[index as usize] == 0 {
                self.used.push(index);
            }
            self.dense[index as usize] |= bits;
        }
        self.used.sort_unstable();
        ItemSet(Some(
            self.used.drain(..).map(|index| (index, std::mem::take(&mut self.dense[index as usize]))).collect(),
        ))
    }
}

/// Tarjan's algorithm with an explicit stack. Gives each node's component, and their number.
fn components(graph: &impl Successors, roots: &[NodeId]) -> (Vec<u32>, usize) {
    let mut component_of = vec![NONE; graph.node_count()];
    let mut visit_order = vec![NONE; graph.node_count()];
    let (mut visits, mut count) = (0, 0);
    let mut open: Vec<NodeId> = Vec::new();
    // Each frame: a node, how many of its successors are done, and the earliest open node that it reaches.
    let mut frames: Vec<(NodeId, usize, u32)> = Vec::new();
    for &root in roots {
        let mut entering = Some(root).filter(|root| visit_order[root.index()] == NONE);
        loop {
            if let Some(node) = entering.take() {
                visit_order[node.index()] = visits;
                frames.push((node, 0, visits));
                open.push(node);
                visits += 1;
            }
            let Some((node, done, earliest)) = frames.last_mut() else { break };
            if let Some(&next) = graph.successors(*node).get(*done) {
                *done += 1;
                if visit_order[next.index()] == NONE {
                    entering = Some(next);
                } else if component_of[next.index()] == NONE {
                    *earliest = visit_order[next.index()].min(*earliest);
                }
                continue;
            }
            let (node, earliest) = (*node, *earliest);
            frames.pop();
            if earliest == visit_order[node.index()] {
                let start = open.iter().rposition(|&member| member == node).unwrap_or(0);
                open.drain(start..).for_each(|member| component_of[member.index()] = count);
                count += 1;
            } else if let Some(caller) = frames.last_mut() {
                caller.2 = caller.2.min(earliest);
            }
        }
    }
    (component_of, count as usize)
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
            let reach = Reach::of(&graph, &kernels);
            let sets = reach.collect(&Vec::from_iter((0..count).map(|node| (NodeId::new(node), 5 * node))));
            let most = reach.fold(|node| node.index(), usize::max, usize::max);
            for (at, &kernel) in kernels.iter().enumerate() {
                let reached = std::collections::BTreeSet::from_iter(
                    below(&graph, kernel.index()).into_iter().chain([kernel.index()]),
                );
                assert!(sets[at].iter().eq(reached.iter().map(|node| 5 * node)) && Some(&most[at]) == reached.last());
                let is_recursive = |node: usize| below(&graph, node).contains(&node);
                assert_eq!(reach.leads_to_recursion(kernel), reached.iter().any(|&node| is_recursive(node)));
                assert!(reached.iter().all(|&node| reach.is_recursive(NodeId::new(node)) == is_recursive(node)));
            }
        }
    }
}
