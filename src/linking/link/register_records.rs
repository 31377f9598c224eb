//! The functions that nvlink names when it passes register counts up to a kernel: of all that the kernel reaches,
//! in the order of the inputs' symbol tables, each that needs more than any before it.

use super::Linked;
use super::ids::{ModuleId, NodeId};

#[derive(Clone, Copy)]
struct RegisterRecord {
    module: ModuleId,
    /// The index of its symbol there.
    symbol: u32,
    node: NodeId,
    registers: u32,
}

/// Functions with ever more registers, so at most 255. A function that sets no record among some sets none among
/// more, so these lists are all that a caller needs of its callees.
type Records = Vec<RegisterRecord>;

/// Joins two lists, and keeps the functions that still need more than any before them.
fn merge(mut records: Records, more: Records) -> Records {
    records.extend(more);
    records.sort_by_key(|record| (record.module, record.symbol));
    // This drops each function that needs no more than the last one that was kept.
    records.dedup_by(|later, record| later.registers <= record.registers);
    records
}

/// The records of each live kernel.
pub struct RegisterRecords(Vec<Records>);

impl RegisterRecords {
    /// Finds the records of each live kernel among the functions that it reaches.
    pub fn new(Linked { program, reach, .. }: &Linked) -> Self {
        let own = |node| {
            let body = program.body(node)?;
            Some(RegisterRecord {
                module: body.id,
                symbol: body.function.symbol,
                node,
                registers: program.code(node)?.registers,
            })
        };
        RegisterRecords(reach.fold(|node| own(node).into_iter().collect(), merge, merge))
    }

    /// The functions among a kernel's records that need more than `limit` registers, each with its count.
    pub fn above(&self, kernel_index: usize, limit: u32) -> impl Iterator<Item = (NodeId, u32)> {
        let counts = self.0[kernel_index].iter().map(|record| (record.node, record.registers));
        counts.filter(move |&(_, count)| count > limit)
    }
}
