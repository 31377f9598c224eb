//! Which images no GPU can come to need.
//!
//! The driver loads a fatbin's best cubin for the GPU, or else compiles its best PTX. If the fatbin of a device link
//! has neither, the driver links the modules itself, and for that it needs something from each. docs/size.md gives the
//! sources for this.
//!
//! Take a link for sm_90 of `a` {sm_90, compute_90} and `b` {sm_80, sm_90, sm_100}. Both sm_90 images go, since the
//! linked one serves that GPU. `b`'s sm_80 goes, since `a` has nothing for it. The other two stay for sm_100. With
//! `--gpu=sm_90` they go too, and with `--gpu=sm_100` the linked cubin goes instead.

use foldhash::{HashMap, HashSet};

use super::HeldModule;
use super::file::File;
use crate::foundations::target::{Gpu, GpuList, ListedGpu};
use crate::linking::input::fatbin::{Code, CodeKind, Entry};

#[derive(Clone, Copy, Default)]
pub struct Policy<'p> {
    /// Without a list, every GPU that ran the program still does.
    pub gpus: Option<&'p GpuList>,
    pub keeps_lto_ir: bool,
}

/// Code that is loaded together: a fatbin that needs no link, and the modules that it was linked from, if any.
struct Group {
    finished: Vec<Code>,
    modules: Vec<Vec<Code>>,
}

/// The images of a [`Group`] that stay.
#[derive(Default)]
struct Kept {
    finished: Vec<Code>,
    modules: Vec<Vec<Code>>,
    /// A listed GPU that cannot run the group. The list then has no say.
    unserved: Option<Gpu>,
}

/// All the images of one kind that are as near to the GPU as any. Which suffix the driver prefers is not documented.
fn best(codes: &[Code], kind: CodeKind, gpu: Gpu) -> Vec<Code> {
    let fitting = codes.iter().filter(|code| code.kind == kind && code.runs_on(gpu));
    let nearest = fitting.clone().map(|code| gpu.nearness(code.arch)).max();
    fitting.filter(|code| Some(gpu.nearness(code.arch)) == nearest).copied().collect()
}

/// The images that the driver loads from a finished fatbin: the best cubins for the GPU, or else the best PTX.
fn loaded(codes: &[Code], gpu: Gpu) -> Vec<Code> {
    let cubins = best(codes, CodeKind::Cubin, gpu);
    if cubins.is_empty() { best(codes, CodeKind::Ptx, gpu) } else { cubins }
}

/// The images of a module that the driver may link for the GPU: the best cubins, and the best PTX if that is nearer to
/// the GPU or there is no cubin. Its linker, as nvlink does, may take later PTX before an earlier cubin.
fn linked(codes: &[Code], gpu: Gpu) -> Vec<Code> {
    let mut chosen = best(codes, CodeKind::Cubin, gpu);
    let nearest = chosen.first().map(|cubin| gpu.nearness(cubin.arch));
    chosen.extend(best(codes, CodeKind::Ptx, gpu).into_iter().filter(|ptx| Some(gpu.nearness(ptx.arch)) > nearest));
    chosen
}

impl Group {
    /// Decides which images stay: those for the listed GPUs, or those for all GPUs if there is no list or a listed one
    /// cannot be served. Code for unknown targets stays too, and so does LTO IR if the policy keeps it.
    fn kept(&self, policy: Policy) -> Kept {
        let mut kept = match policy.gpus.map(|gpus| self.kept_for(gpus)) {
            Some(Ok(kept)) => kept,
            Some(Err(gpu)) => Kept { unserved: Some(gpu), ..self.kept_for_all(policy) },
            None => self.kept_for_all(policy),
        };
        // Nothing is known of code for a target that we do not know.
        let stays_anyway =
            |code: &&Code| if code.kind == CodeKind::Lto { policy.keeps_lto_ir } else { !code.arch.is_known() };
        kept.finished.extend(self.finished.iter().filter(stays_anyway));
        for (kept, codes) in kept.modules.iter_mut().zip(&self.modules) {
            kept.extend(codes.iter().filter(stays_anyway));
        }
        kept
    }

    /// The images that the driver would use on the listed GPUs. For each, those are the finished images, or else images
    /// of every module. The error is a required GPU that has neither.
    fn kept_for(&self, gpus: &GpuList) -> Result<Kept, Gpu> {
        let mut kept = Kept { modules: vec![Vec::new(); self.modules.len()], ..Kept::default() };
        for ListedGpu { gpu, is_required } in gpus.gpus() {
            let finished = loaded(&self.finished, gpu);
            let parts = Vec::from_iter(self.modules.iter().map(|codes| linked(codes, gpu)));
            if !finished.is_empty() {
                kept.finished.extend(finished);
            } else if !parts.is_empty() && parts.iter().all(|part| !part.is_empty()) {
                for (kept, part) in kept.modules.iter_mut().zip(parts) {
                    kept.extend(part);
                }
            } else if is_required {
                return Err(gpu);
            }
        }
        Ok(kept)
    }

