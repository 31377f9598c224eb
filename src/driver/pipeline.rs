//! One link, as a list of passes.

use std::path::Path;

use super::phases::Phases;
use super::{Delivery, Settings, cache, checks, executable, merge, release, relocatable};
use crate::compile::{Compiler, Tools};
use crate::config::{Config, Destination, Product};
use crate::diagnostics::{Problem, Report, Result, lossy};
use crate::explain::why_live::Inquiry;
use crate::input::{Arena, HostUses, Loaded, Loader, Storage, Unit, origin};
use crate::link::Linked;
use crate::outcome::OutputKind;
use crate::output::canvas::Render;
use crate::output::cubin::{Executable, Form, Plan, Relocatable};
use crate::output::reports::{call_graph, map, statistics, times};
use crate::output::{file, registration};
use crate::target::Dialect;
use crate::workers::Workers;

pub struct Pipeline<'p, 'o> {
    pub(super) config: &'p Config,
    pub(super) settings: &'p Settings<'p>,
    pub(super) workers: &'p Workers<'p>,
    pub(super) report: &'p mut Report<'o>,
    delivery: &'p mut Delivery,
    pub(super) phases: Phases,
    /// The small outputs, which are written together with the cubin.
    texts: Vec<(OutputKind, &'p Path, Vec<u8>)>,
}

impl<'p, 'o> Pipeline<'p, 'o> {
    pub fn new(
        config: &'p Config,
        settings: &'p Settings,
        workers: &'p Workers,
        report: &'p mut Report<'o>,
        delivery: &'p mut Delivery,
    ) -> Self {
        Pipeline { config, settings, workers, report, delivery, phases: Phases::start(), texts: Vec::new() }
    }

    pub fn run(mut self) -> Result<()> {
        let storage = Storage::new(self.settings.map_inputs);
        self.link(&storage)?;
        self.settings.discard(storage);
        if self.config.time_phases {
            self.phases.lines().for_each(|line| self.report.info(Problem::Statistics(line)));
        }
        Ok(())
    }

    fn link<'a>(&mut self, storage: &'a Storage) -> Result<()>
    where
        'p: 'a,
    {
        let (config, workers) = (self.config, self.workers);
        let arena = Arena::new(storage);
        let loader = Loader::new(config, &arena, workers);
        let (Loaded { mut units, runtime, .. }, host_file) = self.read(&loader)?;
        if config.virtual_target {
            return self.write(&units, None);
        }
        let tools = Tools::new(config, cache::open(config, self.settings), self.settings.ptx_compiler);
        let mut compiler = Compiler::new(config, storage, workers, tools, self.settings.progress);
        if let Some(finished) = self.compile(&mut compiler, &mut units)? {
            units.reverse(); // nvlink registers a whole program's modules from last to first
            self.write(&units, Some(&finished))?;
            return self.write_times(&compiler);
        }
        let (runtime_position, runtime) = runtime.unzip();
        let runtime_release = runtime.iter().flatten().find_map(|member| origin::release_of(member.bytes));
        checks::extensible(&units, self.report);
        let release = release::of_link(config, self.settings, &units, runtime_release, self.report)?;
        let dialect = Dialect::new(release, config.arch);
        let load_runtime = || {
            let mut units = loader.decode_runtime(&runtime.unwrap_or_default())?;
            compiler.assemble_ptx(&mut units).map(|()| units)
        };
        let program = merge::resolve(&dialect, &mut units, runtime_position, load_runtime, self.report)?;
        checks::compatibility(config, &program, self.report);
        self.phases.end("resolve");
        let (linked, form): (_, &dyn Form) = match config.product {
            Product::Executable => {
                let host = HostUses::new(config, storage, &units);
                (executable::decide(self, dialect, program, host)?, &Executable(config))
            }
            Product::Relocatable => (relocatable::decide(self, dialect, program)?, &Relocatable),
        };
        self.describe(form, &linked)?;
        let plan = Plan::new(config, form, &linked, host_file, &arena.into_shorter(), workers)?;
        self.phases.end("relocate");
        self.write(&units, Some(&plan))?;
        self.write_times(&compiler)?;
        self.settings.discard((plan, units));
        self.settings.discard(linked);
        Ok(())
    }

