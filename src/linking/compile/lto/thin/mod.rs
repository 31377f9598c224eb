//! `--thin-lto`: ordinary separate compilation, in which each module is optimised with the modules that it calls into.
//!
//! ```text
//! modules -> a survey of each -> jobs -> the PTX of each -> pieces -> a relocatable cubin of each
//! ```
//!
//! The link then takes the cubins as it takes any others.

mod division;
mod homes;
mod pieces;
mod read_only;
mod results;
mod survey;
mod variables;

use std::collections::BTreeSet;

use super::product::Product;
use super::reason::Reason;
use super::request::{Lto, NO_KERNEL, PARTIAL, host_use_options};
use super::whole::is_missing;
use crate::formats::cubin::is_system_call;
use crate::formats::ptx::{self, Kind, Linkage, Module};
use crate::foundations::diagnostics::{Result, Stop};
use crate::linking::compile::job::{Compiled, placeholder, with_names};
use division::{Division, ThinJob};
use homes::Homes;
use results::JobResult;
use survey::Survey;

/// Why thin LTO did not give a result.
pub enum Setback {
    Stop(Stop),
    /// The default then gives the right result, or the right error.
    LastResort(Reason),
}

impl From<Reason> for Setback {
    fn from(reason: Reason) -> Self {
        Setback::LastResort(reason)
    }
}

type Attempt<T> = std::result::Result<T, Setback>;

/// A thin job of an earlier division, with its optimised PTX.
struct DoneJob<'d> {
    job: &'d ThinJob<'d>,
    ptx: &'d Compiled,
}

impl Lto<'_> {
    /// Surveys the modules, divides them into jobs, optimises each job, and compiles the results in pieces.
    pub(super) fn compile_thin(&self) -> Attempt<Product> {
        self.check_thin_is_possible()?;
        let sizes = Vec::from_iter(self.modules.iter().map(|module| module.len()));
        let surveyed = self.run_all("surveying LTO modules", &sizes, |at| self.survey(at))?;
        let survey = Survey::new(self.parse_all(&surveyed)?)?;

        // Most function pointers never leave their function, so at first they join no modules.
        let division = Division::new(&survey, self.host_uses, &BTreeSet::new())?;
        let optimized = self.optimize_all(&survey, &division, &[])?;
        let results = JobResult::of_all(&survey, &division, self.parse_all(&optimized)?)?;
        let sharing = self.modules_that_share_pointers(&division, &results)?;
        if sharing.is_empty() {
            return self.assemble_pieces(&survey, &division, &optimized, &results);
        }

        // Divide again with the modules that share pointers in one job, and reuse the jobs that stay the same.
        let done = Vec::from_iter(division.jobs.iter().zip(&optimized).map(|(job, ptx)| DoneJob { job, ptx }));
        let division = Division::new(&survey, self.host_uses, &sharing)?;
        let optimized = self.optimize_all(&survey, &division, &done)?;
        let results = JobResult::of_all(&survey, &division, self.parse_all(&optimized)?)?;
        self.assemble_pieces(&survey, &division, &optimized, &results)
    }

    fn check_thin_is_possible(&self) -> Attempt<()> {
        if self.is_partial {
            Err(Reason::Partial.into())
        } else if self.config.compile.emit_ptx {
            Err(Reason::PtxOutput.into())
        } else if self.route.lacks_ptxas() {
            Err(Reason::NoPtxas.into())
        } else {
            Ok(())
        }
    }

    /// Runs a job for each weight, the heaviest first. If one fails, the link is left to the default.
    fn run_all<T: Send>(
        &self,
        doing: &str,
        weights: &[usize],
        work: impl Fn(usize) -> Result<T> + Sync,
    ) -> Attempt<Vec<T>> {
        let results = self.schedule.heaviest_first(doing, weights, work);
        self.schedule.workers.check_cancelled().map_err(Setback::Stop)?;
        results.or(Err(Reason::CompilerFailed.into()))
    }

    fn parse_all<'t>(&self, texts: &'t [Compiled]) -> Attempt<Vec<Module<'t>>> {
        let parsed = self.schedule.workers.map(texts.len(), 1, |(), at| Ok(ptx::parse(&texts[at].bytes)));
        let parsed = parsed.map_err(Setback::Stop)?;
        parsed.into_iter().map(|module| Ok(module.map_err(Reason::from)?)).collect()
    }

    /// The optimised PTX of each job. Those that are among the `done` do not run again.
    fn optimize_all(&self, survey: &Survey, division: &Division, done: &[DoneJob]) -> Attempt<Vec<Compiled>> {
        let weights = Vec::from_iter(division.jobs.iter().map(|job| job.weight));
        self.run_all("optimising LTO modules", &weights, |at| {
            match done.iter().find(|done| *done.job == division.jobs[at]) {
                Some(done) => Ok(done.ptx.clone()),
                None => self.optimize(survey, &division.jobs[at]),
            }
        })
    }

    /// Optimises a job as a whole program, in which the host uses the kernels and the pinned variables.
    fn optimize(&self, survey: &Survey, job: &ThinJob) -> Result<Compiled> {
        let items = job.inputs.iter().flat_map(|&at| &survey.modules[at].items);
        let kernels = items.filter(|item| item.kind == Kind::Kernel).map(|item| item.name);
        let options = host_use_options(&patterns(&job.kernels, kernels.collect()), &Vec::from_iter(&job.pinned));
        let mut ptx = self.run_optimizer("thin job", job, options)?;
        // The messages number the job's own inputs. They get the numbers of the link's modules instead.
        let numbers = Vec::from_iter(job.inputs.iter().map(|&at| placeholder(at)));
        ptx.messages = with_names(&ptx.messages, &numbers);
        Ok(ptx)
    }

    fn run_optimizer(&self, purpose: &'static str, job: &ThinJob, options: Vec<Vec<u8>>) -> Result<Compiled> {
        let inputs = job.inputs.iter().map(|&at| self.modules[at]).collect();
        let names = Vec::from_iter(job.inputs.iter().map(|&at| self.names[at]));
        self.tools.run(purpose, &self.optimizer_job(options, inputs), &names)
    }

    /// The own modules of those jobs between which a function's address may pass. The set is empty if no address is
    /// taken, or if fewer than two jobs share pointers.
    ///
    /// A job shares pointers if its result uses any. It may also have lost them only because the optimiser took it for
    /// the whole program. So such a job is optimised again as a part of one, and shares them if it has any then.
    fn modules_that_share_pointers(&self, division: &Division, results: &[JobResult]) -> Attempt<BTreeSet<usize>> {
        let users = Vec::from_iter(division.jobs.iter().zip(results).filter(|(job, _)| job.has_pointers));
        let has_addresses = results.iter().flat_map(JobResult::live_items).any(|item| item.takes_addresses);
        if !has_addresses || users.len() < 2 {
            return Ok(BTreeSet::new());
        }
        let weights = Vec::from_iter(users.iter().map(|(job, _)| job.weight));
        let shares = self.run_all("following function pointers", &weights, |at| {
            let (job, result) = users[at];
            if result.live_items().any(|item| item.uses_function_pointers()) {
                return Ok(true);
            }
            let as_part = self.run_optimizer("probe for function pointers", job, vec![PARTIAL.into()])?;
            Ok(ptx::parse(&as_part.bytes).map_or(true, |module| results::reaches_pointers(&module, job)))
        })?;
        let sharing = Vec::from_iter(users.iter().zip(shares).filter(|&(_, shares)| shares));
        if sharing.len() < 2 {
            return Ok(BTreeSet::new());
        }
        Ok(sharing.into_iter().flat_map(|((job, _), _)| job.own_modules()).copied().collect())
    }

    /// Cuts the jobs' results into pieces, and compiles each to a relocatable cubin. First it gives up if the results
    /// cannot be linked together, because of function pointers, libcudadevrt or their variables.
    fn assemble_pieces(
        &self,
        survey: &Survey,
        division: &Division,
        optimized: &[Compiled],
        results: &[JobResult],
    ) -> Attempt<Product> {
        self.end_optimizing();
        results::check_pointers_stay_in_one_job(results)?;
        check_runtime_needs_nothing(survey, results)?;
        let homes = Homes::new(survey, division, results)?;
        let pieces = Vec::from_iter((0..results.len()).flat_map(|job| pieces::cut(job, &results[job], &homes)));
        let weights = Vec::from_iter(pieces.iter().map(|piece| piece.weight));
        let cubins = self.run_all("compiling kernels", &weights, |at| {
            self.assemble_relocatable("piece of a thin job", pieces[at].text().as_bytes())
        })?;
        Ok(Product {
            is_thin: true,
            optimizer_said: distinct_lines(optimized.iter().map(|ptx| ptx.messages.as_str())),
            ptxas_said: cubins.iter().map(|cubin| cubin.messages.as_str()).collect(),
            notes: division.joins.iter().map(ToString::to_string).collect(),
            files: cubins.into_iter().map(|cubin| cubin.bytes).collect(),
        })
    }
}

