//! Groups the uses of a region that follows something whose size differs from kernel to kernel.

use crate::linking::link::item_set::ItemSet;

/// Disjoint sets, such as those of the uses that must agree on the region's start.
pub struct Groups(Vec<usize>);

impl Groups {
    /// Groups of one item each.
    pub fn apart(count: usize) -> Self {
        Groups((0..count).collect())
    }

    /// Groups in which the uses that one kernel reaches are joined. `sets` has those of each kernel.
    pub fn new(sets: &[ItemSet], use_count: usize) -> Self {
        let mut groups = Groups::apart(use_count);
        let mut seen = foldhash::HashSet::default();
        for set in sets {
            if !seen.insert(set) {
                continue;
            }
            let mut items = set.iter();
            if let Some(first) = items.next() {
                for item in items {
                    groups.join(first, item);
                }
            }
        }
        groups
    }

    /// The lowest item of an item's group, which stands for the group.
    pub fn first(&mut self, mut item: usize) -> usize {
        while self.0[item] != item {
            self.0[item] = self.0[self.0[item]];
            item = self.0[item];
        }
        item
    }

    pub fn join(&mut self, one: usize, other: usize) {
        let one = self.first(one);
        let other = self.first(other);
        self.0[one.max(other)] = one.min(other);
    }

    /// Where the region starts for each use: at the highest of the `earliest` starts of its group's kernels. `None` if
    /// the group has no kernel.
    pub fn starts(&mut self, sets: &[ItemSet], earliest: impl Iterator<Item = u64>) -> Vec<Option<u64>> {
        let mut starts = vec![None; self.0.len()];
        for (start, item) in earliest.zip(sets).filter_map(|(start, set)| Some((start, set.iter().next()?))) {
            let group = self.first(item);
            starts[group] = starts[group].max(Some(start));
        }
        (0..starts.len()).map(|item| starts[self.first(item)]).collect()
    }
}
