//! Inputs whose code holds addresses already. The `-r` of nvlink, and ours up to 0.2, fills in the offsets of constant
//! and shared data and drops their relocations. Such data must lie where the code expects it, or the link is refused.
//!
//! A constant has its offset in the module's own bank, so that bank must come first. A function's literals start at 0.
//! A shared variable has its alignment for an offset. Which functions use what is lost, so any may that could.

use foldhash::{HashMap, HashSet};

use super::{Extent, Layout, Subject};
use crate::formats::cubin::{Module, Part, Plane, PoolKind, Role, Space, Symbol};
use crate::foundations::target::Release;
use crate::linking::link::ids::{ModuleId, NodeId, SymbolId};
use crate::linking::link::program::{Body, Program};

/// From this release nvlink's `-r` leaves shared offsets open.
const OPEN_SHARED_SINCE: Release = Release(132);

/// The symbols of a module that no relocation of its code or data refers to any more.
fn fixed_symbols<'m, 'a>(module: &'m Module<'a>) -> impl Iterator<Item = (u32, &'m Symbol<'a>)> {
    let loaded =
        module.sections.iter().filter(|section| module.summary.has_fixed_addresses && section.unloaded().is_none());
    let open: HashSet<u32> =
        loaded.flat_map(|section| module.relocations_of(section)).map(|entry| entry.symbol).collect();
    let symbols = if module.summary.has_fixed_addresses { &module.symbols[..] } else { &[] };
    (0..)
        .zip(symbols)
        .filter(move |(index, symbol)| !open.contains(index) && !symbol.is_weak() && !symbol.name.is_empty())
}

pub fn has_fixed_pool(module: &Module, kind: PoolKind) -> bool {
    fixed_symbols(module).any(|(_, symbol)| symbol.role == Role::Pool(kind))
}

/// From sm_90 a function that has the address of a shared variable reads the special register `SR_CgaCtaId`.
fn may_use_shared(body: Body) -> bool {
    const READS_OF_SPECIAL_REGISTERS: [u16; 2] = [0x119, 0x1c3];
    let reads_it = |instruction: &[u8; 16]| {
        READS_OF_SPECIAL_REGISTERS.contains(&(u16::from_le_bytes([instruction[0], instruction[1]]) & 0x1ff))
            && instruction[9] == 0x88
    };
    let code = body
        .part(Plane::Machine, Part::Code)
        .map(|code| code.data)
        .filter(|code| body.module.arch.sm >= 90 && !code.is_empty());
    code.is_none_or(|code| code.as_chunks().0.iter().any(reads_it))
}

/// The shared variables with fixed offsets that each live kernel may reach.
#[derive(Default)]
pub struct FixedShared {
    pub of_kernel: HashMap<usize, Vec<SymbolId>>,
    pub all: HashSet<SymbolId>,
}

