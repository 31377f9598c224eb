//! Divides the modules into jobs, so that whatever has state or an identity exists once.
//!
//! A variable that two jobs reach is pinned: both are told that the host uses it, so neither removes or folds it, and
//! afterwards their copies become one. What cannot be pinned joins the jobs that reach it: a static local that is more
//! than read, a kernel that device code launches, and function pointers, whose targets the optimiser must know.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::read_only::ReadOnly;
use super::survey::{Entity, Place, Reach, Survey};
use super::variables::{can_be_pinned, has_global_name, is_static_local, is_unnamed};
use crate::formats::ptx::{Kind, Linkage};
use crate::foundations::groups::Groups;
use crate::linking::compile::job::placeholder;
use crate::linking::compile::lto::reason::Reason;
use crate::linking::input::HostUses;
use crate::linking::link::patterns::Patterns;

#[derive(PartialEq)]
pub struct ThinJob<'s> {
    /// Its own modules come first, so that their copies of inline functions are taken.
    pub inputs: Vec<usize>,
    own_count: usize,
    pub kernels: Vec<&'s str>,
    pub pinned: BTreeSet<&'s str>,
    /// All the variables that it reaches.
    pub variables: BTreeSet<&'s str>,
    /// The literals among them that have global names.
    pub literals: BTreeSet<&'s str>,
    /// The read-only ones that other jobs have too, each with a name that no other variable of the program has.
    pub copies: BTreeMap<&'s str, String>,
    /// Its unoptimised code takes a function's address or calls through one.
    pub has_pointers: bool,
    /// The bytes of unoptimised PTX that it reaches.
    pub weight: usize,
}

impl ThinJob<'_> {
    pub fn own_modules(&self) -> &[usize] {
        &self.inputs[..self.own_count]
    }
}

/// Two modules that are in one job, and why.
pub struct Join {
    modules: [usize; 2],
    reason: Reason,
}

impl fmt::Display for Join {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [one, other] = self.modules.map(placeholder);
        write!(out, "thin LTO joins '{one}' and '{other}' into one job: {}", self.reason)
    }
}

pub struct Division<'s> {
    pub jobs: Vec<ThinJob<'s>>,
    pub joins: Vec<Join>,
}

/// A job as the modules are grouped so far.
struct Draft {
    own_count: usize,
    roots: Vec<Place>,
    reach: Reach,
}

struct Divider<'p, 's> {
    survey: &'p Survey<'s>,
    read_only: ReadOnly<'p, 's>,
    /// For each module, what its job must keep.
    roots: Vec<BTreeSet<Place>>,
    groups: Groups,
    joins: Vec<Join>,
    /// The variables that several jobs reach, as the last round found them.
    pinned: BTreeSet<&'s str>,
    copied: BTreeSet<Entity<'s>>,
}

impl<'s> Division<'s> {
    /// Starts with a job for each module that has something to keep, and joins jobs until nothing changes. The modules
    /// in `sharing_pointers` become one job.
    pub fn new(
        survey: &Survey<'s>,
        host_uses: Option<&HostUses>,
        sharing_pointers: &BTreeSet<usize>,
    ) -> Result<Self, Reason> {
        let mut divider = Divider {
            survey,
            read_only: ReadOnly::new(survey),
            roots: used_by_host(survey, host_uses),
            groups: Groups::apart(survey.modules.len()),
            joins: Vec::new(),
            pinned: BTreeSet::new(),
            copied: BTreeSet::new(),
        };
        loop {
            let drafts = divider.drafts();
            if drafts.is_empty() {
                return Err(Reason::NothingUsed);
            }
            let known_joins = divider.joins.len();
            let has_new_roots = divider.keep_foreign_variables(&drafts);
            divider.share_entities(&drafts);
            divider.join_for_pointers(&drafts, sharing_pointers);
            if !has_new_roots && divider.joins.len() == known_joins {
                let jobs = drafts.into_iter().map(|draft| divider.finish_job(draft)).collect();
                return Ok(Division { jobs, joins: divider.joins });
            }
        }
    }
}

