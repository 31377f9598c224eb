//! The contents of `.nv.callgraph` and `.nv.prototype`.

use foldhash::{HashMap, HashSet};

use super::form::Form;
use super::section::Name;
use super::strings::Strings;
use super::symbols::Symbols;
use crate::link::Linked;
use crate::link::ids::NodeId;

pub struct Calls<'a> {
    pub graph: Vec<u8>,
    pub prototypes: Vec<u8>,
    /// In the order in which they were added to the string table.
    pub signatures: Vec<&'a [u8]>,
}

fn pair(out: &mut Vec<u8>, first: u32, second: u32) {
    out.extend_from_slice([first, second].map(u32::to_le_bytes).as_flattened());
}

fn open_list(out: &mut Vec<u8>, list: i32) {
    pair(out, 0, -list as u32);
}

impl<'a> Calls<'a> {
    pub fn new(form: &dyn Form, linked: &Linked<'a>, symbols: &Symbols, strings: &mut Strings) -> Self {
        let Linked { program, graph, .. } = linked;
        let (mut signatures, mut offsets) = (Vec::new(), HashMap::default());
        let mut signature = |text: &'a [u8]| {
            *offsets.entry(text).or_insert_with(|| {
                signatures.push(text);
                strings.add(Name::plain(text))
            })
        };
        let index = |node: NodeId| symbols.function_index(node);
        let (mut calls, mut indirect, mut prototypes) = (Vec::new(), Vec::new(), Vec::new());
        let (mut listed, repeats) = (HashSet::default(), form.repeats_calls());
        open_list(&mut calls, 1);
        for caller in program.nodes.ids().filter(|&node| index(node) != 0) {
            for &callee in graph.successors(caller) {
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
        for &(function, node) in graph.address_taken.iter().filter(|&&(function, _)| index(function) != 0) {
            pair(&mut calls, index(function), signature(graph.signature(node).unwrap_or_default()));
        }
        open_list(&mut calls, 3);
        calls.append(&mut indirect);
        open_list(&mut calls, 4);
        for &(user, used) in graph.address_uses.iter().filter(|&&(user, used)| index(user) != 0 && index(used) != 0) {
            pair(&mut calls, index(user), index(used));
        }
        Calls { graph: calls, prototypes, signatures }
    }
}
