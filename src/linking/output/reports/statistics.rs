//! The lines of `--verbose`.
//!
//! From sm_100 nvlink reports on the Mercury code, which has no reserve, no numbered banks and no texture slots yet.

use crate::formats::cubin::{Part, Plane, PoolKind, attribute, elf};
use crate::foundations::diagnostics::lossy;
use crate::linking::link::Linked;
use crate::linking::link::program::Body;
use crate::linking::output::cubin::FileKind;

const IMAGES: [(u8, &str); 3] =
    [(elf::STT_TEXTURE, "textures"), (elf::STT_SURFACE, "surfaces"), (elf::STT_SAMPLER, "samplers")];

/// The program's global and constant memory, and then two lines for each kernel, from the last to the first.
pub fn lines(file_kind: &dyn FileKind, linked: &Linked) -> Vec<String> {
    let Linked { program, layout, .. } = linked;
    let globals = layout.pools.total(PoolKind::Zeroed) + layout.pools.total(PoolKind::Initialized);
    let mut lines =
        vec![format!("{globals} bytes gmem{}", bank_clause(linked, 3, layout.pools.total(PoolKind::Constant)))];
    for (index, &node) in linked.live.kernels.iter().enumerate().rev() {
        if let Some(body) = program.body(node) {
            lines.push(format!("Function properties for '{}':", lossy(program.name(node))));
            lines.push(kernel_line(file_kind, linked, index, body));
        }
    }
    lines
}

/// What a line says of a constant bank; nothing if it is empty or the dialect reports no banks.
fn bank_clause(linked: &Linked, number: u8, size: u64) -> String {
    if size == 0 || !linked.dialect.reports_banks { String::new() } else { format!(", {size} bytes cmem[{number}]") }
}

/// The line that gives a kernel's registers, barriers, stack, memory and texture slots.
fn kernel_line(file_kind: &dyn FileKind, linked: &Linked, index: usize, body: Body) -> String {
    let Linked { dialect, program, layout, .. } = linked;
    let frame = body.function.frame.into();
    let (registers, barriers, stack) = match file_kind.needs(linked, index) {
        Some(needs) => {
            let stack = needs.stack.map_or(frame, |stack| stack.amount);
            (needs.registers.amount, needs.value(attribute::NUM_BARRIERS), stack)
        }
        None => (body.function.registers.into(), body.barriers(), frame),
    };
    let barriers = if dialect.reports_barriers { format!(" used {barriers} barriers,") } else { String::new() };
    let reserve = if dialect.reports_banks { layout.shared.reserve } else { 0 };
    let shared = layout.shared.kernels[index].map_or(0, |extent| extent.size + reserve);
    let size = |part| body.part(Plane::Machine, part).map_or(0, |section| section.size);
    let mut line = format!("used {registers} registers,{barriers} {stack} stack, {shared} bytes smem");
    line += &bank_clause(linked, 0, size(Part::Parameters).max(layout.banks.slots_end(index, Plane::Machine)));
    line += &bank_clause(linked, 2, layout.banks.kernels[index].literals.size);
    line += &format!(", {} bytes lmem", size(Part::Local));
    if !dialect.reports_banks {
        return line;
    }
    for (kind, noun) in IMAGES {
        let slots = layout.banks.slots(index, Plane::Machine);
        if let count @ 1.. = slots.filter(|slot| program.symbol(slot.image).kind() == kind).count() {
            line += &format!(", {count} {noun}");
        }
    }
    line
}
