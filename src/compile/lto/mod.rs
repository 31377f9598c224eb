//! Link-time optimisation: LTO IR to PTX, and that to a cubin. By default the optimiser runs once, as in nvlink; with
//! `--thin-lto`, once for each module. Either way ptxas then compiles batches of kernels.

mod batches;
mod direct;
mod join;
mod reason;
mod thin;
mod whole;

use std::time::Instant;

use parking_lot::Mutex;

use super::arguments::{self, ForLto};
use super::cache::Key;
use super::job::{CompileJob, Compiled, Tool};
use super::tools::JobRecord;
use super::{LTO_MODULE, Progress, TimedStep, Tools, Work, heaviest_first};
use crate::config::Config;
use crate::cubin::is_system_call;
use crate::diagnostics::{Result, Stop, lossy};
use crate::input::{HostUses, alignment};
use crate::ptx::{self, Kind, Module};
use crate::workers::Workers;
use batches::Batches;
use reason::{Reason, Undivided};

/// The options of ptxas that act on each kernel by itself, and make it print nothing about the module.
const PER_KERNEL_OPTIONS: &str = "-arch -m64 -O0 -O1 -O2 -O3 -O4 -maxrregcount --maxrregcount -cuda-api-version --Ofast-compile \
    -split-compile -dlcm -dscm -flcm -fscm -fmad --fmad -w -Werror --warning-as-error -warn-spills --warn-on-spills \
    -warn-lmem-usage --warn-on-local-memory-usage -suppress-stack-size-warning --suppress-stack-size-warning";
/// Divides a result's messages: the optimiser's, ptxas's, and then one for each thing that was not divided.
pub const SEPARATOR: &str = "\0";

pub struct Lto<'l> {
    pub config: &'l Config,
    pub tools: &'l Tools<'l>,
    pub workers: &'l Workers<'l>,
    pub progress: Progress<'l>,
    pub arguments: ForLto,
    pub names: Vec<&'l str>,
    pub modules: Vec<&'l [u8]>,
    pub host: Option<HostUses<'l>>,
    /// There is other code, which may call any function.
    pub is_partial: bool,
    pub is_thin: bool,
    /// nvJitLink is to compile a whole program all the way.
    pub is_direct: bool,
    /// The error for work that needs ptxas, if there is none that fits.
    pub missing_ptxas: Option<Stop>,
    pub undivided: Mutex<Vec<Undivided>>,
}

/// The outer error ends the link. After the inner one the work is done in one piece, which gives the right error if
/// there is one.
type Divided<T> = Result<std::result::Result<T, Reason>>;
type Parsed<'m> = std::result::Result<&'m Module<'m>, Reason>;

