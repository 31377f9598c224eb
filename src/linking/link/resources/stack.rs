//! The depth of each kernel's stack.

use super::needs::Peak;
use crate::linking::link::ids::NodeId;
use crate::linking::link::reach::Reach;

const UNBOUNDED: u64 = u64::MAX;

/// A chain of calls.
#[derive(Clone, Copy, Default)]
struct Chain {
    depth: u64,
    largest_frame: Peak,
}

impl Chain {
    /// The deeper of two chains. `self` wins a tie, unless it has no function.
    fn deeper(self, other: Chain) -> Chain {
        let is_empty = self.largest_frame.function.is_none();
        if other.depth > self.depth || is_empty { other } else { self }
    }

    /// This chain with that of its callees at its end.
    fn followed_by(self, callees: Chain) -> Chain {
        Chain {
            depth: self.depth.saturating_add(callees.depth),
            largest_frame: self.largest_frame.higher(callees.largest_frame),
        }
    }
}

/// For each kernel, the depth of its deepest chain of calls and the function with the largest frame on it; `None` if it
/// reaches a recursion. `frame` gives each function's own.
pub fn of_kernels(reach: &Reach, frame: impl Fn(NodeId) -> Peak) -> impl Iterator<Item = Option<Peak>> {
    let alone = |node| {
        let frame = frame(node);
        Chain { depth: if reach.is_recursive(node) { UNBOUNDED } else { frame.amount }, largest_frame: frame }
    };
    let deepest = reach.fold(alone, Chain::deeper, Chain::followed_by);
    deepest
        .into_iter()
        .map(|Chain { depth, largest_frame }| (depth != UNBOUNDED).then_some(Peak { amount: depth, ..largest_frame }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linking::link::ids::Id;

    /// The stack of function 0, given each function's callees and frame.
    fn stack(calls: &[&[usize]], frames: &[u64]) -> Option<Peak> {
        let frame = |node: NodeId| Peak { amount: frames[node.index()], function: Some(node) };
        of_kernels(&Reach::of_first(calls), frame).next().unwrap()
    }

    #[test]
    fn the_deepest_chain_counts_and_not_the_largest_frame() {
        let stack = stack(&[&[1, 2], &[], &[3], &[]], &[8, 64, 32, 48]).unwrap();
        assert_eq!(stack.amount, 8 + 32 + 48);
        assert_eq!(stack.function, Some(NodeId::new(3)));
    }

    #[test]
    fn only_a_recursion_within_reach_leaves_no_bound() {
        assert!(stack(&[&[1], &[2], &[1]], &[8, 0, 0]).is_none());
        assert_eq!(stack(&[&[1], &[], &[2]], &[8, 16, 32]).unwrap().amount, 24);
    }
}
