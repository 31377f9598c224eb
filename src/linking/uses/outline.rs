//! A module reduced to its functions and variables, and which of them each one names. Code can differ by target, so an
//! outline holds the union of several cubins.

use std::collections::BTreeSet;

use foldhash::HashSet;
use indexmap::IndexMap;
use memchr::memmem;
use xxhash_rust::xxh3::xxh3_64;

use super::names;
use crate::formats::cubin::{Mention, Signed};
use crate::formats::cubin::{Module, NONE, Plane, PoolKind, Role, Space, Symbol, elf, is_system_call};
use crate::foundations::target::Arch;

/// Parts of the names of the functions by which device code launches a kernel, and of their inline wrappers.
const LAUNCHES: [&str; 2] = ["GetParameterBuffer", "LaunchDevice"];
const KERNEL_SIGNATURE: &[u8] = b"kernel";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ItemKind {
    /// A literal, or data that lasts for one launch, such as a `__shared__` variable. A copy of it serves as well.
    Stateless,
    Function,
    Kernel,
    Variable,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Binding {
    Local,
    Weak,
    Global,
}

/// A function or a variable. The numbers are those of other items of the outline.
#[derive(Debug)]
pub struct Item {
    pub kind: ItemKind,
    pub binding: Binding,
    pub is_defined: bool,
    pub size: u64,
    /// It is a variable without an initial value, or a constant that is all zeros.
    pub is_zeroed: bool,
    pub uses: BTreeSet<usize>,
    /// The functions among those whose addresses it takes.
    pub takes: BTreeSet<usize>,
    /// The signatures of its indirect calls.
    pub calls: BTreeSet<Vec<u8>>,
    /// Its own, if its address is taken.
    pub signature: Option<Vec<u8>>,
    /// Empty unless it is a weak function.
    pub weak_builds: Vec<Build>,
}

/// A function's code for one target.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Build {
    pub target: Arch,
    hash: u64,
}

impl Item {
    pub fn new(kind: ItemKind, binding: Binding, is_defined: bool) -> Self {
        Item {
            kind,
            binding,
            is_defined,
            size: 0,
            is_zeroed: false,
            uses: BTreeSet::new(),
            takes: BTreeSet::new(),
            calls: BTreeSet::new(),
            signature: None,
            weak_builds: Vec::new(),
        }
    }

    /// Whether it is a variable that is of no use unless it is written: it has no initial value, and is no empty
    /// object.
    pub fn must_be_written(&self) -> bool {
        self.is_zeroed && self.size > 1
    }

    /// Whether another module must define it.
    pub fn is_needed(&self) -> bool {
        !self.is_defined && self.binding == Binding::Global
    }
}

#[derive(Debug, Default)]
pub struct Outline {
    pub items: IndexMap<Vec<u8>, Item, foldhash::fast::RandomState>,
}

impl Outline {
    pub fn name(&self, item: usize) -> &[u8] {
        self.items.get_index(item).map_or(&[], |(name, _)| name)
    }

    /// The names of the items of one kind that it defines.
    pub fn defined(&self, kind: ItemKind) -> impl Iterator<Item = &[u8]> {
        let found = self.items.iter().filter(move |(_, item)| item.is_defined && item.kind == kind);
        found.map(|(name, _)| name.as_slice())
    }

    /// The numbers of the items that some item names.
    pub fn used_items(&self) -> HashSet<usize> {
        self.items.values().flat_map(|item| &item.uses).copied().collect()
    }

    /// Whether two copies of the module could be told apart: it defines a variable, or takes or calls a function
    /// pointer. An empty object, whose size is 1, does not count if it is not global and nothing uses it. Headers
    /// define many.
    pub fn has_state(&self) -> bool {
        let used = self.used_items();
        self.items.values().enumerate().any(|(at, item)| {
            let is_variable = item.kind == ItemKind::Variable && item.is_defined;
            let matters = item.size > 1 || item.binding == Binding::Global || used.contains(&at);
            let uses_function_pointers = !item.takes.is_empty() || !item.calls.is_empty();
            is_variable && matters || uses_function_pointers
        })
    }

    /// Whether its host code tells the CUDA runtime of any kernel or variable.
    pub fn registers_something(&self) -> bool {
        let has_twin = |name| !names::is_unknown_to_host(name) && !names::is_unnamed(name);
        self.defined(ItemKind::Kernel).next().is_some() || self.defined(ItemKind::Variable).any(has_twin)
    }

