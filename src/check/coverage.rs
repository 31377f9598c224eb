//! Which device link each module calls at start-up.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use crate::host::HeldModule;
use crate::host::file::{File, Kind};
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
    bindings: RefCell<HashMap<&'l str, Rc<Bindings<'a>>>>,
}

impl<'l, 'a> Coverage<'l, 'a> {
    pub fn new(files: &'l [File<'a>]) -> Self {
        let mut links: HashMap<_, Vec<_>> = HashMap::default();
        for file in files {
            for &id in &file.covered {
                links.entry(id).or_default().push(file);
            }
        }
        Coverage { links, bindings: RefCell::default() }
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

    /// The file with the device link to which a module's `__cudaRegisterLinkedBinary` symbol is bound.
    pub fn of(&self, HeldModule { file, module }: HeldModule<'l, 'a>) -> Option<&'l File<'a>> {
        let id = module.id?;
        let links = self.links.get(id)?.iter().copied();
        let own = links.clone().find(|link| side(link) == side(file));
        if own.is_some() && links.len() == 1 {
            return own;
        }
        let name = [REGISTER_PREFIX.as_bytes(), id].concat();
        let mut offered = links.filter(|link| link.exported.contains(&id));
        match own {
            Some(_) => offered.find(|link| self.gives_way(file, &name, link)).or(own),
            None => offered.find(|link| self.has_fitting_version(file, &name, link)),
        }
    }
}
