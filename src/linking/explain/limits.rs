//! Explains why a kernel needs more than it may have.

use super::chain;
use crate::formats::cubin::{Space, attribute};
use crate::foundations::diagnostics::demangle;
use crate::linking::link::ids::{NodeId, SymbolId};
use crate::linking::link::{Linked, usage};

const MAX_CONTRIBUTORS: usize = 8;

fn total_size(sizes: &[(SymbolId, u64)]) -> u64 {
    sizes.iter().map(|&(_, size)| size).fold(0, u64::saturating_add)
}

/// A table of sizes and symbols, which come largest first.
fn contributors(linked: &Linked, sizes: &[(SymbolId, u64)]) -> String {
    let row = |&(symbol, size): &(SymbolId, u64)| {
        format!(
            "\n{size:>8} bytes  {} in '{}'",
            demangle(linked.program.symbol(symbol).name),
            linked.program.module_of(symbol).name
        )
    };
    let mut text: String = sizes.iter().take(MAX_CONTRIBUTORS).map(row).collect();
    if let Some(rest @ [_, ..]) = sizes.get(MAX_CONTRIBUTORS..) {
        text += &format!("\n{:>8} bytes  in {} more", total_size(rest), rest.len());
    }
    text
}

/// A note on the first of `functions` that `kernel` reaches through pointers alone.
fn by_pointer(
    Linked { program, graph, .. }: &Linked,
    kernel: NodeId,
    mut functions: impl Iterator<Item = NodeId>,
) -> Option<String> {
    let mut direct = foldhash::HashSet::from_iter([kernel]);
    let mut pending = vec![kernel];
    while let Some(node) = pending.pop() {
        for &next in graph.successors(node) {
            if graph.signature(next).is_none() && direct.insert(next) {
                pending.push(next);
            }
        }
    }
    let function = functions.find(|function| !direct.contains(function))?;
    Some(format!(
        "the kernel reaches {} only through a function pointer:{}\n\
         such a call counts for every function whose address is taken and whose parameters have the same sizes\n\
         if it never goes there, give that function other parameters, or do not take its address",
        demangle(program.name(function)),
        chain(program, graph, &graph.path(kernel, |node| node == function)?)
    ))
}

pub fn registers(linked: &Linked, kernel: NodeId, function: NodeId, limit: u32, needed: u32) -> Vec<String> {
    let path = linked.graph.path(kernel, |node| node == function).unwrap_or_default();
    let note = format!(
        "the kernel is limited to {limit} registers, but reaches a function that needs {needed}:{}\n\
         relax the kernel's __launch_bounds__ or -maxrregcount, or compile '{}' with -maxrregcount={limit}",
        chain(&linked.program, &linked.graph, &path),
        linked.program.module_of(linked.program.nodes[function].symbol).name
    );
    [note].into_iter().chain(by_pointer(linked, kernel, [function].into_iter())).collect()
}

pub fn shared(linked: &Linked, uses: &usage::SharedUses, kernel: usize, total: u64) -> Vec<String> {
    let variables = uses.of_kernel(kernel);
    let sizes: Vec<_> = variables.iter().map(|&(symbol, _)| (symbol, linked.program.symbol(symbol).size)).collect();
    let mut note = format!(
        "the largest __shared__ variables that {} reaches:{}",
        demangle(linked.program.name(linked.live.kernels[kernel])),
        contributors(linked, &sizes)
    );
    let gaps = total.saturating_sub(total_size(&sizes));
    if gaps > 0 {
        note += &format!("\n{gaps:>8} bytes  of gaps, from alignment and from variables that other kernels place");
    }
    note += "\nshrink them, or use extern __shared__ memory and cudaFuncAttributeMaxDynamicSharedMemorySize";
    let users = variables.iter().take(MAX_CONTRIBUTORS).map(|&(_, user)| user);
    [note].into_iter().chain(by_pointer(linked, linked.live.kernels[kernel], users)).collect()
}

pub fn constants(linked: &Linked) -> Vec<String> {
    let program = &linked.program;
    let is_constant = |symbol: &crate::formats::cubin::Symbol| {
        symbol.space() == Space::Constant && symbol.is_defined() && !symbol.is_internal()
    };
    let mut sizes: Vec<_> = program
        .symbols
        .ids()
        .filter(|&id| is_constant(program.symbol(id)))
        .map(|id| (id, program.symbol(id).size))
        .collect();
    sizes.sort_by_key(|&(_, size)| std::cmp::Reverse(size));
    vec![format!(
        "all files share one bank; its largest __constant__ variables:{}\nmake some of them `__device__ const` instead",
        contributors(linked, &sizes)
    )]
}

pub fn literals(linked: &Linked, kernel: usize) -> Vec<String> {
    let sizes: Vec<_> = usage::literals(linked, kernel)
        .into_iter()
        .map(|(node, size)| (linked.program.nodes[node].symbol, size))
        .collect();
    let total = linked.layout.banks.kernels[kernel].literals.size;
    vec![format!(
        "its functions' literals take {total} bytes of a 65536-byte bank; the largest:{}\nthe option is needed only for their files",
        contributors(linked, &sizes)
    )]
}

pub fn unknown_stack(linked: &Linked, kernel: NodeId) -> Vec<String> {
    let Linked { program, graph, .. } = linked;
    let Some(start) = usage::first_recursive(linked, kernel) else { return Vec::new() };
    let path = |from| graph.path(from, |node| node == start).unwrap_or_default();
    vec![
        format!("the kernel reaches a recursion:{}", chain(program, graph, &path(kernel))),
        format!(
            "the cycle is:{}\nremove it, or size the stack with cudaDeviceSetLimit(cudaLimitStackSize, bytes)",
            chain(program, graph, &path(start))
        ),
    ]
}

pub fn cta_groups(Linked { program, graph, .. }: &Linked, kernel: NodeId) -> Vec<String> {
    let user = |(code, group): (u8, u8)| {
        let uses = |node| program.body(node).is_some_and(|body| body.attribute(code).is_some());
        let path = if uses(kernel) { vec![kernel] } else { graph.path(kernel, uses)? };
        Some(format!(".cta_group::{group} is used here:{}", chain(program, graph, &path)))
    };
    [(attribute::TCGEN05_1CTA_USED, 1), (attribute::TCGEN05_2CTA_USED, 2)].into_iter().filter_map(user).collect()
}
