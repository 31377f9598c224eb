//! What each kernel needs because of the functions that it reaches: registers, stack, barriers and more.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::graph::Graph;
use super::ids::{Id, ModuleId, NodeId, SymbolId};
use super::liveness::Liveness;
use super::program::{Code, Program};
use super::reach::Reach;
use crate::formats::cubin::attribute::{self, Merge};
use crate::linking::dialect::Dialect;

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
    pub inherited: Vec<Inherited>,
    pub externs: Externs,
}

/// An attribute that is merged from the functions. nvlink adds it to the kernel when it reads the first function's, so
/// the records that a kernel gains stand in the order of `position`.
#[derive(Debug, Clone)]
pub struct Inherited {
    pub code: u8,
    pub words: Vec<u32>,
    pub position: u32,
}

/// What the driver must resolve for a kernel: system calls, and kernels whose addresses are used.
#[derive(Debug, Clone, Default)]
pub struct Externs {
    pub symbols: Vec<SymbolId>,
    /// As in [`Inherited`].
    pub position: u32,
    /// A sole kernel's list is made anew if any live function has something to add to it.
    pub is_made_anew: bool,
}

impl Needs {
    /// The merged value of an attribute that holds one number.
    pub fn value(&self, code: u8) -> u32 {
        self.inherited.iter().find(|found| found.code == code).map_or(0, |found| found.words[0])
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
    let (mut values, mut externs) = (Vec::new(), Vec::new());
    for (position, (module, node, (code, word))) in (0..).zip(read_in_order(program, live)) {
        if code == attribute::EXTERNS {
            externs.push((node, program.id(module, word), position));
        } else if let Some(merge) = dialect.inheritance(attribute::known_row(code)) {
            let follows_calls = merge == Merge::Deepest
                || is_recomputed(code)
                || code == attribute::NUM_BARRIERS && dialect.barriers_in_section_flags;
            values.push(Held { code, merge, holder: if follows_calls { node } else { holder(node) }, word, position });
        }
    }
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
        let code = attribute::SPARSE_MMA_MASK;
        let held = |&(_, alias): &_| Held {
            code,
            merge: Merge::Or,
            holder: holder(alias),
            word: mask.into(),
            position: u32::MAX,
        };
        values.extend(live.aliases.iter().map(held));
    }
    values.sort_by_key(|value| value.code);
    for same_code in values.chunk_by(|one, other| one.code == other.code) {
        let is_direct = is_recomputed(same_code[0].code) && same_code.iter().any(|value| value.word != 0);
        let direct = is_direct.then(|| Reach::by_direct_calls(graph, live));
        let reach = direct.as_ref().unwrap_or(reach);
        let firsts = first_positions(program, reach, same_code.iter().map(|value| (value.holder, value.position)));
        for ((needs, words), position) in needs.iter_mut().zip(inherit(program, reach, same_code)).zip(firsts) {
            needs.inherited.extend((!words.is_empty()).then_some(Inherited {
                code: same_code[0].code,
                words,
                position,
            }));
        }
    }
    gather_externs(program, live, reach, &externs, &mut needs);
    if dialect.sole_kernel_reverses_externs {
        needs.iter_mut().filter(|needs| needs.externs.is_made_anew).for_each(|needs| needs.externs.symbols.reverse());
    }
    needs
}

/// Each word of the live functions' heritable attributes, in the order of the inputs.
fn read_in_order(program: &Program, live: &Liveness) -> impl Iterator<Item = (ModuleId, NodeId, (u8, u32))> {
    let of_modules = program.modules.entries().flat_map(move |(id, module)| {
        let chosen = module.summary.heritable.iter().filter(move |&&(function, _)| program.is_chosen(id, function));
        chosen.map(move |&(function, item)| (id, program.node(id, function), item))
    });
    of_modules.filter(move |&(_, node, _)| live.has(node))
}

/// `listed` has each word of each function's list, with its position. A kernel's own come first, unless its list is
/// made anew.
fn gather_externs(
    program: &Program,
    live: &Liveness,
    reach: &Reach,
    listed: &[(NodeId, SymbolId, u32)],
    needs: &mut [Needs],
) {
    let collector = live.sole_kernel.filter(|&only| {
        let own = HashSet::from_iter(listed.iter().filter(|entry| entry.0 == only).map(|entry| entry.1));
        listed.iter().any(|&(_, symbol, _)| stays_external(program, symbol) && !own.contains(&symbol))
    });
    let mut seen = HashSet::default();
    for &(node, symbol, _) in listed.iter().filter(|_| collector.is_none()) {
        let Some(kernel) = live.kernel_index(node) else { continue };
        needs[kernel]
            .externs
            .symbols
            .extend(Some(symbol).filter(|&symbol| stays_external(program, symbol) && seen.insert((kernel, symbol))));
    }
    let mut held: HashMap<NodeId, Vec<_>> = HashMap::default();
    for &(node, symbol, position) in listed.iter().filter(|&&(_, symbol, _)| stays_external(program, symbol)) {
        held.entry(collector.unwrap_or(node)).or_default().push((symbol, position));
    }
    if held.is_empty() {
        return;
    }
    let reached = reach.fold(|node| held.get(&node).map(|own| earliest(own.clone())), join_earliest, join_earliest);
    // A list has its place even if the link resolves all of it.
    let firsts = first_positions(program, reach, listed.iter().map(|&(node, _, position)| (node, position)));
    for (kernel, (reached, Needs { externs, .. })) in reached.iter().zip(needs).enumerate() {
        let mut reached = reached.as_deref().unwrap_or_default().to_vec();
        reached.sort_unstable_by_key(|&(_, position)| position);
        externs.position = firsts[kernel];
        externs.is_made_anew = collector.is_some();
        externs
            .symbols
            .extend(reached.iter().map(|&(symbol, _)| symbol).filter(|&symbol| !seen.contains(&(kernel, symbol))));
    }
}

/// Symbols in their own order, each with the first position at which it is listed.
type Earliest = Rc<[(SymbolId, u32)]>;

fn earliest(mut listed: Vec<(SymbolId, u32)>) -> Earliest {
    listed.sort();
    listed.dedup_by_key(|&mut (symbol, _)| symbol);
    listed.into()
}

fn join_earliest(one: Option<Earliest>, other: Option<Earliest>) -> Option<Earliest> {
    match (one, other) {
        (Some(one), Some(other)) if !Rc::ptr_eq(&one, &other) => Some(earliest([one, other].concat())),
        (one, other) => one.or(other),
    }
}

/// For each kernel, the position of the first value that it reaches.
fn first_positions(program: &Program, reach: &Reach, values: impl Iterator<Item = (NodeId, u32)>) -> Vec<u32> {
    // The default of 0 must lose, so the positions are inverted.
    let mut own = vec![0; program.nodes.len()];
    values.for_each(|(holder, position)| own[holder.index()] = own[holder.index()].max(!position));
    reach
        .fold(|node| own.get(node.index()).copied().unwrap_or(0), u32::max, u32::max)
        .into_iter()
        .map(|inverted| !inverted)
        .collect()
}

/// A word of an attribute that kernels inherit.
struct Held {
    code: u8,
    merge: Merge,
    holder: NodeId,
    word: u32,
    position: u32,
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
