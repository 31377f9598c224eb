//! Groups the uses of a region that follows something whose size differs from kernel to kernel. The uses of one group
//! must agree on the region's start.

use crate::foundations::groups::Groups;
use crate::linking::link::item_set::ItemSet;

/// Groups in which the uses that one kernel reaches are joined. `sets` has those of each kernel.
pub fn groups_by_kernel(sets: &[ItemSet], use_count: usize) -> Groups {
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

/// Where the region starts for each use: at the highest of the `earliest` starts of its group's kernels. `None` if the
/// group has no kernel.
pub fn of_uses(groups: &mut Groups, sets: &[ItemSet], earliest: impl Iterator<Item = u64>) -> Vec<Option<u64>> {
    let mut starts = vec![None; groups.item_count()];
    for (start, item) in earliest.zip(sets).filter_map(|(start, set)| Some((start, set.iter().next()?))) {
        let group = groups.first(item);
        starts[group] = starts[group].max(Some(start));
    }
    (0..starts.len()).map(|item| starts[groups.first(item)]).collect()
}
