//! What the links of one whole step have in common.

use std::collections::VecDeque;

use super::compilation::Compilation;
use crate::config::{Config, WholeStep};
use crate::input::SharedFiles;
use crate::output::fatbin::Fatbin;

pub struct SharedByTargets<'s> {
    pub whole_step: &'s WholeStep,
    pub fatbin: Fatbin<'s>,
    pub shared_files: Option<SharedFiles>,
    /// Of the modules to register.
    pub ids: Vec<Vec<u8>>,
    /// The links after the one that is being made.
    pub later_links: &'s [Config],
    /// For each link to come, what was compiled for it along with an earlier one.
    pub compiled_ahead: VecDeque<Option<Compilation>>,
}
