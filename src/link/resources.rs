//! What each kernel needs because of the functions that it reaches: registers, stack, barriers and more.

use foldhash::HashMap;

use super::graph::Graph;
use super::ids::{Id, NodeId, SymbolId};
use super::liveness::Liveness;
use super::program::{Code, Program};
use super::reach::Reach;
use crate::cubin::attribute::{self, Merge};
use crate::target::Dialect;

/// The most of something among the functions that a kernel reaches, and a function that has it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Peak {
    pub amount: u64,
    pub function: Option<NodeId>,
}

impl Peak {
    fn higher(self, other: Peak) -> Peak {
        if other.amount > self.amount || self.function.is_none() { other } else { self }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Needs {
    pub registers: Peak,
    /// The deepest chain of frames, and the function with the largest frame on it. `None` with recursion.
    pub stack: Option<Peak>,
    /// The attributes that are merged from the functions: each code with its words.
    pub inherited: Vec<(u8, Vec<u32>)>,
    /// What the driver must resolve for this kernel: system calls, and kernels whose addresses are used.
    pub externs: Vec<SymbolId>,
}

impl Needs {
    /// The merged value of an attribute that holds one number.
    pub fn value(&self, code: u8) -> u32 {
        self.inherited.iter().find(|(found, _)| *found == code).map_or(0, |(_, words)| words[0])
    }
}

/// Whether an entry of a function's list of externs is still of interest to the driver after the link.
pub fn stays_external(program: &Program, symbol: SymbolId) -> bool {
    let symbol = program.symbol(symbol);
    !symbol.is_defined() || symbol.is_kernel()
}

/// The needs of each live kernel.
pub fn propagate(dialect: &Dialect, program: &Program, graph: &Graph, live: &Liveness, reach: &Reach) -> Vec<Needs> {
    let kernels = &live.kernels;
    let peak = |node, amount: fn(Code) -> u32| {
        program.code(node).map_or(Peak::default(), |code| Peak { amount: amount(code).into(), function: Some(node) })
    };
    let registers = reach.fold(|node| peak(node, |code| code.registers), Peak::higher, Peak::higher);
    let stacks = reach.fold(
        |node| {
            let frame = peak(node, |code| code.frame);
            (if reach.is_recursive(node) { u64::MAX } else { frame.amount }, frame)
        },
        |one, other| if other.0 > one.0 || one.1.function.is_none() { other } else { one },
        |own, below| (own.0.saturating_add(below.0), own.1.higher(below.1)),
    );
    let mut needs = vec![Needs::default(); kernels.len()];
    for (needs, (registers, (depth, largest))) in needs.iter_mut().zip(registers.into_iter().zip(stacks)) {
        needs.registers = registers;
        needs.stack = (depth != u64::MAX).then_some(Peak { amount: depth, ..largest });
    }
    // nvlink gives a program's only kernel the attributes of every function, even of those that it does not reach.
    let holder = |node| live.sole_kernel.unwrap_or(node);
    let is_recomputed = |code| attribute::known_row(code).inheritance.is_some_and(|how| how.needs_recompiling);
    let heritable = program.gather(|summary| &summary.heritable, |_, value| Some(value));
    let held = |(node, (code, word))| {
        let merge = dialect.inheritance(attribute::known_row(code))?;
        let follows_calls = merge == Merge::Deepest
            || is_recomputed(code)
            || code == attribute::NUM_BARRIERS && dialect.barriers_in_section_flags;
        Some(Held { code, merge, holder: if follows_calls { node } else { holder(node) }, word })
    };
    let mut values: Vec<_> = heritable.into_iter().filter(|&(node, _)| live.has(node)).filter_map(held).collect();
    // Yet that kernel keeps its own value of these two. The second is merged before unused kernels are removed.
    let keeps_mask =
        dialect.sole_kernel_keeps_mma_mask && program.nodes.iter().filter(|node| node.is_kernel).count() == 1;
    if let Some(only) = live.sole_kernel {
        let keeps_own =
            |code| code == attribute::VRC_CTA_INIT_COUNT || code == attribute::SPARSE_MMA_MASK && keeps_mask;
        values.retain(|&Held { code, .. }| {
            !keeps_own(code) || program.body(only).and_then(|body| body.attribute(code)).is_none()
        });
    }
    if let Some(mask) = dialect.unknown_mma_mask {
        values.extend(
            live.aliases.iter().filter_map(|&(_, alias)| held((alias, (attribute::SPARSE_MMA_MASK, mask.into())))),
        );
    }
    values.sort_by_key(|value| value.code);
    for same_code in values.chunk_by(|one, other| one.code == other.code) {
        let is_direct = is_recomputed(same_code[0].code) && same_code.iter().any(|value| value.word != 0);
        let direct = is_direct.then(|| Reach::by_direct_calls(graph, live));
        for (needs, words) in needs.iter_mut().zip(inherit(program, direct.as_ref().unwrap_or(reach), same_code)) {
            if !words.is_empty() {
                needs.inherited.push((same_code[0].code, words));
            }
        }
    }
    let external = |module, index| Some(program.id(module, index)).filter(|&symbol| stays_external(program, symbol));
    let externs = program.gather(|summary| &summary.externs, external).into_iter();
    let externs: Vec<_> = externs.filter(|&(node, _)| live.has(node)).map(|(node, id)| (holder(node), id)).collect();
    needs.iter_mut().zip(distinct_reached(reach, &externs)).for_each(|(needs, externs)| needs.externs = externs);
    needs
}

/// A word of an attribute that kernels inherit.
struct Held {
    code: u8,
    merge: Merge,
    holder: NodeId,
    word: u32,
}

/// The merged words of one attribute for each kernel; none where it does not apply.
fn inherit(program: &Program, reach: &Reach, values: &[Held]) -> Vec<Vec<u32>> {
    let fold = |join: fn(u32, u32) -> u32, enter: fn(u32, u32) -> u32| {
        let mut own = vec![0; program.nodes.len()];
        values.iter().for_each(|&Held { holder, word, .. }| own[holder.index()] = join(own[holder.index()], word));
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
    let (mut distinct, mut numbers) = (Vec::new(), HashMap::default());
    let mut number = |value: T| {
        *numbers.entry(value).or_insert_with(|| {
            distinct.push(value);
            distinct.len() - 1
        })
    };
    let items: Vec<_> = values.iter().map(|&(node, value)| (node, number(value))).collect();
    reach.collect(&items).iter().map(|set| set.iter().map(|item| distinct[item]).collect()).collect()
}
