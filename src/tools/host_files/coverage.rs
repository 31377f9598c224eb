//! Which device link each module calls at start-up.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::file::{File, Kind};
use super::record::Record;
use super::{HeldModule, loading};
use crate::linking::input::host::REGISTER_PREFIX;

/// The name of a file's side: its own for a shared library or a program. The objects of a link are on one side
/// together, which has no name.
pub fn side<'l>(file: &'l File) -> &'l str {
    if file.kind == Kind::Object { "" } else { &file.name }
}

/// What the loader knows of a file's symbols.
struct Bindings<'a> {
    bound_by_loader: HashSet<&'a [u8]>,
    versions: HashMap<&'a [u8], &'a [u8]>,
}

/// A file whose device link can take over from others.
struct Joiner<'l, 'a> {
    file: &'l File<'a>,
    record: &'l Record,
    joined: Vec<&'l File<'a>>,
}

/// Groups the files as they are loaded: first a program with all that it needs, then each other library with its own
/// needs. Without a program, all are one group.
fn batches_of<'l, 'a>(files: &[&'l File<'a>]) -> Vec<Vec<&'l File<'a>>> {
    let programs = Vec::from_iter(files.iter().copied().filter(|file| file.kind == Kind::Program));
    let mut batches = vec![if programs.is_empty() { files.to_vec() } else { loading::in_order(&programs, files) }];
    for &file in files.iter().filter(|file| file.kind == Kind::Shared) {
        if !batches.iter().any(|batch| file.is_among(batch)) {
            batches.push(loading::in_order(&[file], files));
        }
    }
    batches
}

pub struct Coverage<'l, 'a> {
    /// For each module's id, the files whose device links cover it, in the loader's order.
    pub links: HashMap<&'a [u8], Vec<&'l File<'a>>>,
    joiners: Vec<Joiner<'l, 'a>>,
    /// The files of a program's start, and then those of each library that is given beside it, as if it were opened.
    batches: Vec<Vec<&'l File<'a>>>,
    bindings: RefCell<HashMap<&'l str, Rc<Bindings<'a>>>>,
}

impl<'l, 'a> Coverage<'l, 'a> {
    /// Indexes which of the files cover each module, which have joined others, and in which groups they are loaded.
    pub fn new(files: impl IntoIterator<Item = &'l File<'a>>) -> Self {
        let (files, mut links) = (Vec::from_iter(files), HashMap::<_, Vec<_>>::default());
        for &file in &files {
            for &id in &file.covered {
                links.entry(id).or_default().push(file);
            }
        }
        let mut joiners = Vec::new();
        for &file in &files {
            if let Some(record) = &file.record {
                joiners.push(Joiner { file, record, joined: file.joined(&files) });
            }
        }
        Coverage { links, joiners, batches: batches_of(&files), bindings: RefCell::default() }
    }

    /// The number of the batch in which a file is loaded.
    fn batch_of(&self, file: &File) -> usize {
        self.batches.iter().position(|batch| file.is_among(batch)).unwrap_or(0)
    }

    /// Whether `link` is loaded in a later batch than `caller`, whose modules have by then called their device links.
    /// Only a file with a record from `--host-link` counts as late.
    pub fn comes_too_late(&self, link: &File, caller: &File) -> bool {
        link.record.is_some() && self.batch_of(link) > self.batch_of(caller)
    }

    /// The file whose device link takes over from that of `file`, as `taker_of` in the registration code finds it. It
    /// must have joined `file`, and be loaded in time for the `caller`. Among several, the one that awaits most calls
    /// wins, then the one with most libraries, and then the first.
    fn taker(&self, file: &'l File<'a>, caller: &File) -> Option<&'l File<'a>> {
        let own = self.joiners.iter().find(|joiner| std::ptr::eq(joiner.file, file))?;
        let takes = |other: &&Joiner| {
            // Of two links that have joined each other, the one with the higher identity wins.
            let yields = other.file.is_among(&own.joined) && own.record.identity > other.record.identity;
            file.is_among(&other.joined) && !yields && !self.comes_too_late(other.file, caller)
        };
        let takers = self.joiners.iter().filter(takes);
        // `max_by_key` gives the last of equals, so the reversal makes it the first.
        takers.rev().max_by_key(|other| (other.record.calls(), other.record.libraries.len())).map(|other| other.file)
    }

    /// The file whose device link gets the calls to this file's.
    pub fn winner(&self, file: &'l File<'a>) -> &'l File<'a> {
        // Follow the takeovers to their end. The limit ends a circle of them.
        let chain = std::iter::successors(Some(file), |next| self.taker(next, file));
        chain.take(self.joiners.len() + 1).last().unwrap_or(file)
    }

    /// Reads a file's bindings, once.
    fn bindings(&self, file: &'l File<'a>) -> Rc<Bindings<'a>> {
        let read = || Rc::new(Bindings { bound_by_loader: file.bound_by_loader(), versions: file.symbol_versions() });
        self.bindings.borrow_mut().entry(&file.name).or_insert_with(read).clone()
    }

    /// Whether the loader, if it comes to `definer` first, takes its definition of `name` for `user`.
    fn has_fitting_version(&self, user: &'l File<'a>, name: &[u8], definer: &'l File<'a>) -> bool {
        match (self.bindings(user).versions.get(name), self.bindings(definer).versions.get(name)) {
            (Some(wanted), Some(offered)) => wanted == offered,
            _ => true,
        }
    }

    /// Whether an earlier file's definition of `name` takes the place of this file's own.
    pub fn gives_way(&self, file: &'l File<'a>, name: &[u8], earlier: &'l File<'a>) -> bool {
        file.kind == Kind::Shared
            && self.bindings(file).bound_by_loader.contains(name)
            && self.has_fitting_version(file, name, earlier)
    }

    /// The file with the device link that a module calls, or that has copied it.
    pub fn of(&self, held: HeldModule<'l, 'a>) -> Option<&'l File<'a>> {
        if held.module.is_copy {
            return Some(held.file);
        }
        let bound = self.bound(held)?;
        Some(if bound.records(held.module) { self.winner(bound) } else { bound })
    }

    /// The file to which a module's `__cudaRegisterLinkedBinary` symbol is bound. That is its own side's device link,
    /// or the first exported one that the loader would take. `None` if there is neither.
    fn bound(&self, HeldModule { file, module }: HeldModule<'l, 'a>) -> Option<&'l File<'a>> {
        let id = module.id?;
        let links = self.links.get(id)?.iter().copied();
        let own = links.clone().find(|link| side(link) == side(file));
        if own.is_some() && links.len() == 1 {
            return own;
        }
        let name = [REGISTER_PREFIX.as_bytes(), id].concat();
        let mut offered = links.filter(|link| link.exported.contains(&id) && !self.comes_too_late(link, file));
        match own {
            // A side with a link of its own keeps that, unless the loader puts an exported one in its place.
            Some(_) => offered.find(|link| self.gives_way(file, &name, link)).or(own),
            None => offered.find(|link| self.has_fitting_version(file, &name, link)),
        }
    }
}
