//! Puts into the kernels' attributes what they need because of their callees.

use crate::cubin::Plane;
use crate::cubin::attribute::{self, Attribute, Form, Merge, write_words};
use crate::diagnostics::Invariant;
use crate::link::Linked;
use crate::link::ids::{ModuleId, NodeId};
use crate::output::cubin::attributes::AttributeWriter;

/// The stack size of a kernel that reaches a recursion.
const UNKNOWN_SIZE: u32 = u32::MAX;

pub fn module(writer: &AttributeWriter, id: ModuleId, plane: Plane, out: &mut Vec<u8>) {
    let (linked @ Linked { program, live, .. }, symbols) = (writer.linked, writer.symbols);
    let needs = |node| live.launchable_index(node).map(|kernel| &linked.needs[kernel]);
    for found in writer.of_module(id, plane) {
        let subject = || program.id(id, found.word(0));
        match found.code {
            attribute::MIN_STACK_SIZE | attribute::MAX_STACK_SIZE => {}
            attribute::REGCOUNT => match program.symbols[subject()].node.and_then(needs) {
                Some(needs) => write_words(out, found.code, &[symbols.index(subject()), needs.registers.amount as u32]),
                None => writer.copy(id, found, out),
            },
            _ => writer.copy(id, found, out),
        }
    }
    for (kernel, needs) in live.written_functions(program, id).filter_map(|(node, _)| Some((node, needs(node)?))) {
        let size = needs.stack.map_or(UNKNOWN_SIZE, |stack| stack.amount.min(UNKNOWN_SIZE.into()) as u32);
        write_words(out, attribute::MIN_STACK_SIZE, &[symbols.function_index(kernel), size]);
    }
}

pub fn function(writer: &AttributeWriter, node: NodeId, plane: Plane, out: &mut Vec<u8>) {
    let (Linked { dialect, live, layout, needs, .. }, body) = (writer.linked, writer.body(node));
    let own = writer.of_function(body, plane);
    let has_slots = live.kernel_index(node).is_some_and(|kernel| layout.banks.kernels[kernel].has_slots);
    let describe_slots = |out: &mut Vec<u8>| {
        if has_slots && dialect.describes_texture_slots && plane == Plane::Machine {
            for code in [attribute::BINDLESS_TEXTURE_BANK, attribute::BINDLESS_SURFACE_BANK] {
                Attribute::small(Form::Byte, code, 0).write(out);
            }
        }
    };
    let Some(kernel) = live.launchable_index(node) else {
        if let Some(mask) = dialect.unknown_mma_mask {
            let aliases = &live.aliases[live.aliases.partition_point(|&(target, _)| target < node)..];
            for _ in aliases.iter().take_while(|&&(target, _)| target == node) {
                Attribute::small(Form::Half, attribute::SPARSE_MMA_MASK, mask).write(out);
            }
        }
        let stays = |found: &Attribute| dialect.inheritance(attribute::known_row(found.code)) != Some(Merge::Move);
        own.filter(stays).for_each(|found| writer.copy(body.id, found, out));
        return describe_slots(out);
    };
    let needs = &needs[kernel];
    let unknown_stack = needs.stack.is_none().then_some((attribute::CRS_STACK_SIZE, &[UNKNOWN_SIZE][..]));
    let inheritance = |code| attribute::known_row(code).inheritance.or_broken("a merged attribute is inherited");
    let is_written = |&(code, _): &(u8, _)| match code {
        attribute::CRS_STACK_SIZE => unknown_stack.is_none(),
        attribute::NUM_BARRIERS => !dialect.barriers_in_section_flags,
        _ => plane == Plane::Machine || !inheritance(code).needs_recompiling,
    };
    let merged = needs.inherited.iter().map(|(code, words)| (*code, words.as_slice()));
    let merged = merged.filter(is_written).chain(unknown_stack);
    own.filter(|found| found.code != attribute::EXTERNS && merged.clone().all(|(code, _)| code != found.code))
        .for_each(|found| writer.copy(body.id, found, out));
    for (code, words) in merged {
        match inheritance(code).form {
            Form::Sized => write_words(out, code, words),
            Form::Flag => Attribute::small(Form::Flag, code, 0).write(out),
            form => Attribute::small(form, code, words[0].min(u16::MAX.into()) as u16).write(out),
        }
    }
    describe_slots(out);
    writer.write_externs(needs.externs.iter().copied(), out);
}
