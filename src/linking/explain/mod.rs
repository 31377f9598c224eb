//! The notes that follow an error or a warning: why it happened, and what to do. Each file has those for one
//! kind of problem, as `undefined` has those for an undefined reference.

pub mod conflicts;
pub mod limits;
pub mod options;
mod runtime_names;
mod search;
pub mod undefined;
pub mod why_live;

use crate::foundations::diagnostics::{StandIn, demangle};
use crate::foundations::target::Arch;
use crate::linking::compile::LTO_MODULE;
use crate::linking::input::Unit;
use crate::linking::input::fatbin::{Code, CodeKind};
use crate::linking::link::graph::Graph;
use crate::linking::link::ids::NodeId;
use crate::linking::link::program::Program;

/// A longer chain is shown by its two ends.
const MAX_CHAIN: usize = 24;

/// Spells out a chain of calls, one function a line, each with its file. A long chain loses its middle.
fn chain(program: &Program, graph: &Graph, nodes: &[NodeId]) -> String {
    let mut text = String::new();
    // How the next function is reached, which starts its line.
    let mut verb = "";
    let hidden = MAX_CHAIN / 2..nodes.len().saturating_sub(MAX_CHAIN / 2);
    for (at, &node) in nodes.iter().enumerate() {
        if at == hidden.start && !hidden.is_empty() {
            text += &format!("\n... {} more calls ...", hidden.len());
        }
        if graph.signature(node).is_some() {
            verb = "calls through a pointer, which may be to ";
        } else if hidden.contains(&at) {
            verb = "calls ";
        } else {
            let symbol = program.nodes[node].symbol;
            let place = if program.symbol(symbol).is_defined() {
                format!(" in '{}'", program.module_of(symbol).name)
            } else {
                String::new()
            };
            let is_root = at == 0;
            if !is_root && program.nodes[node].is_kernel {
                verb = "launches ";
            }
            text += &format!("\n{verb}{}{place}", demangle(program.name(node)));
            verb = "calls ";
        }
    }
    text
}

/// The distinct `codes`, sorted and joined by commas.
pub fn list(codes: &[Code]) -> String {
    let mut codes = codes.to_vec();
    codes.sort_unstable();
    codes.dedup();
    codes.iter().map(Code::to_string).collect::<Vec<_>>().join(", ")
}

/// The words that notes use in place of the name of LTO's output, a file that no user has. They name the first of the
/// user's inputs with LTO IR, and count the others. `None` if there is no such input.
pub fn lto_stand_in(units: &[Unit]) -> Option<StandIn> {
    let mut sources =
        units.iter().filter(|unit| !unit.is_runtime && unit.images.iter().any(|image| image.lto().is_some()));
    let first = &sources.next()?.name;
    let description = match sources.count() {
        0 => format!("'{first}'"),
        others => format!("the LTO code of '{first}' and {others} more"),
    };
    Some(StandIn { quoted_name: format!("'{LTO_MODULE}'"), description })
}

/// The option that makes code like `held` for `target`.
pub fn gencode_like(held: &[Code], target: Arch) -> String {
    if held.iter().any(|code| code.kind == CodeKind::Lto) {
        format!("-gencode arch=compute_{0},code=lto_{0}", target.number())
    } else {
        gencode(target)
    }
}

fn gencode(target: Arch) -> String {
    format!("-gencode arch=compute_{},code={target}", target.number())
}

/// The notes for a file that has the `held` code, and none for `target`.
pub fn missing_arch(held: &[Code], target: Arch) -> Vec<String> {
    let Some(first) = held.first() else {
        return vec![format!("its fatbin is empty; compile it with {}", gencode(target))];
    };
    let note = format!(
        "it holds code for {} only, so none of it is linked\nlink with -arch={}, or compile it with {}",
        list(held),
        first.arch,
        gencode_like(held, target)
    );
    vec![note]
}

/// The notes for machine code for `held` that nvlink would compile again for `target`.
pub fn rescheduling(held: Arch, target: Arch) -> Vec<String> {
    vec![format!(
        "nvlink would compile it again, and nvlink-rs links machine code only as it is\n\
         compile it with {}, or link with -arch={held} and leave the rest to the driver",
        gencode(target)
    )]
}
