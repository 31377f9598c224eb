//! Runs jobs: asks the cache, calls the compiler, and keeps a record.

use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::cache::Cache;
use super::found::Found;
use super::helper::{Helper, Helpers, Reply};
use super::job::{CompileJob, Compiled, Tool, ToolFailure, ToolResult, with_names};
use super::key::Key;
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

/// A caller's own compiler. It gets PTX and ptxas's options, may add to the messages, and gives the cubin if it can.
pub type PtxCompiler<'p> = &'p (dyn Fn(&[u8], &[&str], &mut String) -> Option<Vec<u8>> + Sync);

fn call_callers_compiler(compiler: PtxCompiler, job: &CompileJob) -> ToolResult<Compiled> {
    let options: Vec<String> = job.options.iter().map(|option| lossy(option)).collect();
    let mut messages = String::new();
    match compiler(job.inputs[0], &options.iter().map(String::as_str).collect::<Vec<_>>(), &mut messages) {
        Some(bytes) => Ok(Compiled { bytes, messages }),
        None if messages.trim().is_empty() => Err(ToolFailure::Said("the host's compiler gave no result".into())),
        None => Err(ToolFailure::Said(messages)),
    }
}

/// What the caller of a link lends it for compiling.
#[derive(Clone, Copy, Default)]
pub struct Lent<'l> {
    pub ptx_compiler: Option<PtxCompiler<'l>>,
    pub helpers: Option<&'l Helpers>,
}

struct Chosen {
    found: Found,
    /// What the cache knows the compiler by.
    identity: OnceLock<Option<Key>>,
}

pub struct Tools<'c> {
    pub(super) config: &'c Config,
    pub(super) workers: &'c Workers<'c>,
    pub(super) lent: Lent<'c>,
    cache: Option<&'c Cache>,
    /// For a link without a handle. It keeps no helper that has done a job.
    own_helpers: Helpers,
    ptxas: Option<Chosen>,
    nvjitlink: Option<Chosen>,
    pub records: Mutex<Vec<JobRecord>>,
    /// With `--verbose-keep`: each job's command, and where its files are.
    pub kept: Mutex<String>,
}

impl<'c> Tools<'c> {
    pub fn new(config: &'c Config, workers: &'c Workers, cache: Option<&'c Cache>, lent: Lent<'c>) -> Self {
        let (own_helpers, records, kept) = Default::default();
        Tools { config, workers, lent, cache, own_helpers, ptxas: None, nvjitlink: None, records, kept }
    }

    pub fn cache(&self) -> Option<&Cache> {
        self.cache
    }

    pub(super) fn helpers(&self) -> &Helpers {
        self.lent.helpers.unwrap_or(&self.own_helpers)
    }

    pub(super) fn use_ptxas(&mut self, found: Found) {
        self.ptxas = Some(Chosen { found, identity: OnceLock::new() });
    }

    pub(super) fn use_nvjitlink(&mut self, found: Found) {
        self.nvjitlink = Some(Chosen { found, identity: OnceLock::new() });
    }

    fn chosen(&self, tool: Tool) -> Option<&Chosen> {
        match tool {
            Tool::Assembler => self.ptxas.as_ref(),
            Tool::Optimizer | Tool::OptimizerAndAssembler => self.nvjitlink.as_ref(),
        }
    }

    fn compiler_for(&self, tool: Tool) -> &Found {
        &self.chosen(tool).or_broken("a compiler is chosen before it runs").found
    }

    /// The cache's key for a job, or `None` if its result is not to be cached. Nothing identifies a caller's compiler
    /// or a wrapper around ptxas, and a job whose options name files reads or writes more than its key covers.
    pub fn key(&self, job: &CompileJob) -> Option<Key> {
        let cache = self.cache?;
        let Chosen { found, identity } = self.chosen(job.tool)?;
        let is_ptxas = job.tool == Tool::Assembler;
        if is_ptxas && super::arguments::names_files(&job.options) {
            return None;
        }
        let mark = if is_ptxas { ptxas::OWN_TITLE } else { "nvJitLinkComplete" };
        let identity = *identity.get_or_init(|| cache.identify(&found.path, mark));
        let key = job.key(identity?);
        // ptxas records the time and the size of the source files, so those are a part of the key.
        let sources = if is_ptxas { ptxas::source_states(job.inputs[0])? } else { Vec::new() };
        Some(if sources.is_empty() { key } else { Key::of([key.as_bytes(), sources.as_flattened()]) })
    }

    pub fn is_cached(&self, job: &CompileJob) -> bool {
        self.cache.zip(self.key(job)).is_some_and(|(cache, key)| cache.has(key))
    }

    pub fn describe_optimizer(&self) -> String {
        self.compiler_for(Tool::Optimizer).describe(Tool::Optimizer.name())
    }

