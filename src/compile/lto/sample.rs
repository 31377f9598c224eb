//! Shortens the survey of the program, which no edit leaves in the cache. Most kernels tell it nothing: they reach
//! only what an earlier one reaches, and lie between two others of their module. Those are left out, and put back
//! from their module's own survey.

use foldhash::{HashMap, HashSet};

use super::outline::{Item, Kind, Outline};
use super::partition::{Place, Plan, Survey};
use super::stitch;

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
    pub fn new(survey: &'s Survey<'s>, plan: &Plan) -> Self {
        let live: HashSet<Place> = plan.roots.iter().copied().collect();
        let mut mentions: HashMap<&str, usize> = HashMap::default();
        survey.items().for_each(|(_, item)| *mentions.entry(&item.name).or_default() += 1);
        // Where a name that several modules have comes to lie is for the survey to say.
        let is_plain = |place| survey.at(place).kind == Kind::Kernel && mentions[&*survey.at(place).name] == 1;
        let code =
            survey.items().filter(|&(place, item)| item.is_code() && (live.contains(&place) || !is_plain(place)));
        let code: Vec<Place> = code.map(|(place, _)| place).collect();

        let mut reached = HashSet::default();
        let mut reaches_more = |kernel: Place| {
            let (known, mut stack) = (reached.len(), vec![kernel]);
            while let Some(place) = stack.pop() {
                let targets = survey.at(place).uses.iter().map(|&used| survey.resolve((place.0, used)));
                stack.extend(targets.filter(|&target| reached.insert(target)));
            }
            reached.len() > known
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
        let (survey, found) = (self.survey, stitch::matches(self.survey, &self.roots, &surveyed)?);
        let mut fillings = HashMap::default();
        for gap in &self.gaps {
            let [before, after] = gap.ends.map(|end| found[&end]);
            fillings.insert((after == before + 1).then_some(before)?, &gap.kernels);
        }
        let (mut items, mut positions) = (Vec::new(), Vec::new());
        for (at, item) in surveyed.items.into_iter().enumerate() {
            positions.push(items.len());
            items.push(item);
            for &(module, index) in fillings.get(&at).copied().into_iter().flatten() {
                let outline = &survey.modules[module];
                let uses = stitch::uses(outline, &outline.items[index]);
                let uses = uses.map(|used| found.get(&survey.resolve((module, used))).copied());
                items.push(Item { uses: uses.collect::<Option<_>>()?, ..outline.items[index].clone() });
            }
        }
        items.iter_mut().flat_map(|item| &mut item.uses).for_each(|used| *used = positions[*used]);
        Some(Outline { head: surveyed.head, items })
    }
}
