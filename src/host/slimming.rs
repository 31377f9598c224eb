//! Which unlinked images no GPU can come to need.
//!
//! The driver loads a device link's cubin if one fits the GPU. Otherwise it links the modules itself, and for that it
//! needs something from each. So an image is needed only on a GPU that it fits, that no linked cubin fits, and for which
//! every other module has something. docs/size.md gives the sources for this.
//!
//! Take a link for sm_90 of `a` {sm_90, compute_90} and `b` {sm_80, sm_90, sm_100}. Both sm_90 images go, since the
//! linked one serves that GPU. `b`'s sm_80 goes, since `a` has nothing for it. The other two stay for sm_100.

use foldhash::{HashMap, HashSet};

use super::HeldModule;
use super::file::File;
use crate::input::fatbin::{Code, CodeKind};
use crate::target::Gpu;

fn fits(code: Code, gpu: Gpu) -> bool {
    match code.kind {
        CodeKind::Cubin => gpu.runs_machine_code(code.arch),
        // No driver of CUDA 12 or later reads LTO IR, but earlier ones did, and a later one may.
        CodeKind::Ptx | CodeKind::Lto => gpu.compiles_virtual_code(code.arch),
    }
}

/// For each image of each module of one device link, whether it can go. Code for a target that we do not know stays,
/// and is taken to fit any GPU.
pub fn droppable(linked: &[Code], modules: &[Vec<Code>]) -> Vec<Vec<bool>> {
    let may_fit = |code: &Code, gpu| !code.arch.is_known() || fits(*code, gpu);
    let is_served = |gpu| linked.iter().any(|&code| code.arch.is_known() && fits(code, gpu));
    let is_linkable = |gpu| modules.iter().all(|module| module.iter().any(|code| may_fit(code, gpu)));
    let linked_by_driver = Vec::from_iter(Gpu::all().filter(|&gpu| !is_served(gpu) && is_linkable(gpu)));
    let goes = |code: &Code| code.arch.is_known() && !linked_by_driver.iter().any(|&gpu| fits(*code, gpu));
    modules.iter().map(|module| module.iter().map(goes).collect()).collect()
}

/// Applies that rule to the files of one program or library. It gives each module that loses something, with the fate
/// of each of its entries.
pub fn plan<'l, 'a>(files: &[&'l File<'a>]) -> Vec<(HeldModule<'l, 'a>, Vec<bool>)> {
    let modules: HashMap<&[u8], HeldModule> =
        files.iter().flat_map(|file| file.placed()).filter_map(|placed| Some((placed.module.id?, placed))).collect();
    let (mut plan, mut seen) = (Vec::new(), HashSet::default());
    for file in files.iter().filter(|file| !file.links.is_empty()) {
        let covered = Vec::from_iter(
            file.covered.iter().filter(|&id| seen.insert(*id)).filter_map(|id| modules.get(id).copied()),
        );
        let mut links = file.links.iter().map(|entries| Vec::from_iter(entries.iter().map(|entry| entry.code)));
        let mut linked = links.next().unwrap_or_default();
        links.for_each(|other| linked.retain(|code| other.contains(code)));
        // Where a file has several device links, it does not say which modules are linked together.
        for group in covered.chunks(if file.links.len() == 1 { covered.len().max(1) } else { 1 }) {
            let codes = Vec::from_iter(
                group.iter().map(|placed| placed.module.entries.iter().map(|entry| entry.code).collect()),
            );
            plan.extend(group.iter().copied().zip(droppable(&linked, &codes)).filter(|(_, goes)| goes.contains(&true)));
        }
    }
    plan
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A GPU as its number and the first number of its family. 109, 129 and 200 do not exist yet.
    const GPUS: [(u32, u32); 14] = [
        (75, 70),
        (80, 80),
        (86, 80),
        (87, 87),
        (89, 80),
        (90, 90),
        (99, 90),
        (100, 100),
        (103, 100),
        (109, 100),
        (110, 110),
        (120, 120),
        (129, 120),
        (200, 200),
    ];
    const CODES: [&str; 8] =
        ["sm_80", "sm_86", "sm_90a", "sm_100", "sm_120", "compute_80", "compute_100f", "compute_120"];

    fn usable(name: &str, (gpu, family): (u32, u32)) -> bool {
        let number: u32 = name.trim_matches(|letter: char| !letter.is_ascii_digit()).parse().unwrap();
        match name {
            _ if name.ends_with('a') => number == gpu,
            _ if name.starts_with("sm_") || name.ends_with('f') => number <= gpu && number / 10 * 10 == family,
            _ => number <= gpu,
        }
    }

    /// What the driver has to choose from: the linked cubins, else each module's images, else nothing.
    fn choices<'n>(linked: &[&'n str], modules: &[Vec<&'n str>], gpu: (u32, u32)) -> Vec<Vec<&'n str>> {
        let fitting = |names: &[&'n str]| Vec::from_iter(names.iter().copied().filter(|name| usable(name, gpu)));
        let attempts = [vec![fitting(linked)], modules.iter().map(|names| fitting(names)).collect()];
        attempts.into_iter().find(|all| all.iter().all(|names| !names.is_empty())).unwrap_or_default()
    }

    #[test]
    fn exactly_the_images_go_that_the_driver_never_chooses_from() {
        let subset =
            |bits: usize| Vec::from_iter((0..CODES.len()).filter(|at| bits >> at & 1 == 1).map(|at| CODES[at]));
        let codes = |names: &[&str]| Vec::from_iter(names.iter().filter_map(|name| Code::parse(name)));
        let mut random = fastrand::Rng::with_seed(26);
        for (linked, first) in (0..32).flat_map(|linked| (0..256).map(move |first| (linked, first))) {
            let (linked, modules) = (subset(linked), [subset(first), subset(random.usize(..256))]);
            let goes = droppable(&codes(&linked), &[codes(&modules[0]), codes(&modules[1])]);
            for (at, name, goes) in
                (0..2).flat_map(|at| modules[at].iter().zip(&goes[at]).map(move |(name, goes)| (at, name, goes)))
            {
                let is_needed = GPUS.iter().any(|&gpu| {
                    let choices = choices(&linked, &modules, gpu);
                    choices.len() == 2 && choices[at].contains(name)
                });
                assert_eq!(*goes, !is_needed, "{name} of {modules:?}, linked for {linked:?}");
            }
        }
    }
}