impl FixedShared {
    pub fn new(Subject { program, live, reach, .. }: Subject) -> Self {
        let (mut fixed, mut variables, mut users) = (FixedShared::default(), Vec::new(), Vec::new());
        for (id, module) in program
            .modules
            .entries()
            .filter(|(_, module)| module.summary.has_fixed_addresses && module.release < OPEN_SHARED_SINCE)
        {
            let shared = fixed_symbols(module)
                .filter(|(_, symbol)| symbol.space() == Space::Shared && symbol.is_defined() && !symbol.is_internal());
            let (mut common, first) = (Vec::new(), variables.len());
            for (index, symbol) in shared.filter(|(_, symbol)| symbol.size > 0 || symbol.role == Role::SharedVariables)
            {
                let variable = program.id(id, index);
                fixed.all.extend((symbol.size > 0).then_some(variable));
                match program.owner(variable) {
                    Some((kernel, true)) => live
                        .kernel_index(kernel)
                        .into_iter()
                        .for_each(|kernel| fixed.of_kernel.entry(kernel).or_default().push(variable)),
                    Some(_) => {}
                    None => common.push(variable),
                }
            }
            if !common.is_empty() {
                users.extend(
                    live.written_functions(program, id)
                        .filter(|&(_, body)| may_use_shared(body))
                        .map(|(node, _)| (node, first)),
                );
                variables.push((id, common));
            }
        }
        for (kernel, set) in reach.collect(&users).iter().enumerate().filter(|(_, set)| !set.is_empty()) {
            fixed.of_kernel.entry(kernel).or_default().extend(set.iter().flat_map(|item| &variables[item].1));
        }
        // A kernel's own uses of dynamic memory stay open.
        let helpers = Vec::from_iter(users.into_iter().filter(|&(node, _)| !program.nodes[node].is_kernel));
        let reached = reach.collect(&helpers);
        for (&kernel, own) in &mut fixed.of_kernel {
            own.retain(|&id| {
                fixed.all.contains(&id) || reached[kernel].iter().any(|item| variables[item].1.contains(&id))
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

/// A module whose code would not find its data.
pub struct Clash {
    pub module: ModuleId,
    pub what: &'static str,
    pub kernel: Option<NodeId>,
}

pub fn clashes(Subject { program, live, .. }: Subject, layout: &Layout, is_executable: bool) -> Vec<Clash> {
    let mut clashes = Vec::new();
    for (id, module) in program.modules.entries().filter(|(_, module)| module.summary.has_fixed_addresses) {
        let mut functions = live.written_functions(program, id);
        let has_data_pointers = module.sections.iter().any(|section| section.role == Role::Pool(PoolKind::Initialized));
        if functions.clone().next().is_none() && !has_data_pointers {
            continue;
        }
        let is_moved = |kind| {
            let mut parts = layout.pools.of_module(id).iter().filter(|part| layout.pools.pools[part.pool].kind == kind);
            parts.any(|part| part.offset != 0) && has_fixed_pool(module, kind)
        };
        let fixed_literals: HashSet<u32> =
            fixed_symbols(module).filter(|(_, symbol)| symbol.is_literal()).map(|(_, symbol)| symbol.owner).collect();
        let moves_literals = functions.any(|(node, body)| {
            let is_fixed =
                fixed_literals.contains(&body.function.symbol) && body.part(Plane::Machine, Part::Literals).is_some();
            is_fixed && layout.banks.literals.get(&node).is_some_and(|literals| literals.offset != 0)
        });
        let is_foreign = |symbol: &Symbol| {
            let is_fixed = symbol.space() == Space::Constant
                || symbol.space() == Space::Shared && module.release < OPEN_SHARED_SINCE;
            is_fixed && !symbol.is_defined() && symbol.size > 0 && !symbol.is_supplied()
        };
        let causes = [
            (is_moved(PoolKind::Constant) || is_moved(PoolKind::Addresses), "constants"),
            (moves_literals, "literals"),
            (
                module.summary.is_nvlinks && fixed_symbols(module).any(|(_, symbol)| symbol.is_image()),
                "texture references",
            ),
            (
                module.summary.is_nvlinks && fixed_symbols(module).any(|(_, symbol)| is_foreign(symbol)),
                "uses of other files' variables",
            ),
            // Only a note could tell the next link.
            (
                !is_executable
                    && module.tool_notes.is_empty()
                    && fixed_symbols(module)
                        .any(|(_, symbol)| matches!(symbol.space(), Space::Shared | Space::Constant)),
                "data",
            ),
        ];
        clashes.extend(causes.into_iter().find(|&(holds, _)| holds).map(|(_, what)| Clash {
            module: id,
            what,
            kernel: None,
        }));
    }
    let shared = &layout.shared;
    let mut kernels = Vec::from_iter(&shared.fixed.of_kernel);
    kernels.sort_unstable_by_key(|&(&kernel, _)| kernel);
    for (&kernel, variables) in kernels {
        let (mut sized, arrays): (Vec<&Symbol>, Vec<_>) =
            variables.iter().map(|&id| program.symbol(id)).partition(|symbol| symbol.size > 0);
        sized.sort_by_key(|symbol| symbol.value);
        let overlaps = sized.windows(2).any(|pair| pair[0].value + pair[0].size > pair[1].value);
        let has_static = shared.kernels[kernel].is_some_and(|extent| extent.size > 0);
        if overlaps
            || !sized.is_empty() && shared.kernels_with_overlay.contains(&kernel)
            || !arrays.is_empty() && has_static
        {
            let module = program.symbols[variables[0]].site.module;
            clashes.push(Clash { module, what: "shared variables", kernel: Some(live.kernels[kernel]) });
            break;
        }
    }
    clashes
}
