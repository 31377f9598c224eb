//! The link map: what each kernel needs and why, where each symbol came from, and what was removed.

use serde_json::{Value, json};

use super::map_text;
use crate::config::Config;
use crate::cubin::{Part, Plane, PoolKind, Space, attribute, elf};
use crate::diagnostics::{demangle, lossy};
use crate::link::Linked;
use crate::link::ids::{NodeId, SymbolId};
use crate::link::usage;

/// Raised only when a reader of the old form would misread the new one. Added members do not count.
const VERSION: u32 = 1;

fn symbol(linked: &Linked, id: SymbolId) -> Value {
    let symbol = linked.program.symbol(id);
    let kind = match symbol.space() {
        _ if symbol.is_kernel() => "kernel",
        _ if symbol.is_function() => "function",
        Space::Shared | Space::Reserved => "shared",
        Space::Constant => "constant",
        Space::Local => "local",
        Space::Global | Space::None => "global",
    };
    json!({
        "name": lossy(symbol.name),
        "demangled": demangle(symbol.name),
        "kind": kind,
        "size": symbol.size,
        "file": linked.program.module_of(id).name,
    })
}

fn kernels(linked: &Linked) -> Vec<Value> {
    let Linked { program, layout, .. } = linked;
    let name = |function: Option<NodeId>| function.map(|node| lossy(program.name(node)));
    let shared_uses = usage::shared_variables(linked);
    let kernel = |(index, &node): (usize, &NodeId)| {
        let (needs, banks) = (&linked.needs[index], &layout.banks.kernels[index]);
        let shared = layout.shared.kernels[index];
        let variables = shared_uses.of_kernel(index).into_iter().map(|(variable, user)| {
            let variable = program.symbol(variable);
            json!({"name": lossy(variable.name), "size": variable.size, "used_by": name(Some(user))})
        });
        let literals = usage::literals(linked, index)
            .into_iter()
            .map(|(function, size)| json!({"function": name(Some(function)), "size": size}));
        let parameters =
            program.body(node).and_then(|body| body.part(Plane::Machine, Part::Parameters)).map_or(0, |bank| bank.size);
        let stack_user = needs.stack.map_or_else(|| usage::first_recursive(linked, node), |stack| stack.function);
        json!({
            "name": name(Some(node)),
            "demangled": demangle(program.name(node)),
            "file": program.module_of(program.nodes[node].symbol).name,
            "registers": {"count": needs.registers.amount, "set_by": name(needs.registers.function)},
            "barriers": needs.value(attribute::NUM_BARRIERS),
            "stack": {"bytes": needs.stack.map(|stack| stack.amount), "set_by": name(stack_user)},
            "shared": {
                "bytes": shared.map_or(0, |extent| extent.size),
                "reserved": shared.map_or(0, |_| layout.shared.reserve),
                "variables": variables.collect::<Vec<_>>(),
            },
            "constant": {
                "parameters": parameters,
                "literals": banks.literals.size,
                "functions": literals.collect::<Vec<_>>(),
            },
        })
    };
    linked.live.kernels.iter().enumerate().map(kernel).collect()
}

fn build(linked: &Linked) -> Value {
    let Linked { program, layout, live, .. } = linked;
    let (mut kept, mut removed) = (Vec::new(), Vec::new());
    for (id, resolved) in program.symbols.entries() {
        let found = &resolved.symbol;
        if found.is_defined() && found.kind() != elf::STT_SECTION && !found.is_internal() {
            let stays = resolved.node.map_or_else(
                || found.space() != Space::Shared || layout.shared.place(id).is_some(),
                |node| live.has(node),
            );
            if stays { &mut kept } else { &mut removed }.push(symbol(linked, id));
        }
    }
    let total = |kind| layout.pools.total(kind);
    json!({
        "format": "nvlink-rs-map",
        "version": VERSION,
        "target": linked.dialect.arch.to_string(),
        "global_bytes": total(PoolKind::Initialized) + total(PoolKind::Zeroed),
        "constant_bytes": total(PoolKind::Constant),
        "kernels": kernels(linked),
        "symbols": kept,
        "removed": removed,
    })
}

pub fn write(config: &Config, linked: &Linked) -> String {
    let map = build(linked);
    if config.outputs.map_as_json { format!("{map:#}\n") } else { map_text::render(&map) }
}
