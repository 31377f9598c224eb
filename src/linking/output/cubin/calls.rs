//! The contents of `.nv.callgraph` and `.nv.prototype`. Each list follows the order in which the functions were first
//! met, and gives one function's entries from the last to the first.

use foldhash::HashSet;

use super::file_kind::FileKind;
use super::symbols::Symbols;
use crate::formats::cubin::Signed;
use crate::linking::link::Linked;
use crate::linking::link::graph::{AddressUse, TakenAddress};
use crate::linking::link::ids::NodeId;

pub struct Calls {
    pub graph: Vec<u8>,
    pub prototypes: Vec<u8>,
}

fn write_pair(out: &mut Vec<u8>, first: u32, second: u32) {
    out.extend_from_slice([first, second].map(u32::to_le_bytes).as_flattened());
}

/// The lists of `.nv.callgraph`.
enum List {
    Direct = 1,
    AddressTaken,
    Indirect,
    AddressUses,
}

/// Starts a list, with 0 and its number negated.
fn open_list(out: &mut Vec<u8>, list: List) {
    write_pair(out, 0, -(list as i32) as u32);
}

struct IndirectCall<'a> {
    caller: NodeId,
    signature: &'a [u8],
}

impl Calls {
    /// Makes both sections. `offset_of` finds a signature in the string table.
    pub fn new<'a>(
        file_kind: &dyn FileKind,
        symbols: &Symbols<'_, 'a>,
        mut offset_of: impl FnMut(&'a [u8]) -> u32,
    ) -> Self {
        let mut graph = Vec::new();
        open_list(&mut graph, List::Direct);
        let indirect = write_direct_calls(file_kind, symbols, &mut graph);
        open_list(&mut graph, List::AddressTaken);
        write_taken_addresses(symbols, &mut offset_of, &mut graph);
        open_list(&mut graph, List::Indirect);
        for IndirectCall { caller, signature } in indirect {
            write_pair(&mut graph, symbols.function_index(caller), offset_of(signature));
        }
        open_list(&mut graph, List::AddressUses);
        write_address_uses(symbols, &mut graph);

        let mut prototypes = Vec::new();
        for function in functions_with_symbols(symbols) {
            if let Some(text) = symbols.linked.listed_prototype(function) {
                write_pair(&mut prototypes, symbols.function_index(function), offset_of(text));
            }
        }
        Calls { graph, prototypes }
    }
}

fn functions_with_symbols(symbols: &Symbols) -> impl Iterator<Item = NodeId> {
    symbols.linked.program.nodes.ids().filter(|&node| symbols.function_index(node) != 0)
}

/// Writes the direct calls, and gives the indirect ones that it meets on the way.
fn write_direct_calls<'a>(
    file_kind: &dyn FileKind,
    symbols: &Symbols<'_, 'a>,
    out: &mut Vec<u8>,
) -> Vec<IndirectCall<'a>> {
    let graph = &symbols.linked.graph;
    let index = |node| symbols.function_index(node);
    // Only a final link lists a call again that a replaced weak copy left behind.
    let repeats = file_kind.is_executable();
    let mut listed = HashSet::default();
    let mut indirect = Vec::new();
    for caller in functions_with_symbols(symbols) {
        for &callee in graph.successors(caller).iter().rev() {
            if let Some(signature) = graph.signature(callee) {
                indirect.push(IndirectCall { caller, signature });
            } else if index(callee) != 0 && (repeats || listed.insert((caller, callee))) {
                write_pair(out, index(caller), index(callee));
            }
        }
    }
    indirect
}

/// Writes each function whose address is taken, with its signature.
fn write_taken_addresses<'a>(symbols: &Symbols<'_, 'a>, mut offset_of: impl FnMut(&'a [u8]) -> u32, out: &mut Vec<u8>) {
    let graph = &symbols.linked.graph;
    let index = |node| symbols.function_index(node);
    let mut taken = Vec::from_iter(graph.address_taken.iter().filter(|taken| index(taken.function) != 0));
    taken.sort_unstable();
    let stated = with_stated_empty_signature(symbols.linked);
    for &TakenAddress { function, signature } in taken {
        let text = graph.signature(signature).filter(|text| !text.is_empty() || stated.contains(&function));
        write_pair(out, index(function), text.map_or(0, &mut offset_of));
    }
}

/// Writes each pair of a function and one whose address it takes, if both are in the output.
fn write_address_uses(symbols: &Symbols, out: &mut Vec<u8>) {
    let index = |node| symbols.function_index(node);
    for of_one_user in symbols.linked.graph.address_uses.chunk_by(|one, next| one.user == next.user) {
        for &AddressUse { user, used } in of_one_user.iter().rev() {
            if index(user) != 0 && index(used) != 0 {
                write_pair(out, index(user), index(used));
            }
        }
    }
}

/// The address-taken functions whose empty signature, such as a kernel's, gets an entry in the string table. It gets
/// none if only a beaten copy states it, or if the names are compacted.
fn with_stated_empty_signature(Linked { dialect, program, .. }: &Linked) -> HashSet<NodeId> {
    let mut stated = HashSet::default();
    if dialect.compacts_names {
        return stated;
    }
    for (id, module) in program.modules.entries() {
        for &Signed { function: index, signature: text } in &module.calls.address_taken {
            if text.is_empty() && !program.is_beaten(id, index) {
                stated.insert(program.node(id, index));
            }
        }
    }
    stated
}
