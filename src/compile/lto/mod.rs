//! Link-time optimisation: LTO IR to PTX, and that to a cubin. Each of the two steps is divided into jobs where
//! that is known to leave the code as it is, and is otherwise done in one piece.

mod batches;
mod inlining;
mod join;
mod likeness;
mod optimize;
mod outline;
mod partition;
mod rehearsal;
mod remarks;
mod sample;
mod stamps;
mod stitch;
mod survey;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use super::arguments::{self, Arguments, ForLto};
use super::cache::Key;
use super::job::{Job, Product, Tool};
use super::tools::Record;
use super::{LTO_MODULE, Progress, Step, Tools};
use crate::config::Config;
use crate::cubin::is_system_call;
use crate::diagnostics::Result;
use crate::input::HostUses;
use crate::workers::Workers;
use batches::Batches;
use outline::{Kind, Outline};

/// With less PTX, dividing it does not pay unless the pieces are cached.
const WORTH_DIVIDING: usize = 4 * batches::SMALLEST;
/// The options of ptxas that act on each kernel by itself, and make it print nothing about the module.
const PER_KERNEL_OPTIONS: &str = "-arch -m64 -O0 -O1 -O2 -O3 -O4 -maxrregcount --maxrregcount -cuda-api-version --Ofast-compile \
    -split-compile -dlcm -dscm -flcm -fscm -fmad --fmad -w -Werror --warning-as-error -warn-spills --warn-on-spills \
    -warn-lmem-usage --warn-on-local-memory-usage -suppress-stack-size-warning --suppress-stack-size-warning";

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
}

