//! Divides the modules into jobs, so that whatever has state or an identity exists once.
//!
//! A variable that two jobs reach is pinned: both are told that the host uses it, so neither removes or folds it, and
//! afterwards their copies become one. What cannot be pinned joins the jobs that reach it: a static local, a kernel
//! that device code launches, and function pointers, whose targets the optimiser must know.

use std::collections::{BTreeMap, BTreeSet};

use super::survey::{Place, Reach, Survey, can_be_pinned, has_global_name, is_state};
use crate::compile::lto::reason::Reason;
use crate::input::HostUses;
use crate::link::layout::Groups;
use crate::link::patterns::Patterns;
use crate::ptx::{Item, Kind, Linkage};

#[derive(PartialEq)]
pub struct ThinJob<'s> {
    /// Its own modules come first, so that their copies of inline functions are taken.
    pub inputs: Vec<usize>,
    pub kernels: Vec<&'s str>,
    pub pinned: BTreeSet<&'s str>,
    /// All the variables with state that it reaches.
    pub variables: BTreeSet<&'s str>,
    /// The bytes of unoptimised PTX that it reaches.
    pub weight: usize,
}

/// Something that must exist once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Identity<'s> {
    Global(&'s str),
    Private(Place),
    FunctionPointers,
}

/// Two modules that are in one job, and why.
pub type Joined = (usize, usize, Reason);

impl<'s> Survey<'s> {
    /// For each module, its kernels and variables that the host may use.
    fn roots(&self, host: Option<&HostUses>) -> Vec<BTreeSet<Place>> {
        // As in the optimiser, a list without any kernel keeps them all.
        let kernels = host.filter(|host| !host.kernels.is_empty()).map(|host| host.kernels.iter().copied().collect());
        let variables = host.map(|host| host.variables.iter().copied().collect());
        let is_root = |&place: &Place| {
            let item = self.at(place);
            let is_used = |list: &Option<Patterns>| list.as_ref().is_none_or(|list| list.matches(item.name.as_bytes()));
            let is_chosen = item.linkage == Linkage::Private || self.definitions.get(item.written_name) == Some(&place);
            is_chosen && (item.kind == Kind::Kernel && is_used(&kernels) || can_be_pinned(item) && is_used(&variables))
        };
        let places = |module: usize| (0..self.modules[module].items.len()).map(move |at| (module, at));
        (0..self.modules.len()).map(|module| places(module).filter(is_root).collect()).collect()
    }

    /// Unoptimised code often has function pointers that never leave their kernel, as for the constructors of an array.
    /// So they join jobs only if some pointer `escapes`, which it is known to do if a variable starts out with it.
    pub fn plan(&self, host: Option<&HostUses>, mut escapes: bool) -> (Vec<ThinJob<'s>>, Vec<Joined>) {
        let (mut roots, mut groups, mut joined) = (self.roots(host), Groups::apart(self.modules.len()), Vec::new());
        loop {
            let mut members: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
            (0..roots.len()).for_each(|module| members.entry(groups.first(module)).or_default().push(module));
            let reach = |own: &Vec<usize>| {
                let roots = Vec::from_iter(own.iter().flat_map(|&module| &roots[module]).copied());
                (!roots.is_empty()).then(|| (self.reach(own, &roots), roots))
            };
            let jobs = Vec::from_iter(members.values().filter_map(reach));
            let mut reached = jobs.iter().flat_map(|(reach, _)| &reach.places).map(|&place| self.at(place));
            escapes |= reached.any(|item| item.is_data() && item.uses_function_pointers());
            let (mut users, mut shared, mut has_changed) = (BTreeMap::new(), BTreeSet::new(), false);
            for (Reach { inputs, places, foreign }, _) in &jobs {
                // The job of the module that defines a variable has to keep it.
                foreign.iter().for_each(|&place| has_changed |= roots[place.0].insert(place));
                for (identity, place) in places.iter().flat_map(|&place| self.identities(place)) {
                    let (first, item) = (*users.entry(identity).or_insert(inputs[0]), self.at(place));
                    let reason = match identity {
                        _ if groups.first(first) == groups.first(inputs[0]) => continue,
                        Identity::FunctionPointers if !escapes => continue,
                        Identity::FunctionPointers => Reason::FunctionPointers,
                        _ if can_be_pinned(item) => {
                            shared.insert(item.written_name);
                            continue;
                        }
                        _ if item.has_own_variables => Reason::OwnVariables,
                        _ => Reason::Unique,
                    };
                    joined.push((first, inputs[0], reason(item.name.to_string())));
                    groups.join(first, inputs[0]);
                    has_changed = true;
                }
            }
            if !has_changed {
                return (jobs.into_iter().map(|(reach, roots)| self.job(reach, &roots, &shared)).collect(), joined);
            }
        }
    }

    fn identities(&self, place: Place) -> impl Iterator<Item = (Identity<'s>, Place)> {
        let item = self.at(place);
        let own = if has_global_name(item) { Identity::Global(item.written_name) } else { Identity::Private(place) };
        let own = (is_state(item) || item.kind == Kind::Kernel || item.has_own_variables).then_some(own);
        let pointers = item.uses_function_pointers().then_some(Identity::FunctionPointers);
        own.into_iter().chain(pointers).map(move |identity| (identity, place))
    }

    fn job(&self, Reach { inputs, places, .. }: Reach, roots: &[Place], shared: &BTreeSet<&str>) -> ThinJob<'s> {
        let (roots, reached) = (roots.iter().map(|&place| self.at(place)), places.iter().map(|&place| self.at(place)));
        let kernels = roots.clone().filter(|item| item.kind == Kind::Kernel).map(|item| item.written_name).collect();
        let is_shared = |item: &&Item| can_be_pinned(item) && shared.contains(item.written_name);
        let pinned = roots.filter(|item| item.is_data()).chain(reached.clone().filter(is_shared));
        ThinJob {
            inputs,
            kernels,
            pinned: pinned.map(|item| item.written_name).collect(),
            variables: reached.clone().filter(|item| is_state(item)).map(|item| item.written_name).collect(),
            weight: reached.map(|item| item.text.len()).sum(),
        }
    }
}
