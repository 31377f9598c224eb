//! Finds the kernels that may reach shared variables with fixed offsets.

use foldhash::{HashMap, HashSet};

use super::symbols::{OPEN_SHARED_SINCE, fixed_symbols};
use crate::formats::cubin::{Part, Plane, Role, Space, Symbol};
use crate::linking::link::ids::SymbolId;
use crate::linking::link::layout::{Extent, Subject};
use crate::linking::link::program::{Body, Owner, Program};

/// From sm_90 a function that has the address of a shared variable reads the special register `SR_CgaCtaId`.
fn may_use_shared(body: Body) -> bool {
    const READS_OF_SPECIAL_REGISTERS: [u16; 2] = [0x119, 0x1c3];
    let reads_it = |instruction: &[u8; 16]| {
        READS_OF_SPECIAL_REGISTERS.contains(&(u16::from_le_bytes([instruction[0], instruction[1]]) & 0x1ff))
            && instruction[9] == 0x88
    };
    let Some(code) = body.part(Plane::Machine, Part::Code) else { return true };
    body.module.arch.sm < 90 || code.data.is_empty() || code.data.as_chunks().0.iter().any(reads_it)
}

fn is_shared_variable(symbol: &Symbol) -> bool {
    symbol.space() == Space::Shared
        && symbol.is_defined()
        && !symbol.is_internal()
        && (symbol.size > 0 || symbol.role == Role::SharedVariables)
}

/// The shared variables with fixed offsets that each live kernel may reach.
#[derive(Default)]
pub struct FixedShared {
    pub of_kernel: HashMap<usize, Vec<SymbolId>>,
    pub all: HashSet<SymbolId>,
}

impl FixedShared {
    pub fn new(Subject { program, live, reach, .. }: Subject) -> Self {
        let mut fixed = FixedShared::default();
        // For each module that has any, its variables outside kernels; and each function that may use such a list.
        let mut variables = Vec::new();
        let mut users = Vec::new();
        for (id, module) in program.modules.entries() {
            if !module.summary.has_fixed_addresses || module.release >= OPEN_SHARED_SINCE {
                continue;
            }
            let mut outside_kernels = Vec::new();
            for (index, symbol) in fixed_symbols(module).filter(|(_, symbol)| is_shared_variable(symbol)) {
                let variable = program.id(id, index);
                if symbol.size > 0 {
                    fixed.all.insert(variable);
                }
                match program.owner(variable) {
                    Some(Owner { function, is_chosen: true }) => {
                        if let Some(kernel) = live.kernel_index(function) {
                            fixed.of_kernel.entry(kernel).or_default().push(variable);
                        }
                    }
                    Some(_) => {}
                    None => outside_kernels.push(variable),
                }
            }
            if !outside_kernels.is_empty() {
                let functions = live.written_functions(program, id).filter(|&(_, body)| may_use_shared(body));
                users.extend(functions.map(|(node, _)| (node, variables.len())));
                variables.push(outside_kernels);
            }
        }
        for (kernel, set) in reach.collect(&users).iter().enumerate().filter(|(_, set)| !set.is_empty()) {
            fixed.of_kernel.entry(kernel).or_default().extend(set.iter().flat_map(|item| &variables[item]));
        }
        // A kernel's own uses of dynamic memory stay open.
        let helpers = Vec::from_iter(users.into_iter().filter(|&(node, _)| !program.nodes[node].is_kernel));
        let reached = reach.collect(&helpers);
        for (&kernel, own) in &mut fixed.of_kernel {
            own.retain(|&id| {
                fixed.all.contains(&id) || reached[kernel].iter().any(|item| variables[item].contains(&id))
            });
        }
        fixed
    }

    /// What a kernel's fixed variables take, from the start of its shared memory.
    pub fn extent(&self, program: &Program, kernel: usize) -> Option<Extent> {
        let variables =
            self.of_kernel.get(&kernel)?.iter().map(|&id| program.symbol(id)).filter(|symbol| symbol.size > 0);
        variables
            .map(|symbol| Extent { size: symbol.value + symbol.size, align: symbol.value.max(1) })
            .max_by_key(|extent| extent.size)
    }
}
