//! Puts into the kernels' attributes what they need because of their callees.

use super::writer::{AttributeWriter, Records};
use crate::formats::cubin::Plane;
use crate::formats::cubin::attribute::{self, Attribute, Form, Inheritance, Merge, write_words};
use crate::foundations::invariant::Invariant;
use crate::linking::link::Linked;
use crate::linking::link::ids::{ModuleId, NodeId};
use crate::linking::link::resources::{Inherited, Needs};

/// The stack size of a kernel that reaches a recursion.
const UNKNOWN_SIZE: u32 = u32::MAX;
/// What a sole kernel gains after all else.
const SOLE_KERNELS_LAST: [u8; 4] =
    [attribute::NUM_BARRIERS, attribute::NUM_MBARRIERS, attribute::EXTERNS, attribute::AT_ENTRY_FRAGMENTS];

/// Copies a record of `.nv.info`, but gives a launchable kernel its final register count. It drops the records of stack
/// sizes, which [`stack_sizes`] writes anew.
pub fn write_module_record(writer: &AttributeWriter, id: ModuleId, found: Attribute, out: &mut Vec<u8>) {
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

/// The records of `.nv.info` that give each launchable kernel's stack size, in the order of their symbols.
pub fn stack_sizes(writer: &AttributeWriter) -> Vec<u8> {
    let Linked { live, needs, .. } = writer.linked;
    let size =
        |kernel: usize| needs[kernel].stack.map_or(UNKNOWN_SIZE, |stack| stack.amount.min(UNKNOWN_SIZE.into()) as u32);
    let record = |&node: &NodeId| Some([writer.symbols.function_index(node), size(live.launchable_index(node)?)]);
    let mut records = Vec::from_iter(live.kernels.iter().filter_map(record));
    records.sort_unstable();
    let mut out = Vec::new();
    for words in &records {
        write_words(&mut out, attribute::MIN_STACK_SIZE, words);
    }
    out
}

/// Writes a function's `records` as a final link has them.
pub fn write_function(writer: &AttributeWriter, node: NodeId, plane: Plane, records: Records, out: &mut Vec<u8>) {
    match writer.linked.live.launchable_index(node) {
        Some(kernel) => write_kernel(writer, node, &writer.linked.needs[kernel], plane, records, out),
        None => write_other_function(writer, node, records, out),
    }
}

/// Writes the records of a function that cannot be launched. It loses those that move to its kernels, and gains one for
/// each of its aliases.
fn write_other_function(writer: &AttributeWriter, node: NodeId, records: Records, out: &mut Vec<u8>) {
    let Linked { dialect, live, .. } = writer.linked;
    let module = writer.body(node).id;
    for found in records.linked {
        if dialect.inheritance(attribute::known_row(found.code)) != Some(Merge::Move) {
            writer.copy(module, found, out);
        }
    }
    if let Some(mask) = dialect.unknown_mma_mask {
        for _ in 0..live.alias_count(node) {
            Attribute::small(Form::Half, attribute::SPARSE_MMA_MASK, mask).write(out);
        }
    }
    for found in records.regenerated {
        writer.copy(module, found, out);
    }
}

/// Writes a kernel's records: the linked ones, and then the regenerated ones. In each group, a record that it gains
/// replaces its own of that code, or else follows the group. A list of externs that is made anew always follows.
fn write_kernel(
    writer: &AttributeWriter,
    node: NodeId,
    needs: &Needs,
    plane: Plane,
    records: Records,
    out: &mut Vec<u8>,
) {
    let module = writer.body(node).id;
    let (regenerated_gains, linked_gains): (Vec<_>, Vec<_>) =
        gains(writer.linked, node, needs, plane).into_iter().partition(Gain::is_regenerated);
    for (own, gains) in [(records.linked, linked_gains), (records.regenerated, regenerated_gains)] {
        let mut is_pending = vec![true; gains.len()];
        for found in own {
            if found.code == attribute::EXTERNS && needs.externs.is_made_anew {
                continue;
            }
            match gains.iter().position(|gain| gain.code == found.code) {
                Some(at) if is_pending[at] => {
                    is_pending[at] = false;
                    gains[at].write(writer, needs, out);
                }
                // The gain has replaced an earlier record with this code.
                Some(_) => {}
                None => writer.copy(module, found, out),
            }
        }
        for (gain, is_pending) in gains.iter().zip(is_pending) {
            if is_pending {
                gain.write(writer, needs, out);
            }
        }
    }
}

/// The records that a kernel has because of its callees, in nvlink's order.
fn gains<'n>(linked: &Linked, node: NodeId, needs: &'n Needs, plane: Plane) -> Vec<Gain<'n>> {
    let is_written = |record: &&Inherited| match record.code {
        attribute::CRS_STACK_SIZE => needs.stack.is_some(),
        attribute::NUM_BARRIERS => !linked.dialect.barriers_in_section_flags,
        code => plane == Plane::Machine || !inheritance(code).needs_recompiling,
    };
    let written = needs.inherited.iter().filter(is_written);
    let mut gains = Vec::from_iter(written.map(|record| Gain {
        code: record.code,
        words: &record.words,
        position: record.position,
    }));
    if needs.stack.is_none() {
        gains.push(Gain { code: attribute::CRS_STACK_SIZE, words: &[UNKNOWN_SIZE], position: 0 });
    }
    gains.push(Gain { code: attribute::EXTERNS, words: &[], position: needs.externs.position });
    let is_sole = linked.live.sole_kernel == Some(node);
    let lateness = |code| SOLE_KERNELS_LAST.iter().position(|&late| is_sole && late == code);
    // The stack's size comes first, and `SOLE_KERNELS_LAST` last: `false` sorts before `true`, `None` before `Some`.
    gains.sort_by_key(|gain| (gain.code != attribute::CRS_STACK_SIZE, lateness(gain.code), gain.position));
    gains
}

/// How kernels inherit an attribute that is known to be heritable.
fn inheritance(code: u8) -> Inheritance {
    attribute::known_row(code).inheritance.or_broken("a merged attribute is inherited")
}

/// A record that a kernel gains, as in [`Inherited`]. The list of externs has no words here, since they are symbols.
struct Gain<'n> {
    code: u8,
    words: &'n [u32],
    position: u32,
}

impl Gain<'_> {
    /// Whether it belongs among [`Records::regenerated`], and not the linked ones.
    fn is_regenerated(&self) -> bool {
        self.code != attribute::EXTERNS && inheritance(self.code).needs_recompiling
    }

    /// Writes the record in its attribute's form. The list of externs is taken from `needs`.
    fn write(&self, writer: &AttributeWriter, needs: &Needs, out: &mut Vec<u8>) {
        let Gain { code, words, .. } = *self;
        if code == attribute::EXTERNS {
            return writer.write_externs(needs.externs.symbols.iter().copied(), out);
        }
        match inheritance(code).form {
            Form::Sized => write_words(out, code, words),
            Form::Flag => Attribute::small(Form::Flag, code, 0).write(out),
            form => Attribute::small(form, code, words[0].min(u16::MAX.into()) as u16).write(out),
        }
    }
}
