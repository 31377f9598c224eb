//! The link proper: from resolved symbols to the live set, the kernels' needs, and the layout.

pub mod compat;
mod components;
mod fast_path;
pub mod graph;
pub mod history;
pub mod ids;
mod item_set;
pub mod layout;
pub mod liveness;
mod opcodes;
pub mod patterns;
pub mod program;
pub mod reach;
pub mod register_records;
pub mod relocate;
pub mod resolve;
pub mod resources;
pub mod usage;

use crate::linking::dialect::Dialect;
use graph::Graph;
use ids::NodeId;
use layout::Layout;
use liveness::Liveness;
use program::Program;
use reach::Reach;
use resources::Needs;

/// Every decision of a link. What remains is to write it down.
pub struct Linked<'a> {
    pub dialect: Dialect,
    pub program: Program<'a>,
    pub graph: Graph<'a>,
    pub live: Liveness,
    pub reach: Reach,
    /// In the order of the live kernels.
    pub needs: Vec<Needs>,
    pub layout: Layout<'a>,
    /// As [`crate::linking::input::HostUses::is_list`].
    pub has_list_of_kernels: bool,
}

impl<'a> Linked<'a> {
    /// The oldest virtual target among the inputs.
    pub fn virtual_sm(&self) -> u16 {
        self.program.modules.iter().map(|module| module.virtual_sm).min().unwrap_or(self.dialect.arch.sm as u16)
    }

    /// The signature that `.nv.prototype` lists for a live function. If its address is taken, the call graph has the
    /// signature instead.
    pub fn listed_prototype(&self, function: NodeId) -> Option<&'a [u8]> {
        let is_listed = self.live.has(function) && !self.graph.is_address_taken(function);
        if is_listed { self.program.nodes[function].prototype } else { None }
    }
}