    /// Returns a job's result, from the cache or from its compiler, and records it. `names` are those of the inputs,
    /// for an error.
    pub fn run(&self, purpose: &'static str, job: &CompileJob, names: &[&str]) -> Result<Compiled> {
        let start = Instant::now();
        let blamed = names.first().copied().unwrap_or_default();
        let entry = self.cache.zip(self.key(job));
        let reused = entry.and_then(|(cache, key)| cache.get(key));
        let is_reused = reused.is_some();
        let compiled = match reused {
            Some(compiled) => compiled,
            None => {
                self.keep_files(job);
                let compiled = match self.compile(job) {
                    Ok(compiled) => compiled,
                    Err(ToolFailure::Said(said)) => {
                        return Err(compiler_failure(job.tool, blamed, &with_names(&said, names)));
                    }
                    Err(ToolFailure::Stop(stop)) => return Err(stop),
                };
                if let Some((cache, key)) = entry {
                    cache.put(key, &compiled);
                }
                compiled
            }
        };
        let subject = if names.len() == job.inputs.len() { blamed } else { "" };
        self.records.lock().push(JobRecord::new(purpose, subject, start, is_reused));
        Ok(compiled)
    }

    fn compile(&self, job: &CompileJob) -> ToolResult<Compiled> {
        match (job.tool, self.lent.ptx_compiler) {
            (Tool::Assembler, Some(compiler)) => call_callers_compiler(compiler, job),
            (Tool::Assembler, None) => {
                ptxas::assemble(&self.compiler_for(job.tool).path, job, &|| self.workers.check_cancelled())
            }
            (Tool::Optimizer | Tool::OptimizerAndAssembler, _) => {
                self.call_nvjitlink(&self.compiler_for(job.tool).path, job)
            }
        }
    }

    /// Whether this link's jobs make a helper unfit for others. LLVM keeps its options in global variables, so a helper
    /// that got a user's is not used for another job.
    fn spoils_helpers(&self) -> bool {
        !self.config.compile.nvvm_options.is_empty()
    }

    /// Runs a job in an idle helper, or else in a new one.
    fn call_nvjitlink(&self, library: &Path, job: &CompileJob) -> ToolResult<Compiled> {
        let state = FileState::of(library);
        // Without a lent handle, an idle helper is this link's own, and may be spoiled.
        let may_take_idle = !self.spoils_helpers() || self.lent.helpers.is_none();
        if may_take_idle
            && let Some(state) = &state
            && let Some(idle) = self.helpers().take(state)
        {
            match self.run_in_helper(idle, job, Some(state))? {
                // It may have died while it was idle.
                Reply::Ended(_) => {}
                reply => return reply.into_result(),
            }
        }
        let helper = Helper::start(library, &|| self.workers.check_cancelled())?;
        self.run_in_helper(helper, job, state.as_ref())?.into_result()
    }

    /// Gives `helper` the job, and then leaves it with the caller of the link if it is fit for another.
    fn run_in_helper(&self, mut helper: Helper, job: &CompileJob, library: Option<&FileState>) -> Result<Reply> {
        let reply = helper.compile(job, &|| self.workers.check_cancelled())?;
        let result_size = match &reply {
            Reply::Compiled(compiled) => compiled.bytes.len(),
            Reply::Refused(_) => 0,
            Reply::Ended(_) => return Ok(reply),
        };
        if !self.spoils_helpers()
            && let Some(helpers) = self.lent.helpers
            && let Some(library) = library
        {
            helpers.keep(library.clone(), helper, result_size);
        }
        Ok(reply)
    }

    /// With `--verbose-keep`, writes the job's inputs to a new folder that stays, and notes its command.
    fn keep_files(&self, job: &CompileJob) {
        if !self.config.compile.keep_files {
            return;
        }
        let Ok(folder) = tempfile::Builder::new().prefix("nvlink-rs-").tempdir() else { return };
        let folder = folder.keep();
        let mut words = Vec::from_iter(job.options.iter().map(|option| lossy(option)));
        for (at, bytes) in job.inputs.iter().enumerate() {
            let path = folder.join(format!("input{at}"));
            if without_signals(|| std::fs::write(&path, bytes)).is_ok() {
                words.push(path.display().to_string());
            }
        }
        *self.kept.lock() += &format!("{} {}\n", job.tool.name(), words.join(" "));
    }
}

/// The error for a compiler that has failed. Its line carries the first message, so that it survives -w and --no-notes.
fn compiler_failure(tool: Tool, blamed: &str, said: &str) -> Stop {
    let problem = |first: &str| Problem::CompilerFailed(tool.name(), blamed.into(), first.into());
    match said.trim().split_once('\n') {
        Some((first, rest)) => problem(first).with_note(rest),
        None => problem(said.trim()).into(),
    }
}
