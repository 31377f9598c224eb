//! A section that is to be relocated, and where it goes.

use crate::formats::cubin::Section;
use crate::formats::cubin::relocation::Kind;
use crate::linking::link::Linked;
use crate::linking::link::ids::{ModuleId, NodeId, SymbolId};
use crate::linking::link::layout::{Contribution, Pruned};

/// An input section on its way to the output.
pub struct Placed<'p, 'a> {
    pub module: ModuleId,
    pub section: &'p Section<'a>,
    pub offset: u64,
    /// Where the section is cut, if the output takes only its start.
    pub cut: Option<u64>,
    /// The function that it belongs to, or its place in a pool.
    pub function: Option<NodeId>,
    pub contribution: Option<&'p Contribution>,
}

impl<'p> Placed<'p, '_> {
    pub fn pruned(&self) -> Option<&'p Pruned> {
        self.contribution?.pruned.as_deref()
    }
}

/// Says which relocations are left for another link.
pub trait Deferral {
    fn defers(&self, linked: &Linked, placed: &Placed, kind: &Kind, symbol: SymbolId) -> bool;
}
