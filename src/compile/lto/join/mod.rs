//! Joins the batches' cubins into the one that a single run of ptxas writes. Wherever the parts disagree, or hold
//! something unforeseen, this gives `None`, and the program is compiled in one piece.

mod contents;
mod file;
mod lines;
mod part;
mod symbols;

use colosseum::unsync::Arena;
use foldhash::HashMap;

use crate::compile::job::Compiled;
use crate::cubin::HasHeader;
use crate::ptx::Aliases;
use contents::Source;
use part::{Owner, Part, RealNames};
use symbols::Symbols;

struct Sections<'s, 'b> {
    /// For each joined section, the parts' sections of its name.
    all: Vec<Vec<Source<'s, 'b>>>,
    /// For each part, each section's new index. An anchor's has none.
    maps: Vec<Vec<Option<u32>>>,
}

impl<'s, 'b> Sections<'s, 'b> {
    fn new(parts: &'s [Part<'b>]) -> Self {
        // A stem that is new goes after the one before it in its part.
        let mut stems: Vec<&[u8]> = Vec::new();
        let mut by_name: HashMap<&[u8], Vec<Source>> = HashMap::default();
        for (index, part) in parts.iter().enumerate() {
            let mut next = 0;
            for section in part.sections.iter().filter(|section| section.owner != Owner::Batch) {
                let at = stems.iter().position(|&stem| stem == section.stem).unwrap_or_else(|| {
                    stems.insert(next, section.stem);
                    next
                });
                next = next.max(at + 1);
                if section.owner != Owner::Anchor {
                    by_name.entry(section.name).or_default().push((index, section));
                }
            }
        }
        let mut all: Vec<Vec<Source>> = by_name.into_values().collect();
        all.sort_by_cached_key(|all| (stems.iter().position(|&stem| stem == all[0].1.stem), all[0].1.owner));
        for run in all.chunk_by_mut(|one, other| one[0].1.is_writable() && other[0].1.is_writable()) {
            run.sort_by_key(|sources| !sources[0].1.has_bytes());
        }
        let indices: HashMap<&[u8], u32> = all.iter().map(|sources| sources[0].1.name).zip(0..).collect();
        let map = |part: &Part| part.sections.iter().map(|section| indices.get(section.name).copied()).collect();
        Sections { maps: parts.iter().map(map).collect(), all }
    }
}

struct Joiner<'s, 'b> {
    parts: &'s [Part<'b>],
    sections: Sections<'s, 'b>,
    symbols: Symbols<'b>,
    /// The result has to be what one run would write.
    is_exact: bool,
}

/// The trunk comes first. `kernels` are in the order in which ptxas takes them.
pub fn join(cubins: &[(Compiled, Aliases)], kernels: &[&[u8]], is_exact: bool) -> Option<Vec<u8>> {
    let (ranks, kept): (HashMap<&[u8], usize>, _) = (kernels.iter().copied().zip(0..).collect(), Arena::new());
    let parts =
        (0..cubins.len()).map(|at| Part::parse(&cubins[at].0.bytes, RealNames(&cubins[at].1, &kept), at == 0, &ranks));
    let parts = parts.collect::<Option<Vec<_>>>()?;
    let sections = Sections::new(&parts);
    let joiner = Joiner { symbols: Symbols::new(&parts, &sections)?, parts: &parts, sections, is_exact };
    joiner.slots_agree().then(|| joiner.write())?
}
