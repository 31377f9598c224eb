//! Merges each heritable attribute over the functions that a kernel reaches.

use foldhash::HashMap;

use super::heritable::{Held, first_positions, is_recomputed};
use super::needs::{Inherited, Needs};
use crate::formats::cubin::attribute::Merge;
use crate::linking::link::graph::Graph;
use crate::linking::link::ids::{Id, NodeId};
use crate::linking::link::liveness::Liveness;
use crate::linking::link::program::Program;
use crate::linking::link::reach::Reach;

/// Adds to each kernel's needs the attributes that it inherits, merged from the `values` that it reaches.
pub fn add_attributes(
    program: &Program,
    graph: &Graph,
    live: &Liveness,
    reach: &Reach,
    mut values: Vec<Held>,
    needs: &mut [Needs],
) {
    values.sort_by_key(|value| value.code);
    for same_code in values.chunk_by(|one, other| one.code == other.code) {
        let code = same_code[0].code;
        // What nvlink gets by compiling again passes only along direct calls.
        let is_direct = is_recomputed(code) && same_code.iter().any(|value| value.word != 0);
        let reach = if is_direct { &Reach::by_direct_calls(graph, live) } else { reach };
        let firsts = first_positions(program, reach, same_code.iter().map(|value| (value.holder, value.position)));
        for (kernel, words) in merged_words(program, reach, same_code).into_iter().enumerate() {
            if !words.is_empty() {
                needs[kernel].inherited.push(Inherited { code, words, position: firsts[kernel] });
            }
        }
    }
}

/// For each kernel, the `values` of one attribute that it reaches, merged by that attribute's rule. A kernel gets no
/// words if it reaches none, or they merge to the number 0.
fn merged_words(program: &Program, reach: &Reach, values: &[Held]) -> Vec<Vec<u32>> {
    let fold = |join: fn(u32, u32) -> u32, enter: fn(u32, u32) -> u32| {
        let mut own = vec![0; program.nodes.len()];
        for &Held { holder, word, .. } in values {
            own[holder.index()] = join(own[holder.index()], word);
        }
        reach.fold(|node| own.get(node.index()).copied().unwrap_or(0), join, enter)
    };
    let totals = match values[0].merge {
        Merge::Max => fold(u32::max, u32::max),
        Merge::Or => fold(|one, other| one | other, |one, other| one | other),
        Merge::Deepest => fold(u32::max, u32::saturating_add),
        Merge::Sum => {
            let items: Vec<_> = values.iter().enumerate().map(|(item, value)| (value.holder, item)).collect();
            reach
                .collect(&items)
                .iter()
                .map(|set| set.iter().map(|item| values[item].word).fold(0, u32::saturating_add))
                .collect()
        }
        Merge::Union | Merge::Move => {
            return distinct_reached(reach, &values.iter().map(|value| (value.holder, value.word)).collect::<Vec<_>>());
        }
    };
    totals.into_iter().map(|total| if total == 0 { Vec::new() } else { vec![total] }).collect()
}

/// For each kernel, the distinct values of the nodes that it reaches.
fn distinct_reached<T: Copy + Eq + std::hash::Hash>(reach: &Reach, values: &[(NodeId, T)]) -> Vec<Vec<T>> {
    let mut distinct = Vec::new();
    let mut numbers = HashMap::default();
    let mut number = |value: T| {
        *numbers.entry(value).or_insert_with(|| {
            distinct.push(value);
            distinct.len() - 1
        })
    };
    let items: Vec<_> = values.iter().map(|&(node, value)| (node, number(value))).collect();
    reach.collect(&items).iter().map(|set| set.iter().map(|item| distinct[item]).collect()).collect()
}