enum Optimized<'t> {
    Text(&'t [u8]),
    Stitched(Outline<'t>),
}

impl Lto<'_> {
    /// The cubin, relocatable if the IR is not the whole program; or with `--emit-ptx` the PTX.
    pub fn compile(&self, steps: &mut Vec<Step>) -> Result<Product> {
        let (whole, start) = (self.whole_job(), Instant::now());
        let step = |columns, since: Instant, first_record: usize| {
            let is_reused = self.tools.records.lock()[first_record..].iter().all(|record| record.is_reused);
            Step::new(columns, is_reused, since.elapsed())
        };
        let (optimizing, assembling) = (["lto.nvvm", "cicc", "", "lto.ptx"], ["lto.ptx", "ptxas", "", LTO_MODULE]);
        let first_record = self.tools.records.lock().len();
        if self.config.compile.emit_ptx {
            let ptx = self.run("whole program", &whole)?;
            steps.push(step(optimizing, start, first_record));
            return Ok(ptx);
        }
        let entry = self.tools.cache().zip(self.key(&whole));
        if let Some(cubin) = entry.and_then(|(cache, key)| cache.get(key)) {
            self.tools.records.lock().push(Record { purpose: "LTO result", time: start.elapsed(), is_reused: true });
            steps.extend([step(optimizing, start, first_record), step(assembling, Instant::now(), first_record)]);
            return Ok(cubin);
        }
        let finish = |optimized: Optimized, said: String| {
            steps.push(step(optimizing, start, first_record));
            let (start, first_record) = (Instant::now(), self.tools.records.lock().len());
            let cubin = self.assemble(optimized)?;
            steps.push(step(assembling, start, first_record));
            Ok(Product { messages: said + &cubin.messages, ..cubin })
        };
        let cubin =
            self.tools.with_ptxas_waiting(&self.likely_options(), self.workers, || self.optimize(&whole, finish))?;
        entry.inspect(|&(cache, key)| cache.put(key, &cubin));
        Ok(cubin)
    }

    /// Of the final result, which also depends on how this release divides the work.
    fn key(&self, whole: &Job) -> Option<Key> {
        let assembly = Job { tool: Tool::Assembler, options: self.arguments.assembler.clone(), inputs: Vec::new() };
        let [optimizer, assembler] = [self.tools.key(whole)?, self.tools.key(&assembly)?];
        let mode = [self.config.compile.force_whole.into()];
        Some(Key::of([crate::VERSION.as_bytes(), optimizer.as_bytes(), assembler.as_bytes(), &mode]))
    }

    fn run(&self, purpose: &'static str, job: &Job) -> Result<Product> {
        self.tools.run(purpose, job, &self.names, &|| self.workers.check_cancelled())
    }

    /// `None` if a step of the divided work failed. The work in one piece then has the right error, if there is one.
    fn attempt<T>(&self, result: Result<T>) -> Result<Option<T>> {
        self.workers.check_cancelled().map(|()| result.ok())
    }

    fn may_divide(&self) -> bool {
        self.tools.cache().is_some() || self.workers.has_helpers()
    }

    fn has_per_kernel_options(&self) -> bool {
        let is_per_kernel =
            |option: &Vec<u8>| PER_KERNEL_OPTIONS.split(' ').any(|known| known.as_bytes() == arguments::name(option));
        self.arguments.assembler.iter().all(is_per_kernel)
    }

    /// Those with which ptxas is to start while the optimiser runs. A host that forked meanwhile would hold the pipes
    /// open, so only a command does this. With a cache, the optimiser may have nothing to do.
    fn likely_options(&self) -> Vec<Arguments> {
        let whole = self.arguments.assembler.clone();
        let partial = whole.iter().cloned().chain([b"-c".into()]).collect();
        let is_safe = self.workers.is_command && self.has_per_kernel_options();
        match is_safe && self.tools.cache().is_none() && self.workers.has_helpers() {
            false => Vec::new(),
            true if self.is_partial => vec![partial],
            true => vec![whole, partial],
        }
    }

    fn assemble(&self, optimized: Optimized) -> Result<Product> {
        let mut options = self.arguments.assembler.clone();
        let may_divide = self.may_divide() && self.has_per_kernel_options();
        let stitched;
        let text = match optimized {
            Optimized::Text(text) if is_partial(text) && !self.config.compile.force_whole || self.is_partial => {
                options.push(b"-c".into());
                text
            }
            Optimized::Text(text) => {
                let outline = (may_divide && text.len() >= WORTH_DIVIDING).then(|| Outline::parse(text)).flatten();
                match outline.map(|outline| self.assemble_in_batches(&outline)).transpose()?.flatten() {
                    Some(cubin) => return Ok(cubin),
                    None => text,
                }
            }
            Optimized::Stitched(outline) => {
                if may_divide && let Some(cubin) = self.assemble_in_batches(&outline)? {
                    return Ok(cubin);
                }
                stitched =
                    outline.write(&Vec::from_iter(0..outline.items.len()), &outline.needs_prototypes(), |_| true);
                stitched.as_bytes()
            }
        };
        (self.progress)("compiling the program's PTX");
        let has_own_threads = options
            .iter()
            .any(|option| option.starts_with(b"-split-compile") || option.starts_with(b"--split-compile"));
        // ptxas's own threads take thrice the memory, and change the code unless all of it is in kernels.
        let is_all_kernels = !options.contains(&b"-c".into()) && memchr::memmem::find(text, b"\n.func").is_none();
        let is_large =
            text.len() >= 4 * WORTH_DIVIDING && is_all_kernels && self.tools.runs_ptxas() && !has_own_threads;
        let helpers = self.workers.reserve_helpers(if is_large { text.len() / WORTH_DIVIDING } else { 0 });
        options.extend((helpers.count > 0).then(|| format!("--split-compile={}", helpers.count + 1).into()));
        self.run("whole PTX", &Job { tool: Tool::Assembler, options, inputs: vec![text] })
    }

    fn batch_job<'j>(&self, text: &'j str) -> Job<'j> {
        Job { tool: Tool::Assembler, options: self.arguments.assembler.clone(), inputs: vec![text.as_bytes()] }
    }

    fn assemble_in_batches(&self, program: &Outline) -> Result<Option<Product>> {
        let batches = Batches::new(program, self.tools.cache().is_some());
        if batches.list.len() < 2 {
            return Ok(None);
        }
        let (count, done) = (batches.list.len(), AtomicUsize::new(0));
        let cubins = self.workers.map(count, 1, |(), at| {
            let cubin = self.run("batch of kernels", &self.batch_job(&batches.text(&batches.list[at])));
            (self.progress)(&format!("compiling kernels {}/{count}", done.fetch_add(1, Relaxed) + 1));
            cubin.map(|cubin| batches.with_real_names(cubin))
        });
        let Some(cubins) = self.attempt(cubins)? else { return Ok(None) };
        let kernels = program.items.iter().rev().filter(|item| item.kind == Kind::Kernel);
        let kernels: Vec<&[u8]> = kernels.map(|item| item.name.as_bytes()).collect();
        let mut images: Vec<&[u8]> = cubins.iter().map(|cubin| cubin.bytes.as_slice()).collect();
        images.swap(0, batches.list.iter().position(|batch| batch.is_first).unwrap_or(0));
        let mut seen = foldhash::HashSet::default();
        let lines = cubins.iter().flat_map(|cubin| cubin.messages.split_inclusive('\n'));
        let messages = lines.filter(|line| !line.contains(batches::ANCHOR) && seen.insert(*line)).collect();
        Ok(join::join(&images, &kernels).map(|bytes| Product { bytes, messages }))
    }
}

/// Whether the optimiser found a reference, dead or alive, to something that neither the IR nor the driver defines.
/// It then leaves functions visible, which in a whole program it never does.
fn is_partial(ptx: &[u8]) -> bool {
    memchr::memmem::find_iter(ptx, b"\n.").any(|at| {
        let line = ptx[at + 1..].split(|&byte| byte == b'\n').next().unwrap_or_default();
        match line.strip_prefix(b".extern ") {
            Some(rest) => {
                !rest.starts_with(b".shared") && !rest.split(|byte| b" \t();".contains(byte)).any(is_system_call)
            }
            None => line.starts_with(b".visible .func") || line.starts_with(b".weak .func"),
        }
    })
}
