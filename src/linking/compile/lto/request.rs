//! What LTO is asked to do, and the compile jobs that both modes make of it.

use std::sync::OnceLock;
use std::time::Instant;

use crate::foundations::diagnostics::{Result, Stop};
use crate::linking::compile::arguments::ForLto;
use crate::linking::compile::job::{CompileJob, Compiled, Tool, with_names};
use crate::linking::compile::schedule::Schedule;
use crate::linking::compile::tools::Tools;
use crate::linking::config::Config;
use crate::linking::input::{HostUses, alignment};

/// The optimiser is to leave all that other code might use.
pub const PARTIAL: &[u8] = b"-Xnvvm=--force-device-c";
pub const UNOPTIMIZED: &[u8] = b"-O0";
/// A pattern for kernels that matches none. With no pattern at all, every kernel would stay.
pub const NO_KERNEL: &str = "-";
/// What messages call the optimiser's result.
const PTX_NAME: &str = "lto.ptx";

pub struct Lto<'l> {
    pub config: &'l Config,
    pub tools: &'l Tools<'l>,
    pub schedule: Schedule<'l>,
    pub arguments: &'l ForLto,
    pub names: Vec<&'l str>,
    pub modules: Vec<&'l [u8]>,
    pub host_uses: Option<&'l HostUses<'l>>,
    /// There is other code, which may call any function.
    pub is_partial: bool,
    pub is_thin: bool,
    pub route: Route,
    /// Set when the optimiser's part is over, for `--time`.
    pub optimized: OnceLock<Milestone>,
}

/// How the optimiser's PTX becomes a cubin. The direct way, in which nvJitLink does that too, needs a whole program.
pub enum Route {
    /// By ptxas, or the caller's own compiler.
    ThroughPtxas,
    /// Directly if it can be, since that saves time, and else by ptxas.
    DirectIfWhole,
    /// Directly, since no ptxas fits. This is the error for work that needs one.
    DirectOnly(Stop),
}

impl Route {
    pub(super) fn prefers_direct(&self) -> bool {
        !matches!(self, Route::ThroughPtxas)
    }

    pub(super) fn lacks_ptxas(&self) -> bool {
        matches!(self, Route::DirectOnly(_))
    }
}

/// A moment of the work, for `--time`.
#[derive(Clone, Copy)]
pub struct Milestone {
    pub time: Instant,
    pub jobs_done: usize,
}

/// The options that tell the optimiser what the host uses. nvJitLink's own options for this would also match any name
/// that contains a pattern.
pub fn host_use_options(kernels: &[impl AsRef<[u8]>], variables: &[impl AsRef<[u8]>]) -> Vec<Vec<u8>> {
    /// One option for each of the `kinds`, each with all the patterns. There are none without a pattern.
    fn lists(kinds: &[&str], patterns: &[impl AsRef<[u8]>]) -> Vec<Vec<u8>> {
        if patterns.is_empty() {
            return Vec::new();
        }
        let list = patterns.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(&b',');
        kinds.iter().map(|kind| [format!("-Xnvvm=-host-ref-{kind}=").as_bytes(), &list].concat()).collect()
    }
    // External and internal kernels, global variables and constants.
    let (kernels, variables) = (lists(&["ek", "ik"], kernels), lists(&["eg", "ig", "ec", "ic"], variables));
    [kernels, variables, vec![b"-Xnvvm=-has-global-host-info".into()]].concat()
}

impl Lto<'_> {
    pub fn milestone(&self) -> Milestone {
        Milestone { time: Instant::now(), jobs_done: self.tools.records.lock().len() }
    }

    /// Notes for `--time` that the optimiser's part is over, unless that is noted already.
    pub(super) fn end_optimizing(&self) {
        self.optimized.get_or_init(|| self.milestone());
    }

    pub(super) fn optimizer_job<'j>(
        &self,
        more: impl IntoIterator<Item = Vec<u8>>,
        inputs: Vec<&'j [u8]>,
    ) -> CompileJob<'j> {
        let options = self.arguments.optimizer.iter().cloned().chain(more).collect();
        CompileJob { tool: Tool::Optimizer, options, inputs }
    }

    pub(super) fn ptxas_job<'j>(&self, ptx: &'j [u8]) -> CompileJob<'j> {
        CompileJob { tool: Tool::Assembler, options: self.arguments.assembler.clone(), inputs: vec![ptx] }
    }

    /// A module's unoptimised PTX. It shows what the module defines and uses, which the IR keeps from us.
    pub(super) fn survey(&self, module: usize) -> Result<Compiled> {
        let job = self.optimizer_job([UNOPTIMIZED, PARTIAL].map(Vec::from), vec![self.modules[module]]);
        self.tools.run("survey of a module", &job, &self.names[module..=module])
    }

    pub(super) fn assemble_executable(&self, purpose: &'static str, ptx: &[u8]) -> Result<Compiled> {
        self.assemble(purpose, &self.ptxas_job(ptx))
    }

    pub(super) fn assemble_relocatable(&self, purpose: &'static str, ptx: &[u8]) -> Result<Compiled> {
        let mut job = self.ptxas_job(ptx);
        job.options.push(b"-c".into());
        let mut cubin = self.assemble(purpose, &job)?;
        alignment::record(&mut cubin.bytes, ptx);
        Ok(cubin)
    }

    /// Runs a job of ptxas on the optimiser's PTX, which its messages call `lto.ptx`. A failure blames the program.
    fn assemble(&self, purpose: &'static str, job: &CompileJob) -> Result<Compiled> {
        let mut cubin = self.tools.run(purpose, job, &[PTX_NAME]).map_err(|stop| self.blame_ptx(stop))?;
        cubin.messages = with_names(&cubin.messages, &[PTX_NAME]);
        Ok(cubin)
    }
}
