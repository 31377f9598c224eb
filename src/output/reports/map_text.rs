//! The link map for people to read.

use std::io::{self, Write};
use std::rc::Rc;

use foldhash::HashMap;

use super::map::Map;
use crate::diagnostics::demangle;

pub fn write(map: &Map, out: &mut impl Write) -> io::Result<()> {
    let plain = |text: &str| text.replace(['\n', '\r'], " ");
    let mut known = HashMap::<String, Rc<str>>::default();
    let mut readable = |name: &str| match known.get(name) {
        Some(text) => text.clone(),
        None => known.entry(name.into()).or_insert(demangle(plain(name).as_bytes()).into()).clone(),
    };
    writeln!(out, "Link map for {}\n", map.target)?;
    writeln!(out, "{} bytes of global memory, {} of constant memory", map.global_bytes, map.constant_bytes)?;
    for kernel in map.kernels.iter() {
        let (shared, constant) = (&kernel.shared, &kernel.constant);
        let [register_user, stack_user] =
            [&kernel.registers.set_by, &kernel.stack.set_by].map(|name| readable(name.as_deref().unwrap_or_default()));
        writeln!(out, "\nKernel {} in {}", plain(&kernel.demangled), plain(kernel.file))?;
        writeln!(out, "  registers  {}, set by {register_user}", kernel.registers.count)?;
        writeln!(out, "  barriers   {}", kernel.barriers)?;
        match kernel.stack.bytes {
            Some(0) => writeln!(out, "  stack      0 bytes"),
            Some(bytes) => writeln!(out, "  stack      {bytes} bytes, most of them in {stack_user}"),
            None => writeln!(out, "  stack      unbounded, since {stack_user} is recursive"),
        }?;
        writeln!(out, "  shared     {} bytes, and {} reserved", shared.bytes, shared.reserved)?;
        for variable in &shared.variables {
            let (name, user) = (readable(&variable.name), readable(&variable.used_by));
            writeln!(out, "    {:>8}  {name}, used by {user}", variable.size)?;
        }
        writeln!(out, "  constant   {} bytes of parameters, {} of literals", constant.parameters, constant.literals)?;
        for literals in &constant.functions {
            writeln!(out, "    {:>8}  {}", literals.size, readable(&literals.function))?;
        }
    }
    for (title, symbols) in [("Symbols", &map.symbols), ("Removed", &map.removed)] {
        writeln!(out, "\n{title}")?;
        for symbol in symbols {
            let (name, file) = (plain(&symbol.demangled), plain(symbol.file));
            writeln!(out, "  {:>10}  {:8}  {name}  ({file})", symbol.size, symbol.kind)?;
        }
    }
    Ok(())
}
