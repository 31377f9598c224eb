//! Lists for each kernel the symbols that the driver must resolve before it runs.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::heritable::{Listed, first_positions};
use super::needs::Needs;
use crate::linking::link::ids::{NodeId, SymbolId};
use crate::linking::link::liveness::Liveness;
use crate::linking::link::program::Program;
use crate::linking::link::reach::Reach;

/// Whether an entry of a function's list of externs is still of interest to the driver after the link.
pub fn stays_external(program: &Program, symbol: SymbolId) -> bool {
    let symbol = program.symbol(symbol);
    !symbol.is_defined() || symbol.is_kernel()
}

/// Fills in each kernel's list of externs from the `listed` ones that it reaches and that stay external. Its own
/// entries come first, and then its callees'. If any function adds to a sole kernel's own entries, that kernel's list
/// is made anew from those of all functions, in the order of the inputs. Unless no entry at all stays external, each
/// list also gets a position: that of the first entry that its kernel reaches, external or not.
pub fn add(program: &Program, live: &Liveness, reach: &Reach, listed: &[Listed], needs: &mut [Needs]) {
    let external = || listed.iter().filter(|entry| stays_external(program, entry.symbol));
    // A sole kernel collects the entries of all functions, if they add anything to its own.
    let collector = live.sole_kernel.filter(|&only| {
        let own = HashSet::from_iter(listed.iter().filter(|entry| entry.function == only).map(|entry| entry.symbol));
        external().any(|entry| !own.contains(&entry.symbol))
    });
    // Without a collector, each kernel first gets its own entries.
    let mut seen = HashSet::default();
    if collector.is_none() {
        for entry in external() {
            if let Some(kernel) = live.kernel_index(entry.function)
                && seen.insert((kernel, entry.symbol))
            {
                needs[kernel].externs.symbols.push(entry.symbol);
            }
        }
    }
    // The entries are grouped by the function that lists them. A collector counts as listing them all.
    let mut held: HashMap<NodeId, Vec<_>> = HashMap::default();
    for entry in external() {
        held.entry(collector.unwrap_or(entry.function))
            .or_default()
            .push(Mention { symbol: entry.symbol, position: entry.position });
    }
    if held.is_empty() {
        return;
    }
    // Each kernel then gains those of all the functions that it reaches, in the order of the inputs.
    let reached = reach.fold(|node| held.get(&node).map(|own| earliest(own.clone())), join_earliest, join_earliest);
    // A list has its place even if the link resolves all of it.
    let firsts = first_positions(program, reach, listed.iter().map(|entry| (entry.function, entry.position)));
    for (kernel, (reached, Needs { externs, .. })) in reached.iter().zip(needs).enumerate() {
        let mut reached = reached.as_deref().unwrap_or_default().to_vec();
        reached.sort_unstable_by_key(|mention| mention.position);
        externs.position = firsts[kernel];
        externs.is_made_anew = collector.is_some();
        let gained = reached.iter().map(|mention| mention.symbol).filter(|&symbol| !seen.contains(&(kernel, symbol)));
        externs.symbols.extend(gained);
    }
}

/// A symbol, and a position at which it is listed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Mention {
    symbol: SymbolId,
    position: u32,
}

/// Symbols in their own order, each with the first position at which it is listed.
type Earliest = Rc<[Mention]>;

/// Keeps the first mention of each symbol.
fn earliest(mut listed: Vec<Mention>) -> Earliest {
    listed.sort();
    listed.dedup_by_key(|mention| mention.symbol);
    listed.into()
}

/// Joins two lists, and keeps the first mention of each symbol.
fn join_earliest(one: Option<Earliest>, other: Option<Earliest>) -> Option<Earliest> {
    match (one, other) {
        (Some(one), Some(other)) if !Rc::ptr_eq(&one, &other) => Some(earliest([one, other].concat())),
        (one, other) => one.or(other),
    }
}
