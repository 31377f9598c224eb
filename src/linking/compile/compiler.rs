//! Compiles what a link's inputs hold in place of machine code.

use std::cmp::Reverse;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use super::advice::Need;
use super::arguments::{self, ForLto, NamedSource};
use super::choice::{Pair, Search};
use super::found::Found;
use super::job::{CompileJob, Tool, with_names};
use super::lto::{Lto, Milestone, Product, Route};
use super::products::{LTO_MODULE, Products};
use super::schedule::Schedule;
use super::tools::{JobRecord, Tools};
use crate::formats::ptx;
use crate::foundations::diagnostics::{Problem, Report, Result, Stop};
use crate::foundations::target::Release;
use crate::linking::config::Config;
use crate::linking::input::{HostUses, Image, Source, Unit, alignment, origin};

/// In bytes of LTO IR. For so little, starting ptxas would be much of a link.
const SMALL_IR: usize = 32 << 10;

/// One run of a compiler, for `--time`: its input, the compiler, the files that it served, and its output.
pub struct TimedPhase {
    pub columns: [String; 4],
    pub time: Duration,
}

impl TimedPhase {
    fn new([input, phase, served, output]: [&str; 4], is_reused: bool, time: Duration) -> Self {
        let phase = if is_reused { format!("{phase} (cached)") } else { phase.into() };
        TimedPhase { columns: [input.into(), phase, served.into(), output.into()], time }
    }
}

/// What the compilers did and said.
#[derive(Default)]
pub struct Log {
    /// It belongs on standard error as it is.
    pub messages: String,
    pub phases: Vec<TimedPhase>,
    pub records: Vec<JobRecord>,
    pub has_cache: bool,
}

/// The images of the units that `select` accepts, each with its unit's name.
fn sources<'s, 'a: 's>(units: &'s [Unit<'a>], select: fn(&Image<'a>) -> Option<Source<'a>>) -> Vec<NamedSource<'s>> {
    let mut sources = Vec::new();
    for unit in units {
        sources.extend(unit.images.iter().filter_map(select).map(|source| NamedSource { name: &unit.name, source }));
    }
    sources
}

/// All of a link's LTO IR, and how it is to be compiled.
struct LtoTask<'t> {
    sources: Vec<NamedSource<'t>>,
    arguments: ForLto,
    host_uses: Option<&'t HostUses<'t>>,
    is_partial: bool,
    is_thin: bool,
}

pub struct Compiler<'c> {
    config: &'c Config,
    schedule: Schedule<'c>,
    tools: Tools<'c>,
    log: Log,
}

impl<'c> Compiler<'c> {
    pub fn new(config: &'c Config, schedule: Schedule<'c>, tools: Tools<'c>) -> Self {
        Compiler { config, schedule, tools, log: Log::default() }
    }

    /// Ends the display of progress, prunes the cache, and returns what the compilers did and said.
    pub fn finish(mut self) -> Log {
        (self.schedule.progress)("");
        if let Some(cache) = self.tools.cache() {
            cache.prune();
            self.log.has_cache = true;
        }
        self.log.messages.insert_str(0, self.tools.kept.get_mut());
        Log { records: self.tools.records.into_inner(), ..self.log }
    }

    /// Compiles each image of PTX in the units to a cubin.
    pub fn assemble_ptx(&mut self, units: &[Unit]) -> Result<Products> {
        let sources = sources(units, Image::ptx);
        if self.tools.lent.ptx_compiler.is_none() {
            self.choose_assembler(&sources)?;
        }
        let sizes = Vec::from_iter(sources.iter().map(|named| named.source.bytes.len()));
        let results = self.schedule.heaviest_first("compiling PTX", &sizes, |at| {
            let NamedSource { name, source } = sources[at];
            let start = Instant::now();
            // The text of PTX ends at the first NUL.
            let text = source.bytes.split(|&byte| byte == 0).next().unwrap_or_default();
            let options = arguments::for_module(self.config, source);
            let job = CompileJob { tool: Tool::Assembler, options, inputs: vec![text] };
            let is_reused = self.config.outputs.times.is_some() && self.tools.is_cached(&job);
            let mut cubin = self.tools.run("PTX module", &job, &[name])?;
            alignment::record(&mut cubin.bytes, text);
            Ok((cubin, TimedPhase::new(["ptx", "ptxas", name, "cubin"], is_reused, start.elapsed())))
        })?;
        let mut products = Products::default();
        for (source, (cubin, timed)) in sources.iter().zip(results) {
            self.log.messages += &with_names(&cubin.messages, &[source.name]);
            self.log.phases.push(timed);
            products.cubins.push(cubin.bytes);
        }
        Ok(products)
    }

    /// Has the tools use a ptxas that reads the newest PTX among the sources.
    fn choose_assembler(&mut self, sources: &[NamedSource]) -> Result<()> {
        let versions = sources.iter().map(|named| (ptx::version(named.source.bytes), named.name));
        // This is the first source of the highest version.
        let Some((version, name)) = versions.min_by_key(|&(version, _)| Reverse(version)) else { return Ok(()) };
        let need = Need::of_ptx(version, self.config.arch);
        let ptxas = self.tools.choose_ptxas(&need, &need.writer(name), name)?.or_stop()?;
        self.tools.use_ptxas(ptxas);
        Ok(())
    }

