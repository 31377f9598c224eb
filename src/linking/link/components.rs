//! Finds a graph's strongly connected components: the groups of nodes in which each leads to every other.

use super::ids::{Id, NodeId};
use crate::formats::cubin::NONE;

pub trait Successors {
    fn node_count(&self) -> usize;
    fn successors(&self, node: NodeId) -> &[NodeId];
}

/// A node whose successors are being visited.
struct Frame {
    node: NodeId,
    /// How many of them are done.
    done: usize,
    /// The visit of the earliest open node that it reaches.
    earliest: u32,
}

/// Gives each node's component, or [`NONE`] if no root reaches it, and the number of components. This is Tarjan's
/// algorithm with an explicit stack, so a component's number is above those of the others that it reaches.
pub fn components(graph: &impl Successors, roots: &[NodeId]) -> (Vec<u32>, usize) {
    let mut component_of = vec![NONE; graph.node_count()];
    let mut visit_order = vec![NONE; graph.node_count()];
    let mut visits = 0;
    let mut count = 0;
    // The visited nodes that have no component yet.
    let mut open: Vec<NodeId> = Vec::new();
    let mut frames: Vec<Frame> = Vec::new();
    for &root in roots {
        let mut entering = (visit_order[root.index()] == NONE).then_some(root);
        loop {
            if let Some(node) = entering.take() {
                visit_order[node.index()] = visits;
                frames.push(Frame { node, done: 0, earliest: visits });
                open.push(node);
                visits += 1;
            }
            let Some(Frame { node, done, earliest }) = frames.last_mut() else { break };
            if let Some(&next) = graph.successors(*node).get(*done) {
                *done += 1;
                if visit_order[next.index()] == NONE {
                    entering = Some(next);
                } else if component_of[next.index()] == NONE {
                    *earliest = visit_order[next.index()].min(*earliest);
                }
                continue;
            }
            // All successors are done. A node that reaches no earlier open one closes its component.
            let node = *node;
            let earliest = *earliest;
            frames.pop();
            if earliest == visit_order[node.index()] {
                let start = open.iter().rposition(|&member| member == node).unwrap_or(0);
                for member in open.drain(start..) {
                    component_of[member.index()] = count;
                }
                count += 1;
            } else if let Some(parent) = frames.last_mut() {
                parent.earliest = parent.earliest.min(earliest);
            }
        }
    }
    (component_of, count as usize)
}
