//! The contents of `.nv.callgraph` and `.nv.prototype`.

use foldhash::{HashMap, HashSet};

use super::file_kind::FileKind;
use super::symbols::Symbols;
use crate::link::Linked;
use crate::link::ids::NodeId;

pub struct Calls {
    pub graph: Vec<u8>,
    pub prototypes: Vec<u8>,
}

fn pair(out: &mut Vec<u8>, first: u32, second: u32) {
    out.extend_from_slice([first, second].map(u32::to_le_bytes).as_flattened());
}

fn open_list(out: &mut Vec<u8>, list: i32) {
    pair(out, 0, -list as u32);
}

impl Calls {
    pub fn new(file_kind: &dyn FileKind, linked: &Linked, symbols: &Symbols, signatures: &HashMap<&[u8], u32>) -> Self {
        let Linked { program, graph, .. } = linked;
        let signature = |text: &[u8]| signatures.get(text).copied().unwrap_or(0);
        let index = |node: NodeId| symbols.function_index(node);
        let (mut calls, mut indirect, mut prototypes) = (Vec::new(), Vec::new(), Vec::new());
        let (mut listed, repeats) = (HashSet::default(), file_kind.repeats_calls());
        open_list(&mut calls, 1);
        for caller in program.nodes.ids().filter(|&node| index(node) != 0) {
            for &callee in graph.successors(caller).iter().rev() {
                match graph.signature(callee) {
                    Some(text) => pair(&mut indirect, index(caller), signature(text)),
                    None if index(callee) == 0 || !repeats && !listed.insert((caller, callee)) => {}
                    None => pair(&mut calls, index(caller), index(callee)),
                }
            }
            if let Some(text) = linked.listed_prototype(caller) {
                pair(&mut prototypes, index(caller), signature(text));
            }
        }
        open_list(&mut calls, 2);
        // A kernel's signature is empty. It has an entry in the string table, unless only a beaten copy states it.
        let with_empty_signature = HashSet::from_iter(program.modules.entries().flat_map(|(id, module)| {
            let stated = module.calls.address_taken.iter().filter(move |&&(index, text)| text.is_empty() && !program.is_beaten(id, index));
            stated.map(move |&(index, _)| program.node(id, index))
        }));
        let mut taken = Vec::from_iter(graph.address_taken.iter().filter(|&&(function, _)| index(function) != 0));
        taken.sort_unstable();
        for &(function, node) in taken {
            let text = graph.signature(node).filter(|text| !text.is_empty() || with_empty_signature.contains(&function));
            pair(&mut calls, index(function), text.map_or(0, signature));
        }
        open_list(&mut calls, 3);
        calls.append(&mut indirect);
        open_list(&mut calls, 4);
        for &(user, used) in graph.address_uses.chunk_by(|one, next| one.0 == next.0).flat_map(|uses| uses.iter().rev()).filter(|&&(user, used)| index(user) != 0 && index(used) != 0) {
            pair(&mut calls, index(user), index(used));
        }
        Calls { graph: calls, prototypes }
    }
}
