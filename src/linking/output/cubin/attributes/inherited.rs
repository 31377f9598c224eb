//! Puts into the kernels' attributes what they need because of their callees.

use super::AttributeWriter;
use crate::formats::cubin::Plane;
use crate::formats::cubin::attribute::{self, Attribute, Form, Merge, write_words};
use crate::foundations::invariant::Invariant;
use crate::linking::link::Linked;
use crate::linking::link::ids::{ModuleId, NodeId};
use crate::linking::link::resources::{Inherited, Needs};

/// The stack size of a kernel that reaches a recursion.
const UNKNOWN_SIZE: u32 = u32::MAX;
/// What a sole kernel gains after all else.
const SOLE_KERNELS_LAST: [u8; 3] = [attribute::NUM_BARRIERS, attribute::NUM_MBARRIERS, attribute::EXTERNS];

pub fn of_module(writer: &AttributeWriter, id: ModuleId, found: Attribute, out: &mut Vec<u8>) {
    let Linked { program, live, needs, .. } = writer.linked;
    let subject = || program.id(id, found.word(0));
    match found.code {
        attribute::MIN_STACK_SIZE | attribute::MAX_STACK_SIZE => {}
        attribute::REGCOUNT => match program.symbols[subject()].node.and_then(|node| live.launchable_index(node)) {
            Some(kernel) => {
                write_words(out, found.code, &[writer.symbols.index(subject()), needs[kernel].registers.amount as u32])
            }
            None => writer.copy(id, found, out),
        },
        _ => writer.copy(id, found, out),
    }
}

pub fn stack_sizes(writer: &AttributeWriter) -> Vec<u8> {
    let Linked { live, needs, .. } = writer.linked;
    let size =
        |kernel: usize| needs[kernel].stack.map_or(UNKNOWN_SIZE, |stack| stack.amount.min(UNKNOWN_SIZE.into()) as u32);
    let record = |&node: &NodeId| Some([writer.symbols.function_index(node), size(live.launchable_index(node)?)]);
    let (mut records, mut out) = (Vec::from_iter(live.kernels.iter().filter_map(record)), Vec::new());
    records.sort_unstable();
    records.iter().for_each(|words| write_words(&mut out, attribute::MIN_STACK_SIZE, words));
    out
}

pub fn function(
    writer: &AttributeWriter,
    node: NodeId,
    plane: Plane,
    [own, regenerated]: [Vec<Attribute>; 2],
    out: &mut Vec<u8>,
) {
    let (Linked { dialect, live, needs, .. }, body) = (writer.linked, writer.body(node));
    let Some(kernel) = live.launchable_index(node) else {
        let stays = |found: &Attribute| dialect.inheritance(attribute::known_row(found.code)) != Some(Merge::Move);
        own.into_iter().filter(stays).for_each(|found| writer.copy(body.id, found, out));
        if let Some(mask) = dialect.unknown_mma_mask {
            let aliases = &live.aliases[live.aliases.partition_point(|&(target, _)| target < node)..];
            for _ in aliases.iter().take_while(|&&(target, _)| target == node) {
                Attribute::small(Form::Half, attribute::SPARSE_MMA_MASK, mask).write(out);
            }
        }
        return regenerated.into_iter().for_each(|found| writer.copy(body.id, found, out));
    };
    let Needs { stack, inherited, externs, .. } = &needs[kernel];
    let inheritance = |code| attribute::known_row(code).inheritance.or_broken("a merged attribute is inherited");
    let is_written = |record: &&Inherited| match record.code {
        attribute::CRS_STACK_SIZE => stack.is_some(),
        attribute::NUM_BARRIERS => !dialect.barriers_in_section_flags,
        code => plane == Plane::Machine || !inheritance(code).needs_recompiling,
    };
    let mut gained = Vec::from_iter(
        inherited.iter().filter(is_written).map(|record| (record.position, record.code, &record.words[..])),
    );
    gained.extend(stack.is_none().then_some((0, attribute::CRS_STACK_SIZE, &[UNKNOWN_SIZE][..])));
    gained.push((externs.position, attribute::EXTERNS, &[]));
    let is_sole = live.sole_kernel == Some(node);
    let lateness = |code| SOLE_KERNELS_LAST.iter().position(|&late| is_sole && late == code);
    gained.sort_by_key(|&(position, code, _)| (code != attribute::CRS_STACK_SIZE, lateness(code), position));
    let write = |(_, code, words): (u32, u8, &[u32]), out: &mut Vec<u8>| match code {
        attribute::EXTERNS => writer.write_externs(externs.symbols.iter().copied(), out),
        _ => match inheritance(code).form {
            Form::Sized => write_words(out, code, words),
            Form::Flag => Attribute::small(Form::Flag, code, 0).write(out),
            form => Attribute::small(form, code, words[0].min(u16::MAX.into()) as u16).write(out),
        },
    };
    let is_regenerated =
        |&(_, code, _): &(u32, u8, _)| code != attribute::EXTERNS && inheritance(code).needs_recompiling;
    let (late, early): (Vec<_>, Vec<_>) = gained.into_iter().partition(is_regenerated);
    // What a kernel gains takes the place of its own record, or follows them all.
    for (records, gained) in [(own, early), (regenerated, late)] {
        let mut is_pending = vec![true; gained.len()];
        for found in records.into_iter().filter(|found| found.code != attribute::EXTERNS || !externs.is_made_anew) {
            match gained.iter().position(|&(_, code, _)| code == found.code) {
                Some(at) if std::mem::take(&mut is_pending[at]) => write(gained[at], out),
                Some(_) => {}
                None => writer.copy(body.id, found, out),
            }
        }
        gained.iter().zip(is_pending).filter(|&(_, is_pending)| is_pending).for_each(|(&record, _)| write(record, out));
    }
}
