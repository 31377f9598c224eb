//! Divides a whole program's kernels among several runs of ptxas, each of which compiles them as one run would.
//!
//! Code reaches a variable or a driver function through a slot whose place depends on the whole program. So a batch
//! that uses any declares them all, and gets anchors: kernels that use what the other batches use, and that are
//! dropped afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use super::outline::{Kind, Outline};
use super::stamps::{self, Stamps};
use crate::compile::job::Product;

pub const ANCHOR: &str = "__nvlink_rs_anchor";
/// In bytes of PTX. A smaller batch takes less time than ptxas takes to start.
pub const SMALLEST: usize = 16 << 10;
/// Smaller batches cost more in all, but less after an edit.
const LARGEST_CACHED: usize = 128 << 10;
const LARGEST: usize = 512 << 10;
const WANTED_COUNT: usize = 32;

#[derive(Default)]
pub struct Batch {
    /// Its kernels, with all that they reach.
    pub items: BTreeSet<usize>,
    has_data: bool,
    /// It has each kernel that sets a slot or the overlay of shared memory, and the values of all variables. The others
    /// are checked against it.
    pub is_first: bool,
    /// A further kernel would have gone into it.
    pub has_room: bool,
    pub weight: usize,
}

pub struct Batches<'o> {
    program: &'o Outline<'o>,
    needs_prototypes: Vec<bool>,
    data: Vec<usize>,
    shared: Vec<usize>,
    /// The driver's functions, in groups that one kernel is the first to call. The slots of the first kernel's
    /// group, which may be empty, come before those of the variables.
    externals: Vec<Vec<usize>>,
    /// A shared variable that several kernels reach. With one, ptxas aligns the memory of all kernels alike.
    overlaid: Option<usize>,
    stamps: Option<Stamps>,
    pub list: Vec<Batch>,
}

impl<'o> Batches<'o> {
    pub fn new(program: &'o Outline<'o>, is_cached: bool) -> Self {
        let items = &program.items;
        let of_kinds =
            |kinds: [Kind; 2]| (0..items.len()).filter(|&at| kinds.contains(&items[at].kind)).collect::<Vec<_>>();
        let (data, shared) = (of_kinds([Kind::Data, Kind::External]), of_kinds([Kind::Shared, Kind::DynamicShared]));
        let needs_prototypes = program.needs_prototypes();
        let mut batches = Batches {
            program,
            needs_prototypes,
            data,
            shared,
            externals: Vec::new(),
            overlaid: None,
            stamps: is_cached.then(|| Stamps::new(program)).flatten(),
            list: Vec::new(),
        };
        let holds_shared: Vec<bool> = items
            .iter()
            .map(|item| item.kind == Kind::Shared || item.kind == Kind::Function && item.text.contains("\t.shared "))
            .collect();
        let total: usize = items.iter().filter(|item| item.is_code()).map(|item| item.text.len()).sum();
        let wanted = (total / WANTED_COUNT)
            .next_power_of_two()
            .clamp(SMALLEST, if is_cached { LARGEST_CACHED } else { LARGEST });

        let mut first = Batch { has_data: true, is_first: true, ..Batch::default() };
        let mut open = BTreeMap::new();
        let mut is_reached = vec![false; items.len()];
        // ptxas takes the kernels from last to first.
        for (rank, kernel) in (0..items.len()).rev().filter(|&at| items[at].kind == Kind::Kernel).enumerate() {
            let (reach, mut externals) = (program.reach(kernel), Vec::new());
            for &at in &reach {
                match (items[at].kind, std::mem::replace(&mut is_reached[at], true)) {
                    (Kind::External, false) => externals.push(at),
                    (Kind::Shared, true) => batches.overlaid = Some(at),
                    _ => {}
                }
            }
            // ptxas treats a lone kernel differently, so the first batch has two.
            let is_first = rank < 2 || !externals.is_empty() || reach.iter().any(|&at| holds_shared[at]);
            batches.externals.extend((rank == 0 || !externals.is_empty()).then_some(externals));
            let has_data = reach.iter().any(|&at| matches!(items[at].kind, Kind::Data | Kind::External));
            // An edit changes one partition, whose batches should hold nothing else.
            let kind = (has_data, is_cached.then_some(items[kernel].partition));
            let empty = || Batch { has_data, ..Batch::default() };
            let batch = if is_first { &mut first } else { open.entry(kind).or_insert_with(empty) };
            let weight: usize = reach.iter().filter(|&&at| items[at].is_code()).map(|&at| items[at].text.len()).sum();
            batch.items.extend(reach);
            batch.weight += weight;
            // Where a batch ends depends on its own kernels alone, so that an edit leaves the other batches as they are.
            if !is_first && (draw(&items[kernel].name) % wanted < weight || batch.weight > 2 * wanted) {
                batches.list.push(std::mem::replace(batch, empty()));
            }
        }
        let unfilled = open.into_values().filter(|batch| batch.weight > 0);
        batches.list.extend(unfilled.map(|batch| Batch { has_room: true, ..batch }).chain([first]));
        batches.list.sort_by_key(|batch| std::cmp::Reverse(batch.weight));
        batches
    }

