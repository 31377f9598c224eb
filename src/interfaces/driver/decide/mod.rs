//! The stage that decides what is live, what each kernel needs, and where everything lies.

pub mod executable;
mod relocatable;
pub mod services;

use super::checks;
use super::resolve::Resolved;
use super::state::Pipeline;
use crate::foundations::diagnostics::Result;
use crate::linking::compile::LtoOutcome;
use crate::linking::config::{Config, CubinKind};
use crate::linking::input::{HostUses, Storage, Unit};
use crate::linking::link::Linked;
use services::Services;

impl Pipeline<'_, '_, '_> {
    /// Runs the passes of a final or a relocatable link. `own_kernels` are those that are not borrowed, if the link has
    /// borrowed any module.
    pub(super) fn decide<'a>(
        &mut self,
        Resolved { dialect, program }: Resolved<'a>,
        units: &[Unit<'a>],
        lto: LtoOutcome,
        own_kernels: Option<Vec<&'a [u8]>>,
        storage: &'a Storage,
    ) -> Result<Linked<'a>> {
        let config = self.config;
        let services = Services { workers: self.workers, report: self.report, phases: &mut self.phases };
        let linked = match config.kind {
            CubinKind::Executable => {
                // Borrowed modules bring kernels that nothing can launch.
                let only_own = own_kernels.map(|kernels| HostUses { kernels, variables: Vec::new(), is_list: true });
                let host_uses = host_uses(config, units, lto, storage).or(only_own);
                executable::decide(config, self.settings.inputs, dialect, program, host_uses, services)?
            }
            CubinKind::Relocatable => relocatable::decide(config, dialect, program, services)?,
        };
        checks::removed_kernels(units, &linked, self.report);
        Ok(linked)
    }
}

/// The kernels and variables that the host uses. `None` if every kernel is to stay. After LTO of an incomplete program
/// they count as a list from `--kernels-used`, since nvlink makes such a list for its optimiser.
fn host_uses<'a>(config: &Config, units: &[Unit<'a>], lto: LtoOutcome, storage: &'a Storage) -> Option<HostUses<'a>> {
    match lto {
        // Thin LTO has removed the kernels that the default would.
        LtoOutcome::ThinModules => None,
        LtoOutcome::IncompleteProgram => {
            HostUses::new(config, storage, units).map(|host_uses| HostUses { is_list: true, ..host_uses })
        }
        LtoOutcome::Modules | LtoOutcome::Finished(_) => HostUses::new(config, storage, units),
    }
}
