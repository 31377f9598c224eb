//! The call graph. An indirect call is an edge to a signature's node, which has an edge to each candidate.

use foldhash::{HashMap, HashSet};

use super::ids::{Id, Lists, ModuleId, NodeId};
use super::program::Program;

pub struct Graph<'a> {
    /// The successors of each node.
    edges: Lists<NodeId>,
    pub function_count: usize,
    /// The signature of each node after the functions.
    pub signatures: Vec<&'a [u8]>,
    /// Each function whose address is taken, once, with its signature's node.
    pub address_taken: Vec<(NodeId, NodeId)>,
    is_taken: Vec<bool>,
    /// The functions whose addresses a module takes without that being noted.
    pub overlooked: Vec<(ModuleId, NodeId)>,
    /// Which function takes which function's address, in the order of the former.
    pub address_uses: Vec<(NodeId, NodeId)>,
}

impl<'a> Graph<'a> {
    /// The addresses of the `rescued` functions count as taken even where nvlink overlooks that.
    pub fn new(program: &Program<'a>, rescued: &HashSet<NodeId>) -> Self {
        let function_count = program.nodes.len();
        let mut signatures = Vec::new();
        let mut by_text = HashMap::default();
        let mut signature_node = |text: &'a [u8]| {
            *by_text.entry(text).or_insert_with(|| {
                signatures.push(text);
                NodeId::new(function_count + signatures.len() - 1)
            })
        };
        let mut edges = Vec::new();
        let mut address_taken = Vec::new();
        let mut address_uses = Vec::new();
        let mut overlooked = Vec::new();
        let mut is_taken = vec![false; function_count];
        for (id, module) in program.modules.entries() {
            // As in nvlink, a weak function that is replaced later leaves its edges behind.
            let counts = |caller: u32| !program.is_beaten(id, caller);
            let nodes = |&(caller, callee): &(u32, u32)| {
                counts(caller).then(|| (program.node(id, caller), program.node(id, callee)))
            };
            edges.extend(module.calls.direct.iter().filter_map(nodes));
            let first_use = address_uses.len();
            address_uses.extend(module.calls.address_uses.iter().filter_map(nodes));
            for &(caller, signature) in &module.calls.indirect {
                if counts(caller) {
                    edges.push((program.node(id, caller), signature_node(signature)));
                }
            }
            // nvlink overlooks that a beaten copy's address is taken, unless some function's code takes it.
            let used_by_code: HashSet<NodeId> = address_uses[first_use..].iter().map(|&(_, used)| used).collect();
            for &(index, signature) in &module.calls.address_taken {
                let function = program.node(id, index);
                if !counts(index) && !used_by_code.contains(&function) && !rescued.contains(&function) {
                    overlooked.push((id, function));
                } else if !std::mem::replace(&mut is_taken[function.index()], true) {
                    address_taken.push((function, signature_node(signature)));
                }
            }
        }
        let candidates = address_taken.iter().filter(|&&(function, _)| !program.nodes[function].is_kernel);
        edges.extend(candidates.map(|&(function, signature)| (signature, function)));
        let edges = Lists::group(function_count + signatures.len(), edges.iter().map(|&(from, to)| (from.index(), to)));
        address_uses.sort_by_key(|&(user, _)| user);
        Graph { edges, function_count, signatures, address_taken, is_taken, overlooked, address_uses }
    }

    pub fn node_count(&self) -> usize {
        self.edges.len()
    }

    pub fn addresses_used_by(&self, user: NodeId) -> impl Iterator<Item = NodeId> {
        let from_user = &self.address_uses[self.address_uses.partition_point(|&(other, _)| other < user)..];
        from_user.iter().take_while(move |&&(other, _)| other == user).map(|&(_, used)| used)
    }

    pub fn is_address_taken(&self, function: NodeId) -> bool {
        self.is_taken[function.index()]
    }

    /// A successor can appear more than once.
    pub fn successors(&self, node: NodeId) -> &[NodeId] {
        self.edges.get(node.index())
    }

    pub fn signature(&self, node: NodeId) -> Option<&'a [u8]> {
        node.index().checked_sub(self.function_count).map(|at| self.signatures[at])
    }

    /// In nvlink's order: a function's direct callees, the last first, and then its signatures.
    fn ordered_successors(&self, node: NodeId) -> Vec<NodeId> {
        let (indirect, mut direct): (Vec<NodeId>, Vec<NodeId>) =
            self.successors(node).iter().partition(|&&next| self.signature(next).is_some());
        if self.signature(node).is_none() {
            direct.reverse();
        }
        [direct, indirect].concat()
    }

    /// The functions that `caller` may call, with every candidate for each indirect call.
    pub fn callees(&self, caller: NodeId) -> Vec<NodeId> {
        let mut callees = Vec::new();
        for next in self.ordered_successors(caller) {
            if self.signature(next).is_some() {
                callees.extend(self.successors(next));
            } else {
                callees.push(next);
            }
        }
        callees
    }

    /// The shortest path from `start` to a node that `is_goal` accepts, of one edge at least.
    pub fn path(&self, start: NodeId, is_goal: impl Fn(NodeId) -> bool) -> Option<Vec<NodeId>> {
        let mut parents = HashMap::default();
        let mut queue = std::collections::VecDeque::from([start]);
        while let Some(node) = queue.pop_front() {
            for &next in self.successors(node) {
                if is_goal(next) {
                    let back = std::iter::successors(Some(node), |at| parents.get(at).copied());
                    let mut path: Vec<NodeId> = std::iter::once(next).chain(back).collect();
                    path.reverse();
                    return Some(path);
                }
                if next != start && !parents.contains_key(&next) {
                    parents.insert(next, node);
                    queue.push_back(next);
                }
            }
        }
        None
    }
}
