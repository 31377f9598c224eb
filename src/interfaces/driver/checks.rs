//! Reports what is wrong with a program, each problem with its explanation.

use std::cell::OnceCell;

use crate::formats::cubin::attribute::{self, Agreement};
use crate::formats::cubin::compat::ISA_CLASS;
use crate::formats::cubin::{PoolKind, Space, elf, is_system_call};
use crate::foundations::diagnostics::{Problem, Report, Result, demangle, lossy};
use crate::linking::config::{Config, CubinKind};
use crate::linking::dialect::Dialect;
use crate::linking::explain::why_live::Inquiry;
use crate::linking::explain::{self, limits};
use crate::linking::input::{Absence, MemoryInput, Unit};
use crate::linking::link::ids::{NodeId, SymbolId};
use crate::linking::link::layout::fixed::{self, Clash};
use crate::linking::link::layout::{BANK_SIZE, Layout, Subject};
use crate::linking::link::liveness::Liveness;
use crate::linking::link::program::{Body, Program};
use crate::linking::link::register_records::RegisterRecords;
use crate::linking::link::resources::Inherited;
use crate::linking::link::{Linked, compat, usage};

const MAX_TEXTURES: usize = 256;
const MAX_SAMPLERS: usize = 32;

/// Fails if loading has reported an error, or an input's code was stripped. Otherwise it notes why inputs are not
/// linked, and may warn of those outside archives that have code only for other targets.
pub fn targets(config: &Config, units: &[Unit], report: &mut Report) -> Result<()> {
    report.check_or(Problem::LoadFailed)?;
    if let Some(unit) = units.iter().find(|unit| matches!(unit.absence, Some(Absence::Stripped))) {
        report.add_stop(
            Problem::NoFatbin(unit.name.clone()).with_note("its device code was removed after it was compiled"),
        );
        return Err(Problem::LoadFailed.into());
    }
    for unit in units {
        if let Some(remark) = unit.remark {
            report.note(Problem::NotLinked(unit.name.clone(), remark));
        }
    }
    if !config.warn_missing_arch || config.virtual_target {
        return Ok(());
    }
    for unit in units.iter().filter(|unit| !unit.in_archive) {
        if let Some(Absence::OtherTargets(held)) = &unit.absence {
            report.warn(Problem::ArchNotFound(config.arch.to_string(), unit.name.clone()), || {
                explain::missing_arch(held, config.arch)
            });
            report.check_or(Problem::LoadFailed)?;
        }
    }
    Ok(())
}

/// Warns of each module that follows an extensible one.
pub fn extensible(units: &[Unit], report: &mut Report) {
    let modules = units.iter().filter(|unit| !unit.is_runtime).flat_map(Unit::modules);
    for module in modules.skip_while(|module| !module.is_extensible).skip(1) {
        report.warn(Problem::ExtensibleWithOthers(module.name.clone()), Vec::new);
    }
}

/// Warns of the first module whose compatibility records name no ISA class.
pub fn compatibility(config: &Config, program: &Program, report: &mut Report) {
    if let Some(module) =
        program.modules.iter().find(|module| module.compat.is_some() && compat::find(module, ISA_CLASS).is_none())
    {
        report.warn(Problem::NoIsaClass(config.arch.sm, module.name.clone()), Vec::new);
    }
}

/// Refuses each module whose live code nvlink would have to compile again: code that must be rescheduled for the
/// target, or an older release's code that uses tensor memory. Data and dead code do no harm.
pub fn recompilation(dialect: &Dialect, program: &Program, live: &Liveness, report: &mut Report) {
    for (id, module) in program.modules.entries() {
        let mut functions = live.written_functions(program, id);
        let name = || module.name.clone();
        let uses_tensor_memory = |(_, body): (_, Body)| {
            body.attribute(attribute::TCGEN05_1CTA_USED).or(body.attribute(attribute::TCGEN05_2CTA_USED)).is_some()
        };
        if dialect.arch.reschedules(module.arch) && functions.next().is_some() {
            let problem = Problem::NeedsRescheduling(name(), module.arch.to_string(), dialect.arch.to_string());
            report.error(problem, || explain::rescheduling(module.arch, dialect.arch));
        } else if dialect.has_mercury
            && dialect.renews_tensor_memory_code_of(module.release)
            && functions.any(uses_tensor_memory)
        {
            let note = || vec![format!("nvlink would compile it again; compile it with CUDA {}", dialect.release)];
            report.error(Problem::OldTensorMemory(name(), module.release), note);
        }
    }
}

