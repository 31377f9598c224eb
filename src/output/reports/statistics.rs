//! The lines of `--verbose`.
//!
//! From sm_100 nvlink reports on the Mercury code, which has no reserve, no numbered banks and no texture slots yet.

use crate::config::Config;
use crate::cubin::{Part, Plane, PoolKind, attribute, elf};
use crate::diagnostics::lossy;
use crate::link::Linked;
use crate::link::program::Body;

const IMAGES: [(u8, &str); 3] =
    [(elf::STT_TEXTURE, "textures"), (elf::STT_SURFACE, "surfaces"), (elf::STT_SAMPLER, "samplers")];

pub fn lines(config: &Config, linked: &Linked) -> Vec<String> {
    let Linked { program, layout, .. } = linked;
    let globals = layout.pools.total(PoolKind::Zeroed) + layout.pools.total(PoolKind::Initialized);
    let mut lines = vec![format!("{globals} bytes gmem{}", bank(config, 3, layout.pools.total(PoolKind::Constant)))];
    for (index, &node) in linked.live.kernels.iter().enumerate().rev() {
        if let Some(body) = program.body(node) {
            lines.push(format!("Function properties for '{}':", lossy(program.name(node))));
            lines.push(kernel(config, linked, index, body));
        }
    }
    lines
}

fn bank(config: &Config, number: u8, size: u64) -> String {
    if size == 0 || config.arch.has_mercury() { String::new() } else { format!(", {size} bytes cmem[{number}]") }
}

fn kernel(config: &Config, linked: &Linked, index: usize, body: Body) -> String {
    let Linked { program, layout, .. } = linked;
    let (needs, frame) = (&linked.needs[index], body.function.frame.into());
    let (registers, barriers, stack) = if config.relocatable {
        (body.function.registers.into(), body.attribute(attribute::BARRIERS).unwrap_or(0), frame)
    } else {
        (needs.registers.amount, needs.value(attribute::BARRIERS), needs.stack.map_or(frame, |stack| stack.amount))
    };
    let reserve = if config.arch.has_mercury() { 0 } else { config.reserved_shared() };
    let shared = layout.shared.kernels[index].map_or(0, |extent| extent.size + reserve);
    let size = |part| body.part(Plane::Machine, part).map_or(0, |section| section.size);
    let mut line = format!("used {registers} registers, used {barriers} barriers, {stack} stack, {shared} bytes smem");
    line += &bank(config, 0, size(Part::Parameters).max(layout.banks.slots_end(index, Plane::Machine)));
    line += &bank(config, 2, layout.banks.kernels[index].literals.size);
    line += &format!(", {} bytes lmem", size(Part::Local));
    for (kind, noun) in IMAGES.into_iter().filter(|_| !config.arch.has_mercury()) {
        let slots = layout.banks.slots(index, Plane::Machine);
        if let count @ 1.. = slots.filter(|&(image, _)| program.symbol(image).kind() == kind).count() {
            line += &format!(", {count} {noun}");
        }
    }
    line
}
