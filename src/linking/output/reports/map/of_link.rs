//! The map of a link, from what its passes decided.

use super::records::{Constant, Frame, Kernel, Kernels, Literals, Map, Registers, Shared, Stack, Symbol, Variable};
use crate::formats::cubin::{Part, Plane, PoolKind, Space, attribute, elf};
use crate::foundations::diagnostics::{Problem, Result, demangle};
use crate::linking::link::Linked;
use crate::linking::link::ids::SymbolId;
use crate::linking::link::layout::SymbolUse;
use crate::linking::link::usage::{self, Call, SharedUses, StackChains};

/// The most shared variables and functions with literals that a map lists, summed over the kernels.
const MAX_ROWS: usize = 10_000_000;
const MAX_FRAMES: usize = 40;

impl<'m> Map<'m> {
    /// Makes the map of a link. Its kernels are described only as it is written. It fails if they would list more than
    /// [`MAX_ROWS`] uses.
    pub fn of_link(linked: &'m Linked) -> Result<Self> {
        let Linked { program, layout, live, .. } = linked;
        let shared_uses = usage::shared_variables(linked);
        let chains = StackChains::new(linked);
        let rows = shared_uses.count() + layout.banks.kernels.iter().map(|bank| bank.functions.len()).sum::<usize>();
        if rows > MAX_ROWS {
            let text = format!("The link map would list {rows} uses by kernels, and the limit is {MAX_ROWS}");
            return Err(Problem::Limit(text).with_note("link without --map, or choose kernels with --kernels-used"));
        }
        let mut symbols = Vec::new();
        let mut removed = Vec::new();
        for (id, resolved) in program.symbols.entries() {
            let found = &resolved.symbol;
            if found.is_defined() && found.kind() != elf::STT_SECTION && !found.is_internal() {
                let stays = match resolved.node {
                    Some(node) => live.has(node),
                    None => found.space() != Space::Shared || layout.shared.place(id).is_some(),
                };
                let list = if stays { &mut symbols } else { &mut removed };
                list.push(describe_symbol(linked, id));
            }
        }
        let total = |kind| layout.pools.total(kind);
        Ok(Map {
            libraries: Vec::new(),
            constant_bytes: total(PoolKind::Constant),
            global_bytes: total(PoolKind::Initialized) + total(PoolKind::Zeroed),
            kernels: Kernels {
                code_sizes: live.kernels.iter().map(|&node| program.symbol(program.nodes[node].symbol).size).collect(),
                describe: Box::new(move |index| describe_kernel(linked, &shared_uses, &chains, index)),
            },
            removed,
            symbols,
            ..Map::empty(linked.dialect.arch.to_string())
        })
    }
}

fn describe_symbol<'m>(linked: &'m Linked, id: SymbolId) -> Symbol<'m> {
    let symbol = linked.program.symbol(id);
    let kind = match symbol.space() {
        _ if symbol.is_kernel() => "kernel",
        _ if symbol.is_function() => "function",
        Space::Shared | Space::Reserved => "shared",
        Space::Constant => "constant",
        Space::Local => "local",
        Space::Global | Space::None => "global",
    };
    let name = String::from_utf8_lossy(symbol.name);
    let file = &linked.program.module_of(id).name;
    Symbol { demangled: demangle(symbol.name), file, kind, name, size: symbol.size }
}

fn describe_kernel<'m>(linked: &'m Linked, shared_uses: &SharedUses, chains: &StackChains, index: usize) -> Kernel<'m> {
    let Linked { program, layout, .. } = linked;
    let name = |node| String::from_utf8_lossy(program.name(node));
    let node = linked.live.kernels[index];
    let needs = &linked.needs[index];
    let shared = layout.shared.kernels[index];
    let variables = shared_uses.of_kernel(index).into_iter().map(|SymbolUse { user, symbol }| {
        let variable = program.symbol(symbol);
        Variable { name: String::from_utf8_lossy(variable.name), size: variable.size, used_by: name(user) }
    });
    let literals = usage::literals(linked, index).into_iter();
    let parameters = program.body(node).and_then(|body| body.part(Plane::Machine, Part::Parameters));
    Kernel {
        barriers: needs.value(attribute::NUM_BARRIERS).into(),
        constant: Constant {
            functions: literals.map(|each| Literals { function: name(each.function), size: each.size }).collect(),
            literals: layout.banks.kernels[index].literals.size,
            parameters: parameters.map_or(0, |bank| bank.size),
        },
        demangled: demangle(program.name(node)),
        file: &program.module_of(program.nodes[node].symbol).name,
        name: name(node),
        registers: Registers { count: needs.registers.amount, set_by: needs.registers.function.map(name) },
        shared: Shared {
            bytes: shared.map_or(0, |extent| extent.size),
            reserved: if shared.is_some() { layout.shared.reserve } else { 0 },
            variables: variables.collect(),
        },
        stack: describe_stack(linked, chains, index),
    }
}

/// Describes the stack of the kernel with this index: its size, the start of its deepest chain of calls, and the
/// function that it is put down to.
fn describe_stack<'m>(linked: &'m Linked, chains: &StackChains, index: usize) -> Stack<'m> {
    let program = &linked.program;
    let name = |node| String::from_utf8_lossy(program.name(node));
    let kernel = linked.live.kernels[index];
    let stack = linked.needs[index].stack;
    // A stack without a bound is put down to a recursive function, any other to the largest frame on its chain.
    let user = stack.map_or_else(|| usage::first_recursive(linked, kernel), |stack| stack.function);
    let frame = |Call { function, through_pointer }| Frame {
        bytes: program.code(function).map_or(0, |code| code.frame.into()),
        function: name(function),
        through_pointer,
    };
    let mut calls = chains.of_kernel(linked, kernel);
    Stack {
        bytes: stack.map(|stack| stack.amount),
        chain: calls.by_ref().take(MAX_FRAMES).map(frame).collect(),
        chain_is_whole: calls.next().is_none(),
        set_by: user.map(name),
    }
}