    /// Adds a cubin's functions and variables, and their references.
    pub fn add(&mut self, module: &Module) {
        let items = Vec::from_iter(module.symbols.iter().map(|symbol| self.add_symbol(module, symbol)));
        let mut reader = Reader { outline: self, module, items };
        reader.read_call_graph();
        reader.read_relocations();
        self.add_kernel_pointers();
    }

    /// Notes the launches through pointers. An item that names kernels without launching takes their addresses. One
    /// that launches without naming a kernel makes an indirect call. Both use [`KERNEL_SIGNATURE`].
    fn add_kernel_pointers(&mut self) {
        let has_launch_in_name =
            |name: &Vec<u8>| LAUNCHES.iter().any(|part| memmem::find(name, part.as_bytes()).is_some());
        let is_launch_function = Vec::from_iter(self.items.keys().map(has_launch_in_name));
        for at in (0..self.items.len()).filter(|&at| !is_launch_function[at]) {
            let uses = &self.items[at].uses;
            let is_other_kernel = |&used: &usize| used != at && self.items[used].kind == ItemKind::Kernel;
            let named_kernels = Vec::from_iter(uses.iter().copied().filter(is_other_kernel));
            let launches_a_kernel = uses.iter().any(|&used| is_launch_function[used]);
            if !launches_a_kernel {
                for &kernel in &named_kernels {
                    self.items[kernel].signature = Some(KERNEL_SIGNATURE.into());
                }
                self.items[at].takes.extend(named_kernels);
            } else if named_kernels.is_empty() {
                self.items[at].calls.insert(KERNEL_SIGNATURE.into());
            }
        }
    }

    /// Adds a symbol's item, or updates the item of its name, and gives its number; `None` for a symbol that is no
    /// item.
    fn add_symbol(&mut self, module: &Module, symbol: &Symbol) -> Option<usize> {
        let is_drivers = !symbol.is_defined() && (symbol.is_supplied() || is_system_call(symbol.name));
        if symbol.kind() == elf::STT_SECTION || symbol.is_stray_label() || symbol.is_dynamic_shared() || is_drivers {
            return None;
        }
        let binding = if symbol.is_local() {
            Binding::Local
        } else if symbol.is_weak() || symbol.is_common() {
            Binding::Weak
        } else {
            Binding::Global
        };
        let kind = kind_of(module, symbol);
        let entry = self.items.entry(symbol.name.into());
        let index = entry.index();
        let item = entry.or_insert(Item::new(kind, binding, false));
        // Where symbols of one name differ in kind, the later variant of `ItemKind` wins.
        item.kind = item.kind.max(kind);
        if symbol.is_defined() || symbol.is_texture_like() {
            let bytes = module.contents_of(symbol);
            item.is_zeroed = symbol.role == Role::Pool(PoolKind::Zeroed) || symbol.is_common();
            item.is_zeroed |= symbol.role == Role::Pool(PoolKind::Constant) && bytes.iter().all(|&byte| byte == 0);
            item.is_defined = true;
            item.binding = binding;
            item.size = symbol.size;
            if symbol.is_weak() && symbol.is_function() {
                item.weak_builds.push(Build { target: module.arch, hash: xxh3_64(module.contents_of(symbol)) });
            }
        }
        Some(index)
    }
}

/// The kind of item that a symbol is. Literals, data of one launch and a function's own data are stateless.
fn kind_of(module: &Module, symbol: &Symbol) -> ItemKind {
    if symbol.is_kernel() {
        return ItemKind::Kernel;
    }
    if symbol.is_function() {
        return ItemKind::Function;
    }
    let is_of_one_launch = matches!(symbol.space(), Space::Shared | Space::Local | Space::Reserved);
    // Text is two or more bytes without control characters, and then a NUL.
    let is_text = || match module.contents_of(symbol) {
        [letters @ .., 0] => letters.len() > 1 && letters.iter().all(|&letter| letter >= b' '),
        _ => false,
    };
    let is_literal = if symbol.is_local() {
        names::is_private_literal(symbol.name) || names::is_unnamed(symbol.name) && is_text()
    } else {
        names::is_weak_literal(symbol.name)
    };
    if is_of_one_launch || is_literal || matches!(symbol.role, Role::Part(_)) {
        ItemKind::Stateless
    } else {
        ItemKind::Variable
    }
}

/// How one item names another.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Plain,
    TakesAddress,
}

