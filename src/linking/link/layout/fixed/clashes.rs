//! Checks that a finished layout has the fixed data where the code expects it.

use foldhash::HashSet;

use super::symbols::{OPEN_SHARED_SINCE, fixed_symbols, has_fixed_pool};
use crate::formats::cubin::{Module, Part, Plane, PoolKind, Role, Space, Symbol};
use crate::linking::link::ids::{ModuleId, NodeId};
use crate::linking::link::layout::{Layout, Subject};
use crate::linking::link::program::Body;

/// A module whose code would not find its data.
pub struct Clash {
    pub module: ModuleId,
    pub what: &'static str,
    pub kernel: Option<NodeId>,
}

/// The modules whose code would not find its data in `layout`. Of clashes in shared memory, it gives only the first.
pub fn clashes(subject: Subject, layout: &Layout, is_executable: bool) -> Vec<Clash> {
    let mut clashes = Vec::new();
    for (id, module) in subject.program.modules.entries() {
        if module.summary.has_fixed_addresses
            && let Some(what) = misplaced_data(subject, layout, id, is_executable)
        {
            clashes.push(Clash { module: id, what, kernel: None });
        }
    }
    clashes.extend(first_shared_clash(subject, layout));
    clashes
}

/// Names the first kind of a module's data that is not where its code expects it; `None` if all of it is.
fn misplaced_data(
    Subject { program, live, .. }: Subject,
    layout: &Layout,
    id: ModuleId,
    is_executable: bool,
) -> Option<&'static str> {
    let module = &program.modules[id];
    let functions = live.written_functions(program, id);
    let has_data_pointers = module.sections.iter().any(|section| section.role == Role::Pool(PoolKind::Initialized));
    // Without live code or initialised data, nothing in the output holds the module's offsets.
    if functions.clone().next().is_none() && !has_data_pointers {
        return None;
    }
    // A pool with fixed offsets has moved if the module's part of it does not start at 0.
    let is_moved = |kind| {
        let mut parts = layout.pools.of_module(id).iter().filter(|part| layout.pools.pools[part.pool].kind == kind);
        parts.any(|part| part.offset != 0) && has_fixed_pool(module, kind)
    };
    let moves_literals = moves_fixed_literals(module, layout, functions);
    let is_foreign = |symbol: &Symbol| is_foreign_variable(module, symbol);
    let has_fixed = |is_wanted: &dyn Fn(&Symbol) -> bool| fixed_symbols(module).any(|(_, symbol)| is_wanted(symbol));
    let is_data = |symbol: &Symbol| matches!(symbol.space(), Space::Shared | Space::Constant);
    if is_moved(PoolKind::Constant) || is_moved(PoolKind::Addresses) {
        Some("constants")
    } else if moves_literals {
        Some("literals")
    } else if module.summary.is_nvlinks && has_fixed(&|symbol| symbol.is_texture_like()) {
        Some("texture references")
    } else if module.summary.is_nvlinks && has_fixed(&is_foreign) {
        Some("uses of other files' variables")
    } else if !is_executable && module.tool_notes.is_empty() && has_fixed(&is_data) {
        // Only a note could tell the next link.
        Some("data")
    } else {
        None
    }
}

/// Whether the literals of one of a module's `functions` must start at 0, and do not.
fn moves_fixed_literals<'p, 'a: 'p>(
    module: &Module,
    layout: &Layout,
    mut functions: impl Iterator<Item = (NodeId, Body<'p, 'a>)>,
) -> bool {
    let owners: HashSet<u32> =
        fixed_symbols(module).filter(|(_, symbol)| symbol.is_literal()).map(|(_, symbol)| symbol.owner).collect();
    functions.any(|(node, body)| {
        let is_fixed = owners.contains(&body.function.symbol) && body.part(Plane::Machine, Part::Literals).is_some();
        is_fixed && layout.banks.literals.get(&node).is_some_and(|literals| literals.offset != 0)
    })
}

/// Whether `module` only declares this variable, which is of a kind whose offsets nvlink's `-r` fills in.
fn is_foreign_variable(module: &Module, symbol: &Symbol) -> bool {
    let is_filled_in = match symbol.space() {
        Space::Constant => true,
        Space::Shared => module.release < OPEN_SHARED_SINCE,
        _ => false,
    };
    is_filled_in && !symbol.is_defined() && symbol.size > 0 && !symbol.is_supplied()
}

/// The clash of the first kernel in whose shared memory a fixed variable would overlap other memory.
fn first_shared_clash(Subject { program, live, .. }: Subject, layout: &Layout) -> Option<Clash> {
    let shared = &layout.shared;
    let mut kernels = Vec::from_iter(&shared.fixed.of_kernel);
    kernels.sort_unstable_by_key(|&(&kernel, _)| kernel);
    for (&kernel, variables) in kernels {
        let (mut sized, arrays): (Vec<&Symbol>, Vec<_>) =
            variables.iter().map(|&id| program.symbol(id)).partition(|symbol| symbol.size > 0);
        sized.sort_by_key(|symbol| symbol.value);
        let overlaps = sized.windows(2).any(|pair| pair[0].value + pair[0].size > pair[1].value);
        let has_static = shared.kernels[kernel].is_some_and(|extent| extent.size > 0);
        let meets_overlay = !sized.is_empty() && shared.kernels_with_overlay.contains(&kernel);
        let array_meets_static = !arrays.is_empty() && has_static;
        if overlaps || meets_overlay || array_meets_static {
            let module = program.symbols[variables[0]].site.module;
            return Some(Clash { module, what: "shared variables", kernel: Some(live.kernels[kernel]) });
        }
    }
    None
}
