//! Finds the shared variables that may lie on top of each other, since no kernel reaches two of them.
//!
//! A variable has one offset in every kernel, because the code that uses it is shared. That is graph colouring: two
//! variables clash if some kernel reaches both. Like nvlink we colour greedily, in the order that is given.
//!
//! ```text
//! k1 reaches a (64 bytes) and b (16)      k2 reaches b and c (32)      k3 reaches c and a
//! with only k1 and k2: groups {a, c} and {b}, 80 bytes in all; with k3 too: {a}, {b} and {c}, 112 bytes
//! ```

use foldhash::HashMap;

use super::Extent;
use crate::linking::link::ids::Lists;
use crate::linking::link::item_set::{ItemSet, holders};

/// Kernels that reach the same variables form a class. Working with classes keeps thousands of kernels
/// that call into one library from costing work for each kernel and variable.
pub struct Users {
    /// The class of each kernel.
    pub class_of: Vec<u32>,
    /// For each class, its kernel if it has just one.
    sole_kernels: Vec<Option<usize>>,
    /// For each variable, the classes that reach it.
    classes: Lists<u32>,
}

/// Variables that share one offset.
pub struct Group {
    pub extent: Extent,
    pub members: Vec<usize>,
    /// A bit for each class that reaches a member.
    classes: Vec<u64>,
}

impl Group {
    fn add_class(&mut self, class: u32) {
        self.classes[class as usize / 64] |= 1 << (class % 64);
    }

    fn is_reached_by(&self, class: u32) -> bool {
        self.classes[class as usize / 64] >> (class % 64) & 1 != 0
    }
}

impl Users {
    /// Finds the classes. `sets` has the variables that each kernel reaches.
    pub fn new(sets: &[ItemSet], variable_count: usize) -> Self {
        let mut numbers = HashMap::default();
        let mut distinct = Vec::new();
        let mut sole_kernels = Vec::new();
        let mut class_of = Vec::with_capacity(sets.len());
        for (kernel, set) in sets.iter().enumerate() {
            let class = *numbers.entry(set).or_insert(distinct.len());
            let is_new_class = class == distinct.len();
            if is_new_class {
                distinct.push(set.clone());
                sole_kernels.push(Some(kernel));
            } else {
                sole_kernels[class] = None;
            }
            class_of.push(class as u32);
        }
        Users { class_of, sole_kernels, classes: holders(&distinct, variable_count) }
    }

    pub fn class_count(&self) -> usize {
        self.sole_kernels.len()
    }

    /// The classes of the kernels that reach a variable.
    pub fn classes_of(&self, variable: usize) -> &[u32] {
        self.classes.get(variable)
    }

    /// The kernel that reaches a variable, if exactly one does.
    pub fn sole_kernel(&self, variable: usize) -> Option<usize> {
        if let &[class] = self.classes_of(variable) { self.sole_kernels[class as usize] } else { None }
    }

    /// Divides the variables `items` into groups that can share one offset. Each joins the first group that none of its
    /// kernels reaches or, without `overlay`, gets its own.
    pub fn group(&self, extent: impl Fn(usize) -> Extent, items: &[usize], overlay: bool) -> Vec<Group> {
        let mut groups: Vec<Group> = Vec::new();
        // For each class, how many of the first groups it is known to reach.
        let mut filled = vec![0; self.class_count()];
        for &item in items {
            let classes = self.classes_of(item);
            // Every group before `first` is known to clash, so the search skips those.
            let first = classes.iter().map(|&class| filled[class as usize]).max().unwrap_or(0);
            let mut candidates = if overlay { first..groups.len() } else { 0..0 };
            let free = candidates.find(|&at| !classes.iter().any(|&class| groups[at].is_reached_by(class)));
            let at = free.unwrap_or_else(|| {
                let classes = vec![0; self.class_count().div_ceil(64)];
                groups.push(Group { extent: Extent::default(), members: Vec::new(), classes });
                groups.len() - 1
            });
            groups[at].extent.cover(0, extent(item));
            groups[at].members.push(item);
            for &class in classes {
                groups[at].add_class(class);
                let filled = &mut filled[class as usize];
                *filled += groups[*filled..].iter().take_while(|group| group.is_reached_by(class)).count();
            }
        }
        groups
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_those_of_a_plain_first_fit() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let count = random.usize(1..30);
            let kernels: Vec<Vec<usize>> = (0..random.usize(1..90))
                .map(|_| (0..random.usize(..4)).map(|_| random.usize(..count)).collect())
                .collect();
            let mut items = Vec::from_iter(0..count);
            random.shuffle(&mut items);
            let clash = |one, other| kernels.iter().any(|reached| reached.contains(&one) && reached.contains(&other));
            // The expected groups: each item joins the first in which it clashes with no member.
            let mut wanted: Vec<Vec<usize>> = Vec::new();
            for &item in &items {
                match wanted.iter_mut().find(|group| group.iter().all(|&member| !clash(member, item))) {
                    Some(group) => group.push(item),
                    None => wanted.push(vec![item]),
                }
            }
            let users = Users::new(&Vec::from_iter(kernels.iter().map(|reached| ItemSet::of(reached))), count);
            let groups = users.group(|item| Extent { size: item as u64, align: 1 }, &items, true);
            assert!(groups.iter().map(|group| &group.members).eq(&wanted));
            // An item's size is its number, so a group is as large as its highest member.
            assert!(groups.iter().all(|group| group.members.iter().max() == Some(&(group.extent.size as usize))));
        }
    }
}
