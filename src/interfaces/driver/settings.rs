//! What the caller of a run decides, beside the command line.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use crate::foundations::workers::Workers;
use crate::linking::compile::{Lent, Progress};
use crate::linking::config::Task;
use crate::linking::input::MemoryInput;
use crate::tools::shadow;

#[derive(Clone, Copy)]
pub enum Goal<'g> {
    Perform,
    /// Only check the options, and show what they ask for.
    CheckOptions(&'g dyn Fn(&Task)),
}

#[derive(Clone)]
pub struct Settings<'s> {
    pub goal: Goal<'s>,
    pub inputs: &'s [MemoryInput<'s>],
    pub in_memory: bool,
    pub map_inputs: bool,
    pub threads: Option<usize>,
    pub cancelled: Option<&'s AtomicBool>,
    pub progress: Progress<'s>,
    pub cache_directory: Option<&'s Path>,
    pub lent: Lent<'s>,
    /// The process is ours and ends after the link.
    pub is_command: bool,
    /// The shadow toolkit through which the command was called.
    pub shadow: shadow::Shadow,
    /// The command of `--host-link` is the linker for which this process stands in, and runs in this directory.
    pub as_linker_in: Option<PathBuf>,
}

impl Default for Settings<'_> {
    fn default() -> Self {
        Settings {
            goal: Goal::Perform,
            inputs: &[],
            in_memory: false,
            map_inputs: false,
            threads: None,
            cancelled: None,
            progress: &|_| {},
            cache_directory: None,
            lent: Lent::default(),
            is_command: false,
            shadow: shadow::Shadow::default(),
            as_linker_in: None,
        }
    }
}

impl<'s> Settings<'s> {
    /// The threads of a run, within the caller's limit and the command line's, which is `threads`.
    pub(super) fn workers(&self, threads: Option<usize>) -> Workers<'s> {
        let limit = threads.into_iter().chain(self.threads).min();
        Workers::new(limit, self.is_command, self.cancelled)
    }
}
