//! Disjoint sets of numbered items.

/// Each item has the number of another in its group, and the lowest has its own.
pub struct Groups(Vec<usize>);

impl Groups {
    /// Groups of one item each.
    pub fn apart(count: usize) -> Self {
        Groups((0..count).collect())
    }

    pub fn item_count(&self) -> usize {
        self.0.len()
    }

    /// The lowest item of an item's group, which stands for the group. This shortens the way to it for the next time.
    pub fn first(&mut self, mut item: usize) -> usize {
        while self.0[item] != item {
            self.0[item] = self.0[self.0[item]];
            item = self.0[item];
        }
        item
    }

    /// Makes one group of the groups of these two items.
    pub fn join(&mut self, one: usize, other: usize) {
        let one = self.first(one);
        let other = self.first(other);
        self.0[one.max(other)] = one.min(other);
    }

    /// For each item, the lowest one of its group.
    pub fn into_firsts(mut self) -> Vec<usize> {
        (0..self.item_count()).map(|item| self.first(item)).collect()
    }
}