/// Reports each symbol that needs a definition and has none.
pub fn undefined(config: &Config, memory: &[MemoryInput], inquiry: Inquiry, report: &mut Report) {
    let Inquiry { program, live, .. } = inquiry;
    let declared = program.symbols.ids().filter(|&id| !program.symbol(id).is_defined());
    let undefined: Vec<SymbolId> = declared.filter(|&id| needs_definition(config, program, live, id)).collect();
    let explainer =
        explain::undefined::Explainer { config, memory, inquiry, undefined: &undefined, elsewhere: OnceCell::new() };
    for &id in &undefined {
        report.error(Problem::Undefined(lossy(program.symbol(id).name), program.module_of(id).name.clone()), || {
            explainer.notes(id)
        });
    }
}

/// Whether it is an error that nothing defines this symbol.
fn needs_definition(config: &Config, program: &Program, live: &Liveness, id: SymbolId) -> bool {
    let symbol = program.symbol(id);
    let may_stay_undefined =
        symbol.is_weak() || symbol.is_local() || symbol.is_texture_like() || symbol.is_unified_table();
    if may_stay_undefined {
        return false;
    }
    // A function has a node, and needs a definition only if it is live. The other two arms are for variables.
    match program.symbols[id].node {
        Some(node) => live.has(node) && !is_system_call(symbol.name),
        None if symbol.space() == Space::Global => !config.allow_undefined_globals,
        None => !symbol.is_dynamic_shared() && !symbol.is_supplied(),
    }
}

/// Notes a kernel that was removed although host code looks kernels up by name. nvlink says nothing of this, and the
/// program then fails to find the kernel.
pub fn removed_kernels(units: &[Unit], Linked { program, live, .. }: &Linked, report: &mut Report) {
    let Some(unit) = units.iter().find(|unit| unit.looks_kernels_up && !unit.is_runtime) else { return };
    let removed = program.nodes.ids().filter(|&node| program.nodes[node].is_kernel && !live.has(node));
    let named = removed.map(|node| program.symbol(program.nodes[node].symbol)).filter(|symbol| !symbol.is_local());
    // Kernels that are looked up mostly have C linkage.
    // False sorts first, so a name that is not mangled is preferred, and then one that is not weak.
    if let Some(symbol) = named.min_by_key(|symbol| (symbol.name.starts_with(b"_Z"), symbol.is_weak())) {
        report.note(Problem::LookedUpKernel(demangle(symbol.name), unit.name.clone()));
    }
}

/// Checks the limits on memory, which hold for a part of a program too.
pub fn memory(config: &Config, linked: &Linked, report: &mut Report) {
    constant_banks(linked, report);
    if !config.reserve_system_shared {
        reserved_shared(linked, report);
    }
    memory_of_kernels(config, linked, report);
}

/// Refuses constants, or address tables, that do not fit their bank.
fn constant_banks(linked: &Linked, report: &mut Report) {
    let constants = linked.layout.pools.total(PoolKind::Constant);
    if constants > BANK_SIZE {
        report.error(Problem::TooMuchConstant(constants, BANK_SIZE), || limits::constants(linked));
    }
    let addresses = linked.layout.pools.total(PoolKind::Addresses);
    if addresses > BANK_SIZE {
        let note = "these are the address tables of position-independent code; compile some files without that option";
        report.error(Problem::TooMuchConstant(addresses, BANK_SIZE), || vec![note.into()]);
    }
}

/// Refuses each live function that needs the shared memory which the system reserves.
fn reserved_shared(Linked { program, live, needs, .. }: &Linked, report: &mut Report) {
    for node in program.nodes.ids().filter(|&node| live.has(node)) {
        let inherited = live.kernel_index(node).map_or(&[][..], |kernel| &needs[kernel].inherited);
        let own = program.body(node).and_then(|body| body.attribute(attribute::RESERVED_SMEM_USED));
        if own.is_some() || inherited.iter().any(|found| found.code == attribute::RESERVED_SMEM_USED) {
            let note = "--disable-smem-reservation forbids it";
            report.error(Problem::ReservedShared(lossy(program.name(node))), || vec![note.into()]);
        }
    }
}

