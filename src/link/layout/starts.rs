//! Places a region that follows something whose size differs from kernel to kernel.
//!
//! A function's code holds the region's offset, so all the kernels that reach the function must agree on it.

use crate::link::reach::ItemSet;

/// `sets` has the uses that each kernel reaches, `earliest` where each kernel could start the region, and
/// `joined` the pairs of uses that must agree anyway. Gives the start for each kernel that reaches a use,
/// and for each use that is tied to a kernel.
pub fn agree_on_starts(
    sets: &[ItemSet],
    use_count: usize,
    earliest: impl Iterator<Item = u64>,
    joined: impl IntoIterator<Item = (usize, usize)>,
) -> (Vec<Option<u64>>, Vec<Option<u64>>) {
    let mut classes = Classes((0..use_count).collect());
    joined.into_iter().for_each(|(one, other)| classes.join(one, other));
    let firsts: Vec<Option<usize>> = sets.iter().map(|set| set.iter().next()).collect();
    let mut seen = foldhash::HashSet::default();
    for (set, first) in sets.iter().zip(&firsts).filter_map(|(set, first)| Some((set, (*first)?))) {
        if seen.insert(set) {
            set.iter().for_each(|item| classes.join(first, item));
        }
    }
    let mut starts = vec![None; use_count];
    for (start, first) in earliest.zip(&firsts).filter_map(|(start, first)| Some((start, (*first)?))) {
        let class = classes.find(first);
        starts[class] = starts[class].max(Some(start));
    }
    let for_uses: Vec<Option<u64>> = (0..use_count).map(|item| starts[classes.find(item)]).collect();
    (firsts.into_iter().map(|first| for_uses[first?]).collect(), for_uses)
}

/// Disjoint sets of `0..n`.
struct Classes(Vec<usize>);

impl Classes {
    fn find(&mut self, mut item: usize) -> usize {
        while self.0[item] != item {
            self.0[item] = self.0[self.0[item]];
            item = self.0[item];
        }
        item
    }

    fn join(&mut self, one: usize, other: usize) {
        let (one, other) = (self.find(one), self.find(other));
        self.0[one.max(other)] = one.min(other);
    }
}
