//! Follows the references of some modules' kernels, into the modules of lenders where their own lack a definition.
//!
//! ```text
//! own:  kernel k calls triple        lender: A defines triple and rank; its kernel warm calls B's log
//! k reaches triple and not rank. A is borrowed for triple, and B since no module of a link may lack a definition.
//! ```

use foldhash::HashMap;
use indexmap::{IndexMap, IndexSet};

use super::names;
use super::outline::{Binding, Item, ItemKind, Outline};

/// An item of one of the modules that a walk knows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    pub module: usize,
    pub item: usize,
}

/// The definition that a link of some modules takes for each name.
#[derive(Clone)]
pub struct Scope<'o> {
    outlines: &'o [&'o Outline],
    definitions: HashMap<&'o [u8], Site>,
}

impl<'o> Scope<'o> {
    pub fn new(outlines: &'o [&'o Outline], modules: impl IntoIterator<Item = usize>) -> Self {
        let mut scope = Scope { outlines, definitions: HashMap::default() };
        for module in modules {
            scope.add(module);
        }
        scope
    }

    /// Takes a module's definitions, where they are the first of their names or replace weak ones.
    fn add(&mut self, module: usize) {
        for (at, (name, item)) in self.outlines[module].items.iter().enumerate() {
            if !item.is_defined || item.binding == Binding::Local {
                continue;
            }
            let wins = match self.get(name) {
                Some(earlier) => item.binding == Binding::Global && self.item(earlier).binding == Binding::Weak,
                None => true,
            };
            if wins {
                self.definitions.insert(name, Site { module, item: at });
            }
        }
    }

    pub fn get(&self, name: &[u8]) -> Option<Site> {
        self.definitions.get(name).copied()
    }

    pub fn item(&self, site: Site) -> &'o Item {
        &self.outlines[site.module].items[site.item]
    }

    pub fn name(&self, site: Site) -> &'o [u8] {
        self.outlines[site.module].name(site.item)
    }
}

/// Where definitions can be borrowed.
pub trait Lenders {
    /// The definition of `name` that the borrowed `module` was linked with.
    fn beside(&self, module: usize, name: &[u8]) -> Option<Site>;
    /// A definition of `name` in any lender.
    fn anywhere(&self, name: &[u8]) -> Option<Site>;
}

pub struct NoLenders;

impl Lenders for NoLenders {
    fn beside(&self, _: usize, _: &[u8]) -> Option<Site> {
        None
    }

    fn anywhere(&self, _: &[u8]) -> Option<Site> {
        None
    }
}

/// The lender is one program or library.
impl Lenders for Scope<'_> {
    fn beside(&self, _: usize, name: &[u8]) -> Option<Site> {
        self.get(name)
    }

    fn anywhere(&self, name: &[u8]) -> Option<Site> {
        self.get(name)
    }
}

/// Where a walk starts.
#[derive(Clone, Copy)]
pub struct Roots<'r> {
    /// It starts at their kernels, and at the pointers in their variables, which the host can read.
    pub modules: &'r [usize],
    /// It starts at their other functions too, as with `-g`.
    pub has_all_functions: bool,
}

#[derive(Default)]
pub struct Footprint<'o> {
    pub reached: IndexSet<Site>,
    /// Each signature that is called through a pointer, with a caller.
    pub called: IndexMap<&'o [u8], Site>,
    /// Each function whose address is taken, with its signature.
    pub taken: IndexMap<Site, &'o [u8]>,
    /// The lenders' modules that a link needs, each with the first symbol that it is needed for.
    pub borrowed: IndexMap<usize, &'o [u8]>,
    /// What is reached and defined nowhere.
    pub missing: IndexSet<&'o [u8]>,
}

struct Walk<'w, 'o> {
    scope: Scope<'o>,
    lenders: &'w dyn Lenders,
    found: Footprint<'o>,
}

impl<'o> Footprint<'o> {
    /// Walks from `roots`, and gives all that they reach and borrow. `scope` has the modules that are linked with them
    /// in any case.
    pub fn new(scope: Scope<'o>, roots: Roots, lenders: &dyn Lenders) -> Self {
        let mut walk = Walk { scope, lenders, found: Footprint::default() };
        // A borrowed module can replace a weak function that the walk has been through.
        loop {
            let count = walk.found.borrowed.len();
            walk.start_at(roots);
            walk.follow_references();
            walk.borrow_for_dead_code(roots);
            if walk.found.borrowed.len() == count {
                return walk.found;
            }
            walk.found = Footprint { borrowed: walk.found.borrowed, ..Footprint::default() };
        }
    }
}

