//! Turns PTX and LTO IR into modules, through NVIDIA's compilers.

mod arguments;
mod cache;
mod choice;
mod helper;
mod job;
mod lto;
mod ptxas;
mod tools;

pub use arguments::avoids_fusing;
pub use cache::Cache;
pub use helper::Helpers;
pub use tools::{JobRecord, Lent, Tools};

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::config::Config;
use crate::cubin;
use crate::diagnostics::{Problem, Report, Result, Stop, lossy};
use crate::input::{HostUses, Image, Source, Storage, Unit, alignment, origin};
use crate::ptx;
use crate::target::Release;
use crate::workers::Workers;
use job::{CompileJob, Compiled, Tool, ToolResult, with_names};
use lto::Lto;

/// What nvlink calls the module that LTO makes.
pub const LTO_MODULE: &str = "lto.cubin";

/// In bytes of LTO IR. For so little, starting ptxas would be much of a link.
const SMALL_IR: usize = 32 << 10;

/// Told what a long step is doing; empty text means that it is over.
pub type Progress<'p> = &'p (dyn Fn(&str) + Sync);

type Work<'w, T> = &'w (dyn Fn(usize) -> Result<T> + Sync);

/// The results of `work` in order. The heaviest pieces start first, so that no long one is left for the end.
fn heaviest_first<T: Send>(
    workers: &Workers,
    progress: Progress,
    doing: &str,
    weights: &[usize],
    work: Work<T>,
) -> Result<Vec<T>> {
    let (mut order, started) = (Vec::from_iter(0..weights.len()), AtomicUsize::new(0));
    order.sort_by_key(|&at| Reverse(weights[at]));
    let mut results = workers.map(order.len(), 1, |(), turn| {
        progress(&format!("{doing} {}/{}", started.fetch_add(1, Relaxed) + 1, order.len()));
        Ok((order[turn], work(order[turn])?))
    })?;
    results.sort_by_key(|&(at, _)| at);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

/// A host's own compiler. It gets PTX and ptxas's options, may add to the messages, and gives the cubin if it can.
pub type PtxCompiler<'p> = &'p (dyn Fn(&[u8], &[&str], &mut String) -> Option<Vec<u8>> + Sync);

fn call_host(compiler: PtxCompiler, job: &CompileJob) -> ToolResult<Compiled> {
    let options: Vec<String> = job.options.iter().map(|option| lossy(option)).collect();
    let mut messages = String::new();
    match compiler(job.inputs[0], &options.iter().map(String::as_str).collect::<Vec<_>>(), &mut messages) {
        Some(bytes) => Ok(Compiled { bytes, messages }),
        None if messages.trim().is_empty() => Err("the host's compiler gave no result".into()),
        None => Err(messages),
    }
}

/// One run of a compiler, for `--time`: its input, the compiler, the files that it served, and its output.
pub struct TimedStep {
    pub columns: [String; 4],
    pub time: Duration,
}

impl TimedStep {
    fn new([input, phase, served, output]: [&str; 4], is_reused: bool, time: Duration) -> Self {
        let phase = if is_reused { format!("{phase} (cached)") } else { phase.into() };
        TimedStep { columns: [input.into(), phase, served.into(), output.into()], time }
    }
}

pub struct Compiler<'a, 'c> {
    config: &'c Config,
    storage: &'a Storage,
    workers: &'c Workers<'c>,
    progress: Progress<'c>,
    pub tools: Tools<'c>,
    pub steps: Vec<TimedStep>,
    /// What the compilers said, which belongs on standard error as it is.
    messages: String,
}

impl<'a, 'c> Compiler<'a, 'c> {
    pub fn new(
        config: &'c Config,
        storage: &'a Storage,
        workers: &'c Workers,
        tools: Tools<'c>,
        progress: Progress<'c>,
    ) -> Self {
        Compiler { config, storage, workers, progress, tools, steps: Vec::new(), messages: String::new() }
    }

    pub fn take_messages(&mut self) -> String {
        std::mem::take(self.tools.kept.get_mut()) + &std::mem::take(&mut self.messages)
    }

    /// Replaces each PTX image with its module.
    pub fn assemble_ptx(&mut self, units: &mut [Unit<'a>]) -> Result<()> {
        let mut sources = Vec::new();
        for (at, unit) in units.iter().enumerate() {
            sources.extend((0..).zip(&unit.images).filter_map(|(index, image)| Some((at, index, image.ptx()?))));
        }
        if sources.is_empty() {
            return Ok(());
        }
        if self.tools.lent.ptx_compiler.is_none() {
            let releases =
                sources.iter().map(|&(at, _, source)| (ptx::version(source.bytes).and_then(Release::of_ptx), at));
            let (needed, at) = releases.max_by_key(|&(release, at)| (release, Reverse(at))).unwrap_or_default();
            let (needed, name) = (needed.unwrap_or(Release::OLDEST), &units[at].name);
            let ptxas = self.tools.choose_ptxas(needed, &format!("CUDA {needed} in '{name}'"), name)??;
            self.tools.choose(Tool::Assembler, ptxas);
        }
        let sizes = Vec::from_iter(sources.iter().map(|(_, _, source)| source.bytes.len()));
        let results = heaviest_first(self.workers, self.progress, "compiling PTX", &sizes, &|index| {
            let ((at, _, source), start) = (sources[index], Instant::now());
            let text = source.bytes.split(|&byte| byte == 0).next().unwrap_or_default();
            let job = CompileJob {
                tool: Tool::Assembler,
                options: arguments::for_module(self.config, source),
                inputs: vec![text],
            };
            let (name, is_reused) = (
                units[at].name.as_str(),
                self.config.outputs.times.is_some() && self.tools.is_cached(self.tools.key(&job)),
            );
            let mut product = self.tools.run("PTX module", &job, &[name])?;
            alignment::record(&mut product.bytes, text);
            let module = cubin::parse(name, self.storage.keep(product.bytes)).map_err(|flaw| flaw.in_file(name))?;
            Ok((
                module,
                with_names(&product.messages, &[name]),
                TimedStep::new(["ptx", "ptxas", name, "cubin"], is_reused, start.elapsed()),
            ))
        });
        self.finish();
        for ((at, index, _), (module, messages, step)) in sources.into_iter().zip(results?) {
            units[at].images[index] = Image::Cubin(Box::new(module));
            self.messages += &messages;
            self.steps.push(step);
        }
        Ok(())
    }

    /// Gives [`Lto::is_direct`] and [`Lto::missing_ptxas`].
    fn choose_for_lto(&mut self, sources: &[(&str, Source)], is_thin: bool) -> Result<(bool, Option<Stop>)> {
        let releases = sources.iter().rev().map(|&(name, source)| (origin::reader_of_ir(source.bytes), name));
        let (needed, newest) = releases.max_by_key(|&(release, _)| release).unwrap_or_default();
        let needs_ptxas = self.tools.lent.ptx_compiler.is_none() && !self.config.compile.emit_ptx;
        let (optimizer, ptxas) = self.tools.choose_for_lto(needed, newest, needs_ptxas)?;
        let is_small = sources.iter().map(|(_, source)| source.bytes.len()).sum::<usize>() <= SMALL_IR;
        let saves_time = is_small && !is_thin && self.tools.lent.helpers.is_some();
        let is_direct =
            needs_ptxas && ptxas.as_ref().map_or(true, |ptxas| saves_time && ptxas.release == optimizer.release);
        self.tools.choose(Tool::Both, optimizer.clone());
        self.tools.choose(Tool::Optimizer, optimizer);
        let missing = ptxas.map(|ptxas| self.tools.choose(Tool::Assembler, ptxas)).err();
        Ok((is_direct, missing.filter(|_| needs_ptxas)))
    }

    fn finish(&self) {
        (self.progress)("");
        self.tools.cache().inspect(|cache| cache.prune());
    }

    /// Optimises the LTO IR. For a whole program or `--emit-ptx`, the result is the output file. Otherwise
    /// the IR's images give way to one module.
    pub fn optimize(&mut self, units: &mut [Unit<'a>], is_thin: bool, report: &mut Report) -> Result<Option<&'a [u8]>> {
        let (config, is_lto) = (self.config, |image: &Image| matches!(image, Image::Lto(_)));
        let other_code: Vec<_> =
            units.iter().filter(|unit| !unit.is_runtime && !unit.images.iter().all(is_lto)).collect();
        for unit in &other_code {
            report.info(Problem::PartialLto(unit.name.clone()));
        }
        let sources: Vec<(&str, Source)> = units
            .iter()
            .flat_map(|unit| unit.images.iter().filter_map(|image| Some((unit.name.as_str(), image.lto()?))))
            .collect();
        if sources.is_empty() {
            report.warn(Problem::NoLtoObjects, || vec!["compile with nvcc -dlto to get LTO IR".into()]);
            return report.check_or(Problem::MergeFailed).map(|()| None);
        }
        let arguments = arguments::for_lto(config, &sources, report)?;
        let (is_direct, missing_ptxas) = self.choose_for_lto(&sources, is_thin)?;
        let lto = Lto {
            config,
            tools: &self.tools,
            workers: self.workers,
            progress: self.progress,
            arguments,
            is_direct,
            missing_ptxas,
            names: sources.iter().map(|&(name, _)| name).collect(),
            modules: sources.iter().map(|(_, source)| source.bytes).collect(),
            host: HostUses::new(config, self.storage, units),
            is_partial: !config.compile.force_whole && (config.compile.force_partial || !other_code.is_empty()),
            is_thin,
            undivided: Default::default(),
        };
        let compiled = lto.compile(&mut self.steps);
        self.finish();
        let Compiled { bytes, messages } = compiled?;
        let messages = with_names(&messages, &lto.names);
        let mut parts = messages.split(lto::SEPARATOR);
        if let Some(said) = parts.next().map(str::trim_end).filter(|said| !said.is_empty()) {
            report.info(Problem::OptimizerSays(said.into()));
        }
        self.messages.extend(parts.next());
        parts.filter(|_| config.verbose).for_each(|reason| report.note(Problem::Undivided(reason.into())));
        let bytes = self.storage.keep(bytes);
        if cubin::identify(bytes) != (cubin::Identity::Device { relocatable: true }) {
            return Ok(Some(bytes));
        }
        let module = cubin::parse(LTO_MODULE, bytes).map_err(|flaw| flaw.in_file(LTO_MODULE))?;
        // It takes the place of the last of its sources.
        let mut module = Some(Image::Cubin(Box::new(module)));
        for unit in units.iter_mut().rev().filter(|unit| unit.images.iter().any(is_lto)) {
            unit.images.retain(|image| !is_lto(image));
            unit.images.extend(module.take());
        }
        Ok(None)
    }
}
