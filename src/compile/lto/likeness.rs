//! Checks that the partitions have the code that the whole program has, by comparing unoptimised PTX. Copies of an
//! inline function may differ, for one, and the whole program takes the first.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::outline::{Item, Kind, Linkage, Outline};
use super::survey::{Place, Survey};

/// In the head of the PTX of an optimiser that writes a function in one way, whatever other modules there are.
const STEADY_OPTIMIZER: &str = "Based on NVVM 7.";

/// An item's lines without what depends on the modules around it.
fn plain(outline: &Outline, item: &Item) -> String {
    let numbers: HashMap<&str, usize> =
        outline.uses_but_shared(item).map(|used| &*outline.items[used].name).zip(0..).collect();
    let text = item.rewritten(|token| match item.own_suffix(token) {
        Some(rest) => Some(rest.to_string().into()),
        None => numbers.get(token).map(|number| format!("#{number}").into()),
    });
    let lines = text.trim_start_matches(".visible ").trim_start_matches(".weak ").split_inclusive('\n');
    lines.filter(|line| !line.starts_with("\t.shared") && !line.starts_with("\t// demoted")).collect()
}

/// In a whole program the newer optimiser aligns parameters and frames anew, which moves instructions and renumbers
/// registers. This keeps the rest: the instructions in any order, and the constants that are passed or put in the frame.
fn gist(outline: &Outline, item: &Item) -> String {
    let (text, mut kept) = (plain(outline, item), Vec::new());
    for line in text.lines() {
        if ![".param", "%SP", ".reg", ".local"].iter().any(|word| line.contains(word)) {
            let mut pieces = line.split('%');
            let start = pieces.next().unwrap_or_default();
            let after_registers = pieces.map(|piece| piece.trim_start_matches(|c: char| c.is_ascii_alphanumeric()));
            kept.push(after_registers.fold(start.to_string(), |line, piece| line + piece));
        } else if let Some((_, values)) = line.split_once("],").filter(|_| line.starts_with("\tst.")) {
            let values = values.split([' ', ',', '{', '}', ';']);
            kept.extend(values.filter(|value| !value.is_empty() && !value.starts_with('%')).map(String::from));
        }
    }
    kept.sort_unstable();
    kept.join("\n")
}

/// `pairs` and what they reach, each as a place in the survey and an index in `other`. `None` if two differ in `form`.
fn pair_up(
    survey: &Survey,
    mut pairs: Vec<(Place, usize)>,
    other: &Outline,
    form: fn(&Outline, &Item) -> String,
) -> Option<HashMap<Place, usize>> {
    let mut seen = BTreeSet::new();
    while let Some((place, index)) = pairs.pop() {
        let (module, own, twin) = (&survey.modules[place.0], survey.at(place), &other.items[index]);
        if !seen.insert((place, index)) || own.kind == Kind::External || twin.kind == Kind::External {
            continue;
        }
        if form(module, own) != form(other, twin) {
            return None;
        }
        let used = module.uses_but_shared(own).map(|used| survey.resolve((place.0, used)));
        pairs.extend(used.zip(other.uses_but_shared(twin)));
    }
    Some(seen.into_iter().collect())
}

/// Modules are surveyed alone, so either optimiser writes equal copies in the same way.
fn equal_their_first_copies(survey: &Survey, places: impl Iterator<Item = Place>) -> bool {
    let mut by_module: BTreeMap<usize, Vec<_>> = BTreeMap::new();
    for place in places.filter(|&place| survey.at(place).linkage == Linkage::Weak) {
        let first @ (module, index) = survey.first_copy(place);
        by_module.entry(module).or_default().extend((first != place).then_some((place, index)));
    }
    by_module.into_iter().all(|(module, pairs)| pair_up(survey, pairs, &survey.modules[module], plain).is_some())
}

/// The index in `whole` of all that `roots` reach, if it has the same code there.
pub fn matches(survey: &Survey, roots: &[Place], whole: &Outline) -> Option<HashMap<Place, usize>> {
    let indices = whole.indices();
    let roots = roots.iter().filter(|&&root| survey.at(root).is_code() || survey.is_global(&survey.at(root).name));
    let roots = roots.map(|&root| Some((root, *indices.get(&*survey.at(root).name)?))).collect::<Option<_>>()?;
    if whole.head.contains(STEADY_OPTIMIZER) {
        return pair_up(survey, roots, whole, plain);
    }
    pair_up(survey, roots, whole, gist).filter(|found| equal_their_first_copies(survey, found.keys().copied()))
}
