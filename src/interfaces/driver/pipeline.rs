//! One link. [`Pipeline::link`] lists its stages in order: read, compile, resolve, decide, plan and write.

use super::compilation::{self, Compilation, Order};
use super::phases::Phases;
use super::shared_by_targets::SharedByTargets;
use super::{Delivery, Settings, borrowing, checks, defaults, executable, merge, release, relocatable};
use crate::foundations::containment::memory;
use crate::foundations::diagnostics::{Problem, Report, Result, lossy};
use crate::foundations::outcome::OutputKind;
use crate::foundations::sys::{self, conventions};
use crate::foundations::target::Release;
use crate::foundations::workers::Workers;
use crate::linking::compile::{self, LtoOutcome, Schedule, TimedStep};
use crate::linking::config::{Config, CubinKind, Destination};
use crate::linking::dialect::Dialect;
use crate::linking::explain::{self, why_live::Inquiry};
use crate::linking::input::{Arena, HostUses, Loaded, Loader, Storage, Unit, origin};
use crate::linking::link::{Linked, compat};
use crate::linking::output::canvas::Render;
use crate::linking::output::cubin::{CubinPlan, Executable, FileKind, Relocatable};
use crate::linking::output::fatbin::{self, Member};
use crate::linking::output::file;
use crate::linking::output::registration;
use crate::linking::output::reports::{call_graph, map::Map, statistics, times};
use crate::tools::reference::{Comparison, Reference, Setting};

pub struct Pipeline<'p, 'o, 's> {
    config: &'p Config,
    settings: &'p Settings<'p>,
    workers: &'p Workers<'p>,
    report: &'p mut Report<'o>,
    delivery: &'p mut Delivery,
    phases: Phases,
    step: Option<&'p mut SharedByTargets<'s>>,
    reference: Option<Reference>,
    avoids_fusing: bool,
    /// Thin LTO has made the modules.
    is_thin: bool,
    compile_times: Vec<TimedStep>,
}

impl<'p, 'o, 's> Pipeline<'p, 'o, 's> {
    pub fn new(
        config: &'p Config,
        settings: &'p Settings,
        workers: &'p Workers,
        report: &'p mut Report<'o>,
        delivery: &'p mut Delivery,
        step: Option<&'p mut SharedByTargets<'s>>,
    ) -> Self {
        Pipeline {
            config,
            settings,
            workers,
            report,
            delivery,
            phases: Phases::start(),
            step,
            reference: None,
            avoids_fusing: false,
            is_thin: false,
            compile_times: Vec::new(),
        }
    }

