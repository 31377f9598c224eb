//! What a map holds. The fields are the members of its JSON form.

use std::borrow::Cow;

use serde::{Serialize, Serializer};

use crate::linking::config::LibraryUse;

/// Raised only when a reader of the old form would misread the new one. Added members do not count.
const VERSION: u32 = 1;

type Name<'m> = Cow<'m, str>;

#[derive(Serialize)]
pub struct Map<'m> {
    pub(super) constant_bytes: u64,
    pub(super) format: &'static str,
    pub(super) global_bytes: u64,
    pub(super) kernels: Kernels<'m>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<LibraryUse>,
    pub(super) removed: Vec<Symbol<'m>>,
    pub(super) symbols: Vec<Symbol<'m>>,
    pub(super) target: String,
    pub(super) version: u32,
}

#[derive(Serialize)]
pub(super) struct Symbol<'m> {
    pub(super) demangled: String,
    pub(super) file: &'m str,
    pub(super) kind: &'static str,
    pub(super) name: Name<'m>,
    pub(super) size: u64,
}

pub(super) struct Kernels<'m> {
    pub(super) code_sizes: Vec<u64>,
    pub(super) describe: Box<dyn Fn(usize) -> Kernel<'m> + 'm>,
}

#[derive(Serialize, Default)]
pub(super) struct Kernel<'m> {
    pub(super) barriers: u64,
    pub(super) constant: Constant<'m>,
    pub(super) demangled: String,
    pub(super) file: &'m str,
    pub(super) name: Name<'m>,
    pub(super) registers: Registers<'m>,
    pub(super) shared: Shared<'m>,
    pub(super) stack: Stack<'m>,
}

#[derive(Serialize, Default)]
pub(super) struct Constant<'m> {
    pub(super) functions: Vec<Literals<'m>>,
    pub(super) literals: u64,
    pub(super) parameters: u64,
}

#[derive(Serialize)]
pub(super) struct Literals<'m> {
    pub(super) function: Name<'m>,
    pub(super) size: u64,
}

#[derive(Serialize, Default)]
pub(super) struct Registers<'m> {
    pub(super) count: u64,
    pub(super) set_by: Option<Name<'m>>,
}

#[derive(Serialize, Default)]
pub(super) struct Shared<'m> {
    pub(super) bytes: u64,
    pub(super) reserved: u64,
    pub(super) variables: Vec<Variable<'m>>,
}

#[derive(Serialize)]
pub(super) struct Variable<'m> {
    pub(super) name: Name<'m>,
    pub(super) size: u64,
    pub(super) used_by: Name<'m>,
}

#[derive(Serialize, Default)]
pub(super) struct Stack<'m> {
    pub(super) bytes: Option<u64>,
    /// The calls that set it, from the kernel on. Without a bound, they end with the call that closes a cycle.
    pub(super) chain: Vec<Frame<'m>>,
    pub(super) chain_is_whole: bool,
    pub(super) set_by: Option<Name<'m>>,
}

#[derive(Serialize)]
pub(super) struct Frame<'m> {
    pub(super) bytes: u64,
    pub(super) function: Name<'m>,
    pub(super) through_pointer: bool,
}

impl Serialize for Kernels<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq((0..self.code_sizes.len()).map(&self.describe))
    }
}

impl Map<'_> {
    /// A map with nothing in it, as for a target for which no machine code is made.
    pub fn empty(target: String) -> Self {
        Map {
            constant_bytes: 0,
            format: "nvlink-rs-map",
            global_bytes: 0,
            kernels: Kernels { code_sizes: Vec::new(), describe: Box::new(|_| Kernel::default()) },
            libraries: Vec::new(),
            removed: Vec::new(),
            symbols: Vec::new(),
            target,
            version: VERSION,
        }
    }
}
