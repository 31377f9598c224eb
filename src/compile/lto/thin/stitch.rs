//! Makes one program of the jobs' PTX, and checks that each job did what the plan counts on.

use foldhash::{HashMap, HashSet};

use super::plan::ThinJob;
use super::survey::{Place, Survey, is_state};
use crate::compile::lto::reason::Reason;
use crate::ptx::{Item, Kind, Linkage, Module};

/// The items of a job's result that its roots reach, in order.
fn live_items(survey: &Survey, job: &ThinJob, piece: &Module) -> Result<Vec<usize>, Reason> {
    let indices: HashMap<&str, usize> = piece.items.iter().map(|item| item.written_name).zip(0..).collect();
    let defined = |name: &str| survey.definitions.get(name).map(|&place| (place.0, survey.at(place)));
    let mut roots = Vec::new();
    for &name in job.kernels.iter().chain(&job.pinned) {
        let (found, original) = (indices.get(name).map(|&at| &piece.items[at]), defined(name));
        let is_as_planned = match (found, original) {
            (None, _) => {
                !job.kernels.contains(&name) && original.is_none_or(|(module, _)| !job.inputs.contains(&module))
            }
            // One that was made private is one that the optimiser felt free to change.
            (Some(found), Some((_, original))) if found.is_data() && found.linkage != Linkage::External => {
                found.size == original.size
                    && (found.linkage == Linkage::Private) == (original.linkage == Linkage::Private)
            }
            _ => true,
        };
        is_as_planned.then_some(()).ok_or_else(|| Reason::Unforeseen(name.into()))?;
        roots.extend(indices.get(name));
    }
    let mut live = piece.reach(roots);
    live.sort_unstable();
    let is_unforeseen = |item: &&Item| match defined(item.written_name) {
        Some((_, original)) if is_state(original) => !job.variables.contains(item.written_name),
        Some(_) => item.is_undefined(),
        None => false,
    };
    let unforeseen = live.iter().map(|&at| &piece.items[at]).find(is_unforeseen);
    unforeseen.map_or(Ok(()), |item| Err(Reason::Unforeseen(item.name.to_string()))).map(|()| live)
}

/// The program, and for each of its items the job that it came from.
type Stitched<'t> = (Module<'t>, Vec<usize>);

pub fn stitch<'t>(survey: &Survey, jobs: &[ThinJob], pieces: &[Module<'t>]) -> Result<Stitched<'t>, Reason> {
    let live = jobs.iter().zip(pieces).map(|(job, piece)| live_items(survey, job, piece));
    let live = live.collect::<Result<Vec<_>, _>>()?;
    let all = Vec::from_iter(live.iter().zip(0..).flat_map(|(items, job)| items.iter().map(move |&at| (job, at))));
    let item = |(job, at): Place| &pieces[job].items[at];
    let is_common = |place: Place| {
        let Item { kind, linkage, written_name, .. } = *item(place);
        kind == Kind::Kernel || linkage == Linkage::External || jobs[place.0].pinned.contains(written_name)
    };
    // A job may have raised the alignment of its copy, and then counts on it.
    let rank = |place: Place| (item(place).linkage, item(place).align, std::cmp::Reverse(place));
    let mut common: HashMap<&str, Place> = HashMap::default();
    for &place in all.iter().filter(|&&place| is_common(place)) {
        let chosen = common.entry(item(place).written_name).or_insert(place);
        let [loser, winner] = if rank(place) > rank(*chosen) { [*chosen, place] } else { [place, *chosen] };
        if item(loser).align > item(winner).align || item(loser).kind != item(winner).kind {
            return Err(Reason::Conflict(item(place).name.to_string()));
        }
        *chosen = winner;
    }
    let chosen = |place: Place| *common.get(item(place).written_name).filter(|_| is_common(place)).unwrap_or(&place);

    // Variables come first, each after those that its values name.
    let (mut order, mut seen) = (Vec::new(), HashSet::default());
    let is_declaration = |&place: &Place| !item(place).is_code() || item(place).linkage == Linkage::External;
    let mut stack =
        Vec::from_iter(all.iter().rev().copied().filter(is_declaration).map(|place| (chosen(place), false)));
    while let Some((place, is_ready)) = stack.pop() {
        if is_ready {
            order.push(place);
        } else if seen.insert(place) {
            let named = item(place).uses.iter().map(|&used| chosen((place.0, used))).filter(is_declaration);
            stack.extend([(place, true)].into_iter().chain(named.map(|named| (named, false))));
        }
    }
    order.extend(all.iter().copied().filter(|&place| !is_declaration(&place) && chosen(place) == place));

    let indices: HashMap<Place, usize> = order.iter().copied().zip(0..).collect();
    let index = |place| indices.get(&chosen(place)).copied().unwrap_or(usize::MAX);
    let places = |job: usize| Vec::from_iter((0..pieces[job].items.len()).map(|at| index((job, at))));
    let places = Vec::from_iter((0..pieces.len()).map(places));
    let mut program = Module::default();
    program.head = pieces.first().ok_or(Reason::Small)?.head;
    let copiers = Vec::from_iter(pieces.iter().zip(&places).map(|(piece, places)| program.adopt(piece, places)));
    let mut taken: HashSet<String> = common.keys().map(|name| name.to_string()).collect();
    for &place in &order {
        let mut copy = copiers[place.0](item(place));
        while !is_common(place) && !taken.insert(copy.name.to_string()) {
            copy.name = format!("{}${}", copy.name, place.0).into();
        }
        program.items.push(copy);
    }
    Ok((program, order.into_iter().map(|(job, _)| job).collect()))
}