    pub fn run(mut self) -> Result<()> {
        let storage = Storage::new(self.settings.map_inputs)
            .sharing(self.step.as_ref().and_then(|step| step.shared_files.clone()));
        self.reference = Reference::from_environment(self.workers)?;
        self.link(&storage)?;
        self.discard(storage);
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
        if config.virtual_target && !config.compile.emit_ptx {
            self.map(|| Ok(Map::empty(config.target_name())))?;
            return self.write(&units, None);
        }
        self.report.policy.stand_in = explain::lto_stand_in(&units);
        self.avoids_fusing = compile::avoids_fusing(config, &units);
        let lto = self.compile(&mut units, storage)?;
        self.is_thin = matches!(lto, LtoOutcome::ThinModules);
        let (runtime_position, runtime) = runtime.unzip();
        let has_runtime = runtime.is_some() || units.iter().any(|unit| unit.is_runtime);
        let has_early_runtime = runtime_position.is_some_and(|position| position < units.len());
        let runtime_release = runtime.iter().flatten().find_map(|member| origin::release_of(member.bytes));
        if let LtoOutcome::Finished(finished) = lto {
            self.map(|| match config.compile.emit_ptx {
                true => Ok(Map::empty(config.target_name())),
                false => {
                    Map::of_cubin(config.target_name(), finished).map_err(|flaw| flaw.in_file("the result of LTO"))
                }
            })?;
            let release = origin::release_of(finished).or(runtime_release).unwrap_or(Release::DEFAULT);
            self.compare(&finished, Setting { config, units: &units, has_runtime, has_early_runtime }, None, release)?;
            units.reverse(); // nvlink registers a whole program's modules from last to first
            let dialect = Dialect::new(release, config.arch);
            let compat = fatbin::compat_section(finished).unwrap_or_default();
            return self.write(&units, Some(Member { contents: &finished, dialect: &dialect, compat }));
        }
        let own_kernels = self.borrow(&mut units, &loader, storage)?;
        memory::check_room(units.iter().flat_map(Unit::modules).map(|module| module.link_bytes()).sum())?;
        checks::extensible(&units, self.report);
        let release = release::of_link(config, self.settings, &units, runtime_release, self.report)?;
        let dialect = Dialect::new(release, config.arch);
        let order = self.order(config);
        let load_runtime = || {
            let mut units = loader.decode_runtime(&runtime.unwrap_or_default())?;
            let mut compiler = order.compiler();
            let products = compiler.assemble_ptx(&units);
            self.compile_times.extend(compiler.finish().steps);
            products?.install(&mut units, storage)?;
            Ok(units)
        };
        let program = merge::resolve(&dialect, &mut units, runtime_position, load_runtime, self.report)?;
        checks::compatibility(config, &program, self.report);
        self.phases.end("resolve");
        let watch = (workers, &mut *self.report, &mut self.phases);
        let (linked, file_kind): (_, &dyn FileKind) = match config.kind {
            CubinKind::Executable => {
                let host = match lto {
                    // Thin LTO has removed the kernels that the default would.
                    LtoOutcome::ThinModules => None,
                    LtoOutcome::IncompleteProgram => {
                        HostUses::new(config, storage, &units).map(|host| HostUses { is_list: true, ..host })
                    }
                    _ => HostUses::new(config, storage, &units),
                };
                // Borrowed modules bring kernels that nothing can launch.
                let host =
                    host.or(own_kernels.map(|kernels| HostUses { kernels, variables: Vec::new(), is_list: true }));
                (executable::decide(config, self.settings.inputs, dialect, program, host, watch)?, &Executable(config))
            }
            CubinKind::Relocatable => (relocatable::decide(config, dialect, program, watch)?, &Relocatable),
        };
        checks::removed_kernels(&units, &linked, self.report);
        self.describe(file_kind, &linked)?;
        let plan = CubinPlan::new(config, file_kind, &linked, host_file, &arena.into_shorter(), workers)?;
        self.phases.end("relocate");
        self.compare(&plan, Setting { config, units: &units, has_runtime, has_early_runtime }, Some(&linked), release)?;
        let compat = if linked.dialect.has_compat_section { compat::merge(&linked) } else { Vec::new() };
        self.write(&units, Some(Member { contents: &plan, dialect: &linked.dialect, compat: &compat }))?;
        self.discard((plan, units));
        self.discard(linked);
        Ok(())
    }

    /// The inputs, and the file of `--nv-host`.
    fn read<'a>(&mut self, loader: &Loader<'a, '_>) -> Result<(Loaded<'a>, Option<&'a [u8]>)>
    where
        'p: 'a,
    {
        let config = self.config;
        let mut loaded = loader.load(self.settings.inputs, self.report)?;
        let (host_id, host_file) =
            config.inputs.host_section.as_deref().map(|path| loader.read(path)).transpose()?.unzip();
        if !self.settings.in_memory {
            let options_files = config.inputs.options_files.iter().filter(|path| path.is_file());
            loaded.files.extend(options_files.filter_map(|path| sys::files::id_at(path).ok()).chain(host_id));
            let of_step =
                self.step.iter().flat_map(|step| [&step.whole_step.fatbin, &step.whole_step.host_object]).flatten();
            file::refuse_clashes(config.outputs.paths().chain(of_step), &loaded.files)?;
        }
        if let Some(path) = &config.inputs.unified_index {
            loader.read(path)?;
            return Err(Problem::Refused("--uidx-file", "unified function tables").into());
        }
        checks::targets(config, &loaded.units, self.report)?;
        self.phases.end("read");
        Ok((loaded, host_file))
    }