/// For each module, its kernels and variables that the host may use.
fn used_by_host(survey: &Survey, host_uses: Option<&HostUses>) -> Vec<BTreeSet<Place>> {
    // As in the optimiser, a list without any kernel keeps them all.
    let kernels = host_uses
        .filter(|host_uses| !host_uses.kernels.is_empty())
        .map(|host_uses| host_uses.kernels.iter().copied().collect());
    let variables = host_uses.map(|host_uses| host_uses.variables.iter().copied().collect());
    let is_root = |&place: &Place| {
        let item = survey.at(place);
        let is_in = |list: &Option<Patterns>| list.as_ref().is_none_or(|list| list.matches(item.name.as_bytes()));
        // Of the copies of a global name, only the one that defines it for the program counts.
        let is_chosen = item.linkage == Linkage::Private || survey.definitions.get(item.name) == Some(&place);
        let is_used_kernel = || item.kind == Kind::Kernel && is_in(&kernels);
        let is_used_variable = || can_be_pinned(item) && is_in(&variables);
        is_chosen && (is_used_kernel() || is_used_variable())
    };
    (0..survey.modules.len()).map(|module| survey.places_of(module).filter(is_root).collect()).collect()
}

impl<'s> Divider<'_, 's> {
    /// A draft for each group of modules that has something to keep.
    fn drafts(&mut self) -> Vec<Draft> {
        let mut members = BTreeMap::<usize, Vec<usize>>::new();
        for module in 0..self.roots.len() {
            members.entry(self.groups.first(module)).or_default().push(module);
        }
        let mut drafts = Vec::new();
        for own in members.values() {
            let roots = Vec::from_iter(own.iter().flat_map(|&module| &self.roots[module]).copied());
            if !roots.is_empty() {
                drafts.push(Draft { own_count: own.len(), reach: self.survey.reach(own, &roots), roots });
            }
        }
        drafts
    }

    /// Makes the job of the module that defines a variable keep it for the other jobs that use it. Returns whether that
    /// added a root.
    fn keep_foreign_variables(&mut self, drafts: &[Draft]) -> bool {
        let mut has_new_root = false;
        for &place in drafts.iter().flat_map(|draft| &draft.reach.foreign) {
            has_new_root |= self.roots[place.module].insert(place);
        }
        has_new_root
    }

    /// Decides on each kernel, and each holder of state, that two jobs reach. A variable is pinned if it can be, or
    /// else copied if it is only read. Anything else, and any inline item with state of its own, joins the two jobs.
    /// The pins and copies of the last round are replaced.
    fn share_entities(&mut self, drafts: &[Draft]) {
        self.pinned.clear();
        self.copied.clear();
        let mut first_users = BTreeMap::<Entity, usize>::new();
        for Draft { reach, .. } in drafts {
            // A job is known by its first module.
            let user = reach.inputs[0];
            for &place in &reach.places {
                let item = self.survey.at(place);
                let has_own_state = self.has_state_of_its_copy(place);
                let holds_state = self.survey.is_state(item) || item.has_own_variables || has_own_state;
                if !holds_state && item.kind != Kind::Kernel {
                    continue;
                }
                let first = *first_users.entry(self.survey.entity(place)).or_insert(user);
                // Nothing is shared if the first job to reach it is this one, or has been joined with this one.
                if self.groups.first(first) == self.groups.first(user) {
                    continue;
                }
                if has_own_state {
                    self.join(first, user, Reason::Unique(item.name.into()));
                } else if can_be_pinned(item) {
                    self.pinned.insert(item.name);
                } else if item.is_data() && self.read_only.is_only_read(place) {
                    self.copied.insert(self.survey.entity(place));
                } else if item.has_own_variables {
                    self.join(first, user, Reason::OwnVariables(item.name.into()));
                } else {
                    self.join(first, user, Reason::Unique(item.name.into()));
                }
            }
        }
    }

    /// Whether it is an inline function or variable whose copy in each module has a variable of its own, such as the
    /// temporary of a static reference. In the whole program one copy wins, and so there is one such variable.
    fn has_state_of_its_copy(&mut self, place: Place) -> bool {
        let survey = self.survey;
        let item = survey.at(place);
        if item.linkage != Linkage::Weak {
            return false;
        }
        survey.uses(place).any(|used| {
            let variable = survey.at(used);
            // The other private variables that a function names are those of static functions, one for each module.
            let is_its_own = !has_global_name(variable) && (item.is_data() || is_unnamed(variable));
            is_its_own && survey.is_state(variable) && !self.read_only.is_only_read(used)
        })
    }

    /// The program-wide name of a copied variable, for [`ThinJob::copies`]. A global name stays, and a static local
    /// gets its module's number. `None` for any other variable, and for a static local with a namesake in `inputs`,
    /// which the optimiser would rename.
    fn name_of_copy(&self, place: Place, inputs: &[usize]) -> Option<String> {
        let item = self.survey.at(place);
        if !self.copied.contains(&self.survey.entity(place)) {
            return None;
        }
        if has_global_name(item) {
            return Some(item.name.into());
        }
        let mut all = inputs.iter().flat_map(|&module| self.survey.places_of(module));
        let has_namesake = all.any(|other| other != place && self.survey.at(other).name == item.name);
        if has_namesake || !is_static_local(item) {
            return None;
        }
        Some(format!("{}$of{}", item.name, place.module))
    }

    /// Joins each job that belongs to `modules` and uses function pointers with the job of the first of `modules`.
    fn join_for_pointers(&mut self, drafts: &[Draft], modules: &BTreeSet<usize>) {
        let Some(&first) = modules.first() else { return };
        for Draft { reach, .. } in drafts.iter().filter(|draft| modules.contains(&draft.reach.inputs[0])) {
            let mut reached = reach.places.iter().map(|&place| self.survey.at(place));
            if let Some(item) = reached.find(|item| item.uses_function_pointers()) {
                self.join(first, reach.inputs[0], Reason::FunctionPointers(item.name.into()));
            }
        }
    }

    fn join(&mut self, one: usize, other: usize, reason: Reason) {
        if self.groups.first(one) != self.groups.first(other) {
            self.groups.join(one, other);
            self.joins.push(Join { modules: [one, other], reason });
        }
    }

    /// Turns a final draft into a job, with the names of its kernels and of its pinned, literal and copied variables.
    fn finish_job(&self, Draft { own_count, roots, reach }: Draft) -> ThinJob<'s> {
        let roots = Vec::from_iter(roots.into_iter().map(|place| self.survey.at(place)));
        let reached = Vec::from_iter(reach.places.iter().map(|&place| self.survey.at(place)));
        let variables = reached.iter().filter(|item| item.is_data());
        let shared = variables.clone().filter(|item| can_be_pinned(item) && self.pinned.contains(item.name));
        let literals = variables.clone().filter(|item| has_global_name(item) && self.survey.is_literal(item));
        let copy = |&place: &Place| Some((self.survey.at(place).name, self.name_of_copy(place, &reach.inputs)?));
        let copies = reach.places.iter().filter_map(copy).collect();
        ThinJob {
            inputs: reach.inputs,
            own_count,
            kernels: roots.iter().filter(|item| item.kind == Kind::Kernel).map(|item| item.name).collect(),
            pinned: roots.iter().filter(|item| item.is_data()).chain(shared).map(|item| item.name).collect(),
            literals: literals.map(|item| item.name).collect(),
            copies,
            variables: variables.map(|item| item.name).collect(),
            has_pointers: reached.iter().any(|item| item.uses_function_pointers()),
            weight: reached.iter().map(|item| item.text.len()).sum(),
        }
    }
}