impl Lto<'_> {
    /// The cubin, relocatable if the IR is not the whole program; or with `--emit-ptx` the PTX.
    pub fn compile(&self, steps: &mut Vec<TimedStep>) -> Result<Compiled> {
        let (start, first_record) = (Instant::now(), self.tools.records.lock().len());
        let entry = self.tools.cache().zip(self.key());
        let mut optimized = None;
        let mut on_optimized = || optimized = Some((start.elapsed(), self.tools.records.lock().len()));
        let product = match entry.and_then(|(cache, key)| cache.get(key)) {
            Some(product) => {
                self.tools.records.lock().push(JobRecord::new("LTO result", "", start, true));
                product
            }
            None => {
                let mut product = self.compile_anew(&mut on_optimized)?;
                product.messages.extend(self.undivided.lock().iter().map(|what| format!("{SEPARATOR}{what}")));
                entry.inspect(|&(cache, key)| cache.put(key, &product));
                product
            }
        };
        let records = self.tools.records.lock();
        let (time, middle) = optimized.unwrap_or((start.elapsed(), records.len()));
        let step = |columns, records: &[JobRecord], time| {
            TimedStep::new(columns, records.iter().all(|job| job.is_reused), time)
        };
        steps.push(step(["lto.nvvm", "cicc", "", "lto.ptx"], &records[first_record..middle], time));
        let assembling = step(["lto.ptx", "ptxas", "", LTO_MODULE], &records[middle..], start.elapsed() - time);
        steps.extend((!self.config.compile.emit_ptx).then_some(assembling));
        Ok(product)
    }

    fn compile_anew(&self, on_optimized: &mut dyn FnMut()) -> Result<Compiled> {
        if self.is_direct
            && let Some(cubin) = self.compile_directly()?
        {
            self.is_thin.then(|| self.note(Undivided::Program(Reason::NoPtxas)));
            return Ok(cubin);
        }
        if let Some(Stop::Fatal(problem, notes)) = self.missing_ptxas.clone() {
            let cause =
                "the LTO IR is only a part of the program, and nvJitLink cannot compile that without linking it";
            return Err(Stop::Fatal(problem, [vec![cause.into()], notes].concat()));
        }
        let thin = self.is_thin.then(|| self.compile_thin(on_optimized)).transpose()?;
        let thin = thin.and_then(|thin| thin.map_err(|reason| self.note(Undivided::Program(reason))).ok());
        thin.map_or_else(|| self.compile_whole(on_optimized), Ok)
    }

    /// Of the final result, which also depends on how this release divides the work.
    fn key(&self) -> Option<Key> {
        // What ptxas makes of line information depends on the source files, which only the PTX names.
        if self.arguments.optimizer.iter().any(|option| option == b"-lineinfo" || option == b"-g") {
            return None;
        }
        let compile = &self.config.compile;
        let optimizer = self.tools.key(&self.whole_job())?;
        let assembler = if compile.emit_ptx || self.missing_ptxas.is_some() {
            optimizer
        } else {
            self.tools.key(&self.ptxas_job(&[]))?
        };
        let options = self.ptxas_job(&[]).key(optimizer);
        let mode = [compile.force_whole, compile.emit_ptx, self.is_thin, self.is_direct].map(u8::from);
        Some(Key::of([crate::VERSION.as_bytes(), options.as_bytes(), assembler.as_bytes(), &mode]))
    }

    fn note(&self, what: Undivided) {
        self.undivided.lock().push(what);
    }

    fn run(&self, purpose: &'static str, job: &CompileJob) -> Result<Compiled> {
        self.tools.run(purpose, job, &self.names)
    }

    fn run_all<T: Send>(&self, doing: &str, weights: &[usize], work: Work<T>) -> Divided<Vec<T>> {
        let results = heaviest_first(self.workers, self.progress, doing, weights, work);
        self.workers.check_cancelled().map(|()| results.or(Err(Reason::PieceFailed)))
    }

    fn ptxas_job<'j>(&self, text: &'j [u8]) -> CompileJob<'j> {
        CompileJob { tool: Tool::Assembler, options: self.arguments.assembler.clone(), inputs: vec![text] }
    }

    /// `jobs` is as for [`Batches::new`]. `ptx` is the program in one piece.
    fn assemble(&self, program: Parsed, jobs: Option<&[usize]>, is_partial: bool, ptx: &[u8]) -> Result<Compiled> {
        let is_per_kernel =
            |option: &&Vec<u8>| PER_KERNEL_OPTIONS.split(' ').any(|known| known.as_bytes() == arguments::name(option));
        let program = match self.arguments.assembler.iter().find(|option| !is_per_kernel(option)) {
            _ if is_partial => Err(Reason::Partial),
            Some(option) => Err(Reason::Option(lossy(option))),
            None => program,
        };
        let batches = program.and_then(|program| Batches::new(program, jobs));
        match batches.map_or_else(|reason| Ok(Err(reason)), |all| self.assemble_batches(&all, jobs.is_none()))? {
            Ok(cubin) => return Ok(cubin),
            Err(reason) => self.note(Undivided::Ptx(reason)),
        }
        (self.progress)("compiling the program's PTX");
        let mut job = self.ptxas_job(ptx);
        job.options.extend(is_partial.then(|| b"-c".into()));
        let mut cubin = self.run("whole PTX", &job)?;
        is_partial.then(|| alignment::record(&mut cubin.bytes, ptx));
        Ok(cubin)
    }

    fn assemble_batches(&self, batches: &Batches, is_exact: bool) -> Divided<Compiled> {
        let weights = Vec::from_iter(batches.list.iter().map(|batch| batch.weight));
        let cubins = self.run_all("compiling kernels", &weights, &|at| {
            let (text, aliases) = batches.text(&batches.list[at]);
            Ok((self.run("batch of kernels", &self.ptxas_job(text.as_bytes()))?, aliases))
        })?;
        Ok(cubins.and_then(|cubins| {
            let kernels = Vec::from_iter(batches.kernels.iter().map(|&at| batches.program.items[at].name.as_bytes()));
            let bytes = join::join(&cubins, &kernels, is_exact).ok_or(Reason::Unjoinable)?;
            let said = cubins.iter().map(|(Compiled { messages, .. }, aliases)| {
                aliases.restore(messages.as_bytes()).map_or(messages.clone(), |restored| lossy(&restored))
            });
            Ok(Compiled { bytes, messages: distinct_lines(&said.collect::<String>()) })
        }))
    }
}

/// Several pieces may have the same function, and say the same of it.
fn distinct_lines(messages: &str) -> String {
    let mut seen = foldhash::HashSet::default();
    messages.split_inclusive('\n').filter(|line| !line.contains(batches::ANCHOR) && seen.insert(*line)).collect()
}

/// Whether the module needs something that neither it nor the driver defines.
fn lacks_definitions(module: &Module) -> bool {
    let is_drivers = |item: &ptx::Item| item.kind == Kind::Function && is_system_call(item.name.as_bytes());
    module.items.iter().any(|item| item.is_undefined() && !is_drivers(item))
}
