//! The layout of a `-r` output. Only the pools are joined; banks and shared memory wait for the final link.

use super::order::Variable;
use super::shared::{DYNAMIC, find_variables};
use super::{
    Banks, DYNAMIC_ALIGN, Extent, Layout, Pools, PrunedTables, Shared, SharedHome, Subject, placed_symbol_uses,
};
use crate::diagnostics::Result;

impl<'a> Layout<'a> {
    pub fn relocatable(subject: Subject<'_, 'a>, pruned: PrunedTables) -> Result<Self> {
        let (mut banks, _) = Banks::with_own_literals(subject.program, &subject.live.kernels);
        banks.literals.values_mut().for_each(|literals| literals.stands_alone = true);
        let pools = Pools::new(subject.dialect, subject.program, pruned)?;
        Ok(Layout { pools, shared: summed_shared(subject), banks, null_symbol_value: 0 })
    }
}

/// Sections as large as their variables, whose values stay their alignments.
fn summed_shared(Subject { dialect, program, live, .. }: Subject) -> Shared {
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
    let arrays = others.iter().filter(|variable| variable.extent.size == 0);
    let align_of =
        |array| if dialect.aligns_dynamic_shared { program.symbol(array).value.max(DYNAMIC_ALIGN) } else { 0 };
    let dynamic_align = arrays.map(|array| align_of(array.symbol)).max();
    shared.has_dynamic = dynamic_align.is_some();
    if shared.has_dynamic {
        shared.overlay.get_or_insert_default().cover(0, DYNAMIC);
    }
    // Where nvlink honours an array's alignment, that stands in for its offset too.
    for (user, array) in
        placed_symbol_uses(program).into_iter().filter(|&(_, symbol)| program.symbol(symbol).is_dynamic_shared())
    {
        shared.dynamic_offsets.entry(user).or_insert(align_of(array));
    }
    if dynamic_align > Some(0) || others.iter().any(|variable| variable.extent.size > 0) {
        kernels
            .iter()
            .zip(&mut shared.kernels)
            .filter(|(kernel, _)| shared.dynamic_offsets.contains_key(kernel))
            .for_each(|(_, extent)| _ = extent.get_or_insert_default());
        shared.align_to_overlay(program, dynamic_align.unwrap_or(1));
    }
    for (kernel, extent) in kernels.iter().zip(&mut shared.kernels) {
        let Some(offset) = shared.dynamic_offsets.get_mut(kernel) else { continue };
        let extent = extent.get_or_insert_default();
        if dialect.aligns_dynamic_shared {
            *offset = extent.size.max(1).next_multiple_of(*offset);
            extent.size = extent.size.max(1).next_multiple_of(extent.align);
        } else {
            *offset = extent.append(DYNAMIC);
        }
    }
    // As ptxas does, nvlink makes every section that it keeps larger than its alignment.
    let grow = |extent: &mut Extent, stays_if_empty: bool| {
        if (1..=extent.align).contains(&extent.size) || extent.size == 0 && (stays_if_empty || *extent == DYNAMIC) {
            extent.size += extent.align;
        }
    };
    shared.kernels.iter_mut().flatten().for_each(|extent| grow(extent, false));
    shared.overlay.iter_mut().for_each(|extent| grow(extent, dynamic_align > Some(0)));
    shared
}
