//! Makes the outlines of modules as they come to be needed, and keeps them while a link is planned again.

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::process::Member;
use crate::formats::cubin;
use crate::foundations::diagnostics::Result;
use crate::foundations::target::Arch;
use crate::foundations::workers::Workers;
use crate::linking::input::fatbin::{self, Code, CodeKind, Entry};
use crate::linking::input::origin;
use crate::linking::uses::Outline;
use crate::tools::host_files::HeldModule;

const MODULES_PER_THREAD: usize = 2;
const MAX_IMAGE: usize = 2 << 30;

/// PTX or LTO IR, of which only a compiler can tell what it uses.
pub struct Uncompiled<'a> {
    pub name: String,
    pub entry: Entry<'a>,
    pub target: Arch,
}

/// Gives a relocatable cubin for each image that it can compile.
pub type Compile<'c> = &'c dyn Fn(&[Uncompiled]) -> Result<Vec<Option<Vec<u8>>>>;

#[derive(Default)]
pub struct Outlines {
    /// By the address of the module's fatbin.
    made: HashMap<usize, Outline>,
    empty: Outline,
    /// The names of the modules that could not be looked into, by the same addresses.
    unreadable: IndexMap<usize, String>,
}

/// An outline of a module's cubins, and the images that are yet to be added.
struct Draft<'a> {
    outline: Outline,
    /// Some image could not be read or compiled.
    has_gap: bool,
    uncompiled: Vec<Uncompiled<'a>>,
}

/// The address of the module's fatbin, which stays when the link is read again.
fn key(member: &Member) -> usize {
    member.held.module.fatbin.as_ptr().addr()
}

impl Outlines {
    /// A module's outline. It is empty unless [`Outlines::make`] has been asked for it.
    pub fn of(&self, member: &Member) -> &Outline {
        self.made.get(&key(member)).unwrap_or(&self.empty)
    }

    /// Whether a module's outline has been made, from all its images.
    pub fn is_known(&self, member: &Member) -> bool {
        self.made.contains_key(&key(member)) && !self.unreadable.contains_key(&key(member))
    }

    pub fn unreadable(&self) -> Vec<String> {
        self.unreadable.values().cloned().collect()
    }

    /// Makes the outlines that these modules still lack, except libcudadevrt's. `targets` are those of the link to
    /// come, if they are known.
    pub fn make(&mut self, members: &[Member], targets: &[Arch], compile: Compile, workers: &Workers) -> Result<()> {
        let new =
            Vec::from_iter(members.iter().filter(|member| member.is_users() && !self.made.contains_key(&key(member))));
        let first_slim = new.iter().position(|member| member.held.module.is_slimmed());
        let mut drafts = workers.map(new.len(), MODULES_PER_THREAD, |(), at| {
            let held = new[at].held;
            Ok(if held.module.is_slimmed() {
                Draft::of_slim(held, Some(at) == first_slim)
            } else {
                Draft::new(held, targets)
            })
        })?;
        // All images are compiled in one call. `owners` has the index of each one's draft.
        let (mut owners, mut uncompiled) = (Vec::new(), Vec::new());
        for (at, draft) in drafts.iter_mut().enumerate() {
            uncompiled.append(&mut draft.uncompiled);
            owners.resize(uncompiled.len(), at);
        }
        if !uncompiled.is_empty() {
            for (at, cubin) in owners.into_iter().zip(compile(&uncompiled)?) {
                drafts[at].add(cubin.as_deref());
            }
        }
        for (member, draft) in new.into_iter().zip(drafts) {
            if draft.has_gap {
                self.unreadable.insert(key(member), member.held.name());
            }
            self.made.insert(key(member), draft.outline);
        }
        Ok(())
    }
}

/// An image, and the target for which a link would take it.
struct Choice<'a> {
    entry: Entry<'a>,
    target: Arch,
}