    /// The images that stay without a list of GPUs. A module's image stays if it fits a GPU that no finished image
    /// fits, and for which each module has something.
    fn kept_for_all(&self, policy: Policy) -> Kept {
        // Where LTO IR stays, it is for a driver that might read it, as those of CUDA 11 did.
        let fits = |code: &Code, gpu: Gpu| match code.kind {
            CodeKind::Lto => policy.keeps_lto_ir && gpu.compiles_virtual_code(code.arch),
            _ => code.runs_on(gpu),
        };
        let may_fit = |code: &Code, gpu| !code.arch.is_known() || fits(code, gpu);
        let is_served = |gpu| self.finished.iter().any(|code| code.arch.is_known() && code.runs_on(gpu));
        let is_linkable = |gpu| self.modules.iter().all(|codes| codes.iter().any(|code| may_fit(code, gpu)));
        let linked_by_driver = Vec::from_iter(Gpu::all().filter(|&gpu| !is_served(gpu) && is_linkable(gpu)));
        let stays = |code: &Code| linked_by_driver.iter().any(|&gpu| fits(code, gpu));
        Kept {
            finished: self.finished.iter().copied().filter(|code| code.kind != CodeKind::Lto).collect(),
            modules: self.modules.iter().map(|codes| codes.iter().copied().filter(stays).collect()).collect(),
            unserved: None,
        }
    }
}

/// A module that has nothing for a listed GPU.
pub struct Unserved {
    pub module: String,
    pub gpu: Gpu,
    pub codes: Vec<Code>,
}

/// What goes from the files of one program or library.
#[derive(Default)]
pub struct Cuts {
    /// The addresses of the entries.
    going: HashSet<usize>,
    pub bytes: u64,
    pub unserved: Vec<Unserved>,
}

fn codes(entries: &[Entry]) -> Vec<Code> {
    entries.iter().map(|entry| entry.code).collect()
}

impl Cuts {
    /// Decides which images go from the files' fatbins. One that no wrapper registers stays whole, and so does a
    /// relocatable module that no device link covers.
    pub fn new(files: &[&File], policy: Policy) -> Self {
        let mut cuts = Cuts::default();
        // A module without an id is judged at once. The others wait here for the link that covers them.
        let mut relocatable = HashMap::<&[u8], HeldModule>::default();
        for held in files.iter().flat_map(|file| file.held_modules()) {
            match held.module.id {
                Some(id) => {
                    relocatable.insert(id, held);
                }
                None if held.module.is_registered => cuts.add_finished(&held.module.entries, held.name(), policy),
                None => {}
            }
        }
        for file in files.iter().filter(|file| !file.links.is_empty()) {
            let covered = Vec::from_iter(file.covered.iter().filter_map(|id| relocatable.remove(id)));
            // A file's only device link is judged together with the modules that it covers.
            if let [link] = &file.links[..]
                && !covered.is_empty()
            {
                let kept = cuts.add_modules(codes(link), &covered, policy);
                cuts.keep_only(link, &kept);
            } else {
                cuts.add_links_and_modules_apart(file, &covered, policy);
            }
        }
        cuts
    }

    /// Decides on each device link of a file alone, and then on each `covered` module alone, against the code that all
    /// the links have. A file with several device links does not say which modules are linked together.
    fn add_links_and_modules_apart(&mut self, file: &File, covered: &[HeldModule], policy: Policy) {
        let mut common = codes(&file.links[0]);
        for link in &file.links {
            common.retain(|code| link.iter().any(|entry| entry.code == *code));
            self.add_finished(link, format!("a device link in '{}'", file.name), policy);
        }
        for &module in covered {
            self.add_modules(common.clone(), &[module], policy);
        }
    }

    pub fn drops(&self, entry: &Entry) -> bool {
        self.going.contains(&entry.address_in_memory())
    }

    /// Marks the entries whose code is not `kept` as going.
    fn keep_only(&mut self, entries: &[Entry], kept: &[Code]) {
        for entry in entries.iter().filter(|entry| !kept.contains(&entry.code)) {
            self.going.insert(entry.address_in_memory());
            self.bytes += entry.stored_size() as u64;
        }
    }

    /// Decides on a fatbin that needs no link.
    fn add_finished(&mut self, entries: &[Entry], name: String, policy: Policy) {
        let kept = Group { finished: codes(entries), modules: Vec::new() }.kept(policy);
        self.keep_only(entries, &kept.finished);
        self.unserved.extend(kept.unserved.map(|gpu| Unserved { module: name, gpu, codes: codes(entries) }));
    }

    /// Decides on modules that are linked together, and gives what stays of the `finished` code that was linked from
    /// them.
    fn add_modules(&mut self, finished: Vec<Code>, modules: &[HeldModule], policy: Policy) -> Vec<Code> {
        let group = Group { finished, modules: modules.iter().map(|held| codes(&held.module.entries)).collect() };
        let kept = group.kept(policy);
        for ((held, staying), codes) in modules.iter().zip(&kept.modules).zip(group.modules) {
            self.keep_only(&held.module.entries, staying);
            if let Some(gpu) = kept.unserved.filter(|&gpu| linked(&codes, gpu).is_empty()) {
                self.unserved.push(Unserved { module: held.name(), gpu, codes });
            }
        }
        kept.finished
    }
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

