//! Sparse sets of small numbers, such as the variables that each kernel reaches.

use std::rc::Rc;

use super::ids::Lists;

/// A set of small numbers, as the non-zero 64-bit words of a bit set with their indices.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct ItemSet(Option<Rc<[(u32, u64)]>>);

impl ItemSet {
    fn words(&self) -> &[(u32, u64)] {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn len(&self) -> usize {
        self.words().iter().map(|(_, word)| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The items, the lowest first.
    pub fn iter(&self) -> impl Iterator<Item = usize> + Clone {
        self.words().iter().flat_map(|&(index, word)| {
            // Each step clears the lowest set bit, whose position is the next item.
            let without_lowest_bit = |word: &u64| Some(word & (word - 1)).filter(|&rest| rest != 0);
            let rest = std::iter::successors(Some(word), without_lowest_bit);
            rest.map(move |bits| 64 * index as usize + bits.trailing_zeros() as usize)
        })
    }
}

#[cfg(test)]
impl ItemSet {
    pub fn of(items: &[usize]) -> Self {
        Union::up_to(items.iter().copied().max().unwrap_or(0)).of(items, [].iter())
    }
}

/// For each of `count` items, the indices of the sets that hold it.
pub fn holders(sets: &[ItemSet], count: usize) -> Lists<u32> {
    Lists::group(count, sets.iter().zip(0..).flat_map(|(set, index)| set.iter().map(move |item| (item, index))))
}

/// Joins sets, in buffers that it reuses.
pub struct Union {
    /// A plain bit set, all zeros between calls.
    dense: Vec<u64>,
    /// The indices of its words that are not zero.
    used: Vec<u32>,
}

impl Union {
    pub fn up_to(highest_item: usize) -> Self {
        Union { dense: vec![0; highest_item / 64 + 1], used: Vec::new() }
    }

    /// The set of `items` and of all that `sets` hold, none of which may be empty. A lone set is shared, not copied.
    pub fn of<'s>(&mut self, items: &[usize], sets: impl Iterator<Item = &'s ItemSet> + Clone) -> ItemSet {
        let first = sets.clone().next();
        if items.is_empty() && sets.clone().nth(1).is_none() {
            return first.cloned().unwrap_or_default();
        }
        let own = items.iter().map(|item| ((item / 64) as u32, 1 << (item % 64)));
        for (index, bits) in sets.flat_map(ItemSet::words).copied().chain(own) {
            if self.dense[index as usize] == 0 {
                self.used.push(index);
            }
            self.dense[index as usize] |= bits;
        }
        self.used.sort_unstable();
        ItemSet(Some(
            self.used.drain(..).map(|index| (index, std::mem::take(&mut self.dense[index as usize]))).collect(),
        ))
    }
}