/// Gives up if the program may need libcudadevrt, and defines a function of the driver, such as `malloc`. libcudadevrt
/// calls those, and would miss the program's own, which jobs keep private.
fn check_runtime_needs_nothing(survey: &Survey, results: &[JobResult]) -> Attempt<()> {
    if !results.iter().flat_map(JobResult::live_items).any(is_missing) {
        return Ok(());
    }
    let mut items = survey.modules.iter().flat_map(|module| &module.items);
    // A linkage from `Weak` up is that of a definition which other modules can see.
    match items.find(|item| item.linkage >= Linkage::Weak && is_system_call(item.name.as_bytes())) {
        Some(item) => Err(Reason::OwnSystemCall(item.name.into()).into()),
        None => Ok(()),
    }
}

/// Joins the messages, with each line only once. Several jobs may have the same function, and say the same of it.
fn distinct_lines<'m>(messages: impl Iterator<Item = &'m str>) -> String {
    let mut seen = foldhash::HashSet::default();
    messages.flat_map(|message| message.split_inclusive('\n')).filter(|line| seen.insert(*line)).collect()
}

/// Patterns that match the `wanted` kernels and no other one of `all`. Each is the shortest start of a name that no
/// unwanted kernel has, with a `*`, or else the whole name. They are few, since the optimiser tries each on each
/// function. [`NO_KERNEL`] is always among them.
fn patterns(wanted: &[&str], mut all: BTreeSet<&str>) -> Vec<String> {
    // From here on, `all` holds only the unwanted kernels.
    for name in wanted {
        all.remove(*name);
    }
    let common_start = |one: &str, other: &str| one.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
    let mut patterns = BTreeSet::from([NO_KERNEL.to_string()]);
    for &name in wanted {
        // The shortest start of the name that no other kernel has is one byte more than it shares with a neighbour.
        let neighbours = all.range(..name).next_back().into_iter().chain(all.range(name..).next());
        let common = neighbours.map(|other| common_start(name, other)).max().unwrap_or(0);
        patterns.insert(name.get(..common + 1).map_or(name.into(), |start| format!("{start}*")));
    }
    patterns.into_iter().collect()
}
