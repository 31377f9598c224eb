//! The stage that orders the sections and the symbols of the cubin, and applies or keeps each relocation.

use super::state::Pipeline;
use crate::foundations::diagnostics::Result;
use crate::linking::config::CubinKind;
use crate::linking::input::Arena;
use crate::linking::link::Linked;
use crate::linking::output::cubin::{CubinPlan, Executable, FileKind, Relocatable};

impl<'p> Pipeline<'p, '_, '_> {
    pub(super) fn file_kind(&self) -> Box<dyn FileKind + 'p> {
        match self.config.kind {
            CubinKind::Executable => Box::new(Executable(self.config)),
            CubinKind::Relocatable => Box::new(Relocatable),
        }
    }

    /// Describes the output cubin in full, with each relocation applied or kept.
    pub(super) fn plan<'l, 'a>(
        &mut self,
        file_kind: &'l dyn FileKind,
        linked: &'l Linked<'a>,
        host_file: Option<&'l [u8]>,
        arena: Arena<'a>,
    ) -> Result<CubinPlan<'l, 'a>>
    where
        'p: 'l,
    {
        let plan = CubinPlan::new(self.config, file_kind, linked, host_file, &arena.into_shorter(), self.workers)?;
        self.phases.end("relocate");
        Ok(plan)
    }
}
