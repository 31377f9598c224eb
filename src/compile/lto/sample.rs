//! Shortens the survey of the program, which no edit leaves in the cache. Most kernels tell it nothing: they lie
//! between two others of their module, and reach only what an earlier one reaches or what is known to be inlined.
//! Those are left out, and put back from their module's own survey.

use foldhash::{HashMap, HashSet};

use super::outline::{Item, Kind, Outline};
use super::partition::{Partition, Plan};
use super::survey::{Place, Survey};
use super::{likeness, stitch};

/// Kernels that are left out, and the two that they lie between.
struct Gap {
    ends: [Place; 2],
    kernels: Vec<Place>,
}

pub struct Sample<'s> {
    survey: &'s Survey<'s>,
    /// The plan's roots that are not left out.
    roots: Vec<Place>,
    gaps: Vec<Gap>,
}

impl<'s> Sample<'s> {
    /// `optimized` are the partitions whose results are at hand.
    pub fn new(survey: &'s Survey<'s>, plan: &Plan, optimized: &[(&Partition, &Outline)]) -> Self {
        let live: HashSet<Place> = plan.roots.iter().copied().collect();
        let mut mentions: HashMap<&str, usize> = HashMap::default();
        survey.items().for_each(|(_, item)| *mentions.entry(&item.name).or_default() += 1);
        // Where a name that several modules have comes to lie is for the survey to say.
        let is_plain = |place| survey.at(place).kind == Kind::Kernel && mentions[&*survey.at(place).name] == 1;
        let code =
            survey.items().filter(|&(place, item)| item.is_code() && (live.contains(&place) || !is_plain(place)));
        let code: Vec<Place> = code.map(|(place, _)| place).collect();

        let known: HashSet<&usize> = optimized.iter().flat_map(|(partition, _)| &partition.modules).collect();
        let left = optimized.iter().flat_map(|(_, part)| &part.items).map(|item| stitch::stem(&item.name));
        let left: HashSet<&str> = left.collect();
        // Such a function needs no place and no name, and has no other copy that could differ.
        let is_gone = |place: Place| {
            let Item { kind, name, .. } = survey.at(place);
            let is_only_copy = *kind == Kind::Function && mentions[&**name] == 1;
            is_only_copy && known.contains(&place.0) && !left.contains(stitch::stem(name))
        };
        let mut reached = HashSet::default();
        let mut reaches_more = |kernel: Place| {
            let (mut is_more, mut stack) = (false, vec![kernel]);
            while let Some(place) = stack.pop() {
                is_more |= place != kernel && !is_gone(place);
                let targets = survey.at(place).uses.iter().map(|&used| survey.resolve((place.0, used)));
                stack.extend(targets.filter(|&target| reached.insert(target)));
            }
            is_more
        };
        let mut gaps = Vec::new();
        for run in code.chunk_by(|&one, &other| one.0 == other.0 && is_plain(one) && is_plain(other)) {
            let is_end = |at| at == 0 || at + 1 == run.len();
            let kept = (0..run.len()).filter(|&at| live.contains(&run[at]) && reaches_more(run[at]) || is_end(at));
            let kept: Vec<usize> = kept.collect();
            for pair in kept.windows(2).filter(|pair| pair[1] > pair[0] + 1) {
                gaps.push(Gap { ends: [run[pair[0]], run[pair[1]]], kernels: run[pair[0] + 1..pair[1]].into() });
            }
        }
        let left_out: HashSet<&Place> = gaps.iter().flat_map(|gap| &gap.kernels).collect();
        Sample { survey, roots: plan.roots.iter().copied().filter(|root| !left_out.contains(root)).collect(), gaps }
    }

    pub fn kernels(&self) -> Vec<&'s str> {
        let roots = self.roots.iter().map(|&root| self.survey.at(root));
        roots.filter(|item| item.kind == Kind::Kernel).map(|item| &*item.name).collect()
    }

    /// The survey of the whole program, from that of the sample. `None` unless that has the modules' very code, and
    /// nothing in the gaps.
    pub fn complete(&self, surveyed: Outline<'s>) -> Option<Outline<'s>> {
        let (survey, found) = (self.survey, likeness::matches(self.survey, &self.roots, &surveyed)?);
        let mut fillings = HashMap::default();
        for gap in &self.gaps {
            let [before, after] = gap.ends.map(|end| found[&end]);
            fillings.insert((after == before + 1).then_some(before)?, &gap.kernels);
        }
        let (mut items, mut positions) = (Vec::new(), Vec::new());
        for (at, item) in surveyed.items.into_iter().enumerate() {
            positions.push(items.len());
            items.push(item);
            for &kernel in fillings.get(&at).copied().into_iter().flatten() {
                items.push(Item { uses: self.surveyed_uses(kernel, &found)?, ..survey.at(kernel).clone() });
            }
        }
        items.iter_mut().flat_map(|item| &mut item.uses).for_each(|used| *used = positions[*used]);
        Some(Outline { head: surveyed.head, items })
    }

    /// What a kernel uses of the items that were `found`, itself or through functions that were not.
    fn surveyed_uses(&self, kernel: Place, found: &HashMap<Place, usize>) -> Option<Vec<usize>> {
        let (mut uses, mut seen, mut stack) = (Vec::new(), HashSet::default(), vec![kernel]);
        while let Some(place @ (module, _)) = stack.pop() {
            let targets = self.survey.modules[module].uses_but_shared(self.survey.at(place));
            for target in targets.map(|used| self.survey.resolve((module, used))).filter(|&used| seen.insert(used)) {
                match found.get(&target) {
                    Some(&at) => uses.push(at),
                    None if self.survey.at(target).kind == Kind::Function => stack.push(target),
                    None => return None,
                }
            }
        }
        Some(uses)
    }
}
