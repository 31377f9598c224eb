//! Finds the groups of modules that the optimiser treats alike, alone or in the whole program.
//!
//! What it does with a function or a variable depends on all of its live users, so those stay together. A weak
//! function that is [the same for all users](Survey::is_same_for_all_users) binds nobody: each module has a copy. Any
//! other also binds the module whose copy the whole program takes, since that brings along its private items.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::outline::{Item, Kind, Linkage};
use super::survey::{MODULE_NAMESPACE, Place, Survey};
use crate::link::layout::Groups;
use crate::link::patterns::Patterns;

/// Starts the unmangled names of the toolkit's functions, of which each module has private copies.
const COMPILERS_OWN: &str = "__";

/// The kernels and the variables that the host uses.
pub struct Used<'p> {
    pub kernels: Patterns<'p>,
    pub variables: Patterns<'p>,
}

#[derive(Clone, Default)]
pub struct Partition<'s> {
    pub modules: Vec<usize>,
    /// Those modules, and the ones that they need before them to be optimised as in the whole program. The first
    /// module sets the data layout. The first to have a private function keeps its name, and only under its own
    /// name does the optimiser know one such as `expf`.
    pub inputs: BTreeSet<usize>,
    pub kernels: Vec<&'s str>,
    /// Those of its variables that the host uses, if that is known.
    pub variables: Vec<&'s str>,
    /// The bytes of unoptimised PTX that its kernels reach.
    pub weight: usize,
}

pub struct Plan<'s> {
    /// The heaviest first.
    pub partitions: Vec<Partition<'s>>,
    /// The live kernels, and the variables that stay without them.
    pub roots: Vec<Place>,
    /// The functions that must be inlined, since no one partition has all their users.
    pub inlined: HashSet<&'s str>,
}

impl<'s> Survey<'s> {
    /// Whether the plan holds although a partition did not inline these functions.
    pub fn allows_calls<'n>(
        &self,
        plan: &Plan,
        partition: &Partition,
        mut names: impl Iterator<Item = &'n str>,
    ) -> bool {
        let own = self.names_in(partition);
        // A cached result knows a static function of another module by an earlier name.
        let is_foreign = |name: &str| name.contains(MODULE_NAMESPACE) && !own.contains(name);
        names.all(|name| !plan.inlined.contains(name) && !is_foreign(name))
    }

    pub fn names_in(&self, partition: &Partition) -> HashSet<&'s str> {
        partition.modules.iter().flat_map(|&at| &self.modules[at].items).map(|item| &*item.name).collect()
    }

    fn private_callees(&self, (module, index): Place) -> impl Iterator<Item = &'s str> {
        let reach = self.modules[module].reach(index).into_iter().map(move |at| self.at((module, at)));
        reach.filter(|item| item.is_code() && item.linkage == Linkage::Private).map(|item| &*item.name)
    }

    /// Without `used`, the host may use anything.
    pub fn plan(&self, used: Option<&Used>) -> Plan<'s> {
        let is_used = |item: &Item| match (item.kind, used) {
            (Kind::Kernel | Kind::Data, None) => true,
            (Kind::Kernel, Some(used)) => used.kernels.matches(item.name.as_bytes()),
            (Kind::Data, Some(used)) => used.variables.matches(item.name.as_bytes()),
            _ => false,
        };
        let is_chosen =
            |place, item: &Item| item.linkage == Linkage::Private || self.definitions.get(&*item.name) == Some(&place);
        let roots: Vec<Place> = self
            .items()
            .filter(|&(place, item)| is_used(item) && is_chosen(place, item))
            .map(|(place, _)| place)
            .collect();

        let (mut groups, mut weights) = (Groups::apart(self.modules.len()), vec![0; self.modules.len()]);
        let (mut seen, mut stack): (HashSet<Place>, _) = (roots.iter().copied().collect(), roots.clone());
        let (mut first_users, mut copied) = (HashMap::default(), Vec::new());
        while let Some(place @ (module, _)) = stack.pop() {
            let item = self.at(place);
            weights[module] += item.text.len();
            let mut first_copy = None;
            if item.linkage == Linkage::Weak && item.kind != Kind::Kernel {
                let first_user = *first_users.entry(&*item.name).or_insert(module);
                if self.is_same_for_all_users(place) {
                    copied.push((place, first_user));
                } else {
                    // Used there or not. It also gives a shared variable its place among the others.
                    first_copy = Some(self.first_copy(place));
                }
            }
            for target in item.uses.iter().map(|&used| self.resolve((module, used))).chain(first_copy) {
                groups.join(module, target.0);
                stack.extend(seen.insert(target).then_some(target));
            }
        }

        // Variables are optimised before dead code goes, so even its uses count.
        for (place, item) in self.items() {
            let targets = item
                .uses
                .iter()
                .map(|&used| &*self.at((place.0, used)).name)
                .filter_map(|name| self.definitions.get_key_value(name));
            for (name, &definition) in targets.filter(|&(_, &definition)| !self.at(definition).is_code()) {
                let first = if self.at(definition).linkage == Linkage::Weak { place.0 } else { definition.0 };
                groups.join(place.0, *first_users.entry(name).or_insert(first));
            }
        }

        // Nothing shows which private items the first copy of a `__forceinline__` function brings along.
        let mut first_holders = HashMap::default();
        for (module, names) in self.forced.iter().enumerate() {
            for name in names.iter().filter(|name| !name.starts_with(COMPILERS_OWN)) {
                let first = self.definitions.get(name.as_str()).map_or(module, |definition| definition.0);
                groups.join(module, *first_holders.entry(name).or_insert(first));
            }
        }

        let mut partitions: Vec<Partition> = self.modules.iter().map(|_| Partition::default()).collect();
        let mut first_owners = HashMap::default();
        for (module, outline) in self.modules.iter().enumerate() {
            let partition = &mut partitions[groups.first(module)];
            partition.modules.push(module);
            partition.inputs.extend([0, module]);
            for (at, item) in outline
                .items
                .iter()
                .enumerate()
                .filter(|(_, item)| (item.kind, item.linkage) == (Kind::Function, Linkage::Private))
            {
                let first = *first_owners.entry(&*item.name).or_insert(module);
                partition.inputs.extend(seen.contains(&(module, at)).then_some(first));
            }
            partition.weight += weights[module];
            let variables = outline.items.iter().filter(|item| item.kind == Kind::Data && is_used(item));
            partition.variables.extend(variables.map(|item| &*item.name));
        }
        for &place in roots.iter().filter(|&&place| self.at(place).kind == Kind::Kernel) {
            partitions[groups.first(place.0)].kernels.push(&self.at(place).name);
        }
        partitions.retain(|partition| partition.weight > 0);
        partitions.sort_by_key(|partition| std::cmp::Reverse(partition.weight));
        let mut inlined = HashSet::default();
        for (place, first_user) in copied {
            let (name, own) = (&*self.at(place).name, groups.first(place.0));
            inlined.extend((groups.first(first_user) != own).then_some(name));
            let first_copy = self.first_copy(place);
            if groups.first(first_copy.0) != own {
                inlined.extend(self.private_callees(place).chain(self.private_callees(first_copy)));
            }
        }
        Plan { partitions, roots, inlined }
    }
}
