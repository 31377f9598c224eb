//! The layout of a `-r` output. Only the pools are joined; banks and shared memory wait for the final link.

use foldhash::HashMap;

use super::order::Variable;
use super::shared::{DYNAMIC, Variables, find_variables};
use super::{
    Banks, DYNAMIC_ALIGN, Extent, Layout, Place, Pools, PrunedTables, Shared, SharedHome, Subject, SymbolUse,
    placed_symbol_uses,
};
use crate::foundations::diagnostics::Result;
use crate::foundations::groups::Groups;
use crate::linking::config::Config;
use crate::linking::link::program::Program;

impl<'a> Layout<'a> {
    /// The layout of a `-r` link, in which each function's literals keep a section of their own.
    pub fn relocatable(config: &Config, subject: Subject<'_, 'a>, pruned: PrunedTables) -> Result<Self> {
        let (mut banks, _) = Banks::with_own_literals(subject.program, &subject.live.kernels);
        for literals in banks.literals.values_mut() {
            literals.stands_alone = true;
        }
        let pools = Pools::new(subject.dialect, subject.program, pruned)?;
        Ok(Layout { pools, shared: summed_shared(config, subject), banks, null_symbol_value: 0 })
    }
}

/// The shared memory of a `-r` output. Each section starts as large as the sum of its variables, whose values stay
/// their alignments. The sections are then aligned and grown as nvlink does. Dynamic arrays get one offset each under
/// `-g`, and otherwise an instance in each kernel that names them.
fn summed_shared(config: &Config, subject: Subject) -> Shared {
    let Subject { dialect, program, live, .. } = subject;
    let kernels = &live.kernels;
    let mut shared = Shared::default();
    let Variables { own, others } = find_variables(program, live);
    // Gives the variables their home, and returns their total; `None` if there are none.
    let mut sum = |home, variables: &[Variable]| {
        let mut total = Extent::default();
        for variable in variables {
            total.cover(total.size, variable.extent);
            shared.places.insert(variable.symbol, Place { home, offset: program.symbol(variable.symbol).value });
        }
        (!variables.is_empty()).then_some(total)
    };
    shared.overlay = sum(SharedHome::Overlay, &others);
    shared.kernels = kernels.iter().zip(own).map(|(&kernel, own)| sum(SharedHome::Kernel(kernel), &own)).collect();
    // The variables without a size are the dynamic arrays.
    let arrays = others.iter().filter(|variable| variable.extent.size == 0);
    let align_of =
        |array| if dialect.aligns_dynamic_shared { program.symbol(array).value.max(DYNAMIC_ALIGN) } else { 0 };
    // This is `None` without arrays, and `Some(0)` where the release ignores their alignments.
    let dynamic_align = arrays.clone().map(|array| align_of(array.symbol)).max();
    shared.has_dynamic = dynamic_align.is_some();
    if shared.has_dynamic {
        shared.overlay.get_or_insert_default().cover(0, DYNAMIC);
    }
    // Where nvlink honours an array's alignment, that stands in for its offset too.
    for SymbolUse { user, symbol: array } in dynamic_uses(program) {
        shared.dynamic_offsets.entry(user).or_insert(align_of(array));
    }
    // Every release takes the offset of an earlier -r link's instance for an alignment.
    let instances = arrays.clone().map(|array| program.symbol(array.symbol)).filter(|symbol| symbol.is_internal());
    let dynamic_align = instances.map(|instance| instance.value).max().max(dynamic_align);
    // With an aligned array or a sized variable in the overlay, all sections get the overlay's alignment.
    if dynamic_align > Some(0) || others.iter().any(|variable| variable.extent.size > 0) {
        for (kernel, extent) in kernels.iter().zip(&mut shared.kernels) {
            if shared.dynamic_offsets.contains_key(kernel) {
                extent.get_or_insert_default();
            }
        }
        shared.align_to_overlay(config, subject, dynamic_align.unwrap_or(1));
    }
    if config.debug {
        shared.places.extend(arrays.map(|array| (array.symbol, Place::in_overlay(0))));
        fix_arrays(&mut shared, subject);
    } else {
        append_instances(&mut shared, subject);
    }
    // Last, the sections that are no larger than their alignment grow.
    for extent in shared.kernels.iter_mut().flatten() {
        outgrow_alignment(extent);
    }
    if let Some(overlay) = &mut shared.overlay {
        let stays_though_empty = overlay.size == 0 && dynamic_align > Some(0);
        if stays_though_empty {
            overlay.size = overlay.align;
        } else {
            outgrow_alignment(overlay);
        }
    }
    shared
}

/// The uses of dynamic arrays.
fn dynamic_uses(program: &Program) -> impl Iterator<Item = SymbolUse> {
    placed_symbol_uses(program).into_iter().filter(|each| program.symbol(each.symbol).is_dynamic_shared())
}

/// Adds its alignment to the size of a section that is no larger, as ptxas and nvlink do. An empty one stays empty
/// unless it looks like dynamic memory.
fn outgrow_alignment(extent: &mut Extent) {
    if (1..=extent.align).contains(&extent.size) || *extent == DYNAMIC {
        extent.size += extent.align;
    }
}

/// Gives each kernel that names a dynamic array an instance of its own, past its variables. The kernel's entry in
/// `dynamic_offsets` changes from an alignment to that instance's offset.
fn append_instances(shared: &mut Shared, Subject { dialect, live, .. }: Subject) {
    for (kernel, extent) in live.kernels.iter().zip(&mut shared.kernels) {
        let Some(offset) = shared.dynamic_offsets.get_mut(kernel) else { continue };
        let extent = extent.get_or_insert_default();
        if dialect.aligns_dynamic_shared {
            *offset = extent.size.max(1).next_multiple_of(*offset);
            extent.size = extent.size.max(1).next_multiple_of(extent.align);
        } else {
            *offset = extent.append(DYNAMIC);
        }
    }
}

/// Gives each dynamic array its one offset now, for the debugger. It lies past the variables of the kernels that name
/// it.
fn fix_arrays(shared: &mut Shared, Subject { dialect, program, live, .. }: Subject) {
    let uses: Vec<_> =
        dynamic_uses(program).filter_map(|each| Some((live.kernel_index(each.user)?, each.symbol))).collect();
    // Kernels that name the same array form a group, whose arrays start past the largest of them.
    let mut groups = Groups::apart(live.kernels.len());
    let mut first_users = HashMap::default();
    for &(kernel, array) in &uses {
        groups.join(kernel, *first_users.entry(array).or_insert(kernel));
    }
    let mut starts = vec![0; live.kernels.len()];
    for &(kernel, _) in &uses {
        let extent = shared.kernels[kernel].unwrap_or_default();
        let start = &mut starts[groups.first(kernel)];
        let align = if dialect.aligns_dynamic_shared { extent.align.max(DYNAMIC_ALIGN) } else { DYNAMIC_ALIGN };
        *start = extent.size.next_multiple_of(align).max(*start);
    }
    for (kernel, array) in uses {
        let start = starts[groups.first(kernel)];
        shared.kernels[kernel].get_or_insert_default().cover(start, DYNAMIC);
        shared.places.insert(array, Place::in_overlay(start));
    }
    shared.has_fixed_arrays = true;
}
