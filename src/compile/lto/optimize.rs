//! Runs the optimiser: on each partition if the program has several, else on all modules at once.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use colosseum::sync::Arena;

use super::outline::{Item, Kind, Outline};
use super::partition::{Partition, Plan, Used};
use super::rehearsal::Edit;
use super::sample::Sample;
use super::stitch::Names;
use super::survey::Survey;
use super::{Lto, Optimized, remarks};
use crate::compile::cache::Key;
use crate::compile::job::{Job, Product, Tool};
use crate::diagnostics::{Problem, Result};

/// The optimiser itself finds out whether the IR is the whole program.
const MAYBE_PARTIAL: &[u8] = b"-Xnvvm=--device-c";
const PARTIAL: &[u8] = b"-Xnvvm=--force-device-c";
const UNOPTIMIZED: &[u8] = b"-O0";
/// Without a cache, dividing must save time at once. That takes this much LTO IR, this much live unoptimised PTX,
/// and no partition with more than this share of it.
const LEAST_IR: usize = 48 << 10;
const LEAST_PTX: usize = 1 << 20;
const LARGEST_SHARE: f64 = 0.6;

pub(super) type Texts = Arena<Vec<u8>>;

/// Says what the host uses. nvJitLink's own options for this would also match
/// any name that contains a pattern.
fn uses(kernels: &[impl AsRef<[u8]>], variables: &[impl AsRef<[u8]>]) -> Vec<Vec<u8>> {
    fn lists(kinds: &[&str], patterns: &[impl AsRef<[u8]>]) -> Vec<Vec<u8>> {
        let list = patterns.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(&b',');
        let kinds = if patterns.is_empty() { &[] } else { kinds };
        kinds.iter().map(|kind| [format!("-Xnvvm=-host-ref-{kind}=").as_bytes(), &list].concat()).collect()
    }
    // External and internal kernels, global variables and constants.
    [
        lists(&["ek", "ik"], kernels),
        lists(&["eg", "ig", "ec", "ic"], variables),
        vec![b"-Xnvvm=-has-global-host-info".into()],
    ]
    .concat()
}

