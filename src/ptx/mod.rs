//! A module of PTX as its functions and variables, and which of them each one names. The parser knows what NVIDIA's
//! optimiser writes, inline assembly included, and refuses anything else.

mod body;
mod lexer;
mod parser;
#[cfg(test)]
mod tests;
mod writer;

pub use parser::{declarations, parse, version};
pub use writer::{Aliases, Numbering, Writer};

use std::borrow::Cow;
use std::ops::Range;

use foldhash::HashSet;

/// What the parser met, and does not know.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the parser does not know '{word}', in line {line} of the PTX")]
pub struct Unknown {
    word: String,
    line: usize,
}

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

/// What a piece of an item's text stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Meaning {
    Comment,
    /// A parameter, a label, or a variable of a function's own.
    Local,
    /// An index into the module's items, files or strings.
    Item(usize),
    File(usize),
    String(usize),
}

/// A declaration in a list of parameters.
#[derive(Clone)]
pub struct Parameter<'t> {
    pub text: &'t str,
    pub name: &'t str,
}

/// A function or a variable.
#[derive(Clone, Default)]
pub struct Item<'t> {
    pub kind: Kind,
    pub linkage: Linkage,
    /// It differs from the name in its text only if it had to give way to a namesake.
    pub name: Cow<'t, str>,
    pub written_name: &'t str,
    pub text: &'t str,
    /// The items that it names, in the order of its text.
    pub uses: Vec<usize>,
    /// The functions and kernels among those that it does more with than call.
    pub addresses: Vec<usize>,
    pub calls_indirectly: bool,
    /// Its arithmetic that ptxas may expand into routines of its own, such as `div.rn.f32`, in the order of its text.
    pub expanded: Vec<&'t str>,
    /// Its body declares a variable in global or constant memory, as inline assembly can.
    pub has_own_variables: bool,
    /// Of a variable, in bytes. An array of unknown length has the size 0.
    pub size: u64,
    pub align: u64,
    /// Of an external function: its results, and its parameters.
    pub signature: [Vec<Parameter<'t>>; 2],
    /// Where its body starts, if the module declares it before it defines it.
    prototype_end: Option<usize>,
    marks: Vec<(Range<usize>, Meaning)>,
}

impl Item<'_> {
    pub fn is_code(&self) -> bool {
        matches!(self.kind, Kind::Kernel | Kind::Function)
    }

    pub fn is_data(&self) -> bool {
        matches!(self.kind, Kind::Global | Kind::Constant)
    }

    pub fn is_dynamic_shared(&self) -> bool {
        (self.kind, self.linkage, self.size) == (Kind::Shared, Linkage::External, 0)
    }

    /// Whether another module or the driver has to define it.
    pub fn is_undefined(&self) -> bool {
        self.linkage == Linkage::External && !self.is_dynamic_shared()
    }

    pub fn uses_function_pointers(&self) -> bool {
        self.calls_indirectly || !self.addresses.is_empty()
    }
}

#[derive(Default)]
pub struct Module<'t> {
    /// The version and the target.
    pub head: &'t str,
    pub items: Vec<Item<'t>>,
    /// For line information: what follows the number in each `.file`, and the data of each string in `.debug_str`.
    pub files: Vec<&'t str>,
    strings: Vec<&'t str>,
}

impl<'t> Module<'t> {
    /// The `roots` and all that they reach, each where a walk through the text would first meet it.
    pub fn reach(&self, roots: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let (mut found, mut seen, mut stack) = (Vec::new(), HashSet::default(), Vec::from_iter(roots));
        while let Some(at) = stack.pop() {
            if seen.insert(at) {
                found.push(at);
                stack.extend(self.items[at].uses.iter().rev());
            }
        }
        found
    }

    /// Takes over the line information of `other`, and gives a way to copy its items. `places` has the index that
    /// each of them gets here.
    pub fn adopt<'o>(&mut self, other: &Self, places: &'o [usize]) -> impl Fn(&Item<'t>) -> Item<'t> + use<'o, 't> {
        let (files, strings) = (self.files.len(), self.strings.len());
        self.files.extend(&other.files);
        self.strings.extend(&other.strings);
        move |item| {
            let mut item = item.clone();
            item.uses.iter_mut().chain(&mut item.addresses).for_each(|at| *at = places[*at]);
            for (_, meaning) in &mut item.marks {
                match meaning {
                    Meaning::Item(at) => *at = places[*at],
                    Meaning::File(at) => *at += files,
                    Meaning::String(at) => *at += strings,
                    Meaning::Comment | Meaning::Local => {}
                }
            }
            item
        }
    }
}
