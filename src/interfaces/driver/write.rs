//! The stage that writes a link's outputs, or hands them to the whole step that it is a part of.

use super::read::Inputs;
use super::state::Pipeline;
use crate::foundations::diagnostics::Result;
use crate::foundations::outcome::OutputKind;
use crate::foundations::target::Release;
use crate::linking::config::Destination;
use crate::linking::dialect::Dialect;
use crate::linking::input::{Unit, origin};
use crate::linking::link::{Linked, compat};
use crate::linking::output::cubin::CubinPlan;
use crate::linking::output::fatbin::{self, Member};
use crate::linking::output::registration;
use crate::linking::output::reports::{map::Map, times};

impl Pipeline<'_, '_, '_> {
    /// Compares the planned cubin with nvlink's if that is asked for, and then writes the link's outputs.
    pub(super) fn write<'a>(&mut self, plan: &CubinPlan, linked: &Linked<'a>, inputs: &Inputs<'a>) -> Result<()> {
        self.compare(plan, inputs, Some(linked), linked.dialect.release)?;
        let compat = if linked.dialect.has_compat_section { compat::merge(linked) } else { Vec::new() };
        self.write_outputs(&inputs.units, Some(Member { contents: plan, dialect: &linked.dialect, compat: &compat }))
    }

    /// Writes the outputs of a virtual target, which has modules to register but no cubin.
    pub(super) fn write_without_cubin(&mut self, inputs: &Inputs) -> Result<()> {
        let config = self.config;
        self.deliver_map_if_asked(|| Ok(Map::empty(config.target_name())))?;
        self.write_outputs(&inputs.units, None)
    }

    /// Writes the outputs of a link that LTO has finished. `finished` is the cubin that LTO has made of a whole
    /// program, or with `--emit-ptx` its PTX.
    pub(super) fn write_result_of_lto(&mut self, finished: &[u8], mut inputs: Inputs) -> Result<()> {
        let config = self.config;
        self.deliver_map_if_asked(|| {
            if config.compile.emit_ptx {
                return Ok(Map::empty(config.target_name()));
            }
            Map::of_cubin(config.target_name(), finished).map_err(|flaw| flaw.in_file("the result of LTO"))
        })?;
        let release = origin::release_of(finished).or_else(|| inputs.runtime_release()).unwrap_or(Release::DEFAULT);
        self.compare(&finished, &inputs, None, release)?;
        inputs.units.reverse(); // nvlink registers a whole program's modules from last to first
        let dialect = Dialect::new(release, config.arch);
        let compat = fatbin::compat_section(finished).unwrap_or_default();
        self.write_outputs(&inputs.units, Some(Member { contents: &finished, dialect: &dialect, compat }))
    }

    /// Adds the cubin and the times to the delivery, unless an error was reported. A link of a step then gives the step
    /// its cubin, digests and module ids. A link on its own adds the registration file, and commits all files.
    fn write_outputs(&mut self, units: &[Unit], cubin: Option<Member>) -> Result<()> {
        self.report.check()?;
        if let Some(cubin) = &cubin {
            if let Some(name) = &self.config.outputs.cubin {
                self.delivery.add(OutputKind::Cubin, name, cubin.contents, self.workers)?;
            }
            self.write_times()?;
        }
        if let Some(step) = &mut self.step {
            if let Some(cubin) = cubin {
                step.fatbin.add(self.config, cubin, self.workers)?;
            }
            step.record_digests(units);
            step.record_ids(units);
        } else {
            self.write_registration(units)?;
            self.delivery.commit(self.workers)?;
        }
        self.phases.end("write");
        Ok(())
    }

    /// With `--time`, adds the compilers' times to standard output, or appends them to the named file.
    fn write_times(&mut self) -> Result<()> {
        let Some(destination) = &self.config.outputs.times else { return Ok(()) };
        let rows = times::rows(self.config, &self.compile_times);
        match destination {
            Destination::Stdout => self.delivery.outcome.stdout.extend([times::HEADER, &rows]),
            Destination::File(name) => {
                self.delivery.append(OutputKind::Times, name, times::HEADER, &rows, self.workers)?
            }
        }
        Ok(())
    }

    /// Writes the registration file. An existing one is kept if it lists the same modules and libcudadevrt's too: all
    /// targets share the file, and another may need that module.
    fn write_registration(&mut self, units: &[Unit]) -> Result<()> {
        let Some(name) = &self.config.outputs.registration else { return Ok(()) };
        // With `--emit-ptx` nvlink stops before it registers anything.
        if self.config.compile.emit_ptx {
            return Ok(());
        }
        let ids = registration::ids(units);
        let has_earlier = !self.settings.in_memory && name.is_file();
        let earlier = if has_earlier { std::fs::read(name).unwrap_or_default() } else { Vec::new() };
        if registration::adds_only_runtime(&registration::parse(&earlier), &ids) {
            return Ok(());
        }
        self.delivery.add(OutputKind::Registration, name, &registration::text(&ids), self.workers)
    }
}
