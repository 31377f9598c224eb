//! The layout of a `-r` output. Only the pools are joined; banks and shared memory wait for the final link.

use foldhash::HashSet;

use super::order::Variable;
use super::shared::{DYNAMIC, find_variables};
use super::{Banks, Extent, Layout, Pools, PrunedTables, Shared, SharedHome, Subject, placed_symbol_uses};
use crate::diagnostics::Result;
use crate::link::ids::NodeId;

impl<'a> Layout<'a> {
    pub fn relocatable(subject: Subject<'_, 'a>, pruned: PrunedTables) -> Result<Self> {
        let (mut banks, _) = Banks::with_own_literals(subject.program, &subject.live.kernels);
        banks.literals.values_mut().for_each(|literals| literals.stands_alone = true);
        let pools = Pools::new(subject.dialect, subject.program, pruned)?;
        Ok(Layout { pools, shared: summed_shared(subject), banks, null_symbol_value: 0 })
    }
}

/// Sections as large as their variables, whose values stay their alignments.
fn summed_shared(Subject { program, live, .. }: Subject) -> Shared {
    let (kernels, mut shared) = (&live.kernels, Shared::default());
    let (own, others) = find_variables(program, live);
    let mut sum = |home, variables: &[Variable]| {
        let mut total = Extent::default();
        for variable in variables {
            total.cover(total.size, variable.extent);
            shared.places.insert(variable.symbol, (home, program.symbol(variable.symbol).value));
        }
        (!variables.is_empty()).then_some(total)
    };
    shared.overlay = sum(SharedHome::Overlay, &others);
    shared.kernels = kernels.iter().zip(own).map(|(&kernel, own)| sum(SharedHome::Kernel(kernel), &own)).collect();
    shared.has_dynamic = others.iter().any(|variable| variable.extent.size == 0);
    if shared.has_dynamic {
        shared.overlay.get_or_insert_default().cover(0, DYNAMIC);
    }
    let uses = placed_symbol_uses(program).into_iter();
    let dynamic_users: HashSet<NodeId> =
        uses.filter(|&(_, symbol)| program.symbol(symbol).is_dynamic_shared()).map(|(user, _)| user).collect();
    shared.dynamic_offsets = dynamic_users.into_iter().map(|user| (user, 0)).collect();
    for (kernel, extent) in kernels.iter().zip(&mut shared.kernels) {
        if let Some(offset) = shared.dynamic_offsets.get_mut(kernel) {
            *offset = extent.get_or_insert_default().append(DYNAMIC);
        }
    }
    if others.iter().any(|variable| variable.extent.size > 0) {
        shared.align_to_overlay(program, 1);
    }
    // As ptxas does, nvlink makes every section that it keeps larger than its alignment.
    for extent in shared.kernels.iter_mut().chain([&mut shared.overlay]).flatten() {
        if (1..=extent.align).contains(&extent.size) || *extent == DYNAMIC {
            extent.size += extent.align;
        }
    }
    shared
}
