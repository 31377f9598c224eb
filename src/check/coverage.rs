//! Which device link each module calls at start-up.

use std::cell::RefCell;

use foldhash::{HashMap, HashSet};

use crate::host::HeldModule;
use crate::host::file::{File, Kind};
use crate::input::host::REGISTER_PREFIX;

/// The name of a shared library or a finished program. The objects of a link are on one side together.
pub fn side<'l>(file: &'l File) -> &'l str {
    if file.kind == Kind::Object { "" } else { &file.name }
}

pub struct Coverage<'l, 'a> {
    /// For each module's id, the files whose device links cover it, in the loader's order.
    pub links: HashMap<&'a [u8], Vec<&'l File<'a>>>,
    bound_by_loader: RefCell<HashMap<&'l str, HashSet<&'a [u8]>>>,
}

impl<'l, 'a> Coverage<'l, 'a> {
    pub fn new(files: &'l [File<'a>]) -> Self {
        let mut links: HashMap<_, Vec<_>> = HashMap::default();
        files.iter().for_each(|file| file.covered.iter().for_each(|&id| links.entry(id).or_default().push(file)));
        Coverage { links, bound_by_loader: RefCell::default() }
    }

    /// Whether an earlier file's definition of `name` takes the place of this file's own.
    pub fn gives_way(&self, file: &'l File<'a>, name: &[u8]) -> bool {
        let mut known = self.bound_by_loader.borrow_mut();
        file.kind == Kind::Shared && known.entry(&file.name).or_insert_with(|| file.bound_by_loader()).contains(name)
    }

    /// The file with the device link to which a module's `__cudaRegisterLinkedBinary` symbol is bound.
    pub fn of(&self, HeldModule { file, module }: HeldModule<'l, 'a>) -> Option<&'l File<'a>> {
        let id = module.id?;
        let links = self.links.get(id)?.iter().copied();
        let own = links.clone().find(|link| side(link) == side(file));
        let first = links.clone().find(|link| link.exported.contains(&id));
        match own {
            Some(_) if links.len() == 1 || !self.gives_way(file, &[REGISTER_PREFIX.as_bytes(), id].concat()) => own,
            _ => first.or(own),
        }
    }
}