    fn number(name: &str) -> u32 {
        name.trim_matches(|letter: char| !letter.is_ascii_digit()).parse().unwrap()
    }

    /// Whether the code of this name runs on the GPU. Code with `a` needs that very GPU, a cubin or code with `f` needs
    /// its family, and other PTX runs on any GPU from its number on.
    fn usable(name: &str, (gpu, family): (u32, u32)) -> bool {
        let number = number(name);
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

    /// The names in `CODES` whose bits are set.
    fn subset(bits: usize) -> Vec<&'static str> {
        (0..CODES.len()).filter(|at| bits >> at & 1 == 1).map(|at| CODES[at]).collect()
    }

    fn group(linked: &[&str], modules: &[Vec<&str>]) -> Group {
        let codes = |names: &[&str]| Vec::from_iter(names.iter().filter_map(|name| Code::parse(name)));
        Group { finished: codes(linked), modules: modules.iter().map(|names| codes(names)).collect() }
    }

    fn staying<'n>(names: &[&'n str], kept: &[Code]) -> Vec<&'n str> {
        names.iter().copied().filter(|name| kept.contains(&Code::parse(name).unwrap())).collect()
    }

    #[test]
    fn exactly_those_images_of_modules_go_that_the_driver_never_chooses_from() {
        let mut random = fastrand::Rng::with_seed(26);
        // This tries each set of the five cubins as the link, with each set of codes as the first module.
        for (linked, first) in (0..32).flat_map(|linked| (0..256).map(move |first| (linked, first))) {
            let (linked, modules) = (subset(linked), [subset(first), subset(random.usize(..256))]);
            let kept = group(&linked, &modules).kept(Policy::default());
            for at in 0..2 {
                let is_needed = |name: &&str| {
                    let mut all = GPUS.iter().map(|&gpu| choices(&linked, &modules, gpu));
                    // There is a list for each module only where the driver links the two itself.
                    all.any(|choices| choices.len() == modules.len() && choices[at].contains(name))
                };
                let needed = Vec::from_iter(modules[at].iter().copied().filter(is_needed));
                assert_eq!(staying(&modules[at], &kept.modules[at]), needed, "{modules:?}, linked for {linked:?}");
            }
        }
    }

    /// The image that the driver takes from each fatbin that it uses: the latest cubin, or else the latest PTX.
    fn taken<'n>(linked: &[&'n str], modules: &[Vec<&'n str>], gpu: (u32, u32)) -> Vec<&'n str> {
        let best = |names: Vec<&'n str>| names.into_iter().max_by_key(|name| (name.starts_with("sm_"), number(name)));
        choices(linked, modules, gpu).into_iter().filter_map(best).collect()
    }

    #[test]
    fn each_listed_gpu_gets_the_same_images_and_the_rest_go() {
        let mut random = fastrand::Rng::with_seed(33);
        let mut pruned = 0;
        for _ in 0..20_000 {
            // Make a random link of up to two modules, and a list of two GPUs that may end with `+`.
            let linked = subset(random.usize(..256) & random.usize(..256));
            let modules = Vec::from_iter((0..random.usize(..3)).map(|_| subset(random.usize(..256))));
            let named = [(); 2].map(|()| [80, 86, 87, 89, 90, 100, 103, 120][random.usize(..8)]);
            let and_later = random.bool();
            let list = GpuList::parse(&format!("sm_{},sm_{}{}", named[0], named[1], if and_later { "+" } else { "" }));
            // Slim it for that list.
            let kept = group(&linked, &modules).kept(Policy { gpus: list.as_ref(), keeps_lto_ir: false });
            let linked_after = staying(&linked, &kept.finished);
            let after = Vec::from_iter(modules.iter().zip(&kept.modules).map(|(names, kept)| staying(names, kept)));
            let is_listed = |gpu: &(u32, u32)| named.contains(&gpu.0) || and_later && gpu.0 >= named[1];
            let mut used = Vec::new();
            // Each listed GPU gets the same images as before. If one of them is unserved, every GPU does.
            for gpu in GPUS.into_iter().filter(|gpu| kept.unserved.is_some() || is_listed(gpu)) {
                let before = taken(&linked, &modules, gpu);
                assert_eq!(taken(&linked_after, &after, gpu), before, "{gpu:?}: {modules:?}, linked for {linked:?}");
                let is_named_without_code = before.is_empty() && named.contains(&gpu.0);
                assert!(!is_named_without_code || kept.unserved.is_some(), "such a GPU must be reported");
                used.extend(before);
            }
            // Of the linked images, only those stay that a named GPU uses.
            if kept.unserved.is_none() && !and_later {
                assert!(linked_after.iter().all(|name| used.contains(name)), "{named:?}: {linked_after:?}");
                pruned += usize::from(linked_after.len() < linked.len());
            }
        }
        // Enough of the cases must have lost a linked image for the test to mean something.
        assert!(pruned > 1000);
    }
}
