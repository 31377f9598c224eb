//! The stage that chooses one definition for each name.

pub mod merge;

use super::read::Inputs;
use super::state::Pipeline;
use super::{checks, release};
use crate::foundations::containment::memory;
use crate::foundations::diagnostics::Result;
use crate::linking::dialect::Dialect;
use crate::linking::input::{Loader, Storage, Unit};
use crate::linking::link::program::Program;

pub struct Resolved<'a> {
    pub dialect: Dialect,
    pub program: Program<'a>,
}

impl Pipeline<'_, '_, '_> {
    /// Chooses the link's release, and resolves the symbols. Moves the modules out of the units, and leaves only those
    /// units that are linked.
    pub(super) fn resolve<'a>(
        &mut self,
        inputs: &mut Inputs<'a>,
        loader: &Loader<'a, '_>,
        storage: &'a Storage,
    ) -> Result<Resolved<'a>> {
        let config = self.config;
        let runtime_release = inputs.runtime_release();
        let units = &mut inputs.units;
        memory::check_room(units.iter().flat_map(Unit::modules).map(|module| module.link_bytes()).sum())?;
        checks::extensible(units, self.report);
        let release = release::of_link(config, self.settings, units, runtime_release, self.report)?;
        let dialect = Dialect::new(release, config.arch);

        let runtime = inputs.runtime.take();
        let runtime_position = runtime.as_ref().map(|runtime| runtime.position);
        let order = self.order(config);
        let load_runtime = || {
            let members = runtime.map(|runtime| runtime.members).unwrap_or_default();
            let mut units = loader.decode_runtime(&members)?;
            let mut compiler = order.compiler();
            let products = compiler.assemble_ptx(&units);
            self.compile_times.extend(compiler.finish().phases);
            products?.install(&mut units, storage)?;
            Ok(units)
        };
        let program = merge::resolve(&dialect, units, runtime_position, load_runtime, self.report)?;
        checks::compatibility(config, &program, self.report);
        self.phases.end("resolve");
        Ok(Resolved { dialect, program })
    }
}