    /// The inputs, and the file of `--nv-host`.
    fn read<'a>(&mut self, loader: &Loader<'a, '_>) -> Result<(Loaded<'a>, Option<&'a [u8]>)>
    where
        'p: 'a,
    {
        let config = self.config;
        let loaded = loader.load(self.settings.inputs, self.report)?;
        if !self.settings.in_memory {
            config.outputs.paths().try_for_each(|name| file::refuse_input(name, &loaded.files))?;
        }
        let host_file = config.inputs.host_section.as_deref().map(|path| loader.read(path)).transpose()?;
        if let Some(path) = &config.inputs.unified_index {
            loader.read(path)?;
            return Err(Problem::Refused("--uidx-file", "unified function tables").into());
        }
        checks::targets(config, &loaded.units, self.report)?;
        self.phases.end("read");
        Ok((loaded, host_file))
    }

    /// Turns PTX and LTO IR into modules. If LTO leaves nothing to link, this gives the output.
    fn compile<'a>(&mut self, compiler: &mut Compiler<'a, '_>, units: &mut [Unit<'a>]) -> Result<Option<&'a [u8]>> {
        let finished = compiler.assemble_ptx(units).and_then(|()| match self.config.compile.lto {
            true => compiler.optimize(units, self.report),
            false => Ok(None),
        });
        self.delivery.outcome.stderr += &compiler.take_messages();
        let records = compiler.tools.records.get_mut();
        if self.config.time_phases {
            times::job_lines(records).for_each(|line| self.report.info(Problem::Statistics(line)));
        }
        if self.config.verbose && compiler.tools.cache().is_some() {
            times::reuse_lines(compiler.tools.records.get_mut())
                .for_each(|line| self.report.info(Problem::Statistics(line)));
        }
        self.phases.end("compile");
        finished
    }

    /// The reports that the options ask for.
    fn describe(&mut self, form: &dyn Form, linked: &Linked) -> Result<()> {
        let (config, outputs) = (self.config, &self.config.outputs);
        if config.list_modules {
            let lines = linked.program.modules.iter().map(|module| format!("linking '{}'", module.name));
            lines.for_each(|line| self.report.info(Problem::Statistics(line)));
        }
        if config.verbose {
            statistics::lines(form, linked).into_iter().for_each(|line| self.report.info(Problem::Statistics(line)));
        }
        if outputs.dump_call_graph {
            self.delivery.outcome.stderr += &call_graph::text(form, linked);
        }
        for name in &outputs.why_live {
            match (Inquiry { program: &linked.program, graph: &linked.graph, live: &linked.live }).by_name(name) {
                answer if answer.is_empty() => self.report.warn(Problem::NoSuchSymbol(lossy(name)), Vec::new),
                answer => self.delivery.outcome.stdout += &answer,
            }
        }
        self.texts
            .extend(outputs.dot.as_deref().map(|name| (OutputKind::Dot, name, call_graph::dot(linked).into_bytes())));
        match &outputs.map {
            Some(Destination::Stdout) => self.delivery.outcome.stdout += &map::write(config, linked),
            Some(Destination::File(name)) => {
                self.texts.push((OutputKind::Map, name, map::write(config, linked).into_bytes()))
            }
            None => {}
        }
        self.report.check()
    }

    fn write(&mut self, units: &[Unit], cubin: Option<&dyn Render>) -> Result<()> {
        self.report.check()?;
        if let Some(name) = &self.config.outputs.registration {
            let text = registration::text(units.iter().flat_map(|unit| unit.module_ids.iter().copied()));
            let earlier = (!self.settings.in_memory && name.is_file()).then(|| std::fs::read(name).ok()).flatten();
            if !earlier.is_some_and(|earlier| registration::adds_only_runtime(&earlier, &text)) {
                self.texts.push((OutputKind::Registration, name, text));
            }
        }
        let cubin = cubin.map(|contents| (OutputKind::Cubin, self.config.outputs.cubin.as_path(), contents));
        let texts = self.texts.iter().map(|(kind, name, text)| (*kind, *name, text as &dyn Render));
        self.delivery.deliver(&cubin.into_iter().chain(texts).collect::<Vec<_>>(), self.workers)?;
        self.phases.end("write");
        Ok(())
    }

    fn write_times(&mut self, compiler: &Compiler) -> Result<()> {
        let rows = || times::rows(self.config, &compiler.steps);
        match &self.config.outputs.times {
            None => {}
            Some(Destination::Stdout) => self.delivery.outcome.stdout.extend([times::HEADER, &rows()]),
            Some(Destination::File(name)) if self.settings.in_memory => {
                self.delivery.deliver(&[(OutputKind::Times, name, &[times::HEADER, &rows()].concat())], self.workers)?
            }
            Some(Destination::File(name)) => file::append(name, times::HEADER, &rows())?,
        }
        Ok(())
    }
}
