//! What the links of one whole step have in common.

use crate::config::WholeStep;
use crate::input::SharedFiles;
use crate::output::fatbin::Fatbin;

pub struct SharedByTargets<'s> {
    pub whole_step: &'s WholeStep,
    pub fatbin: Fatbin<'s>,
    pub shared_files: Option<SharedFiles>,
    /// Of the modules to register.
    pub ids: Vec<Vec<u8>>,
    pub is_last_link: bool,
}
