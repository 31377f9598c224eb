//! The contents of `.nv.callgraph` and `.nv.prototype`. Each list follows the order in which the functions were first
//! met, and gives one function's entries from the last to the first.

use foldhash::HashSet;

use super::file_kind::FileKind;
use super::symbols::Symbols;
use crate::linking::link::Linked;
use crate::linking::link::ids::NodeId;

pub struct Calls {
    pub graph: Vec<u8>,
    pub prototypes: Vec<u8>,
}

fn pair(out: &mut Vec<u8>, first: u32, second: u32) {
    out.extend_from_slice([first, second].map(u32::to_le_bytes).as_flattened());
}

/// The lists of `.nv.callgraph`.
enum List {
    Direct = 1,
    AddressTaken,
    Indirect,
    AddressUses,
}

fn open_list(out: &mut Vec<u8>, list: List) {
    pair(out, 0, -(list as i32) as u32);
}

impl Calls {
    /// `offset_of` finds a signature in the string table.
    pub fn new<'a>(
        file_kind: &dyn FileKind,
        symbols: &Symbols<'_, 'a>,
        mut offset_of: impl FnMut(&'a [u8]) -> u32,
    ) -> Self {
        let linked @ Linked { program, graph, .. } = symbols.linked;
        let index = |node: NodeId| symbols.function_index(node);
        let functions = || program.nodes.ids().filter(|&node| index(node) != 0);
        let mut calls = Vec::new();
        let mut indirect = Vec::new();
        let mut prototypes = Vec::new();
        let mut listed = HashSet::default();
        let repeats = file_kind.is_executable();
        open_list(&mut calls, List::Direct);
        for caller in functions() {
            for &callee in graph.successors(caller).iter().rev() {
                match graph.signature(callee) {
                    Some(text) => indirect.push((caller, text)),
                    // Only a final link lists a call again that a replaced weak copy left behind.
                    None if index(callee) == 0 || !repeats && !listed.insert((caller, callee)) => {}
                    None => pair(&mut calls, index(caller), index(callee)),
                }
            }
        }
        open_list(&mut calls, List::AddressTaken);
        let mut taken = Vec::from_iter(graph.address_taken.iter().filter(|&&(function, _)| index(function) != 0));
        taken.sort_unstable();
        let stated = with_stated_empty_signature(linked);
        for &(function, node) in taken {
            let text = graph.signature(node).filter(|text| !text.is_empty() || stated.contains(&function));
            pair(&mut calls, index(function), text.map_or(0, &mut offset_of));
        }
        open_list(&mut calls, List::Indirect);
        for (caller, text) in indirect {
            pair(&mut calls, index(caller), offset_of(text));
        }
        open_list(&mut calls, List::AddressUses);
        let uses = graph.address_uses.chunk_by(|one, next| one.0 == next.0).flat_map(|uses| uses.iter().rev());
        for &(user, used) in uses {
            if index(user) != 0 && index(used) != 0 {
                pair(&mut calls, index(user), index(used));
            }
        }
        for function in functions() {
            if let Some(text) = linked.listed_prototype(function) {
                pair(&mut prototypes, index(function), offset_of(text));
            }
        }
        Calls { graph: calls, prototypes }
    }
}

/// A kernel's signature is empty. It has an entry in the string table, unless only a beaten copy states it.
fn with_stated_empty_signature(Linked { dialect, program, .. }: &Linked) -> HashSet<NodeId> {
    let mut stated = HashSet::default();
    if dialect.compacts_names {
        return stated;
    }
    for (id, module) in program.modules.entries() {
        for &(index, text) in &module.calls.address_taken {
            if text.is_empty() && !program.is_beaten(id, index) {
                stated.insert(program.node(id, index));
            }
        }
    }
    stated
}
