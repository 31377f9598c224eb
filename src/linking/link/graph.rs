//! The call graph. An indirect call is an edge to a signature's node, which has an edge to each candidate.

use foldhash::{HashMap, HashSet};

use super::ids::{Id, Lists, ModuleId, NodeId};
use super::program::Program;
use crate::formats::cubin::{Mention, Signed};

pub struct Graph<'a> {
    /// The successors of each node.
    edges: Lists<NodeId>,
    pub function_count: usize,
    /// The signature of each node after the functions.
    pub signatures: Vec<&'a [u8]>,
    /// Each function whose address is taken, once.
    pub address_taken: Vec<TakenAddress>,
    is_taken: Vec<bool>,
    /// The functions whose addresses a module takes without that being noted.
    pub overlooked: Vec<Overlooked>,
    /// Sorted by the user.
    pub address_uses: Vec<AddressUse>,
}

/// A function whose address is taken, and the node of its signature.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct TakenAddress {
    pub function: NodeId,
    pub signature: NodeId,
}

/// The code of `user` takes the address of `used`.
#[derive(Clone, Copy)]
pub struct AddressUse {
    pub user: NodeId,
    pub used: NodeId,
}

/// `module` takes the address of `function`, and nvlink does not notice.
pub struct Overlooked {
    pub module: ModuleId,
    pub function: NodeId,
}

struct Edge {
    from: NodeId,
    to: NodeId,
}

/// Gathers a [`Graph`], a module at a time.
#[derive(Default)]
struct Builder<'a> {
    function_count: usize,
    edges: Vec<Edge>,
    signatures: Vec<&'a [u8]>,
    signature_nodes: HashMap<&'a [u8], NodeId>,
    address_taken: Vec<TakenAddress>,
    is_taken: Vec<bool>,
    overlooked: Vec<Overlooked>,
    address_uses: Vec<AddressUse>,
}

impl<'a> Builder<'a> {
    /// The node of a signature, which is made if there is none yet.
    fn signature_node(&mut self, signature: &'a [u8]) -> NodeId {
        *self.signature_nodes.entry(signature).or_insert_with(|| {
            self.signatures.push(signature);
            NodeId::new(self.function_count + self.signatures.len() - 1)
        })
    }

    /// Adds a module's calls, except those of beaten copies. As in nvlink, a weak function that is replaced later
    /// leaves its edges behind.
    fn add_calls(&mut self, program: &Program<'a>, id: ModuleId) {
        let calls = &program.modules[id].calls;
        for &Mention { user: caller, used: callee } in &calls.direct {
            if !program.is_beaten(id, caller) {
                self.edges.push(Edge { from: program.node(id, caller), to: program.node(id, callee) });
            }
        }
        for &Signed { function: caller, signature } in &calls.indirect {
            if !program.is_beaten(id, caller) {
                let to = self.signature_node(signature);
                self.edges.push(Edge { from: program.node(id, caller), to });
            }
        }
    }

    /// Notes the functions whose addresses a module takes, and which of its functions take them. An address that nvlink
    /// misses is noted as overlooked instead, unless its function is `rescued`.
    fn add_addresses(&mut self, program: &Program<'a>, id: ModuleId, rescued: &HashSet<NodeId>) {
        let calls = &program.modules[id].calls;
        let first_use = self.address_uses.len();
        for &Mention { user, used } in &calls.address_uses {
            if !program.is_beaten(id, user) {
                self.address_uses.push(AddressUse { user: program.node(id, user), used: program.node(id, used) });
            }
        }
        let used_by_code: HashSet<NodeId> = self.address_uses[first_use..].iter().map(|each| each.used).collect();
        for &Signed { function: index, signature } in &calls.address_taken {
            let function = program.node(id, index);
            // nvlink overlooks that a beaten copy's address is taken, unless some function's code takes it.
            let is_overlooked = program.is_beaten(id, index) && !used_by_code.contains(&function);
            if is_overlooked && !rescued.contains(&function) {
                self.overlooked.push(Overlooked { module: id, function });
            } else if !self.is_taken[function.index()] {
                self.is_taken[function.index()] = true;
                let signature = self.signature_node(signature);
                self.address_taken.push(TakenAddress { function, signature });
            }
        }
    }

    /// Leads each signature to the functions that a call through a pointer may reach, and gives the graph.
    fn finish(self, program: &Program) -> Graph<'a> {
        let Builder {
            function_count,
            mut edges,
            signatures,
            address_taken,
            is_taken,
            overlooked,
            mut address_uses,
            ..
        } = self;
        for &TakenAddress { function, signature } in &address_taken {
            if !program.nodes[function].is_kernel {
                edges.push(Edge { from: signature, to: function });
            }
        }
        let edges =
            Lists::group(function_count + signatures.len(), edges.iter().map(|edge| (edge.from.index(), edge.to)));
        address_uses.sort_by_key(|each| each.user);
        Graph { edges, function_count, signatures, address_taken, is_taken, overlooked, address_uses }
    }
}

impl<'a> Graph<'a> {
    /// Builds the graph. The addresses of the `rescued` functions count as taken even where nvlink overlooks that.
    pub fn new(program: &Program<'a>, rescued: &HashSet<NodeId>) -> Self {
        let function_count = program.nodes.len();
        let mut builder = Builder { function_count, is_taken: vec![false; function_count], ..Builder::default() };
        for id in program.modules.ids() {
            builder.add_calls(program, id);
            builder.add_addresses(program, id, rescued);
        }
        builder.finish(program)
    }

    pub fn node_count(&self) -> usize {
        self.edges.len()
    }

    /// The functions whose addresses the code of `user` takes.
    pub fn addresses_used_by(&self, user: NodeId) -> impl Iterator<Item = NodeId> {
        let first = self.address_uses.partition_point(|each| each.user < user);
        self.address_uses[first..].iter().take_while(move |each| each.user == user).map(|each| each.used)
    }

    pub fn functions_with_address_taken(&self) -> impl Iterator<Item = NodeId> {
        self.address_taken.iter().map(|taken| taken.function)
    }

    pub fn is_address_taken(&self, function: NodeId) -> bool {
        self.is_taken[function.index()]
    }

    /// The nodes that `node` has edges to. One can appear more than once.
    pub fn successors(&self, node: NodeId) -> &[NodeId] {
        self.edges.get(node.index())
    }

    /// The signature that a node stands for; `None` for a function.
    pub fn signature(&self, node: NodeId) -> Option<&'a [u8]> {
        node.index().checked_sub(self.function_count).map(|at| self.signatures[at])
    }

    /// The successors in nvlink's order: a function's direct callees, the last first, and then its signatures.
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
