//! Runs jobs: finds each tool once, asks the cache, and keeps a record.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use enum_map::EnumMap;
use parking_lot::Mutex;

use super::cache::{Cache, Key};
use super::job::{Job, Tool, with_names};
use super::nvjitlink::NvJitLink;
use super::{Product, PtxCompiler, Said, forked, ptxas, toolkit};
use crate::config::Config;
use crate::containment::signals::without_signals;
use crate::diagnostics::{Problem, Result, Stop, lossy};
use crate::workers::Workers;

/// One job that was done, or found in the cache.
pub struct Record {
    pub purpose: &'static str,
    /// Its first input, if that has a name.
    pub subject: String,
    pub time: Duration,
    pub is_reused: bool,
}

impl Record {
    pub fn new(purpose: &'static str, subject: &str, start: Instant, is_reused: bool) -> Self {
        Record { purpose, subject: subject.into(), time: start.elapsed(), is_reused }
    }
}

pub struct Tools<'c> {
    config: &'c Config,
    workers: &'c Workers<'c>,
    cache: Option<Cache>,
    host_compiler: Option<PtxCompiler<'c>>,
    paths: EnumMap<Tool, OnceLock<Option<PathBuf>>>,
    identities: EnumMap<Tool, OnceLock<Option<Key>>>,
    optimizer: OnceLock<Said<NvJitLink>>,
    pub records: Mutex<Vec<Record>>,
    /// With `--verbose-keep`: each job's command, and where its files are.
    pub kept: Mutex<String>,
}

impl<'c> Tools<'c> {
    pub fn new(
        config: &'c Config,
        workers: &'c Workers,
        cache: Option<Cache>,
        host_compiler: Option<PtxCompiler<'c>>,
    ) -> Self {
        let (paths, identities, optimizer, records, kept) = Default::default();
        Tools { config, workers, cache, host_compiler, paths, identities, optimizer, records, kept }
    }

    pub fn cache(&self) -> Option<&Cache> {
        self.cache.as_ref()
    }

    fn path(&self, tool: Tool) -> Option<&PathBuf> {
        let find = || match tool {
            Tool::Assembler => toolkit::find_ptxas(self.config),
            // Loading it would be most of the time of a link that the cache answers.
            Tool::Optimizer => toolkit::find_nvjitlink(self.config).or_else(|| self.optimizer().as_ref().ok()?.path()),
        };
        self.paths[tool].get_or_init(find).as_ref()
    }

    fn optimizer(&self) -> &Said<NvJitLink> {
        self.optimizer.get_or_init(|| {
            let mut failure = String::new();
            let paths = toolkit::find_nvjitlink(self.config)
                .map_or_else(|| toolkit::nvjitlink_names().collect(), |path| vec![path]);
            let load = |path: &PathBuf| {
                NvJitLink::load(path).map_err(|error| failure = format!("{}: {error}", path.display())).ok()
            };
            paths.iter().find_map(load).ok_or(failure)
        })
    }

    /// `None` if the job's result is not to be cached. Nothing identifies a host's compiler, and a job whose options
    /// name files reads or writes more than its key covers.
    pub fn key(&self, job: &Job) -> Option<Key> {
        let cache = self.cache.as_ref()?;
        if job.tool == Tool::Assembler && (self.host_compiler.is_some() || super::arguments::names_files(&job.options))
        {
            return None;
        }
        let identity = self.identities[job.tool].get_or_init(|| cache.identify(self.path(job.tool)?));
        let sources = if job.tool == Tool::Assembler { ptxas::source_states(job.inputs[0])? } else { Vec::new() };
        let key = job.key((*identity)?);
        Some(if sources.is_empty() { key } else { Key::of([key.as_bytes(), sources.as_flattened()]) })
    }

    pub fn is_cached(&self, key: Option<Key>) -> bool {
        self.cache.as_ref().zip(key).is_some_and(|(cache, key)| cache.has(key))
    }

    /// `names` are those of the inputs, for an error.
    pub fn run(&self, purpose: &'static str, job: &Job, names: &[&str]) -> Result<Product> {
        let start = Instant::now();
        let entry = self.cache.as_ref().zip(self.key(job));
        let reused = entry.and_then(|(cache, key)| cache.get(key));
        let blamed = names.first().copied().unwrap_or_default();
        let is_reused = reused.is_some();
        let product = match reused {
            Some(product) => product,
            None => {
                self.keep_files(job);
                let product =
                    self.compile(job, blamed)?.map_err(|said| failure(job.tool, blamed, &with_names(&said, names)))?;
                entry.inspect(|&(cache, key)| cache.put(key, &product));
                product
            }
        };
        self.records.lock().push(Record::new(
            purpose,
            if names.len() == job.inputs.len() { blamed } else { "" },
            start,
            is_reused,
        ));
        Ok(product)
    }

    fn compile(&self, job: &Job, blamed: &str) -> Result<Said<Product>> {
        let interrupt = &|| self.workers.check_cancelled();
        let missing = |advice: &str| Problem::CompilerMissing(job.tool.name(), blamed.into()).with_note(advice);
        match (job.tool, self.host_compiler) {
            (Tool::Assembler, Some(compiler)) => Ok(super::call_host(compiler, job)),
            (Tool::Assembler, None) => {
                let advice = "give its path with --ptxas or NVLINK_RS_PTXAS, set CUDA_HOME, or put the toolkit's bin directory on PATH";
                ptxas::assemble(self.path(job.tool).ok_or_else(|| missing(advice))?, job, interrupt)
            }
            (Tool::Optimizer, _) => {
                let advice = "looked beside --nvvmpath, in the toolkit in use, in CUDA_HOME and along PATH; set --cuda-home\n\
                    it is a package of its own: nvidia-nvjitlink for pip, libnvjitlink for conda";
                let library = self.optimizer().as_ref().map_err(|failure| missing(&format!("{advice}\n{failure}")))?;
                forked::call(&|| library.to_ptx(job), interrupt)
            }
        }
    }

    fn keep_files(&self, job: &Job) {
        let folder = self.config.compile.keep_files.then(|| tempfile::Builder::new().prefix("nvlink-rs-").tempdir());
        let Some(Ok(folder)) = folder.map(|made| made.map(tempfile::TempDir::keep)) else { return };
        let paths = (0..).map(|at| folder.join(format!("input{at}")));
        let written =
            paths.zip(&job.inputs).filter(|(path, bytes)| without_signals(|| std::fs::write(path, bytes)).is_ok());
        let words =
            job.options.iter().map(|option| lossy(option)).chain(written.map(|(path, _)| path.display().to_string()));
        *self.kept.lock() += &format!("{} {}\n", job.tool.name(), words.collect::<Vec<_>>().join(" "));
    }
}

/// The line itself carries the first message, so that it survives -w and --no-notes.
fn failure(tool: Tool, blamed: &str, said: &str) -> Stop {
    let (first, rest) =
        said.trim().split_once('\n').map_or((said.trim(), None), |(first, rest)| (first, Some(rest.to_string())));
    Stop::Fatal(Box::new(Problem::CompilerFailed(tool.name(), blamed.into(), first.into())), rest.into_iter().collect())
}
