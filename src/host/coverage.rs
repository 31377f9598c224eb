//! Which device link each module calls at start-up.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::file::{File, Kind};
use super::record::Record;
use super::{HeldModule, loading};
use crate::input::host::REGISTER_PREFIX;

/// The name of a shared library or a finished program. The objects of a link are on one side together.
pub fn side<'l>(file: &'l File) -> &'l str {
    if file.kind == Kind::Object { "" } else { &file.name }
}

/// What the loader knows of a file's symbols.
struct Bindings<'a> {
    bound_by_loader: HashSet<&'a [u8]>,
    versions: HashMap<&'a [u8], &'a [u8]>,
}

pub struct Coverage<'l, 'a> {
    /// For each module's id, the files whose device links cover it, in the loader's order.
    pub links: HashMap<&'a [u8], Vec<&'l File<'a>>>,
    /// The files whose device links can take over from others.
    recorded: Vec<(&'l File<'a>, &'l Record)>,
    /// The libraries that are given beside a program which does not need them.
    plugins: Vec<&'l File<'a>>,
    bindings: RefCell<HashMap<&'l str, Rc<Bindings<'a>>>>,
}

impl<'l, 'a> Coverage<'l, 'a> {
    pub fn new(files: impl IntoIterator<Item = &'l File<'a>>) -> Self {
        let (mut files, mut links) = (Vec::from_iter(files), HashMap::<_, Vec<_>>::default());
        for &file in &files {
            for &id in &file.covered {
                links.entry(id).or_default().push(file);
            }
        }
        let recorded = files.iter().filter_map(|&file| Some((file, file.record.as_ref()?))).collect();
        let programs = Vec::from_iter(files.iter().copied().filter(|file| file.kind == Kind::Program));
        let at_start = loading::in_order(&programs, &files);
        files.retain(|&file| !programs.is_empty() && !at_start.iter().any(|&other| std::ptr::eq(other, file)));
        Coverage { links, recorded, plugins: files, bindings: RefCell::default() }
    }

    pub fn is_loaded_later(&self, file: &File) -> bool {
        self.plugins.iter().any(|&plugin| std::ptr::addr_eq(plugin, file))
    }

    fn comes_too_late(&self, link: &File, caller: &File) -> bool {
        link.record.is_some() && self.is_loaded_later(link) && !self.is_loaded_later(caller)
    }

    /// The largest link that has joined this file, as `taker_of` in the registration code finds it.
    fn taker(&self, file: &'l File<'a>) -> Option<&'l File<'a>> {
        let own = file.record.as_ref()?;
        let takes = |&&(other, record): &&(&File, &Record)| {
            let yields = own.joins(other) && own.identity > record.identity;
            !std::ptr::addr_eq(other, file) && record.joins(file) && !yields && !self.comes_too_late(other, file)
        };
        let takers = self.recorded.iter().filter(takes);
        takers.rev().max_by_key(|(_, record)| (record.calls(), record.libraries.len())).map(|&(other, _)| other)
    }

    /// The file whose device link gets the calls to this file's.
    pub fn winner(&self, file: &'l File<'a>) -> &'l File<'a> {
        let chain = std::iter::successors(Some(file), |file| self.taker(file));
        chain.take(self.recorded.len() + 1).last().unwrap_or(file)
    }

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

    /// The file to which a module's `__cudaRegisterLinkedBinary` symbol is bound.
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
            Some(_) => offered.find(|link| self.gives_way(file, &name, link)).or(own),
            None => offered.find(|link| self.has_fitting_version(file, &name, link)),
        }
    }
}
