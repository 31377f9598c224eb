//! Cuts a job's PTX into pieces, each of which ptxas compiles as a relocatable module.
//!
//! A piece has some kernels, and private copies of all the functions and shared variables that they reach. The job's
//! last piece also has what cannot be copied: the variables whose home the job is, the functions whose addresses are
//! taken or that declare variables, and the kernels that may reach those or other kernels.

use std::collections::BTreeSet;

use super::homes::{Homes, Site};
use super::results::{JobResult, is_defined_kernel};
use crate::formats::ptx::{self, Form, Kind, Linkage, Module, Selected};
use crate::foundations::diagnostics::StaticName;

/// The average weight of a piece. With much less, ptxas would spend much of its time starting.
const USUAL_WEIGHT: usize = 128 << 10;

pub struct Piece<'p> {
    module: &'p Module<'p>,
    selected: Selected<'p>,
    /// The bytes of PTX that it defines.
    pub weight: usize,
}

impl Piece<'_> {
    pub fn text(&self) -> String {
        ptx::write(self.module, &self.selected)
    }
}

/// Divides the live kernels and the variables of the job numbered `job` into pieces.
pub fn cut<'p>(job: usize, result: &'p JobResult, homes: &'p Homes) -> Vec<Piece<'p>> {
    let cutter = Cutter { job, module: &result.module, homes };
    let items = &result.module.items;
    let kernels = Vec::from_iter(result.live.iter().copied().filter(|&at| is_defined_kernel(&items[at])));

    // The last piece gets the variables whose home is this job, and the kernels that cannot stand alone.
    let mut last_roots = Vec::from_iter(result.live.iter().copied().filter(|&at| cutter.is_home_of(at)));
    last_roots.extend(kernels.iter().filter(|&&kernel| !cutter.can_stand_alone(kernel)));
    let in_last = cutter.closure(&last_roots, Position::Last);

    // The other kernels are grouped in order. Those after the last border also go into the last piece.
    let mut pieces = Vec::new();
    let mut group = Vec::new();
    for &kernel in kernels.iter().filter(|kernel| !in_last.contains(kernel)) {
        group.push(kernel);
        // Each kernel decides by itself whether a piece ends with it, so an edit moves no other border.
        // The hash serves as a random number, so the chance of an end is the kernel's weight over `USUAL_WEIGHT`.
        if lasting_hash(items[kernel].name) % USUAL_WEIGHT < cutter.piece(&[kernel], Position::Earlier).weight {
            pieces.push(cutter.piece(&std::mem::take(&mut group), Position::Earlier));
        }
    }
    last_roots.extend(group);
    if !last_roots.is_empty() {
        pieces.push(cutter.piece(&last_roots, Position::Last));
    }
    pieces
}

/// Where a piece stands among those of its job. Only the last one defines global variables and constants.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    Earlier,
    Last,
}

struct Cutter<'p> {
    job: usize,
    module: &'p Module<'p>,
    homes: &'p Homes,
}

impl<'p> Cutter<'p> {
    fn is_home_of(&self, index: usize) -> bool {
        self.homes.is_definition(Site { job: self.job, index })
    }

    /// Whether all that the kernel reaches can be copied into a piece of its own.
    fn can_stand_alone(&self, kernel: usize) -> bool {
        self.module.reach([kernel]).into_iter().all(|at| {
            let item = &self.module.items[at];
            let is_other_kernel = item.kind == Kind::Kernel && at != kernel;
            !is_other_kernel && !item.uses_function_pointers() && !item.has_own_variables
        })
    }

    /// What a piece with these roots defines or declares.
    fn closure(&self, roots: &[usize], position: Position) -> BTreeSet<usize> {
        let mut found = BTreeSet::new();
        let mut waiting = roots.to_vec();
        while let Some(at) = waiting.pop() {
            if found.insert(at) && self.form(at, position).linkage != Linkage::External {
                waiting.extend(&self.module.items[at].uses);
            }
        }
        found
    }

    /// How an item is written in a piece. A variable in global or constant memory, which alone has a name in `homes`,
    /// is defined in the last piece of its home job, and declared elsewhere. Kernels and declarations stay as they are.
    /// Functions and shared variables become private copies.
    fn form(&self, index: usize, position: Position) -> Form<'p> {
        let item = &self.module.items[index];
        match self.homes.name(Site { job: self.job, index }) {
            Some(name) if position == Position::Last && self.is_home_of(index) => {
                Form { name, linkage: Linkage::Visible }
            }
            Some(name) => Form { name, linkage: Linkage::External },
            None if item.kind == Kind::Kernel || item.linkage == Linkage::External => {
                Form { name: item.name, linkage: item.linkage }
            }
            None => Form { name: item.name, linkage: Linkage::Private },
        }
    }

    /// Makes the piece that has these roots and all that they need.
    fn piece(&self, roots: &[usize], position: Position) -> Piece<'p> {
        let selected: Selected =
            self.closure(roots, position).into_iter().map(|at| (at, self.form(at, position))).collect();
        let defined = selected.iter().filter(|(_, form)| form.linkage != Linkage::External);
        let weight = defined.map(|(&at, _)| self.module.items[at].text.len()).sum();
        Piece { module: self.module, selected, weight }
    }
}

/// A static name without its module's id, which can change with each compile.
fn without_module_id(name: &str) -> Option<String> {
    let StaticName { module_id, rest } = StaticName::parse(name.as_bytes())?;
    Some(str::from_utf8(rest).ok()?.replace(str::from_utf8(module_id).ok()?, ""))
}

/// A hash of a kernel's name that is the same in each compile.
fn lasting_hash(name: &str) -> usize {
    let lasting = without_module_id(name).unwrap_or_else(|| name.into());
    let [a, b, c, d, ..] = *blake3::hash(lasting.as_bytes()).as_bytes();
    u32::from_le_bytes([a, b, c, d]) as usize
}
