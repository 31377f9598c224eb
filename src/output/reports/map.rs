//! The link map: what each kernel needs and why, where each symbol came from, and what was removed. It can be far
//! larger than the program, so it is made one kernel at a time as it is written.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::{Serialize, Serializer};

use super::map_text;
use crate::cubin::{Part, Plane, PoolKind, Space, attribute, elf};
use crate::diagnostics::{Problem, Result, demangle};
use crate::link::Linked;
use crate::link::ids::{NodeId, SymbolId};
use crate::link::usage::{self, SharedUses};

/// Raised only when a reader of the old form would misread the new one. Added members do not count.
const VERSION: u32 = 1;
/// Of shared variables and functions with literals, summed over the kernels.
const MAX_ROWS: usize = 10_000_000;

type Name<'m> = Cow<'m, str>;

#[derive(Serialize)]
pub struct Map<'m, 'a> {
    pub constant_bytes: u64,
    format: &'static str,
    pub global_bytes: u64,
    pub kernels: Kernels<'m, 'a>,
    pub removed: Vec<Symbol<'m>>,
    pub symbols: Vec<Symbol<'m>>,
    pub target: String,
    version: u32,
}

#[derive(Serialize)]
pub struct Symbol<'m> {
    pub demangled: String,
    pub file: &'m str,
    pub kind: &'static str,
    name: Name<'m>,
    pub size: u64,
}

pub struct Kernels<'m, 'a> {
    linked: &'m Linked<'a>,
    shared_uses: SharedUses,
}

#[derive(Serialize)]
pub struct Kernel<'m> {
    pub barriers: u64,
    pub constant: Constant<'m>,
    pub demangled: String,
    pub file: &'m str,
    name: Name<'m>,
    pub registers: Registers<'m>,
    pub shared: Shared<'m>,
    pub stack: Stack<'m>,
}

#[derive(Serialize)]
pub struct Constant<'m> {
    pub functions: Vec<Literals<'m>>,
    pub literals: u64,
    pub parameters: u64,
}

#[derive(Serialize)]
pub struct Literals<'m> {
    pub function: Name<'m>,
    pub size: u64,
}

#[derive(Serialize)]
pub struct Registers<'m> {
    pub count: u64,
    pub set_by: Option<Name<'m>>,
}

#[derive(Serialize)]
pub struct Shared<'m> {
    pub bytes: u64,
    pub reserved: u64,
    pub variables: Vec<Variable<'m>>,
}

#[derive(Serialize)]
pub struct Variable<'m> {
    pub name: Name<'m>,
    pub size: u64,
    pub used_by: Name<'m>,
}

#[derive(Serialize)]
pub struct Stack<'m> {
    pub bytes: Option<u64>,
    pub set_by: Option<Name<'m>>,
}

fn symbol<'m>(linked: &'m Linked, id: SymbolId) -> Symbol<'m> {
    let symbol = linked.program.symbol(id);
    let kind = match symbol.space() {
        _ if symbol.is_kernel() => "kernel",
        _ if symbol.is_function() => "function",
        Space::Shared | Space::Reserved => "shared",
        Space::Constant => "constant",
        Space::Local => "local",
        Space::Global | Space::None => "global",
    };
    let (name, file) = (String::from_utf8_lossy(symbol.name), &linked.program.module_of(id).name);
    Symbol { demangled: demangle(symbol.name), file, kind, name, size: symbol.size }
}

impl Kernels<'_, '_> {
    pub fn iter(&self) -> impl Iterator<Item = Kernel<'_>> {
        self.linked.live.kernels.iter().enumerate().map(|(index, &node)| self.describe(index, node))
    }

    fn describe(&self, index: usize, node: NodeId) -> Kernel<'_> {
        let (linked, Linked { program, layout, .. }) = (self.linked, self.linked);
        let name = |node| String::from_utf8_lossy(program.name(node));
        let (needs, shared) = (&linked.needs[index], layout.shared.kernels[index]);
        let variables = self.shared_uses.of_kernel(index).into_iter().map(|(variable, user)| {
            let variable = program.symbol(variable);
            Variable { name: String::from_utf8_lossy(variable.name), size: variable.size, used_by: name(user) }
        });
        let literals = usage::literals(linked, index).into_iter();
        let parameters = program.body(node).and_then(|body| body.part(Plane::Machine, Part::Parameters));
        let stack_user = needs.stack.map_or_else(|| usage::first_recursive(linked, node), |stack| stack.function);
        Kernel {
            barriers: needs.value(attribute::NUM_BARRIERS).into(),
            constant: Constant {
                functions: literals.map(|(function, size)| Literals { function: name(function), size }).collect(),
                literals: layout.banks.kernels[index].literals.size,
                parameters: parameters.map_or(0, |bank| bank.size),
            },
            demangled: demangle(program.name(node)),
            file: &program.module_of(program.nodes[node].symbol).name,
            name: name(node),
            registers: Registers { count: needs.registers.amount, set_by: needs.registers.function.map(name) },
            shared: Shared {
                bytes: shared.map_or(0, |extent| extent.size),
                reserved: shared.map_or(0, |_| layout.shared.reserve),
                variables: variables.collect(),
            },
            stack: Stack { bytes: needs.stack.map(|stack| stack.amount), set_by: stack_user.map(name) },
        }
    }
}

impl Serialize for Kernels<'_, '_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'m, 'a> Map<'m, 'a> {
    pub fn new(linked: &'m Linked<'a>) -> Result<Self> {
        let Linked { program, layout, live, .. } = linked;
        let shared_uses = usage::shared_variables(linked);
        let rows = shared_uses.count() + layout.banks.kernels.iter().map(|bank| bank.functions.len()).sum::<usize>();
        if rows > MAX_ROWS {
            let text = format!("The link map would list {rows} uses by kernels, and the limit is {MAX_ROWS}");
            return Err(Problem::Limit(text).with_note("link without --map, or choose kernels with --kernels-used"));
        }
        let (mut symbols, mut removed) = (Vec::new(), Vec::new());
        for (id, resolved) in program.symbols.entries() {
            let found = &resolved.symbol;
            if found.is_defined() && found.kind() != elf::STT_SECTION && !found.is_internal() {
                let stays = resolved.node.map_or_else(
                    || found.space() != Space::Shared || layout.shared.place(id).is_some(),
                    |node| live.has(node),
                );
                if stays { &mut symbols } else { &mut removed }.push(symbol(linked, id));
            }
        }
        let total = |kind| layout.pools.total(kind);
        Ok(Map {
            constant_bytes: total(PoolKind::Constant),
            format: "nvlink-rs-map",
            global_bytes: total(PoolKind::Initialized) + total(PoolKind::Zeroed),
            kernels: Kernels { linked, shared_uses },
            removed,
            symbols,
            target: linked.dialect.arch.to_string(),
            version: VERSION,
        })
    }

    pub fn write(&self, as_json: bool, out: &mut impl Write) -> io::Result<()> {
        if !as_json {
            return map_text::write(self, out);
        }
        serde_json::to_writer_pretty(&mut *out, self)?;
        out.write_all(b"\n")
    }
}
