//! The link map: what each kernel needs and why, where each symbol came from, and what was removed. It can be far
//! larger than the program, so it is made one kernel at a time as it is written.

mod of_cubin;
mod of_link;
mod text;

use std::borrow::Cow;
use std::io::{self, Write};

use serde::{Serialize, Serializer};

use crate::linking::config::LibraryUse;

/// Raised only when a reader of the old form would misread the new one. Added members do not count.
const VERSION: u32 = 1;

type Name<'m> = Cow<'m, str>;

#[derive(Serialize)]
pub struct Map<'m> {
    constant_bytes: u64,
    format: &'static str,
    global_bytes: u64,
    kernels: Kernels<'m>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<LibraryUse>,
    removed: Vec<Symbol<'m>>,
    symbols: Vec<Symbol<'m>>,
    target: String,
    version: u32,
}

#[derive(Serialize)]
struct Symbol<'m> {
    demangled: String,
    file: &'m str,
    kind: &'static str,
    name: Name<'m>,
    size: u64,
}

struct Kernels<'m> {
    code_sizes: Vec<u64>,
    describe: Box<dyn Fn(usize) -> Kernel<'m> + 'm>,
}

#[derive(Serialize, Default)]
struct Kernel<'m> {
    barriers: u64,
    constant: Constant<'m>,
    demangled: String,
    file: &'m str,
    name: Name<'m>,
    registers: Registers<'m>,
    shared: Shared<'m>,
    stack: Stack<'m>,
}

#[derive(Serialize, Default)]
struct Constant<'m> {
    functions: Vec<Literals<'m>>,
    literals: u64,
    parameters: u64,
}

#[derive(Serialize)]
struct Literals<'m> {
    function: Name<'m>,
    size: u64,
}

#[derive(Serialize, Default)]
struct Registers<'m> {
    count: u64,
    set_by: Option<Name<'m>>,
}

#[derive(Serialize, Default)]
struct Shared<'m> {
    bytes: u64,
    reserved: u64,
    variables: Vec<Variable<'m>>,
}

#[derive(Serialize)]
struct Variable<'m> {
    name: Name<'m>,
    size: u64,
    used_by: Name<'m>,
}

#[derive(Serialize, Default)]
struct Stack<'m> {
    bytes: Option<u64>,
    /// The calls that set it, from the kernel on. Without a bound, they end with the call that closes a cycle.
    chain: Vec<Frame<'m>>,
    chain_is_whole: bool,
    set_by: Option<Name<'m>>,
}

#[derive(Serialize)]
struct Frame<'m> {
    bytes: u64,
    function: Name<'m>,
    through_pointer: bool,
}

impl Serialize for Kernels<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq((0..self.code_sizes.len()).map(&self.describe))
    }
}

impl Map<'_> {
    /// Of a target for which no machine code is made.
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

    pub fn write(&self, as_json: bool, out: &mut impl Write) -> io::Result<()> {
        if !as_json {
            return text::write(self, out);
        }
        serde_json::to_writer_pretty(&mut *out, self)?;
        out.write_all(b"\n")
    }
}

/// Makes one map of several targets' maps. As JSON, the last target's object holds the others.
pub fn write_joined(maps: &[&[u8]], as_json: bool, out: &mut impl Write) -> io::Result<()> {
    match maps {
        [others @ .., last] if as_json && !others.is_empty() => {
            out.write_all(last.strip_suffix(b"\n}\n").unwrap_or(last))?;
            out.write_all(b",\n  \"other_targets\": [\n")?;
            out.write_all(&others.join(&b','))?;
            out.write_all(b"]\n}\n")
        }
        _ => out.write_all(&maps.join(&b'\n')),
    }
}
