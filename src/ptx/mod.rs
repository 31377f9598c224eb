//! A module of PTX as its functions and variables, and which of them each one names. The parser knows what NVIDIA's
//! optimiser writes, inline assembly included, and refuses anything else.

mod body;
mod lexer;
mod parser;
mod writer;

pub use parser::{declarations, parse};
pub use writer::{Aliases, Writer};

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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Kernel,
    Function,
    Global,
    Constant,
    Shared,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Linkage {
    /// Declared here, and defined elsewhere.
    External,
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
#[derive(Clone)]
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
    files: Vec<&'t str>,
    strings: Vec<&'t str>,
}

impl<'t> Module<'t> {
    pub fn has_lines(&self) -> bool {
        !self.files.is_empty()
    }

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

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = ".version 8.0\n.target sm_90\n.address_size 64\n";

    fn with_body<T>(body: &str, look: impl Fn(Result<Module, Unknown>) -> T) -> T {
        let text = format!("{HEAD}.global .align 4 .u32 n;\n.func f() {{ ret; }}\n.visible .entry k() {{ {body} }}");
        look(parse(text.as_bytes()))
    }

    #[test]
    fn a_name_is_a_use_only_where_it_means_the_item() {
        let uses = |body| with_body(body, |module| module.unwrap().items[2].uses.clone());
        assert_eq!(uses("ld.global.u32 %r1, [n+4]; call.uni f, ();"), [0, 1]);
        assert_eq!(uses("// n\n /* f } */ .pragma \"n } \\\" f\"; mov.b32 %r1, %tid.n;"), [0; 0]);
        assert_eq!(uses("{ .reg .u32 m, n; mov.u32 n, 1; }"), [0; 0]);
        assert_eq!(uses("{ .reg .u32 n; } mov.u64 %rd1, n;"), [0]);
    }

    #[test]
    fn pointers_and_own_variables_are_seen() {
        let traits = |body| {
            with_body(body, |module| {
                let kernel = &module.unwrap().items[2];
                (kernel.addresses.len(), kernel.calls_indirectly, kernel.has_own_variables)
            })
        };
        assert_eq!(traits("{ .param .b32 r; @!%p1 call.uni (r),\nf, (); }"), (0, false, false));
        assert_eq!(traits("st.u64 [%rd1], f;"), (1, false, false));
        assert_eq!(traits("p: .callprototype _ (); call %rd1, (), p;"), (0, true, false));
        assert_eq!(traits("{ .global .u32 next = 100; }"), (0, false, true));
    }

    #[test]
    fn what_is_not_known_is_named() {
        for (body, word) in
            [("\n#define X", "#"), (".novel 1;", ".novel"), ("n: bra n;", "n"), ("} .alias g, f; {", ".alias")]
        {
            assert_eq!(with_body(body, |module| module.err().unwrap().word), word);
        }
        let whole = format!("{HEAD}.entry k(.param .u32 a) .maxntid 1, 1, 1 {{ .loc 1 2 3\nret; }}\n.file 1 \"a\"");
        assert!(parse(whole.as_bytes()).is_ok());
        assert!((HEAD.len() + 1..whole.find('}').unwrap()).all(|end| parse(&whole.as_bytes()[..end]).is_err()));
    }

    #[test]
    fn aliases_hide_numbering_and_keep_the_order_of_functions() {
        let written = |names: [&str; 3]| {
            let [one, two, label] = names;
            let text =
                format!("{HEAD}.func {one}() {{ {label}: bra {label}; }} .func {two}() {{ call {one}; // 7\n }}");
            let module = parse(text.as_bytes()).unwrap();
            let mut writer = Writer::new(&module, &[0, 1], Some(Aliases::default()));
            (0..2).for_each(|at| writer.item(at));
            let (text, aliases) = writer.finish();
            let restored = String::from_utf8(aliases.restore(text.as_bytes()).unwrap()).unwrap();
            assert!(names.iter().all(|name| restored.contains(name)) && !restored.contains("_nvl_"));
            text
        };
        assert_eq!(written(["_Z1f$3", "_Z1g", "$L__BB1_1"]), written(["_Z1f$45", "_Z1h", "$L__BB9_1"]));
        assert_ne!(written(["_Z1f", "_Z1g", "L"]), written(["_Z1g", "_Z1f", "L"]));
    }
}
