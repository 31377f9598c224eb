//! Finds the kernels that may reach shared variables with fixed offsets.

use foldhash::{HashMap, HashSet};

use super::symbols::{OPEN_SHARED_SINCE, fixed_symbols};
use crate::formats::cubin::{Part, Plane, Role, Space, Symbol};
use crate::linking::link::ids::{ModuleId, SymbolId};
use crate::linking::link::layout::{Extent, Subject};
use crate::linking::link::liveness::Liveness;
use crate::linking::link::opcodes::reads_cga_cta_id;
use crate::linking::link::program::{Body, Owner, Program};

/// Whether a function may use shared memory, for all that its code tells. From sm_90 a function that has the address of
/// a shared variable reads the special register `SR_CgaCtaId`.
fn may_use_shared(body: Body) -> bool {
    let Some(code) = body.part(Plane::Machine, Part::Code) else { return true };
    body.module.arch.sm < 90 || code.data.is_empty() || code.data.as_chunks().0.iter().any(reads_cga_cta_id)
}

/// Whether it is a shared variable that its module defines, and not an internal symbol. One without a size counts only
/// outside a function's own section.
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
    /// Finds the shared variables with fixed offsets, and the kernels that may reach each.
    pub fn new(Subject { program, live, reach, .. }: Subject) -> Self {
        let mut fixed = FixedShared::default();
        // `variables` has a list for each module with fixed variables outside kernels. `users` pairs each function that
        // may use such a list with the list's index.
        let mut variables = Vec::new();
        let mut users = Vec::new();
        for (id, module) in program.modules.entries() {
            if !module.summary.has_fixed_addresses || module.release >= OPEN_SHARED_SINCE {
                continue;
            }
            let outside_kernels = fixed.add_variables(program, live, id);
            if !outside_kernels.is_empty() {
                let functions = live.written_functions(program, id).filter(|&(_, body)| may_use_shared(body));
                users.extend(functions.map(|(node, _)| (node, variables.len())));
                variables.push(outside_kernels);
            }
        }
        for (kernel, set) in reach.collect(&users).iter().enumerate().filter(|(_, set)| !set.is_empty()) {
            fixed.of_kernel.entry(kernel).or_default().extend(set.iter().flat_map(|item| &variables[item]));
        }
        // A variable without a size is dynamic memory, and a kernel's own uses of that stay open.
        let helpers = Vec::from_iter(users.into_iter().filter(|&(node, _)| !program.nodes[node].is_kernel));
        let reached = reach.collect(&helpers);
        // So a kernel keeps such a variable only if it reaches a helper that may use it. `all` has the sized ones.
        for (&kernel, own) in &mut fixed.of_kernel {
            own.retain(|&id| {
                fixed.all.contains(&id) || reached[kernel].iter().any(|item| variables[item].contains(&id))
            });
        }
        fixed
    }

    /// Adds a module's fixed variables that have a size to `all`, and lists those that a live kernel owns under that
    /// kernel. Gives the ones that no function owns.
    fn add_variables(&mut self, program: &Program, live: &Liveness, id: ModuleId) -> Vec<SymbolId> {
        let mut outside_kernels = Vec::new();
        for (index, symbol) in fixed_symbols(&program.modules[id]).filter(|(_, symbol)| is_shared_variable(symbol)) {
            let variable = program.id(id, index);
            if symbol.size > 0 {
                self.all.insert(variable);
            }
            match program.owner(variable) {
                Some(Owner { function, is_chosen: true }) => {
                    if let Some(kernel) = live.kernel_index(function) {
                        self.of_kernel.entry(kernel).or_default().push(variable);
                    }
                }
                Some(_) => {}
                None => outside_kernels.push(variable),
            }
        }
        outside_kernels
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
