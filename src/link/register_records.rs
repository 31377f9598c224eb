//! The functions that nvlink names when it passes register counts up to a kernel: those that set a new record
//! when the kernel's callees are visited depth first, callees before callers.

use foldhash::HashMap;

use super::Linked;
use super::ids::NodeId;

/// Functions with ever more registers, so at most 255.
type Records = Vec<(NodeId, u32)>;

/// What a walk finds below a node does not depend on its callers, unless they are in a cycle with it. So each
/// result is kept, and all kernels together cost one walk.
pub struct RegisterRecords<'l, 'a> {
    linked: &'l Linked<'a>,
    known: HashMap<NodeId, Records>,
}

/// The walk through one cycle, or one node that is in none.
struct Walk {
    start: NodeId,
    records: Records,
    path: Vec<NodeId>,
    unvisited: HashMap<NodeId, std::vec::IntoIter<NodeId>>,
}

impl Walk {
    fn offer(&mut self, record: (NodeId, u32)) {
        if record.1 > self.records.last().map_or(0, |&(_, most)| most) {
            self.records.push(record);
        }
    }
}

impl<'l, 'a> RegisterRecords<'l, 'a> {
    pub fn new(linked: &'l Linked<'a>) -> Self {
        RegisterRecords { linked, known: HashMap::default() }
    }

    pub fn above(&mut self, kernel: NodeId, limit: u32) -> Records {
        self.explore(kernel);
        self.known[&kernel].iter().copied().filter(|&(node, count)| node != kernel && count > limit).collect()
    }

    fn explore(&mut self, kernel: NodeId) {
        let Linked { program, graph, reach, .. } = self.linked;
        let begin = |start| Walk { start, records: Vec::new(), path: vec![start], unvisited: HashMap::default() };
        let mut walks = vec![begin(kernel)];
        while let Some(walk) = walks.last_mut() {
            let Some(&node) = walk.path.last() else {
                let (start, records) = (walk.start, std::mem::take(&mut walk.records));
                walks.pop();
                walks.last_mut().into_iter().for_each(|caller| records.iter().for_each(|&record| caller.offer(record)));
                self.known.insert(start, records);
                continue;
            };
            match walk.unvisited.entry(node).or_insert_with(|| graph.ordered_successors(node).into_iter()).next() {
                None => {
                    walk.path.pop();
                    let code = graph.signature(node).is_none().then(|| program.code(node)).flatten();
                    walk.offer((node, code.map_or(0, |code| code.registers)));
                }
                // A second call through a signature goes on with the candidates that are left.
                Some(next) if reach.are_in_one_cycle(node, next) => {
                    if graph.signature(next).is_some() || !walk.unvisited.contains_key(&next) {
                        walk.path.push(next);
                    }
                }
                Some(next) if !reach.is_reached(next) => {}
                Some(next) => match self.known.get(&next) {
                    Some(records) => records.iter().for_each(|&record| walk.offer(record)),
                    None => walks.push(begin(next)),
                },
            }
        }
    }
}
