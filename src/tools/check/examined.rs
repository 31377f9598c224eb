//! What every rule of `--check` looks at.

use foldhash::HashSet;

use super::tried_link::TriedLink;
use crate::foundations::target::GpuList;
use crate::tools::host_files::coverage::Coverage;
use crate::tools::host_files::{HeldModule, HostFiles, callers};

pub struct Examined<'l, 'a> {
    pub host_files: &'l HostFiles<'a>,
    pub coverage: Coverage<'l, 'a>,
    pub gpu: Option<&'l GpuList>,
    pub link: &'l TriedLink,
    /// The modules whose host code calls a device link.
    pub callers: Vec<HeldModule<'l, 'a>>,
    /// The ids of the modules that are asked about, if not all are.
    pub concerned: Option<HashSet<&'a [u8]>>,
    pub lacks_libraries: bool,
}

impl<'l, 'a> Examined<'l, 'a> {
    /// Prepares to examine all modules of `host_files`, for no GPU in particular.
    pub fn new(host_files: &'l HostFiles<'a>, link: &'l TriedLink) -> Self {
        let mut callers = Vec::new();
        for file in host_files.used.iter().filter(|file| !file.modules.is_empty()) {
            for (held, is_silent) in file.held_modules().zip(callers::silent_modules(file)) {
                if !is_silent {
                    callers.push(held);
                }
            }
        }
        let coverage = Coverage::new(&host_files.used);
        let lacks_libraries = !host_files.not_examined.is_empty();
        Examined { host_files, coverage, gpu: None, link, callers, concerned: None, lacks_libraries }
    }

    /// Whether the module with this id is among those that are asked about.
    pub fn concerns(&self, id: &[u8]) -> bool {
        self.concerned.as_ref().is_none_or(|ids| ids.contains(id))
    }

    /// Whether the module needs a device link, and is among those that are asked about.
    pub fn concerns_module(&self, held: &HeldModule) -> bool {
        held.module.id.is_some_and(|id| self.concerns(id))
    }
}
