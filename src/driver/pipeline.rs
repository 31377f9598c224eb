//! One link, as a list of passes.

use std::path::Path;

use super::phases::Phases;
use super::{Delivery, Settings, checks, merge};
use crate::compile::Compiler;
use crate::config::Config;
use crate::diagnostics::{Problem, Report, Result, lossy};
use crate::explain::why_live::Inquiry;
use crate::input::{Arena, HostUses, Loaded, Loader, Storage, Unit};
use crate::link::layout::{self, Layout};
use crate::link::patterns::Patterns;
use crate::link::program::Program;
use crate::link::reach::Reach;
use crate::link::{Linked, liveness, resources};
use crate::outcome::OutputKind;
use crate::output::canvas::Render;
use crate::output::image::Image;
use crate::output::reports::{call_graph, map, statistics, times};
use crate::output::{file, registration};
use crate::workers::Workers;

pub struct Pipeline<'p, 'o> {
    config: &'p Config,
    settings: &'p Settings<'p>,
    workers: &'p Workers<'p>,
    report: &'p mut Report<'o>,
    delivery: &'p mut Delivery,
    phases: Phases,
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
        self.settings.release(storage);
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
        let mut compiler = Compiler::new(config, storage, workers, self.settings.progress);
        if let Some(finished) = self.compile(&mut compiler, &mut units)? {
            units.reverse(); // nvlink registers a whole program's modules from last to first
            self.write(&units, Some(&finished))?;
            return self.write_times(&compiler);
        }
        let (runtime_position, runtime) = runtime.unzip();
        let load_runtime = || {
            let mut units = loader.decode_runtime(&runtime.unwrap_or_default())?;
            compiler.assemble_ptx(&mut units).map(|()| units)
        };
        let program = merge::resolve(&mut units, runtime_position, load_runtime, self.report)?;
        self.phases.end("resolve");
        let linked = self.decide(program, HostUses::new(config, storage, &units))?;
        self.describe(&linked)?;
        let image = Image::new(config, &linked, host_file, &arena.into_shorter(), workers)?;
        self.phases.end("relocate");
        self.write(&units, Some(&image))?;
        self.write_times(&compiler)?;
        self.settings.release((image, units));
        self.settings.release(linked);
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
        self.delivery.outcome.stderr += &std::mem::take(&mut compiler.messages);
        self.phases.end("compile");
        finished
    }

    fn decide<'a>(&mut self, program: Program<'a>, host: Option<HostUses>) -> Result<Linked<'a>> {
        let config = self.config;
        checks::toolkits(config, &program, self.report);
        let launched: Option<Patterns> = host.map(|host| host.kernels.into_iter().collect());
        let (graph, live) = liveness::analyze(&program, launched.as_ref(), config.keeps_dead_code());
        checks::undefined(
            config,
            self.settings.inputs,
            Inquiry { program: &program, graph: &graph, live: &live },
            self.report,
        );
        self.phases.end("liveness");
        let reach = Reach::new(&graph, &live);
        let pruned = layout::prune(config, &program, &live, self.workers)?;
        let (layout, needs) = self.workers.join(
            program.is_large(),
            || Layout::new(config, &program, &live, &reach, pruned),
            || resources::propagate(&program, &live, &reach),
        );
        let linked = Linked { program, graph, live, reach, needs, layout: layout? };
        checks::resources(config, &linked, self.report);
        self.phases.end("layout");
        Ok(linked)
    }

    /// The reports that the options ask for.
    fn describe(&mut self, linked: &Linked) -> Result<()> {
        let (config, outputs) = (self.config, &self.config.outputs);
        let modules = linked
            .program
            .modules
            .iter()
            .filter(|_| config.list_modules)
            .map(|module| format!("linking '{}'", module.name));
        let statistics = config.verbose.then(|| statistics::lines(config, linked));
        modules.chain(statistics.into_iter().flatten()).for_each(|line| self.report.info(Problem::Statistics(line)));
        if outputs.dump_call_graph {
            self.delivery.outcome.stderr += &call_graph::text(config, linked);
        }
        for name in &outputs.why_live {
            match (Inquiry { program: &linked.program, graph: &linked.graph, live: &linked.live }).by_name(name) {
                answer if answer.is_empty() => self.report.warn(Problem::NoSuchSymbol(lossy(name)), Vec::new),
                answer => self.delivery.outcome.stdout += &answer,
            }
        }
        self.texts
            .extend(outputs.dot.as_deref().map(|name| (OutputKind::Dot, name, call_graph::dot(linked).into_bytes())));
        match outputs.map.as_deref() {
            Some(name) if name == Path::new("-") => self.delivery.outcome.stdout += &map::write(config, linked),
            Some(name) => self.texts.push((OutputKind::Map, name, map::write(config, linked).into_bytes())),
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
        let Some(name) = &self.config.outputs.times else { return Ok(()) };
        let rows = times::rows(self.config, &compiler.steps);
        if name == Path::new("-") {
            self.delivery.outcome.stdout.extend([times::HEADER, &rows]);
            Ok(())
        } else if self.settings.in_memory {
            self.delivery.deliver(&[(OutputKind::Times, name, &[times::HEADER, &rows].concat())], self.workers)
        } else {
            file::append(name, times::HEADER, &rows)
        }
    }
}
