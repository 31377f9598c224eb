//! Puts the partitions' PTX together as the optimiser would have written it for the whole program.
//!
//! The order of the items, and the names of private ones, depend on all modules. They are taken from `whole`: the
//! unoptimised PTX of the whole program. Each function here gives up where it cannot be sure.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};

use super::outline::{Item, Kind, Outline, UNNAMED};
use super::partition::{Partition, Plan};
use super::survey::Survey;

/// A private name without the numbers that made it unique.
pub fn stem(mut name: &str) -> &str {
    while let Some((start, number)) = name.rsplit_once('$')
        && number.parse::<u64>().is_ok()
    {
        name = start;
    }
    if name.starts_with(UNNAMED) { UNNAMED } else { name }
}

/// What stays the same when a private item is linked with other modules and optimised.
fn class<'i>(item: &'i Item) -> (Kind, &'i str, &'i str) {
    (item.kind, stem(&item.name), if item.is_code() { "" } else { item.contents() })
}

pub struct Names<'w> {
    survey: &'w Survey<'w>,
    whole: &'w Outline<'w>,
    indices: HashMap<&'w str, usize>,
    classes: HashMap<(Kind, &'w str, &'w str), Vec<usize>>,
}

impl<'w> Names<'w> {
    pub fn new(survey: &'w Survey<'w>, whole: &'w Outline<'w>) -> Self {
        let mut classes: HashMap<_, Vec<_>> = HashMap::default();
        for (at, item) in whole.items.iter().enumerate().filter(|(_, item)| !survey.is_global(&item.name)) {
            classes.entry(class(item)).or_default().push(at);
        }
        Names { survey, whole, indices: whole.indices(), classes }
    }

    /// For each item of a partition, the index of the same one in `whole`, or what `place_shared` gives. Of the
    /// private items of its class, it is the one that the same kernels reach.
    fn identify<'p>(&self, part: &'p Outline, mut place_shared: impl FnMut(&'p str) -> usize) -> Option<Vec<usize>> {
        let is_named =
            |item: &Item| matches!(item.kind, Kind::Kernel | Kind::External) || self.survey.is_global(&item.name);
        let candidates = part.items.iter().map(|item| match is_named(item) {
            _ if item.is_shared() => Some(vec![place_shared(&item.name)]),
            true => Some(vec![*self.indices.get(&*item.name)?]),
            false => self.classes.get(&class(item)).cloned(),
        });
        let mut candidates = candidates.collect::<Option<Vec<_>>>()?;
        let is_root = |item: &Item| is_named(item) && matches!(item.kind, Kind::Kernel | Kind::Data);
        for root in (0..part.items.len()).filter(|&at| is_root(&part.items[at])) {
            let unsure: Vec<usize> = part.reach(root).into_iter().filter(|&at| candidates[at].len() > 1).collect();
            if !unsure.is_empty() {
                let reached: HashSet<usize> = self.whole.reach(candidates[root][0]).into_iter().collect();
                unsure.into_iter().for_each(|at| candidates[at].retain(|candidate| reached.contains(candidate)));
            }
        }
        let found = candidates
            .into_iter()
            .map(|found| Some(<[usize; 1]>::try_from(found).ok()?[0]))
            .collect::<Option<Vec<_>>>()?;
        (found.iter().collect::<HashSet<_>>().len() == found.len()).then_some(found)
    }

    pub fn stitch<'t>(&self, plan: &Plan, mut parts: Vec<(&Partition, &Outline<'t>)>) -> Option<Outline<'t>> {
        // Shared variables keep the order of their partitions, which is right unless those interleave.
        parts.sort_by_key(|(partition, _)| partition.modules[0]);
        let has_static = |(_, part): &&(_, &Outline)| part.items.iter().any(|item| item.kind == Kind::Shared);
        if !parts.iter().filter(has_static).flat_map(|(partition, _)| &partition.modules).is_sorted() {
            return None;
        }
        let (mut shared, known) = (HashMap::default(), self.whole.items.len());
        let identities = parts.iter().map(|(_, part)| {
            self.identify(part, |name| {
                let next = known + shared.len();
                *shared.entry(name).or_insert(next)
            })
        });
        let identities = identities.collect::<Option<Vec<_>>>()?;
        let mut order: Vec<usize> = identities.iter().flatten().copied().collect();
        order.sort_unstable_by_key(|&at| (at < known, at));
        order.dedup();
        let positions: HashMap<usize, usize> = order.iter().copied().zip(0..).collect();
        let mut unnamed = (1..).map(|number| format!("{UNNAMED}{number}"));
        let names = order.iter().map(|&at| self.whole.items.get(at).map(|item| &*item.name));
        let names: Vec<Option<String>> =
            names.map(|name| if stem(name?) == UNNAMED { unnamed.next() } else { Some(name?.into()) }).collect();

        let mut items: Vec<Option<Item>> = vec![None; order.len()];
        for ((partition, part), identities) in parts.iter().zip(&identities) {
            let partition = partition.modules[0];
            let position = |at: usize| positions[&identities[at]];
            let name = |at: usize| names[position(at)].as_deref().unwrap_or(&part.items[at].name);
            for (at, item) in part.items.iter().enumerate() {
                let mentioned = item.uses.iter().copied().chain([at]).map(|used| (&*part.items[used].name, name(used)));
                let renamed: HashMap<&str, &str> = mentioned.filter(|(old, new)| old != new).collect();
                let text = match renamed.is_empty() {
                    true => item.text.clone(),
                    false => item.rewritten(|token| renamed.get(token).map(|&name| Cow::from(name))).into(),
                };
                let (name, uses) =
                    (name(at).to_string().into(), item.uses.iter().map(|&used| position(used)).collect());
                let item = Item { name, text, uses, partition, kind: item.kind, linkage: item.linkage };
                let is_clash = |other: &Item| item.is_code() || other.kind != Kind::External && other.text != item.text;
                if plan.inlined.contains(&*item.name) || items[position(at)].as_ref().is_some_and(is_clash) {
                    return None;
                }
                items[position(at)] = Some(item);
            }
        }
        Some(Outline { head: parts.first()?.1.head, items: items.into_iter().flatten().collect() })
    }
}