/// Refuses each kernel that has too much shared memory or too many literals.
fn memory_of_kernels(config: &Config, linked: &Linked, report: &mut Report) {
    let Linked { program, layout, .. } = linked;
    let name = |node| lossy(program.name(node));
    let shared_limit = linked.dialect.static_shared_limit(config.extended_shared);
    let shared_uses = OnceCell::new();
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

/// Refuses too many textures, samplers or surfaces. A kernel that reaches any has a slot for all that the program has.
pub fn slots(Linked { dialect, program, live, layout, .. }: &Linked) -> Result<()> {
    // The error names the last kernel that has slots.
    let Some(kernel) = layout.banks.kernels.iter().rposition(|bank| bank.has_slots) else { return Ok(()) };
    for (kind, noun, limit) in [
        (elf::STT_TEXTURE, "textures", MAX_TEXTURES),
        (elf::STT_SAMPLER, "samplers", MAX_SAMPLERS),
        (elf::STT_SURFACE, "surfaces", dialect.max_surfaces),
    ] {
        let count = layout.banks.images.iter().filter(|&&image| program.symbol(image).kind() == kind).count();
        if count > limit {
            let note = format!(
                "the program has {count}, and a kernel that uses any gets a slot for all; \
                 use objects instead of references"
            );
            return Err(Problem::TooManyImages(limit, noun, lossy(program.name(live.kernels[kernel]))).with_note(note));
        }
    }
    Ok(())
}

/// Refuses each module in which an earlier `-r` has fixed addresses that do not suit this layout.
pub fn fixed_addresses(subject: Subject, layout: &Layout, kind: CubinKind, report: &mut Report) {
    let program = subject.program;
    let is_executable = matches!(kind, CubinKind::Executable);
    for Clash { module, what, kernel } in fixed::clashes(subject, layout, is_executable) {
        let cause = kernel.map(|kernel| format!("they would overlap other data in {}", demangle(program.name(kernel))));
        let cure = "it is an output of -r, by nvlink or by nvlink-rs up to 0.2; link its objects instead, \
                    or make it again with this nvlink-rs";
        report.error(Problem::FixedAddresses(program.modules[module].name.clone(), what), || {
            cause.into_iter().chain([cure.into()]).collect()
        });
    }
}

/// Checks what each kernel inherits through its calls. It refuses attributes that exclude each other, and functions
/// that need more registers than the kernel's limit. It may also warn of a stack without a bound.
pub fn calls(config: &Config, linked: &Linked, report: &mut Report) {
    let program = &linked.program;
    let name = |node| lossy(program.name(node));
    let records = OnceCell::new();
    for (index, &kernel) in linked.live.kernels.iter().enumerate() {
        let needs = &linked.needs[index];
        let excludes_another = |&Inherited { code, .. }: &_| match attribute::known_row(code).agreement {
            Agreement::Excludes(other) => needs.value(other) != 0,
            _ => false,
        };
        if needs.inherited.iter().any(excludes_another) {
            report.error(Problem::MixedCtaGroups(name(kernel)), || limits::cta_groups(linked, kernel));
        }
        let limit = program.body(kernel).and_then(|body| body.function.max_registers);
        if let Some(limit) = limit.filter(|&limit| needs.registers.amount > limit.into()) {
            for (function, needed) in records.get_or_init(|| RegisterRecords::new(linked)).above(index, limit) {
                report.error(Problem::TooManyRegisters(name(kernel), limit, name(function), needed), || {
                    limits::registers(linked, kernel, function, limit, needed)
                });
            }
        }
        if needs.stack.is_none() && config.warn_unknown_stack {
            unknown_stack(linked, kernel, report);
        }
    }
}

/// Warns that a kernel's stack has no bound. As in nvlink, it does so once for each callee that leads to a recursion.
fn unknown_stack(linked: &Linked, kernel: NodeId, report: &mut Report) {
    let callees = linked.graph.callees(kernel).into_iter().filter(|&callee| linked.reach.leads_to_recursion(callee));
    for repeat in 0..callees.count() {
        let notes = || if repeat == 0 { limits::unknown_stack(linked, kernel) } else { Vec::new() };
        report.warn(Problem::UnknownStack(lossy(linked.program.name(kernel))), notes);
    }
}