    /// What ptxas is to compile. Its result goes through [`Self::with_real_names`].
    pub fn text(&self, batch: &Batch) -> String {
        let text = self.stamped_text(batch);
        self.stamps.as_ref().map(|stamps| stamps.blank(&text)).unwrap_or(text)
    }

    pub fn with_real_names(&self, cubin: Product) -> Product {
        self.stamps.as_ref().map(|stamps| stamps.restore(&cubin)).unwrap_or(cubin)
    }

    fn stamped_text(&self, batch: &Batch) -> String {
        let data = if batch.has_data { &self.data[..] } else { &[] };
        let mut indices = Vec::from_iter(batch.items.iter().chain(&self.shared).chain(data).copied());
        indices.sort_unstable();
        indices.dedup();
        let needs_values = |at| batch.is_first || batch.items.contains(&at);
        let (items, own) = (&self.program.items, self.program.write(&indices, &self.needs_prototypes, needs_values));
        let dynamic = self.shared.iter().filter(|&&at| items[at].kind == Kind::DynamicShared);
        let store = |&at: &usize| format!("st.volatile.shared.u8 [{}], 0;\n", items[at].name);
        if batch.is_first {
            // Dynamic arrays align all kernels' memory. Before the kernels in the text, their anchors move no slot.
            let start = own.find(".entry ").and_then(|kernel| own[..kernel].rfind('\n')).map_or(0, |line| line + 1);
            return [&own[..start], &anchors(dynamic.map(store)), &own[start..]].concat();
        }
        let externals = if batch.has_data { &self.externals[..] } else { &[] };
        let stores: String = dynamic.chain(&self.overlaid).map(store).collect();
        let calls = externals
            .iter()
            .rev()
            .map(|group| group.iter().map(|&at| call(&items[at].name, &items[at].text)).collect());
        own + &anchors(self.overlaid.iter().map(store).chain([stores]).chain(calls))
    }
}

fn draw(kernel: &str) -> usize {
    foldhash::quality::FixedState::default().hash_one(stamps::lasting_name(kernel)) as usize
}

/// The kernel that is the most likely to end a cached batch, whatever their code turns out to be.
pub fn likeliest_end(kernels: &[&str], among: std::ops::Range<usize>) -> Option<usize> {
    among.min_by_key(|&at| draw(kernels[at]) % LARGEST_CACHED)
}

fn anchors(bodies: impl Iterator<Item = String>) -> String {
    bodies.enumerate().map(|(number, body)| format!(".entry {ANCHOR}{number}() {{\n{body}}}\n")).collect()
}

/// A call of the function that `declaration` declares, with parameters that are left unset.
fn call(name: &str, declaration: &str) -> String {
    let lists = declaration.split('(').skip(1).map(|list| list.split(')').next().unwrap_or_default());
    let lists: Vec<Vec<&str>> =
        lists.map(|list| list.split(',').map(str::trim).filter(|one| !one.is_empty()).collect()).collect();
    let declared: String = lists.iter().flatten().flat_map(|parameter| [parameter, "; "]).collect();
    let names = |list: &Vec<&str>| {
        let names = list.iter().filter_map(|parameter| parameter.split('[').next()?.rsplit(' ').next());
        format!("({})", names.collect::<Vec<_>>().join(", "))
    };
    let mut operands: Vec<String> = lists.iter().map(names).collect();
    operands.insert(operands.len().saturating_sub(1), name.into());
    format!("{{ {declared}call.uni {}; }}\n", operands.join(", "))
}
