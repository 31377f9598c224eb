//! The link map: what each kernel needs and why, where each symbol came from, and what was removed. It can be far
//! larger than the program, so it is made one kernel at a time as it is written.

mod of_cubin;
mod of_link;
mod records;
mod text;

pub use records::Map;

use std::io::{self, Write};

impl Map<'_> {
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
            // The last object is left open, to take one more member.
            out.write_all(last.strip_suffix(b"\n}\n").unwrap_or(last))?;
            out.write_all(b",\n  \"other_targets\": [\n")?;
            out.write_all(&others.join(&b','))?;
            out.write_all(b"]\n}\n")
        }
        _ => out.write_all(&maps.join(&b'\n')),
    }
}
