//! With `NVLINK_RS_REFERENCE`, holds the output against nvlink's before it is written.

use super::read::Inputs;
use super::state::Pipeline;
use crate::foundations::diagnostics::Result;
use crate::foundations::target::Release;
use crate::linking::link::Linked;
use crate::linking::output::canvas::Render;
use crate::linking::output::file::PendingFile;
use crate::tools::reference::{Comparison, Setting};

impl Pipeline<'_, '_, '_> {
    /// Compares `output` with nvlink's, if that is asked for. `linked` is `None` if LTO left nothing to link.
    pub(super) fn compare<'a>(
        &mut self,
        output: &dyn Render,
        inputs: &Inputs<'a>,
        linked: Option<&Linked<'a>>,
        release: Release,
    ) -> Result<()> {
        let Some(reference) = &self.reference else { return Ok(()) };
        self.report.check()?;
        let nvlink = reference.nvlink(self.config, self.settings.shadow.real.as_deref(), release, self.workers)?;
        let ours = PendingFile::in_memory("".as_ref());
        ours.draw(0, output, self.workers)?;
        let setting = Setting {
            config: self.config,
            units: &inputs.units,
            has_runtime: inputs.has_runtime,
            has_early_runtime: inputs.has_early_runtime,
        };
        let comparison = Comparison {
            nvlink: &nvlink,
            setting,
            linked,
            memory: self.settings.inputs,
            is_thin: self.is_thin,
            avoids_fusing: self.avoids_fusing,
        };
        comparison.run(&ours.into_bytes(), self.workers, self.report)
    }
}
