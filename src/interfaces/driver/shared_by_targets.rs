//! What the links of one whole step have in common.

use std::collections::{BTreeSet, VecDeque};

use super::compile::order::Compilation;
use crate::foundations::diagnostics::lossy;
use crate::linking::config::{Config, WholeStep};
use crate::linking::input::{ModuleDigest, SharedFiles, Unit};
use crate::linking::output::fatbin::Fatbin;
use crate::linking::output::registration;

pub struct SharedByTargets<'s> {
    pub whole_step: &'s WholeStep,
    pub fatbin: Fatbin<'s>,
    pub shared_files: Option<SharedFiles>,
    /// Of the modules to register.
    pub ids: Vec<Vec<u8>>,
    /// The lines of the record of what was linked.
    pub digests: BTreeSet<String>,
    /// The links after the one that is being made.
    pub later_links: &'s [Config],
    /// For each link to come, what was compiled for it along with an earlier one.
    pub compiled_ahead: VecDeque<Option<Compilation>>,
}

impl SharedByTargets<'_> {
    /// Takes this link's modules as those to register, unless that would only drop libcudadevrt's.
    pub fn record_ids(&mut self, units: &[Unit]) {
        let ids = registration::ids(units);
        if !registration::adds_only_runtime(&self.ids, &ids) {
            self.ids = ids;
        }
    }

    /// Adds a line with the id and the digest of each of the units' modules to the record of what was linked.
    pub fn record_digests(&mut self, units: &[Unit]) {
        for ModuleDigest { id, digest } in units.iter().flat_map(|unit| &unit.digests) {
            self.digests.insert(format!("{} {digest}\n", lossy(id)));
        }
    }
}
