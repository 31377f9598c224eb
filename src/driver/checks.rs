//! Reports what is wrong with a program, each problem with its explanation.

use std::cell::OnceCell;

use crate::config::Config;
use crate::cubin::{PoolKind, Space, attribute, is_system_call};
use crate::diagnostics::{Problem, Report, Result, demangle, lossy};
use crate::explain::why_live::Inquiry;
use crate::explain::{self, limits};
use crate::input::{Absence, MemoryInput, Unit};
use crate::link::ids::SymbolId;
use crate::link::layout::BANK_SIZE;
use crate::link::program::Program;
use crate::link::{Linked, compat, usage};
use crate::target::compat::ISA_CLASS;

pub fn targets(config: &Config, units: &[Unit], report: &mut Report) -> Result<()> {
    report.check_or(Problem::LoadFailed)?;
    for unit in units.iter().filter(|unit| config.warn_missing_arch && !unit.in_archive && !config.virtual_target) {
        if let Some(Absence::OtherTargets(held)) = &unit.absence {
            report.warn(Problem::ArchNotFound(config.arch.to_string(), unit.name.clone()), || {
                explain::missing_arch(held, config.arch)
            });
            report.check_or(Problem::LoadFailed)?;
        }
    }
    Ok(())
}

pub fn compatibility(config: &Config, program: &Program, report: &mut Report) {
    if let Some(module) =
        program.modules.iter().find(|module| module.compat.is_some() && compat::find(module, ISA_CLASS).is_none())
    {
        report.warn(Problem::NoIsaClass(config.arch.sm, module.name.clone()), Vec::new);
    }
}

pub fn undefined(config: &Config, memory: &[MemoryInput], inquiry: Inquiry, report: &mut Report) {
    let Inquiry { program, live, .. } = inquiry;
    let is_error = |&id: &SymbolId| {
        let symbol = program.symbol(id);
        match program.symbols[id].node {
            _ if symbol.is_weak() || symbol.is_local() || symbol.is_image() => false,
            Some(node) => live.has(node) && !is_system_call(symbol.name),
            None if symbol.space() == Space::Global => !config.allow_undefined_globals,
            None => !symbol.is_dynamic_shared() && !symbol.is_reserved_shared(),
        }
    };
    let declared = program.symbols.ids().filter(|&id| !program.symbol(id).is_defined());
    let undefined: Vec<SymbolId> = declared.filter(is_error).collect();
    let explainer =
        explain::undefined::Explainer { config, memory, inquiry, undefined: &undefined, elsewhere: OnceCell::new() };
    for &id in &undefined {
        report.error(Problem::Undefined(lossy(program.symbol(id).name), program.module_of(id).name.clone()), || {
            explainer.notes(id)
        });
    }
}

/// The limits on memory, which hold for a part of a program too.
pub fn memory(config: &Config, linked: &Linked, report: &mut Report) {
    let Linked { program, layout, .. } = linked;
    let name = |node| lossy(program.name(node));
    let constants = layout.pools.total(PoolKind::Constant);
    if constants > BANK_SIZE {
        report.error(Problem::TooMuchConstant(constants, BANK_SIZE), || limits::constants(linked));
    }
    for node in program.nodes.ids().filter(|&node| !config.reserve_system_shared && linked.live.has(node)) {
        let inherited = linked.live.kernel_index(node).map_or(&[][..], |kernel| &linked.needs[kernel].inherited);
        let own = program.body(node).and_then(|body| body.attribute(attribute::RESERVED_SMEM_USED));
        if own.is_some() || inherited.iter().any(|(code, _)| *code == attribute::RESERVED_SMEM_USED) {
            report.error(Problem::ReservedShared(name(node)), || vec!["--disable-smem-reservation forbids it".into()]);
        }
    }
    let (shared_limit, shared_uses) = (linked.dialect.static_shared_limit(config.extended_shared), OnceCell::new());
    for (index, &kernel) in linked.live.kernels.iter().enumerate() {
        if let Some(shared) = layout.shared.kernels[index].filter(|shared| shared.size > shared_limit) {
            let notes = || {
                limits::shared(linked, shared_uses.get_or_init(|| usage::shared_variables(linked)), index, shared.size)
            };
            report.error(Problem::TooMuchShared(name(kernel), shared.size, shared_limit), notes);
        }
        if layout.banks.kernels[index].literals.size > BANK_SIZE {
            report.error(Problem::TooManyLiterals(name(kernel)), || limits::literals(linked, index));
        }
    }
}

/// nvlink says nothing of this, and we write what it writes.
pub fn alignment(Linked { dialect, program, layout, .. }: &Linked, report: &mut Report) {
    let Some((function, array, align)) = layout.shared.misaligned else { return };
    let advice = match dialect.aligns_dynamic_shared {
        true => "nvlink follows one declaration only, so give all extern __shared__ arrays the same alignment".into(),
        false => format!(
            "nvlink {} aligns it to 16 only; use CUDA 13.1 or later, or align the address in the code",
            dialect.release
        ),
    };
    let (user, array) = (demangle(program.name(function)), demangle(program.symbol(array).name));
    let offset = layout.shared.reserve + layout.shared.dynamic_offset(function);
    report.note(Problem::MisalignedShared(user, array, offset, align, advice));
}

/// What follows from the calls of a whole program.
pub fn calls(config: &Config, linked: &Linked, report: &mut Report) {
    let (program, name) = (&linked.program, |node| lossy(linked.program.name(node)));
    for (index, &kernel) in linked.live.kernels.iter().enumerate() {
        let needs = &linked.needs[index];
        let limit = program.body(kernel).and_then(|body| body.function.max_registers);
        if let Some(limit) = limit.filter(|&limit| needs.registers.amount > limit.into()) {
            for (function, needed) in usage::register_records(linked, kernel, limit) {
                report.error(Problem::TooManyRegisters(name(kernel), limit, name(function), needed), || {
                    limits::registers(linked, kernel, function, limit, needed)
                });
            }
        }
        if needs.stack.is_none() && config.warn_unknown_stack {
            // nvlink warns once for each callee that leads to a recursion.
            let callees =
                linked.graph.callees(kernel).into_iter().filter(|&callee| linked.reach.leads_to_recursion(callee));
            for repeat in 0..callees.count() {
                report.warn(Problem::UnknownStack(name(kernel)), || {
                    if repeat == 0 { limits::unknown_stack(linked, kernel) } else { Vec::new() }
                });
            }
        }
    }
}