impl Lto<'_> {
    fn job<'j>(&self, more: impl IntoIterator<Item = Vec<u8>>, inputs: Vec<&'j [u8]>) -> Job<'j> {
        Job { tool: Tool::Optimizer, options: self.arguments.optimizer.iter().cloned().chain(more).collect(), inputs }
    }

    pub(super) fn whole_job(&self) -> Job<'_> {
        let mode = if self.is_partial { PARTIAL } else { MAYBE_PARTIAL };
        let host = self.host.iter().filter(|_| !self.is_partial);
        let used = host.flat_map(|host| uses(&host.kernels, &host.variables));
        self.job(used.chain([mode.into()]), self.modules.clone())
    }

    /// Every function of one module, with its linkage, or a remark where it was inlined.
    fn module_survey(&self, module: usize) -> Job<'_> {
        self.job([UNOPTIMIZED, PARTIAL, remarks::OPTION].map(Vec::from), vec![self.modules[module]])
    }

    /// The unoptimised PTX of the whole program. It fails unless that has the code of the modules.
    fn survey_program<'s>(&self, survey: &'s Survey, sample: &Sample<'s>, texts: &'s Texts) -> Result<Outline<'s>> {
        let kernels = kernel_patterns(&sample.kernels(), survey.items().map(|(_, item)| item));
        // Without a list of variables, their order would be that of a hash table.
        let job = self.job(uses(&kernels, &["*"]).into_iter().chain([UNOPTIMIZED.into()]), self.modules.clone());
        Ok(sample.complete(outline(self.run("survey of the program", &job)?, texts)?).ok_or(Problem::Cancelled)?)
    }

    /// Passes the program's PTX, and what the optimiser said, to `then`.
    pub(super) fn optimize<T>(&self, whole: &Job, then: impl FnOnce(Optimized, String) -> Result<T>) -> Result<T> {
        let (texts, outlines, is_cached) = (Texts::new(), OnceLock::new(), self.tools.cache().is_some());
        let is_plain = self.arguments.optimizer.iter().all(|option| {
            option.starts_with(b"-arch") || option.starts_with(b"-maxrregcount") || is_math_option(option)
        });
        let is_large = self.modules.iter().map(|module| module.len()).sum::<usize>() >= LEAST_IR;
        let is_divisible =
            is_plain && !self.is_partial && self.modules.len() > 1 && (is_cached || is_large && self.may_divide());
        (self.progress)(&format!("optimising {} LTO modules", self.modules.len()));

        // Without a cache the search for partitions races against the whole program, so that it can cost no time.
        let is_decided = AtomicBool::new(false);
        let unless_decided = || self.check_unless(&is_decided);
        let (divided, undivided) = self.workers.join(
            is_divisible && !is_cached,
            || {
                is_divisible
                    .then(|| self.plan(&texts, &outlines, &unless_decided))
                    .flatten()
                    .inspect(|_| is_decided.store(true, Relaxed))
            },
            || {
                let ptx = unless_decided()
                    .and_then(|()| self.tools.run("whole program", whole, &self.names, &unless_decided));
                (!is_decided.swap(true, Relaxed) || ptx.is_ok()).then_some(ptx)
            },
        );
        if let (Some((survey, plan)), None) = (&divided, &undivided)
            && let Some(Some(program)) = self.attempt(self.optimize_partitions(survey, plan, &texts))?
        {
            return then(Optimized::Stitched(program), String::new());
        }
        let Product { bytes, messages } = undivided.unwrap_or_else(|| self.run("whole program", whole))?;
        then(Optimized::Text(&bytes), messages)
    }

    /// The survey and the plan, if the program is to be divided.
    fn plan<'t>(
        &self,
        texts: &'t Texts,
        outlines: &'t OnceLock<Vec<Outline<'t>>>,
        interrupt: &(dyn Fn() -> Result<()> + Sync),
    ) -> Option<(Survey<'t>, Plan<'t>)> {
        let job = |at| self.module_survey(at);
        let mut order: Vec<usize> = (0..self.modules.len()).collect();
        order.sort_by_cached_key(|&at| self.tools.is_cached(self.tools.key(&job(at))));
        let surveyed = self.workers.map(order.len(), 1, |(), at| {
            let ptx =
                interrupt().and_then(|()| self.tools.run("survey of a module", &job(order[at]), &[], interrupt))?;
            let forced = BTreeSet::from_iter(remarks::forced(&ptx.messages)).into_iter().map(String::from).collect();
            Ok((order[at], (Outline::parse(texts.alloc(ptx.bytes)).ok_or(Problem::Cancelled)?, forced)))
        });
        let mut surveyed = surveyed.ok()?;
        surveyed.sort_by_key(|&(at, _)| at);
        let (modules, forced) = surveyed.into_iter().map(|(_, module)| module).unzip();
        let survey = Survey::new(outlines.get_or_init(|| modules), forced)?;
        let used = self.host.as_ref().map(|host| Used {
            kernels: if host.kernels.is_empty() {
                [&b"*"[..]].into_iter().collect()
            } else {
                host.kernels.iter().copied().collect()
            },
            variables: host.variables.iter().copied().collect(),
        });
        let plan = survey.plan(used.as_ref());
        let total: usize = plan.partitions.iter().map(|partition| partition.weight).sum();
        let saves_time = total >= LEAST_PTX && plan.partitions[0].weight as f64 <= LARGEST_SHARE * total as f64;
        (plan.partitions.len() > 1 && (saves_time || self.tools.cache().is_some())).then_some((survey, plan))
    }

    pub(super) fn partition_job(&self, survey: &Survey, partition: &Partition) -> Job<'_> {
        let modules = &partition.inputs;
        let items = modules.iter().flat_map(|&at| &survey.modules[at].items);
        let kernels = kernel_patterns(&partition.kernels, items);
        let variables = if self.host.is_some() { &partition.variables[..] } else { &["*"] };
        let options = uses(&kernels, variables).into_iter().chain([remarks::OPTION.into()]);
        self.job(options, modules.iter().map(|&at| self.modules[at]).collect())
    }

    /// A module that is there for its names counts by its [`Survey::surface`], so that an edit of its code
    /// optimises no partition again but its own.
    fn partition_key(&self, survey: &Survey, partition: &Partition, job: &Job) -> Option<Key> {
        self.tools.cache()?;
        let is_guest = |at| at > 0 && !partition.modules.contains(&at);
        let names = survey.names_in(partition);
        let surface = |&at: &usize| is_guest(at).then(|| survey.surface(at, &names, self.host.is_none()));
        let surfaces: Vec<_> = partition.inputs.iter().map(surface).collect();
        let inputs = job.inputs.iter().zip(&surfaces);
        let inputs = inputs.map(|(&module, surface)| surface.as_ref().map_or(module, String::as_bytes)).collect();
        self.tools.key(&Job { tool: job.tool, options: job.options.clone(), inputs })
    }

    fn optimize_partitions<'t>(
        &self,
        survey: &'t Survey,
        plan: &Plan,
        texts: &'t Texts,
    ) -> Result<Option<Outline<'t>>> {
        let keyed = |partition| {
            let job = self.partition_job(survey, partition);
            (partition, self.partition_key(survey, partition, &job), job)
        };
        let (cached, mut jobs): (Vec<_>, Vec<_>) =
            plan.partitions.iter().map(keyed).partition(|&(_, key, _)| self.tools.is_cached(key));
        let missing = jobs.len();
        jobs.extend(cached);
        let partitions: Vec<&Partition> = jobs.iter().map(|&(partition, ..)| partition).collect();
        let done = AtomicUsize::new(0);
        let optimize = |at: usize| {
            let (partition, key, job) = &jobs[at];
            let ptx = self.tools.run_under(*key, "partition", job, &self.names, &|| self.workers.check_cancelled())?;
            (self.progress)(&format!("optimising partitions {}/{}", done.fetch_add(1, Relaxed) + 1, jobs.len()));
            if !survey.allows_calls(plan, partition, remarks::never_inlined(&ptx.messages)) {
                return Err(Problem::Cancelled.into());
            }
            outline(ptx, texts)
        };
        // The survey, and the partitions from `first` on.
        let optimize_from = |first: usize| {
            let reused = self.workers.map(jobs.len() - missing, 1, |(), at| optimize(missing + at))?;
            let known = Vec::from_iter(partitions[missing..].iter().copied().zip(&reused));
            let fresh = self.workers.map(1 + missing - first, 1, |(), at| match at {
                0 => self.survey_program(survey, &Sample::new(survey, plan, &known), texts),
                _ => optimize(first + at - 1),
            })?;
            Ok(fresh.into_iter().chain(reused).collect())
        };
        let outlines = if missing == 1 && self.is_worth_rehearsing(partitions[0]) {
            let edit =
                Edit { lto: self, survey, plan, partitions: &partitions, texts, is_over: AtomicBool::new(false) };
            edit.optimize(|| optimize(0), &|| optimize_from(1))?
        } else {
            optimize_from(0)?
        };
        Ok(Names::new(survey, &outlines[0]).stitch(plan, partitions.into_iter().zip(&outlines[1..]).collect()))
    }

    /// Interrupts a job whose result is no longer wanted.
    pub(super) fn check_unless(&self, is_over: &AtomicBool) -> Result<()> {
        if is_over.load(Relaxed) { Err(Problem::Cancelled.into()) } else { self.workers.check_cancelled() }
    }
}

