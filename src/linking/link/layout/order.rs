//! nvlink's sort. It is not stable, and the order that it gives to equal items decides their offsets.

use std::cmp::Reverse;

use super::Extent;
use crate::linking::link::ids::SymbolId;
use crate::linking::link::program::Program;

/// A shared variable.
#[derive(Clone, Copy)]
pub struct Variable {
    pub symbol: SymbolId,
    pub extent: Extent,
}

impl Variable {
    /// The size and alignment of a shared variable. A defined one has its alignment as its symbol's value.
    pub fn of(program: &Program, id: SymbolId) -> Self {
        let symbol = program.symbol(id);
        let align = if symbol.is_defined() { symbol.value.max(1) } else { 1 };
        Variable { symbol: id, extent: Extent { size: symbol.size, align } }
    }
}

/// Sorts variables as they lie in one section: the most aligned first, and among those the smallest.
pub fn by_alignment(variables: Vec<Variable>) -> Vec<Variable> {
    let key = |variable: &Variable| (Reverse(variable.extent.align), variable.extent.size);
    merge_sort(variables, |one, other| key(one) <= key(other))
}

/// Sorts `items` exactly as nvlink does, equal ones included. It deals them into two lists, reversing both, sorts each
/// and merges them. `precedes` is asked whether the first list's head goes first. The recursion is only logarithmic.
pub fn merge_sort<T: Copy>(items: Vec<T>, precedes: impl Fn(&T, &T) -> bool + Copy) -> Vec<T> {
    if items.len() < 2 {
        return items;
    }
    let half =
        |skip| merge_sort(items.iter().copied().skip(skip).step_by(2).rev().collect(), precedes).into_iter().peekable();
    let mut even = half(0);
    let mut odd = half(1);
    let next = || match (even.peek(), odd.peek()) {
        (Some(one), Some(other)) if !precedes(one, other) => odd.next(),
        _ => even.next().or_else(|| odd.next()),
    };
    std::iter::from_fn(next).collect()
}