    fn order<'c>(&self, config: &'c Config) -> Order<'c>
    where
        'p: 'c,
    {
        let mut policy = self.report.policy.clone();
        policy.target = policy.target.map(|_| config.target_name());
        Order {
            config,
            schedule: Schedule { workers: self.workers, progress: self.settings.progress },
            lent: self.settings.lent,
            cache: defaults::cache(&config.compile.cache, self.settings),
            is_thin: defaults::is_thin(config, self.settings),
            policy,
        }
    }

    /// Turns PTX and LTO IR into modules.
    fn compile<'a>(&mut self, units: &mut [Unit<'a>], storage: &'a Storage) -> Result<LtoOutcome<'a>> {
        let Compilation { products, diagnostics, log } = self.compilation(units)?;
        self.report.adopt(diagnostics);
        if conventions::MESSAGES_GO_TO_STDOUT && self.settings.is_command {
            self.delivery.outcome.stdout += &log.messages;
        } else {
            self.delivery.outcome.stderr += &log.messages;
        }
        if self.config.time_phases {
            times::job_lines(&log.records).for_each(|line| self.report.info(Problem::Statistics(line)));
        }
        if self.config.verbose && log.has_cache {
            times::reuse_lines(&log.records).for_each(|line| self.report.info(Problem::Statistics(line)));
        }
        self.compile_times = log.steps;
        let outcome = products?.install(units, storage);
        self.phases.end("compile");
        outcome
    }

    /// Adds the modules that the others need from a program or a shared library. If there are any, this gives the
    /// names of the other modules' kernels.
    fn borrow<'a>(
        &mut self,
        units: &mut Vec<Unit<'a>>,
        loader: &Loader<'a, '_>,
        storage: &'a Storage,
    ) -> Result<Option<Vec<&'a [u8]>>> {
        let is_final = matches!(self.config.kind, CubinKind::Executable);
        if !is_final || units.iter().all(|unit| unit.lender.is_none()) || !borrowing::lacks_definitions(units) {
            return Ok(None);
        }
        let mut lenders = loader.decode_lenders(units)?;
        let order = self.order(self.config);
        order.compiler().assemble_ptx(&lenders)?.install(&mut lenders, storage)?;
        for lender in lenders.iter().filter(|lender| lender.images.is_empty()) {
            let cause = "it has no relocatable machine code or PTX for this target, or --slim has removed that";
            self.report.note(Problem::NotLinked(lender.name.clone(), cause));
        }
        let keeps_all = self.config.debug_requested || self.config.preserve_relocations;
        borrowing::keep_needed(units, &mut lenders, keeps_all, self.report)?;
        if lenders.is_empty() {
            return Ok(None);
        }
        if self.reference.take().is_some() {
            self.report
                .info(Problem::Statistics("not compared with nvlink, which cannot take code from a program".into()));
        }
        let kernels = borrowing::own_kernels(units);
        units.append(&mut lenders);
        Ok(Some(kernels))
    }

    /// The first link of a step that has something to compile does so for the later ones too.
    fn compilation(&mut self, units: &[Unit]) -> Result<Compilation> {
        let mut orders = vec![self.order(self.config)];
        let later = self.step.as_ref().map_or(&[][..], |step| step.later_links);
        let is_first = self.step.as_ref().is_some_and(|step| step.compiled_ahead.is_empty());
        if is_first && compilation::has_sources(units) {
            orders.extend(later.iter().map(|config| self.order(config)));
        }
        let Some(step) = &mut self.step else { return Ok(orders[0].compile(units)) };
        if orders.len() > 1 {
            let (memory, maps_files) = (self.settings.inputs, self.settings.map_inputs);
            let inputs = compilation::Inputs { memory, maps_files, shared_files: step.shared_files.clone() };
            step.compiled_ahead = compilation::side_by_side(&orders, units, &inputs)?.into();
        }
        Ok(step.compiled_ahead.pop_front().flatten().unwrap_or_else(|| orders[0].compile(units)))
    }

    /// The reports that the options ask for.
    fn describe(&mut self, file_kind: &dyn FileKind, linked: &Linked) -> Result<()> {
        let (config, outputs) = (self.config, &self.config.outputs);
        if config.list_modules {
            let lines = linked.program.modules.iter().map(|module| format!("linking '{}'", module.name));
            lines.for_each(|line| self.report.info(Problem::Statistics(line)));
        }
        if config.verbose {
            statistics::lines(file_kind, linked)
                .into_iter()
                .for_each(|line| self.report.info(Problem::Statistics(line)));
        }
        if outputs.dump_call_graph {
            self.delivery.outcome.stderr += &call_graph::text(file_kind, linked);
        }
        for name in &outputs.why_live {
            match (Inquiry { program: &linked.program, graph: &linked.graph, live: &linked.live }).by_name(name) {
                answer if answer.is_empty() => self.report.warn(Problem::NoSuchSymbol(lossy(name)), Vec::new),
                answer => self.delivery.outcome.stdout += &self.report.policy.in_users_terms(answer),
            }
        }
        if let Some(name) = &outputs.dot {
            let graph = call_graph::dot(linked);
            self.delivery.add(OutputKind::Dot, name, &sys::text::with_native_lines(graph.as_ref()), self.workers)?;
        }
        self.map(|| Map::of_link(linked))?;
        self.report.check()
    }

    fn map<'m>(&mut self, make: impl FnOnce() -> Result<Map<'m>>) -> Result<()> {
        let outputs = &self.config.outputs;
        if outputs.map.is_none() {
            return Ok(());
        }
        let mut map = make()?;
        map.libraries = outputs.libraries.clone();
        if self.step.as_ref().is_some_and(|step| step.shared_files.is_some()) {
            self.delivery.gather_map(&map, outputs)
        } else {
            self.delivery.map(&map, outputs, self.settings.is_command)
        }
    }

    /// `linked` is `None` if LTO left nothing to link.
    fn compare<'a>(
        &mut self,
        output: &dyn Render,
        setting: Setting<'_, 'a>,
        linked: Option<&Linked<'a>>,
        release: Release,
    ) -> Result<()> {
        let Some(reference) = &self.reference else { return Ok(()) };
        self.report.check()?;
        let nvlink = reference.nvlink(self.config, self.settings.shadow.real.as_deref(), release, self.workers)?;
        let ours = file::PendingFile::in_memory("".as_ref());
        ours.draw(0, output, self.workers)?;
        let (memory, is_thin, avoids_fusing) = (self.settings.inputs, self.is_thin, self.avoids_fusing);
        let comparison = Comparison { nvlink: &nvlink, setting, linked, memory, is_thin, avoids_fusing };
        comparison.run(&ours.into_bytes(), self.workers, self.report)
    }

    fn write(&mut self, units: &[Unit], cubin: Option<Member>) -> Result<()> {
        let (config, workers) = (self.config, self.workers);
        self.report.check()?;
        if let Some((name, cubin)) = config.outputs.cubin.as_ref().zip(cubin.as_ref()) {
            self.delivery.add(OutputKind::Cubin, name, cubin.contents, workers)?;
        }
        match &config.outputs.times {
            Some(_) if cubin.is_none() => {}
            Some(Destination::Stdout) => {
                self.delivery.outcome.stdout.extend([times::HEADER, &times::rows(config, &self.compile_times)])
            }
            Some(Destination::File(name)) => self.delivery.append(
                OutputKind::Times,
                name,
                times::HEADER,
                &times::rows(config, &self.compile_times),
                workers,
            )?,
            None => {}
        }
        if let Some(step) = &mut self.step {
            cubin.map(|cubin| step.fatbin.add(config, cubin, workers)).transpose()?;
            step.record_digests(units);
            let ids = registration::ids(units);
            if !registration::adds_only_runtime(&step.ids, &ids) {
                step.ids = ids;
            }
        } else {
            // With `--emit-ptx` nvlink stops before it registers anything.
            if let Some(name) = config.outputs.registration.as_ref().filter(|_| !config.compile.emit_ptx) {
                let ids = registration::ids(units);
                let earlier = (!self.settings.in_memory && name.is_file()).then(|| std::fs::read(name).ok()).flatten();
                if !registration::adds_only_runtime(&registration::parse(&earlier.unwrap_or_default()), &ids) {
                    self.delivery.add(OutputKind::Registration, name, &registration::text(&ids), workers)?;
                }
            }
            self.delivery.commit(workers)?;
        }
        self.phases.end("write");
        Ok(())
    }

    /// Frees `value`, unless the process is about to end and can do that faster.
    fn discard<T>(&self, value: T) {
        let is_last = self.settings.is_command && self.step.as_ref().is_none_or(|step| step.later_links.is_empty());
        if is_last { std::mem::forget(value) } else { drop(value) }
    }
}
