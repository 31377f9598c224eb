//! The call graph, as nvlink's text and for Graphviz.

use std::fmt::Write;

use crate::foundations::diagnostics::{demangle, lossy};
use crate::linking::link::Linked;
use crate::linking::link::ids::{Id, NodeId};
use crate::linking::link::register_records::RegisterRecords;
use crate::linking::output::cubin::FileKind;

/// The live functions that `caller` may call, each once, with indirect calls spelled out.
fn callees(linked: &Linked, caller: NodeId) -> Vec<NodeId> {
    let mut callees = linked.graph.callees(caller);
    callees.retain(|&callee| linked.live.has(callee));
    callees.sort_unstable();
    callees.dedup();
    callees
}

fn live_functions(linked: &Linked) -> impl Iterator<Item = NodeId> {
    linked.program.nodes.ids().filter(|&node| linked.live.has(node))
}

/// A function's name as nvlink's demangler spells it.
fn dumped_name(mangled: &[u8]) -> String {
    // nvlink puts a space before a pointer's `*`, and leaves out an `_INTERNAL_` namespace.
    let name = demangle(mangled).replace('*', " *").replace("* *", "**").replace("( *", "(*");
    let name =
        name.strip_prefix("_INTERNAL_").and_then(|rest| rest.split_once("::")).map_or(&name[..], |(_, rest)| rest);
    // `D0Ev` ends the mangled name of a deleting destructor.
    format!("{name}{}", if mangled.ends_with(b"D0Ev") && name.contains('~') { " [deleting]" } else { "" })
}

/// The call graph as nvlink prints it, and then the register counts that pass up to kernels.
pub fn text(file_kind: &dyn FileKind, linked: &Linked) -> String {
    let program = &linked.program;
    let mut text = format!("callgraph for {}:\n", linked.dialect.arch);
    text += "# A: s -> B // s (number A) potentially calls B\n# s [N]     // s uses N registers\n";
    text += "# ^s        // s is entry point\n# &s        // s has address taken\n";
    for node in live_functions(linked) {
        let entry_mark = if program.nodes[node].is_kernel { "^" } else { "" };
        let address_mark = if linked.graph.is_address_taken(node) { "&" } else { "" };
        let name = dumped_name(program.name(node));
        let registers = program.body(node).map_or(String::new(), |body| format!(" [{}]", body.function.registers));
        let _ = write!(text, "{}: {entry_mark}{address_mark}{name}{registers} ->", node.index() + 1);
        text.extend(callees(linked, node).iter().map(|callee| format!(" {}", callee.index() + 1)));
        text.push('\n');
    }
    write_propagated_registers(file_kind, linked, &mut text);
    text
}

/// Appends a line for each function that raises a kernel's register count. A `-r` link has none.
fn write_propagated_registers(file_kind: &dyn FileKind, linked: &Linked, text: &mut String) {
    let program = &linked.program;
    let records = RegisterRecords::new(linked);
    let kernels = linked.live.kernels.iter().enumerate();
    for (index, &kernel) in kernels.filter(|&(index, _)| file_kind.needs(linked, index).is_some()) {
        let own = program.body(kernel).map_or(0, |body| body.function.registers);
        for (function, count) in records.above(index, own) {
            let [function, kernel] = [function, kernel].map(|node| dumped_name(program.name(node)));
            let _ = writeln!(text, "regcount {count} for {function} propagated to entry {kernel}");
        }
    }
}

/// A name as Graphviz takes it, in quotes where it needs them.
fn dot_identifier(name: String) -> String {
    let is_keyword =
        ["node", "edge", "graph", "digraph", "subgraph", "strict"].iter().any(|word| name.eq_ignore_ascii_case(word));
    let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_plain && !is_keyword {
        name
    } else {
        format!("\"{}\"", name.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
    }
}

/// The call graph for Graphviz.
pub fn dot(linked: &Linked) -> String {
    let identifier = |node| dot_identifier(lossy(linked.program.name(node)));
    let mut text = String::from("digraph callgraph {\n");
    for caller in live_functions(linked) {
        for callee in callees(linked, caller) {
            let _ = writeln!(text, "{} -> {};", identifier(caller), identifier(callee));
        }
    }
    text + "}\n"
}