/// The images of a module that our link or the driver's may take. One can appear several times.
fn images_in_use<'a>(entries: &[Entry<'a>], targets: &[Arch]) -> Vec<Choice<'a>> {
    let mut chosen = Vec::from_iter(targets.iter().flat_map(|&target| best_for_target(entries, target)));
    if chosen.is_empty() {
        chosen.extend(latest(entries));
    }
    chosen.extend(ptx_for_later_gpus(entries, targets));
    chosen
}

/// The image that a link takes without LTO. The one that it takes with LTO follows if it was compiled for another GPU,
/// since only then can it have other source.
fn best_for_target<'a>(entries: &[Entry<'a>], target: Arch) -> Vec<Choice<'a>> {
    let plain = fatbin::choose(entries, target, false);
    let is_for_other_gpu = |entry: &Entry| plain.is_none_or(|plain| plain.code.arch != entry.code.arch);
    let with_lto = fatbin::choose(entries, target, true).filter(is_for_other_gpu);
    plain.into_iter().chain(with_lto).map(|entry| Choice { entry, target }).collect()
}

/// The image for the latest GPU; of several, the first by the order of their kinds.
fn latest<'a>(entries: &[Entry<'a>]) -> Option<Choice<'a>> {
    let &entry = entries.iter().min_by_key(|entry| (std::cmp::Reverse(entry.code.arch), entry.code.kind))?;
    Some(Choice { entry, target: entry.code.arch })
}

/// The PTX that has no cubin beside it, from the lowest of the `targets` on. The driver links it for later GPUs, and it
/// can differ by `__CUDA_ARCH__`.
fn ptx_for_later_gpus<'a>(entries: &[Entry<'a>], targets: &[Arch]) -> Vec<Choice<'a>> {
    let has_cubin = |arch| entries.iter().any(|entry| entry.code == Code { kind: CodeKind::Cubin, arch });
    let is_late_enough = |arch| targets.iter().min().is_none_or(|&lowest| arch >= lowest);
    let lone_ptx = entries.iter().filter(|entry| entry.code.kind == CodeKind::Ptx && !has_cubin(entry.code.arch));
    let late = lone_ptx.filter(|entry| is_late_enough(entry.code.arch));
    late.map(|&entry| Choice { entry, target: entry.code.arch }).collect()
}

impl<'a> Draft<'a> {
    fn empty() -> Self {
        Draft { outline: Outline::default(), has_gap: false, uncompiled: Vec::new() }
    }

    /// Outlines the cubins of a module that a link for the `targets` can take, and lists its other such images.
    fn new(held: HeldModule<'_, 'a>, targets: &[Arch]) -> Self {
        let (mut draft, mut seen) = (Draft::empty(), HashSet::default());
        for Choice { entry, target } in images_in_use(&held.module.entries, targets) {
            if !seen.insert(entry.address_in_memory()) {
                continue;
            }
            if entry.code.kind == CodeKind::Cubin {
                draft.add(origin::unpacked(&entry, MAX_IMAGE).as_deref());
            } else {
                draft.uncompiled.push(Uncompiled { name: held.name(), entry, target });
            }
        }
        draft
    }

    /// The outline of a module whose own images `--slim` has removed. The first such module of a file gets the outline
    /// of the file's linked cubins, and the others get an empty one.
    fn of_slim(held: HeldModule, is_first: bool) -> Self {
        let mut draft = Draft::empty();
        if !is_first {
            return draft;
        }
        for cubin in held.file.links.iter().filter_map(|link| origin::first_cubin(link, MAX_IMAGE)) {
            draft.outline.add_linked(&cubin);
        }
        draft
    }

    /// Adds a cubin to the outline, or notes that there is none to be read.
    fn add(&mut self, cubin: Option<&[u8]>) {
        match cubin.and_then(|cubin| cubin::parse("", cubin).ok()) {
            Some(module) => self.outline.add(&module),
            None => self.has_gap = true,
        }
    }
}