impl<'o> Walk<'_, 'o> {
    /// Marks the roots as reached: the modules' kernels, their variables with pointers other than virtual tables, and
    /// if asked for, their functions.
    fn start_at(&mut self, roots: Roots) {
        for &module in roots.modules {
            for (at, (name, item)) in self.scope.outlines[module].items.iter().enumerate() {
                let is_root = match item.kind {
                    ItemKind::Kernel => true,
                    ItemKind::Function => roots.has_all_functions,
                    ItemKind::Variable => !item.uses.is_empty() && !names::is_virtual_table(name),
                    ItemKind::Stateless => false,
                };
                if is_root && item.is_defined {
                    self.reach(Site { module, item: at });
                }
            }
        }
    }

    /// Reaches all that the reached items use, until nothing is new, and notes their indirect calls and taken
    /// addresses.
    fn follow_references(&mut self) {
        let mut next = 0;
        while let Some(&site) = self.found.reached.get_index(next) {
            next += 1;
            let item = self.scope.item(site);
            for signature in &item.calls {
                self.found.called.entry(signature).or_insert(site);
            }
            for &used in &item.uses {
                let reference = Site { module: site.module, item: used };
                let Some(target) = self.reach(reference) else { continue };
                if item.takes.contains(&used) {
                    let signature = self.scope.item(reference).signature.as_deref();
                    self.found.taken.insert(target, signature.unwrap_or_default());
                }
            }
        }
    }

    /// Notes the definition of `reference` as reached and gives it, or notes that a needed one is missing.
    fn reach(&mut self, reference: Site) -> Option<Site> {
        let target = self.resolve(reference);
        if let Some(target) = target {
            self.found.reached.insert(target);
        } else if self.scope.item(reference).is_needed() {
            self.found.missing.insert(self.scope.name(reference));
        }
        target
    }

    /// Borrows definitions for the root modules' undefined variables, and for all that the borrowed modules lack, even
    /// if nothing reaches them. A link fails for an undefined variable even in dead code. The driver, which may have to
    /// link the modules again for a later GPU, keeps all kernels of the borrowed ones.
    fn borrow_for_dead_code(&mut self, roots: Roots) {
        for &module in roots.modules {
            self.resolve_needs(module, |item| item.kind == ItemKind::Variable);
        }
        let mut next = 0;
        while let Some((&module, _)) = self.found.borrowed.get_index(next) {
            next += 1;
            self.resolve_needs(module, |_| true);
        }
    }

    /// Borrows definitions for those undefined items of a module that `matters` accepts.
    fn resolve_needs(&mut self, module: usize, matters: fn(&Item) -> bool) {
        for (at, item) in self.scope.outlines[module].items.values().enumerate() {
            if item.is_needed() && matters(item) {
                self.resolve(Site { module, item: at });
            }
        }
    }

    /// The definition that `reference` stands for, if any. A local item or a strong definition stands for itself.
    /// Borrowed code takes its own lender's definition, unless that is weak and the scope has one. Otherwise it is the
    /// scope's or, for a needed item, any lender's. A lender's module is borrowed for it, and joins the scope.
    fn resolve(&mut self, reference: Site) -> Option<Site> {
        let (item, name) = (self.scope.item(reference), self.scope.name(reference));
        if item.binding == Binding::Local || item.binding == Binding::Global && item.is_defined {
            return Some(reference);
        }
        let linked = self.scope.get(name);
        // Borrowed code means the definition of its own library, though the borrower has one of that name.
        let is_borrowed = self.found.borrowed.contains_key(&reference.module);
        let at_home = if is_borrowed { self.lenders.beside(reference.module, name) } else { None };
        // That definition wins if the scope has none or it is strong. Else the scope's does, and failing that any
        // lender's.
        let lent = match at_home {
            Some(home) if linked.is_none() || self.scope.item(home).binding == Binding::Global => home,
            _ if linked.is_none() && item.is_needed() => self.lenders.anywhere(name)?,
            _ => return linked,
        };
        if !self.found.borrowed.contains_key(&lent.module) {
            self.found.borrowed.insert(lent.module, name);
            self.scope.add(lent.module);
        }
        Some(lent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes an outline from words of the form `KIND:NAME,USED,USED`. A kind is `kernel`, `function`, `weak` or
    /// `variable`. A name that is only used is an undefined function.
    fn outline(text: &str) -> Outline {
        let mut outline = Outline::default();
        for word in text.split(' ') {
            let (kind, rest) = word.split_once(':').unwrap();
            let mut names = rest.split(',').map(|name| {
                let entry = outline.items.entry(name.into());
                let index = entry.index();
                entry.or_insert(Item::new(ItemKind::Function, Binding::Global, false));
                index
            });
            let (index, uses) = (names.next().unwrap(), names.collect());
            outline.items[index] = match kind {
                "kernel" => Item { uses, ..Item::new(ItemKind::Kernel, Binding::Global, true) },
                "function" => Item { uses, ..Item::new(ItemKind::Function, Binding::Global, true) },
                "weak" => Item { uses, ..Item::new(ItemKind::Function, Binding::Weak, true) },
                _ => Item { uses, ..Item::new(ItemKind::Variable, Binding::Global, true) },
            };
        }
        outline
    }

    /// What the first module reaches, as `MODULE.NAME`, and which of the others it borrows.
    fn walk(texts: &[&str]) -> (String, Vec<usize>) {
        let outlines = Vec::from_iter(texts.iter().map(|text| outline(text)));
        let outlines = Vec::from_iter(&outlines);
        let lenders = Scope::new(&outlines, 1..outlines.len());
        let roots = Roots { modules: &[0], has_all_functions: false };
        let found = Footprint::new(Scope::new(&outlines, [0]), roots, &lenders);
        let name = |&site: &Site| format!("{}.{}", site.module, lenders.name(site).escape_ascii());
        (Vec::from_iter(found.reached.iter().map(name)).join(" "), found.borrowed.into_keys().collect())
    }

    #[test]
    fn a_borrowed_module_brings_what_it_needs_and_its_kernels_reach_nothing() {
        let texts =
            ["kernel:k,triple", "function:triple variable:rank kernel:warm,rank,log", "function:log", "function:x"];
        assert_eq!(walk(&texts), ("0.k 1.triple".into(), vec![1, 2]));
    }

    #[test]
    fn a_borrowed_module_replaces_a_weak_function() {
        let texts = ["kernel:k,hook,triple weak:hook", "function:triple function:hook,rank variable:rank"];
        assert_eq!(walk(&texts).0, "0.k 1.hook 1.triple 1.rank");
    }

    #[test]
    fn borrowed_code_keeps_its_own_variable() {
        let texts = ["kernel:k,get variable:count", "function:get,count", "variable:count"];
        assert_eq!(walk(&texts), ("0.k 1.get 2.count".into(), vec![1, 2]));
    }
}