    /// Runs LTO on the units' IR, puts its files into `products`, and reports what the compilers said.
    pub fn optimize(
        &mut self,
        units: &[Unit],
        host_uses: Option<&HostUses>,
        is_thin: bool,
        products: &mut Products,
        report: &mut Report,
    ) -> Result<()> {
        let is_other_code = |unit: &&Unit| !unit.is_runtime && unit.images.iter().any(|image| image.lto().is_none());
        let other_code = Vec::from_iter(units.iter().filter(is_other_code));
        for unit in &other_code {
            report.info(Problem::PartialLto(unit.name.clone()));
        }
        let sources = sources(units, Image::lto);
        if sources.is_empty() {
            report.warn(Problem::NoLtoObjects, || vec!["compile with nvcc -dlto to get LTO IR".into()]);
            return report.check_or(Problem::MergeFailed);
        }
        let compile = &self.config.compile;
        let task = LtoTask {
            arguments: arguments::for_lto(self.config, &sources, report)?,
            is_partial: !compile.force_whole && (compile.force_partial || !other_code.is_empty()),
            sources,
            host_uses,
            is_thin,
        };
        let product = self.optimize_with_a_reader(&task)?;
        let names = Vec::from_iter(task.sources.iter().map(|named| named.name));
        if !product.optimizer_said.trim_end().is_empty() {
            report.info(Problem::OptimizerSays(with_names(product.optimizer_said.trim_end(), &names)));
        }
        self.log.messages += &product.ptxas_said;
        if self.config.verbose {
            for note in &product.notes {
                report.note(Problem::Undivided(with_names(note, &names)));
            }
        }
        products.lto_files = product.files;
        products.is_thin = product.is_thin;
        products.follows_host = !task.is_partial;
        Ok(())
    }

    /// Runs LTO, with a later nvJitLink each time that one refuses the IR as too new. Several releases write IR of one
    /// version, and none reads a later one's. Only trying tells which it takes.
    fn optimize_with_a_reader(&mut self, task: &LtoTask) -> Result<Product> {
        let versions = task.sources.iter().map(|named| (origin::version_of_ir(named.source.bytes), named.name));
        // This is the first source of the highest version.
        let (version, newest) = versions.min_by_key(|&(version, _)| Reverse(version)).unwrap_or_default();
        let mut need = Need::of_ir(version, self.config.arch);
        let mut refusal = None;
        loop {
            let needs_ptxas = self.tools.lent.ptx_compiler.is_none() && !self.config.compile.emit_ptx;
            let pair = match self.tools.choose_for_lto(&need, newest, needs_ptxas) {
                Ok(pair) => pair,
                // When no later nvJitLink is left, the last refusal is the better error.
                Err(stop) => return Err(refusal.unwrap_or(stop)),
            };
            let release = pair.optimizer.release.unwrap_or(Release::NEWEST);
            match self.run_lto(task, pair) {
                Err(Stop::Fatal(problem, _)) if matches!(*problem, Problem::IrTooNew(..)) => {
                    need = need.later_than(release);
                    refusal = Some(problem.with_note(need.how_to_get_nvjitlink()));
                }
                result => return result,
            }
        }
    }

    /// Decides how the optimiser's PTX becomes a cubin, and has the tools use the ptxas that was found, if any.
    fn choose_route(&mut self, task: &LtoTask, optimizer: &Found, ptxas: Option<Search>) -> Route {
        let ptxas = match ptxas {
            Some(Search::Found(ptxas)) => ptxas,
            Some(Search::Missing(stop)) => return Route::DirectOnly(stop),
            // No ptxas was looked for, since the caller has a compiler or only PTX is wanted.
            None => return Route::ThroughPtxas,
        };
        let is_small = task.sources.iter().map(|named| named.source.bytes.len()).sum::<usize>() <= SMALL_IR;
        let saves_time = is_small && !task.is_thin && self.tools.lent.helpers.is_some();
        let is_same_release = ptxas.release == optimizer.release;
        self.tools.use_ptxas(ptxas);
        if saves_time && is_same_release { Route::DirectIfWhole } else { Route::ThroughPtxas }
    }

    /// Runs LTO once with this pair of compilers, and logs the times of the optimiser and of ptxas.
    fn run_lto(&mut self, task: &LtoTask, Pair { optimizer, ptxas }: Pair) -> Result<Product> {
        let route = self.choose_route(task, &optimizer, ptxas);
        self.tools.use_nvjitlink(optimizer);
        let lto = Lto {
            config: self.config,
            tools: &self.tools,
            schedule: self.schedule,
            arguments: &task.arguments,
            names: task.sources.iter().map(|named| named.name).collect(),
            modules: task.sources.iter().map(|named| named.source.bytes).collect(),
            host_uses: task.host_uses,
            is_partial: task.is_partial,
            is_thin: task.is_thin,
            route,
            optimized: OnceLock::new(),
        };
        let start = lto.milestone();
        let product = lto.compile()?;
        let end = lto.milestone();
        // The optimiser's part lasts from `start` to `middle`, and that of ptxas from there to `end`.
        let middle = lto.optimized.get().copied().unwrap_or(end);
        let records = self.tools.records.lock();
        let timed = |columns, from: Milestone, to: Milestone| {
            let is_reused = records[from.jobs_done..to.jobs_done].iter().all(|job| job.is_reused);
            TimedPhase::new(columns, is_reused, to.time - from.time)
        };
        self.log.phases.push(timed(["lto.nvvm", "cicc", "", "lto.ptx"], start, middle));
        if !self.config.compile.emit_ptx {
            self.log.phases.push(timed(["lto.ptx", "ptxas", "", LTO_MODULE], middle, end));
        }
        Ok(product)
    }
}
