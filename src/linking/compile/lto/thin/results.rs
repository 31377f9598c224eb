//! Checks that the optimiser did with each job what the division counts on.

use foldhash::HashMap;

use super::division::{Division, ThinJob};
use super::survey::Survey;
use crate::formats::ptx::{Item, Kind, Linkage, Module};
use crate::linking::compile::lto::reason::Reason;

/// A job's optimised PTX.
pub struct JobResult<'t> {
    pub module: Module<'t>,
    /// The items that the job's kernels and pinned variables reach, in order.
    pub live: Vec<usize>,
}

impl<'t> JobResult<'t> {
    /// Checks each job's optimised PTX, and finds what is live in it.
    pub fn of_all(survey: &Survey, division: &Division, modules: Vec<Module<'t>>) -> Result<Vec<Self>, Reason> {
        division.jobs.iter().zip(modules).map(|(job, module)| Self::new(survey, job, module)).collect()
    }

    /// Finds what is live in a job's optimised PTX. It fails if a kernel is lost, a pinned variable has changed, or the
    /// result has something that the survey did not foresee.
    fn new(survey: &Survey, job: &ThinJob, module: Module<'t>) -> Result<Self, Reason> {
        let indices = indices_by_name(&module);
        let item_named = |name: &str| indices.get(name).map(|&at| &module.items[at]);
        let lost_kernel = job.kernels.iter().find(|name| item_named(name).is_none());
        let changed_variable = job.pinned.iter().find(|name| !is_left_alone(survey, job, name, item_named(name)));
        if let Some(&name) = lost_kernel.or(changed_variable) {
            return Err(Reason::Unforeseen(name.into()));
        }
        let mut live = reach_of_roots(&module, job);
        live.sort_unstable();
        let result = JobResult { module, live };
        if let Some(item) = result.live_items().find(|item| is_unforeseen(survey, job, item)) {
            return Err(Reason::Unforeseen(item.name.into()));
        }
        Ok(result)
    }

    pub fn live_items(&self) -> impl Iterator<Item = &Item<'t>> {
        self.live.iter().map(|&at| &self.module.items[at])
    }
}

pub fn is_defined_kernel(item: &Item) -> bool {
    item.kind == Kind::Kernel && !item.is_undefined()
}

fn indices_by_name<'t>(module: &Module<'t>) -> HashMap<&'t str, usize> {
    module.items.iter().map(|item| item.name).zip(0..).collect()
}

/// The indices of the items that the job's kernels and pinned variables reach in `module`.
fn reach_of_roots(module: &Module, job: &ThinJob) -> Vec<usize> {
    let indices = indices_by_name(module);
    module.reach(job.kernels.iter().chain(&job.pinned).filter_map(|name| indices.get(name).copied()))
}

pub fn reaches_pointers(module: &Module, job: &ThinJob) -> bool {
    reach_of_roots(module, job).into_iter().any(|at| module.items[at].uses_function_pointers())
}

/// Whether the optimiser has left a pinned variable as it was. `found` is the variable as the result has it. It may be
/// missing only if the job lacks its module, and a definition must have kept its size and its privacy.
fn is_left_alone(survey: &Survey, job: &ThinJob, name: &str, found: Option<&Item>) -> bool {
    let Some(&place) = survey.definitions.get(name) else { return true };
    let Some(found) = found else { return !job.inputs.contains(&place.module) };
    let original = survey.at(place);
    // One that was made private is one that the optimiser felt free to change.
    let has_same_linkage = (found.linkage == Linkage::Private) == (original.linkage == Linkage::Private);
    found.linkage == Linkage::External || (found.size == original.size && has_same_linkage)
}

/// Whether `item`, of a job's result, is a surprise. A variable that must not be copied is one if the job was not
/// expected to reach it. Anything else that the program defines is one if the result leaves it undefined.
fn is_unforeseen(survey: &Survey, job: &ThinJob, item: &Item) -> bool {
    match survey.definition(item.name) {
        Some(original) if survey.is_state(original) => !job.variables.contains(item.name),
        Some(_) => item.is_undefined(),
        None => false,
    }
}

/// Gives up if two jobs have function pointers and some address is taken. A function whose address is taken exists once
/// only if no other job has pointers.
pub fn check_pointers_stay_in_one_job(results: &[JobResult]) -> Result<(), Reason> {
    let has_addresses = results.iter().flat_map(JobResult::live_items).any(|item| item.takes_addresses);
    let mut users = results.iter().filter_map(|result| result.live_items().find(|item| item.uses_function_pointers()));
    // `users` has one item for each job with pointers, so this looks for a second such job.
    match users.nth(1) {
        Some(item) if has_addresses => Err(Reason::Unforeseen(item.name.into())),
        _ => Ok(()),
    }
}
