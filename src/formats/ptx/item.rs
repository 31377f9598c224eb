//! What the parser finds in a module.

use std::ops::Range;

use foldhash::HashSet;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Kernel,
    Function,
    Global,
    Constant,
    Shared,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Linkage {
    /// Declared here, and defined elsewhere.
    External,
    #[default]
    Private,
    Weak,
    Visible,
}

/// A place in an item's text that names an item, perhaps itself.
#[derive(Clone)]
pub(super) struct Naming {
    pub range: Range<usize>,
    pub item: usize,
}

/// A function or a variable.
#[derive(Clone, Default)]
pub struct Item<'t> {
    pub kind: Kind,
    pub linkage: Linkage,
    pub name: &'t str,
    /// From the word after its linkage to its end.
    pub text: &'t str,
    /// The items that it names, in the order of its text.
    pub uses: Vec<usize>,
    /// It does more with some function or kernel than call it.
    pub takes_addresses: bool,
    pub calls_indirectly: bool,
    /// Its body declares a variable in global or constant memory, as inline assembly can.
    pub has_own_variables: bool,
    /// A variable's size in bytes. An array of unknown length has the size 0.
    pub size: u64,
    pub align: u64,
    /// The type of a variable's elements, such as `.b8`.
    pub element: &'t str,
    /// The names of a function's parameters and results.
    pub parameters: Vec<&'t str>,
    pub results: Vec<&'t str>,
    pub(super) parameters_end: usize,
    /// Where its declaration ends in its text, and its body or its initial value follows.
    pub(super) declaration_end: usize,
    /// The module declares this function before it defines it.
    pub(super) has_prototype: bool,
    pub(super) namings: Vec<Naming>,
    /// The strings that its line information names, as indices into the module's.
    pub(super) strings: Vec<usize>,
}

impl<'t> Item<'t> {
    pub fn is_code(&self) -> bool {
        matches!(self.kind, Kind::Kernel | Kind::Function)
    }

    /// Whether it is a variable in global or constant memory.
    pub fn is_data(&self) -> bool {
        matches!(self.kind, Kind::Global | Kind::Constant)
    }

    pub fn is_dynamic_shared(&self) -> bool {
        self.kind == Kind::Shared && self.linkage == Linkage::External && self.size == 0
    }

    /// Whether another module or the driver has to define it.
    pub fn is_undefined(&self) -> bool {
        self.linkage == Linkage::External && !self.is_dynamic_shared()
    }

    pub fn uses_function_pointers(&self) -> bool {
        self.calls_indirectly || self.takes_addresses
    }

    /// A function's body, or a variable's `= VALUE;`. Without either it is the closing `;`.
    pub fn contents(&self) -> &'t str {
        self.text[self.declaration_end..].trim_start()
    }
}

#[derive(Default)]
pub struct Module<'t> {
    /// The version and the target.
    pub(super) head: &'t str,
    pub items: Vec<Item<'t>>,
    /// For line information: each `.file` directive, and each label of `.debug_str` with its data.
    pub(super) files: Vec<&'t str>,
    pub(super) strings: Vec<&'t str>,
}

impl Module<'_> {
    /// The `roots` and all that they reach, in no particular order.
    pub fn reach(&self, roots: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut found = Vec::new();
        let mut seen = HashSet::default();
        let mut waiting = Vec::from_iter(roots);
        while let Some(at) = waiting.pop() {
            if seen.insert(at) {
                found.push(at);
                waiting.extend(&self.items[at].uses);
            }
        }
        found
    }
}
