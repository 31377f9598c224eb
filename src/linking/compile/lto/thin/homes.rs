//! Gives each variable of the jobs' results one name and one job that defines it. All others only declare it.
//!
//! - A pinned variable keeps its name.
//! - A literal is named after its value, so equal ones become one. A string then has one address, though each job
//!   that reads a pointer to it from a constant table has put its own copy in the pointer's place.
//! - The equal copies of a read-only variable become one. Two such variables stay two, since code may compare them.
//! - Any other variable belongs to its job, and keeps its name unless that is taken.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::division::{Division, ThinJob};
use super::results::{JobResult, is_defined_kernel};
use super::survey::Survey;
use super::variables::Value;
use crate::formats::ptx::{Item, Linkage};
use crate::linking::compile::lto::reason::Reason;

/// An item of a job's result.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    pub job: usize,
    pub index: usize,
}

pub struct Homes {
    names: HashMap<Site, String>,
    definitions: HashSet<Site>,
}

impl Homes {
    /// Names each live variable of the jobs' results, and chooses one definition for each name. It fails if two jobs
    /// have one kernel, or if the copies of a variable do not agree.
    pub fn new(survey: &Survey, division: &Division, results: &[JobResult]) -> Result<Self, Reason> {
        let item = |site: Site| &results[site.job].module.items[site.index];
        let mut live = Vec::new();
        for (job, result) in results.iter().enumerate() {
            live.extend(result.live.iter().map(|&index| Site { job, index }));
        }
        let names = names_of_variables(survey, division, &live, item);
        // Group the variables by their new names, and check the kernels on the way.
        let mut copies = HashMap::<&str, Vec<Site>>::default();
        let mut kernels = HashSet::default();
        for &site in &live {
            if let Some(name) = names.get(&site) {
                copies.entry(name).or_default().push(site);
            } else if is_defined_kernel(item(site)) && !kernels.insert(item(site).name) {
                // No kernel may be in two jobs.
                return Err(Reason::Unforeseen(item(site).name.into()));
            }
        }
        // Choose a definition for each name, once, when its first copy is met.
        let mut definitions = HashSet::default();
        for &site in live.iter().filter(|site| names.contains_key(site)) {
            if let Some(copies) = copies.remove(names[&site].as_str()) {
                definitions.extend(choose_definition(&copies, item)?);
            }
        }
        Ok(Homes { names, definitions })
    }

    /// The name that a variable gets. `None` for what is no variable in global or constant memory.
    pub fn name(&self, site: Site) -> Option<&str> {
        self.names.get(&site).map(String::as_str)
    }

    pub fn is_definition(&self, site: Site) -> bool {
        self.definitions.contains(&site)
    }
}

/// Names each live variable. The common names are given first, so that a job's own variables give way to them.
fn names_of_variables<'i, 't: 'i>(
    survey: &Survey,
    division: &Division,
    live: &[Site],
    item: impl Fn(Site) -> &'i Item<'t>,
) -> HashMap<Site, String> {
    let mut names = HashMap::default();
    let mut own = Vec::new();
    for &site in live.iter().filter(|&&site| item(site).is_data()) {
        match common_name(survey, &division.jobs[site.job], item(site)) {
            Some(name) => _ = names.insert(site, name),
            None => own.push(site),
        }
    }
    let code = live.iter().map(|&site| item(site)).filter(|item| !item.is_data()).map(|item| item.name.into());
    let mut taken: HashSet<String> = names.values().cloned().chain(code).collect();
    for site in own {
        let mut name = item(site).name.to_string();
        // A name that is taken gets the number of its job's first module as a suffix, until it is free.
        while !taken.insert(name.clone()) {
            name = format!("{name}$in{}", division.jobs[site.job].inputs[0]);
        }
        names.insert(site, name);
    }
    names
}

/// The name that a variable has in all jobs, or `None` if it belongs to this job alone. A declared or pinned one keeps
/// its name, a literal is named after its value, and a read-only copy after both its variable and its value.
fn common_name(survey: &Survey, job: &ThinJob, item: &Item) -> Option<String> {
    if item.linkage == Linkage::External || job.pinned.contains(item.name) {
        return Some(item.name.into());
    }
    // A value that names other items means something else in each job.
    if !item.uses.is_empty() {
        return None;
    }
    if survey.is_literal(item) || job.literals.contains(item.name) {
        return Some(Value::of(item).name());
    }
    // A job may have cut its copy down to the part that it reads.
    job.copies.get(item.name).map(|name| format!("{name}{}", Value::of(item).name()))
}

/// Chooses the copy that is to be the definition, unless all are declarations. A visible one goes first, then the most
/// aligned, then the earliest. It fails if another copy is more aligned or of another kind.
fn choose_definition<'i, 't: 'i>(copies: &[Site], item: impl Fn(Site) -> &'i Item<'t>) -> Result<Option<Site>, Reason> {
    // A job may have raised the alignment of its copy, and then counts on it.
    let rank = |&site: &Site| {
        let Item { linkage, align, .. } = *item(site);
        (linkage == Linkage::Visible, linkage != Linkage::External, align, Reverse(site))
    };
    let Some(chosen) = copies.iter().copied().max_by_key(rank) else { return Ok(None) };
    if item(chosen).linkage == Linkage::External {
        return Ok(None);
    }
    if copies.iter().any(|&copy| item(copy).align > item(chosen).align || item(copy).kind != item(chosen).kind) {
        return Err(Reason::Conflict(item(chosen).name.into()));
    }
    Ok(Some(chosen))
}
