//! Runs jobs: asks the cache, calls the compiler, and keeps a record.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use enum_map::EnumMap;
use parking_lot::Mutex;

use super::cache::{Cache, Key};
use super::choice::Found;
use super::helper::{Helper, Helpers};
use super::job::{CompileJob, Compiled, Tool, ToolResult, with_names};
use super::ptxas;
use crate::foundations::containment::signals::without_signals;
use crate::foundations::diagnostics::{Problem, Result, Stop, lossy};
use crate::foundations::invariant::Invariant;
use crate::foundations::toolkit::FileState;
use crate::foundations::workers::Workers;
use crate::linking::config::Config;

/// One job that was done, or found in the cache.
pub struct JobRecord {
    pub purpose: &'static str,
    /// Its first input, if that has a name.
    pub subject: String,
    pub time: Duration,
    pub is_reused: bool,
}

impl JobRecord {
    pub fn new(purpose: &'static str, subject: &str, start: Instant, is_reused: bool) -> Self {
        JobRecord { purpose, subject: subject.into(), time: start.elapsed(), is_reused }
    }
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

/// What the caller of a link lends it for compiling.
#[derive(Clone, Copy, Default)]
pub struct Lent<'l> {
    pub ptx_compiler: Option<PtxCompiler<'l>>,
    pub helpers: Option<&'l Helpers>,
}

/// A compiler, and what the cache knows it by.
type Chosen = (Found, OnceLock<Option<Key>>);

pub struct Tools<'c> {
    pub(super) config: &'c Config,
    pub(super) workers: &'c Workers<'c>,
    pub(super) lent: Lent<'c>,
    cache: Option<&'c Cache>,
    /// For a link without a handle. It keeps no helper that has done a job.
    own_helpers: Helpers,
    chosen: EnumMap<Tool, Option<Chosen>>,
    pub records: Mutex<Vec<JobRecord>>,
    /// With `--verbose-keep`: each job's command, and where its files are.
    pub kept: Mutex<String>,
}

impl<'c> Tools<'c> {
    pub fn new(config: &'c Config, workers: &'c Workers, cache: Option<&'c Cache>, lent: Lent<'c>) -> Self {
        let (own_helpers, chosen, records, kept) = Default::default();
        Tools { config, workers, lent, cache, own_helpers, chosen, records, kept }
    }

    pub fn cache(&self) -> Option<&Cache> {
        self.cache
    }

    pub(super) fn helpers(&self) -> &Helpers {
        self.lent.helpers.unwrap_or(&self.own_helpers)
    }

    pub(super) fn choose(&mut self, tool: Tool, found: Found) {
        self.chosen[tool] = Some((found, OnceLock::new()));
    }

    /// `None` if the job's result is not to be cached. Nothing identifies a host's compiler or a wrapper around ptxas,
    /// and a job whose options name files reads or writes more than its key covers.
    pub fn key(&self, job: &CompileJob) -> Option<Key> {
        let (cache, (found, identity)) = self.cache.zip(self.chosen[job.tool].as_ref())?;
        let is_ptxas = job.tool == Tool::Assembler;
        if is_ptxas && super::arguments::names_files(&job.options) {
            return None;
        }
        let mark = if is_ptxas { ptxas::OWN_TITLE } else { "nvJitLinkComplete" };
        let key = job.key((*identity.get_or_init(|| cache.identify(&found.path, mark)))?);
        let sources = if is_ptxas { ptxas::source_states(job.inputs[0])? } else { Vec::new() };
        Some(if sources.is_empty() { key } else { Key::of([key.as_bytes(), sources.as_flattened()]) })
    }

    pub fn is_cached(&self, job: &CompileJob) -> bool {
        self.cache.zip(self.key(job)).is_some_and(|(cache, key)| cache.has(key))
    }

    pub fn describe_optimizer(&self) -> String {
        let (found, _) = self.chosen[Tool::Optimizer].as_ref().or_broken("a compiler is chosen before it runs");
        found.describe(Tool::Optimizer.name())
    }

    /// `names` are those of the inputs, for an error.
    pub fn run(&self, purpose: &'static str, job: &CompileJob, names: &[&str]) -> Result<Compiled> {
        let (start, blamed) = (Instant::now(), names.first().copied().unwrap_or_default());
        let entry = self.cache.zip(self.key(job));
        let reused = entry.and_then(|(cache, key)| cache.get(key));
        let is_reused = reused.is_some();
        let compiled = match reused {
            Some(compiled) => compiled,
            None => {
                self.keep_files(job);
                let compiled =
                    self.compile(job)?.map_err(|said| failure(job.tool, blamed, &with_names(&said, names)))?;
                entry.inspect(|&(cache, key)| cache.put(key, &compiled));
                compiled
            }
        };
        let subject = if names.len() == job.inputs.len() { blamed } else { "" };
        self.records.lock().push(JobRecord::new(purpose, subject, start, is_reused));
        Ok(compiled)
    }

    fn compile(&self, job: &CompileJob) -> Result<ToolResult<Compiled>> {
        if let (Tool::Assembler, Some(compiler)) = (job.tool, self.lent.ptx_compiler) {
            return Ok(call_host(compiler, job));
        }
        let interrupt = &|| self.workers.check_cancelled();
        let (Found { path, .. }, _) = self.chosen[job.tool].as_ref().or_broken("a compiler is chosen before it runs");
        if job.tool == Tool::Assembler {
            return ptxas::assemble(path, job, interrupt);
        }
        // LLVM keeps its options in global variables, so a helper that got a user's is not used for another job.
        let is_ordinary = self.config.compile.nvvm_options.is_empty();
        let (state, mut is_last_try) = (FileState::of(path), false);
        let mut waiting = state
            .as_ref()
            .filter(|_| is_ordinary || self.lent.helpers.is_none())
            .and_then(|state| self.helpers().take(state));
        loop {
            let mut helper = match waiting.take() {
                Some(helper) => helper,
                None => {
                    is_last_try = true;
                    match Helper::start(path, interrupt)? {
                        Ok(helper) => helper,
                        Err(said) => return Ok(Err(said)),
                    }
                }
            };
            match (helper.compile(job, interrupt)?, self.lent.helpers.filter(|_| is_ordinary).zip(state.clone())) {
                (Ok(result), Some((helpers, state))) => {
                    helpers.keep(state, helper, result.as_ref().map_or(0, |compiled| compiled.bytes.len()));
                    return Ok(result);
                }
                (Ok(result), None) => return Ok(result),
                (Err(said), _) if is_last_try => return Ok(Err(said)),
                // It may have died while it was idle.
                (Err(_), _) => {}
            }
        }
    }

    fn keep_files(&self, job: &CompileJob) {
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