/// It fails if the optimiser warned: that would number the modules in another way than for the whole program.
pub(super) fn outline(ptx: Product, texts: &Texts) -> Result<Outline<'_>> {
    Ok(remarks::is_all(&ptx.messages)
        .then(|| Outline::parse(texts.alloc(ptx.bytes)))
        .flatten()
        .ok_or(Problem::Cancelled)?)
}

fn is_math_option(option: &[u8]) -> bool {
    ["ftz", "prec-div", "prec-sqrt", "fma"].iter().any(|name| option.starts_with(format!("-Xnvvm=-{name}=").as_bytes()))
}

/// Few patterns that match the `wanted` kernels among `all`. The optimiser tries each pattern on each function.
fn kernel_patterns<'n>(wanted: &[&'n str], all: impl Iterator<Item = &'n Item<'n>>) -> Vec<String> {
    let mut others: BTreeSet<&str> = all.filter(|item| item.kind == Kind::Kernel).map(|item| &*item.name).collect();
    wanted.iter().for_each(|name| _ = others.remove(name));
    let pattern = |&name: &&str| {
        let neighbours = others.range(..name).next_back().into_iter().chain(others.range(name..).next());
        let common =
            neighbours.map(|other| name.bytes().zip(other.bytes()).take_while(|(one, other)| one == other).count());
        name.get(..common.max().unwrap_or(0) + 1).map_or(name.into(), |start| format!("{start}*"))
    };
    // Without a pattern every kernel would stay, and no name matches the last one.
    BTreeSet::from_iter(wanted.iter().map(pattern)).into_iter().chain(["-".into()]).collect()
}