/// Adds the references of one cubin to an outline. Its numbers are those of the cubin's symbols.
struct Reader<'r, 'a> {
    outline: &'r mut Outline,
    module: &'r Module<'a>,
    /// The item of each symbol.
    items: Vec<Option<usize>>,
}

impl Reader<'_, '_> {
    /// The outline's item for a symbol, if it has one.
    fn item(&mut self, symbol: u32) -> Option<&mut Item> {
        let index = (*self.items.get(symbol as usize)?)?;
        Some(&mut self.outline.items[index])
    }

    /// Notes that `user` names `used`, if both are items. A taken address is noted too, if it is a device function's.
    fn add_use(&mut self, user: u32, used: u32, how: Use) {
        let is_function = self.module.symbols[used as usize].is_function();
        let is_kernel = self.module.symbols[used as usize].is_kernel();
        let Some(used) = self.items[used as usize] else { return };
        let Some(user) = self.item(user) else { return };
        user.uses.insert(used);
        if how == Use::TakesAddress && is_function && !is_kernel {
            user.takes.insert(used);
        }
    }

    /// Adds the calls, the taken addresses and the signatures that the cubin lists. An alias or a subroutine uses the
    /// function that it lies in.
    fn read_call_graph(&mut self) {
        let module = self.module;
        for &Mention { user: caller, used: callee } in &module.calls.direct {
            self.add_use(caller, callee, Use::Plain);
        }
        for &Mention { user, used: function } in &module.calls.address_uses {
            self.add_use(user, function, Use::TakesAddress);
        }
        for &Signed { function: caller, signature } in &module.calls.indirect {
            if let Some(caller) = self.item(caller) {
                caller.calls.insert(signature.into());
            }
        }
        for &Signed { function, signature } in &module.calls.address_taken {
            if let Some(function) = self.item(function) {
                function.signature = Some(signature.into());
            }
        }
        // An alias or a subroutine lies in another function's code.
        for (symbol, index) in module.symbols.iter().zip(0..) {
            if symbol.is_function() && symbol.owner != NONE && symbol.owner != index {
                self.add_use(index, symbol.owner, Use::Plain);
            }
        }
    }

    /// The variables of a section, in the order of their places.
    fn variables_in(&self, section: u32) -> Vec<u32> {
        let symbols = self.module.symbols.iter().zip(0..);
        let inside = symbols.filter(|(symbol, _)| symbol.section == section && symbol.kind() != elf::STT_SECTION);
        let mut variables = Vec::from_iter(inside.map(|(_, index)| index));
        variables.sort_by_key(|&index| self.module.symbols[index as usize].value);
        variables
    }

    /// Adds the use that a relocation stands for. A reference to a whole pool may mean any of its variables.
    fn add_reference(&mut self, user: u32, used: u32, how: Use) {
        let symbol = self.module.symbols[used as usize];
        if symbol.kind() == elf::STT_SECTION && matches!(symbol.role, Role::Pool(_)) {
            for variable in self.variables_in(symbol.section) {
                self.add_use(user, variable, Use::Plain);
            }
        } else {
            self.add_use(user, used, how);
        }
    }

    /// Adds a use for each relocation in the machine plane, by the function or the variable that holds it.
    fn read_relocations(&mut self) {
        let module = self.module;
        for (section, index) in module.sections.iter().zip(0..) {
            if section.plane() != Plane::Machine || !section.has_relocations() {
                continue;
            }
            match section.role {
                Role::Part(_) => {
                    let Some(function) = module.functions.get(section.owner as usize) else { continue };
                    for entry in module.relocations_of(section) {
                        self.add_reference(function.symbol, entry.symbol, Use::Plain);
                    }
                }
                Role::Pool(PoolKind::Initialized | PoolKind::Constant) => {
                    let variables = self.variables_in(index);
                    for entry in module.relocations_of(section) {
                        // The relocation lies in the last variable that starts at or before it.
                        let starts_before = |&variable: &u32| module.symbols[variable as usize].value <= entry.offset;
                        if let Some(&holder) = variables[..variables.partition_point(starts_before)].last() {
                            self.add_reference(holder, entry.symbol, Use::TakesAddress);
                        }
                    }
                }
                // Nothing says which function reads which of these addresses.
                Role::Pool(PoolKind::Addresses) => {
                    for entry in module.relocations_of(section) {
                        for function in &module.functions {
                            self.add_reference(function.symbol, entry.symbol, Use::Plain);
                        }
                    }
                }
                _ => {}
            }
        }
    }
}
