//! What the links of one whole step have in common.

use std::collections::BTreeSet;

use crate::config::WholeStep;
use crate::diagnostics::lossy;
use crate::input::{SharedFiles, Unit};
use crate::output::fatbin::Fatbin;

pub struct SharedByTargets<'s> {
    pub whole_step: &'s WholeStep,
    pub fatbin: Fatbin<'s>,
    pub shared_files: Option<SharedFiles>,
    /// Of the modules to register.
    pub ids: Vec<Vec<u8>>,
    /// The lines of the record of what was linked.
    pub digests: BTreeSet<String>,
    pub is_last_link: bool,
}

impl SharedByTargets<'_> {
    pub fn record_digests(&mut self, units: &[Unit]) {
        for (id, digest) in units.iter().flat_map(|unit| &unit.digests) {
            self.digests.insert(format!("{} {digest}\n", lossy(id)));
        }
    }
}
