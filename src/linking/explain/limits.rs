//! Explains why a kernel needs more than it may have.

use super::chain;
use crate::formats::cubin::{Space, Symbol, attribute};
use crate::foundations::diagnostics::demangle;
use crate::linking::link::ids::{NodeId, SymbolId};
use crate::linking::link::{Linked, usage};

const MAX_CONTRIBUTORS: usize = 8;

/// A symbol, and the bytes that it takes of some limited memory.
struct Contributor {
    symbol: SymbolId,
    size: u64,
}

impl Contributor {
    fn variable(linked: &Linked, symbol: SymbolId) -> Self {
        Contributor { symbol, size: linked.program.symbol(symbol).size }
    }
}

fn total_size(sizes: &[Contributor]) -> u64 {
    sizes.iter().map(|each| each.size).fold(0, u64::saturating_add)
}

/// A table with a row for each of the first `sizes`, and one row that sums the rest. The caller has sorted them, the
/// largest first.
fn contributors(linked: &Linked, sizes: &[Contributor]) -> String {
    let row = |&Contributor { symbol, size }: &Contributor| {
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

/// A note on the first of `functions` that `kernel` reaches only through a function pointer. `None` if direct calls
/// reach them all.
fn by_pointer(
    Linked { program, graph, .. }: &Linked,
    kernel: NodeId,
    mut functions: impl Iterator<Item = NodeId>,
) -> Option<String> {
    // Gathers what the kernel reaches by direct calls alone, by never entering a signature's node.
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

/// The notes for a kernel that may have `limit` registers, and reaches a `function` that needs more.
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

/// The notes for a kernel whose `total` of shared memory is too large.
pub fn shared(linked: &Linked, uses: &usage::SharedUses, kernel: usize, total: u64) -> Vec<String> {
    let variables = uses.of_kernel(kernel);
    let sizes: Vec<_> = variables.iter().map(|each| Contributor::variable(linked, each.symbol)).collect();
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
    let users = variables.iter().take(MAX_CONTRIBUTORS).map(|each| each.user);
    [note].into_iter().chain(by_pointer(linked, linked.live.kernels[kernel], users)).collect()
}

/// The notes for a program whose constants overflow their bank.
pub fn constants(linked: &Linked) -> Vec<String> {
    let program = &linked.program;
    let is_constant =
        |symbol: &Symbol| symbol.space() == Space::Constant && symbol.is_defined() && !symbol.is_internal();
    let mut sizes: Vec<_> = program
        .symbols
        .ids()
        .filter(|&id| is_constant(program.symbol(id)))
        .map(|id| Contributor::variable(linked, id))
        .collect();
    sizes.sort_by_key(|each| std::cmp::Reverse(each.size));
    vec![format!(
        "all files share one bank; its largest __constant__ variables:{}\nmake some of them `__device__ const` instead",
        contributors(linked, &sizes)
    )]
}

/// The notes for a kernel whose functions' literals overflow their bank.
pub fn literals(linked: &Linked, kernel: usize) -> Vec<String> {
    let sizes: Vec<_> = usage::literals(linked, kernel)
        .into_iter()
        .map(|each| Contributor { symbol: linked.program.nodes[each.function].symbol, size: each.size })
        .collect();
    let total = linked.layout.banks.kernels[kernel].literals.size;
    vec![format!(
        "its functions' literals take {total} bytes of a 65536-byte bank; the largest:{}\n\
         the option is needed only for their files",
        contributors(linked, &sizes)
    )]
}

/// The notes for a kernel whose stack has no bound: the way to a recursion, and its cycle.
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

/// The notes for a kernel that mixes both kinds of `.cta_group`: the way to a use of each.
pub fn cta_groups(Linked { program, graph, .. }: &Linked, kernel: NodeId) -> Vec<String> {
    let note = |code: u8, group: u8| {
        let uses = |node| program.body(node).is_some_and(|body| body.attribute(code).is_some());
        let path = if uses(kernel) { vec![kernel] } else { graph.path(kernel, uses)? };
        Some(format!(".cta_group::{group} is used here:{}", chain(program, graph, &path)))
    };
    [note(attribute::TCGEN05_1CTA_USED, 1), note(attribute::TCGEN05_2CTA_USED, 2)].into_iter().flatten().collect()
}
