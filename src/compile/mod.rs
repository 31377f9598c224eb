//! Turns PTX and LTO IR into modules, through NVIDIA's compilers.

mod arguments;
mod cache;
mod forked;
mod job;
mod lto;
mod nvjitlink;
pub mod process;
mod ptxas;
pub mod toolkit;
mod tools;

pub use cache::Cache;
pub use tools::{Record, Tools};

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::config::Config;
use crate::cubin;
use crate::diagnostics::{Problem, Report, Result, lossy};
use crate::input::{HostUses, Image, Source, Storage, Unit};
use crate::workers::Workers;
use job::{Job, Product, Said, Tool, with_names};
use lto::Lto;

/// What nvlink calls the module that LTO makes.
pub const LTO_MODULE: &str = "lto.cubin";

/// Told what a long step is doing; empty text means that it is over.
pub type Progress<'p> = &'p (dyn Fn(&str) + Sync);

/// A host's own compiler. It gets PTX and ptxas's options, may add to the messages, and gives the cubin if it can.
pub type PtxCompiler<'p> = &'p (dyn Fn(&[u8], &[&str], &mut String) -> Option<Vec<u8>> + Sync);

fn call_host(compiler: PtxCompiler, job: &Job) -> Said<Product> {
    let options: Vec<String> = job.options.iter().map(|option| lossy(option)).collect();
    let mut messages = String::new();
    match compiler(job.inputs[0], &options.iter().map(String::as_str).collect::<Vec<_>>(), &mut messages) {
        Some(bytes) => Ok(Product { bytes, messages }),
        None if messages.trim().is_empty() => Err("the host's compiler gave no result".into()),
        None => Err(messages),
    }
}

/// One run of a compiler, for `--time`: its input, the compiler, the files that it served, and its output.
pub struct Step {
    pub columns: [String; 4],
    pub time: Duration,
}

impl Step {
    fn new([input, phase, served, output]: [&str; 4], is_reused: bool, time: Duration) -> Self {
        let phase = if is_reused { format!("{phase} (cached)") } else { phase.into() };
        Step { columns: [input.into(), phase, served.into(), output.into()], time }
    }
}

pub struct Compiler<'a, 'c> {
    config: &'c Config,
    storage: &'a Storage,
    workers: &'c Workers<'c>,
    progress: Progress<'c>,
    pub tools: Tools<'c>,
    pub steps: Vec<Step>,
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
        let started = AtomicUsize::new(0);
        let results = self.workers.map(sources.len(), 1, |(), index| {
            let ((at, _, source), start) = (sources[index], Instant::now());
            (self.progress)(&format!("compiling PTX {}/{}", started.fetch_add(1, Relaxed) + 1, sources.len()));
            let text = source.bytes.split(|&byte| byte == 0).next().unwrap_or_default();
            let job =
                Job { tool: Tool::Assembler, options: arguments::for_module(self.config, source), inputs: vec![text] };
            let (name, is_reused) = (
                units[at].name.as_str(),
                self.config.outputs.times.is_some() && self.tools.is_cached(self.tools.key(&job)),
            );
            let product = self.tools.run("PTX module", &job, &[name])?;
            let module = cubin::parse(name, self.storage.keep(product.bytes)).map_err(|flaw| flaw.in_file(name))?;
            Ok((
                module,
                with_names(&product.messages, &[name]),
                Step::new(["ptx", "ptxas", name, "cubin"], is_reused, start.elapsed()),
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
        let lto = Lto {
            config,
            tools: &self.tools,
            workers: self.workers,
            progress: self.progress,
            arguments: arguments::for_lto(config, &sources, report)?,
            names: sources.iter().map(|&(name, _)| name).collect(),
            modules: sources.iter().map(|(_, source)| source.bytes).collect(),
            host: HostUses::new(config, self.storage, units),
            is_partial: !config.compile.force_whole && (config.compile.force_partial || !other_code.is_empty()),
            is_thin,
            undivided: Default::default(),
        };
        let compiled = lto.compile(&mut self.steps);
        self.finish();
        let Product { bytes, messages } = compiled?;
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
