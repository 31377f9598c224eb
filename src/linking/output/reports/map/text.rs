//! The link map for people to read: totals first, and then the largest first.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::rc::Rc;

use foldhash::HashMap;

use super::records::{Kernel, Map, Stack, Symbol};
use crate::foundations::diagnostics::{Bytes, counted, demangle, shortened};

/// Keeps the readable form of each name, since many kernels name the same functions and variables.
#[derive(Default)]
struct Names(HashMap<String, Rc<str>>);

impl Names {
    /// The demangled and shortened form of `name`, which is worked out only once.
    fn readable(&mut self, name: &str) -> Rc<str> {
        match self.0.get(name) {
            Some(text) => text.clone(),
            None => self.0.entry(name.into()).or_insert(shortened(&demangle(name.as_bytes())).into()).clone(),
        }
    }
}

fn printable(file: &str) -> String {
    file.replace(char::is_control, " ")
}

/// Writes the map as text: the totals, the shared libraries, each kernel, and the kept and the removed symbols.
pub fn write(map: &Map, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "Link map for {}\n", map.target)?;
    write_totals(map, out)?;
    if !map.libraries.is_empty() {
        writeln!(out, "\nShared libraries")?;
    }
    for used in &map.libraries {
        writeln!(out, "  {}", printable(&used.to_string()))?;
    }
    let mut names = Names::default();
    let sizes = &map.kernels.code_sizes;
    let mut order = Vec::from_iter(0..sizes.len());
    order.sort_by_key(|&index| Reverse(sizes[index]));
    for index in order {
        write_kernel(&(map.kernels.describe)(index), sizes[index], &mut names, out)?;
    }
    for (title, symbols) in [("Symbols", &map.symbols), ("Removed", &map.removed)] {
        let mut symbols = Vec::from_iter(symbols);
        symbols.sort_by_key(|symbol| Reverse(symbol.size));
        writeln!(out, "\n{title}{}", if symbols.is_empty() { ": none" } else { "" })?;
        for Symbol { size, kind, demangled, file, .. } in symbols {
            writeln!(out, "  {:>11}  {kind:8}  {}  ({})", Bytes(*size), shortened(demangled), printable(file))?;
        }
    }
    Ok(())
}

fn write_totals(map: &Map, out: &mut impl Write) -> io::Result<()> {
    let of_kind = |kind| map.symbols.iter().filter(move |symbol| symbol.kind == kind).map(|symbol| symbol.size);
    // A function whose name starts with `$` lies inside another's code.
    let functions = map.symbols.iter().filter(|symbol| symbol.kind == "function" && !symbol.name.starts_with('$'));
    let rows = [
        (of_kind("kernel").sum(), format!("of code in {}", counted(map.kernels.code_sizes.len(), "kernel"))),
        (
            functions.clone().map(|symbol| symbol.size).sum(),
            format!("of code in {}", counted(functions.count(), "other function")),
        ),
        (map.global_bytes, "of global memory".into()),
        (map.constant_bytes, "of constant memory".into()),
        (
            map.removed.iter().map(|symbol| symbol.size).sum(),
            format!("removed, in {}", counted(map.removed.len(), "symbol")),
        ),
    ];
    for (bytes, what) in rows {
        writeln!(out, "  {:>11}  {what}", Bytes(bytes))?;
    }
    Ok(())
}

fn write_kernel(kernel: &Kernel, code_size: u64, names: &mut Names, out: &mut impl Write) -> io::Result<()> {
    let Kernel { shared, constant, registers, .. } = kernel;
    writeln!(out, "\nKernel {} in {}", shortened(&kernel.demangled), printable(kernel.file))?;
    writeln!(out, "  code       {}", Bytes(code_size))?;
    let user = registers.set_by.as_ref().map(|name| format!(", set by {}", names.readable(name)));
    writeln!(out, "  registers  {} per thread{}", registers.count, user.unwrap_or_default())?;
    writeln!(out, "  barriers   {} per block", kernel.barriers)?;
    write_stack(&kernel.stack, names, out)?;
    let reserved = (shared.reserved > 0).then(|| format!(", and {} for the system", Bytes(shared.reserved)));
    writeln!(out, "  shared     {} per block{}", Bytes(shared.bytes), reserved.unwrap_or_default())?;
    for variable in &shared.variables {
        let name = names.readable(&variable.name);
        let user = names.readable(&variable.used_by);
        writeln!(out, "    {:>11}  {name}, used by {user}", Bytes(variable.size))?;
    }
    writeln!(
        out,
        "  constant   {} of parameters, {} of literals",
        Bytes(constant.parameters),
        Bytes(constant.literals)
    )?;
    for each in &constant.functions {
        writeln!(out, "    {:>11}  {}", Bytes(each.size), names.readable(&each.function))?;
    }
    Ok(())
}

/// Writes a kernel's stack size and, unless that is 0, the chain of calls that sets it.
fn write_stack(stack: &Stack, names: &mut Names, out: &mut impl Write) -> io::Result<()> {
    match stack.bytes {
        Some(bytes) => writeln!(out, "  stack      {} per thread", Bytes(bytes)),
        None => writeln!(out, "  stack      no bound, since a function can call itself"),
    }?;
    let shown = if stack.bytes == Some(0) { &[] } else { &stack.chain[..] };
    for (at, frame) in shown.iter().enumerate() {
        let call = match (at, frame.through_pointer) {
            (0, _) => "",
            (_, false) => "calls ",
            (_, true) => "through a pointer, may call ",
        };
        let is_again = stack.chain[..at].iter().any(|earlier| earlier.function == frame.function);
        let again = if is_again && stack.bytes.is_none() { " again" } else { "" };
        writeln!(out, "    {:>11}  {call}{}{again}", Bytes(frame.bytes), names.readable(&frame.function))?;
    }
    if stack.chain_is_whole { Ok(()) } else { writeln!(out, "    {:>11}  and further calls", "") }
}
