//! Joins the batches' cubins into the one that a single run of ptxas writes. Wherever the parts disagree, or hold
//! something unforeseen, this gives `None`, and the program is compiled in one piece.

mod contents;
mod file;
mod part;
mod symbols;

use foldhash::HashMap;

use contents::Source;
use part::{Owner, Part};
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
            for section in &part.sections {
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
        all.sort_by_cached_key(|sources| {
            (stems.iter().position(|&stem| stem == sources[0].1.stem), sources[0].1.owner)
        });
        for run in all.chunk_by_mut(|one, other| file::is_writable(one[0].1) && file::is_writable(other[0].1)) {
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
}

/// The first image has the values of the global variables. `kernels` are in the order in which ptxas takes them.
pub fn join(images: &[&[u8]], kernels: &[&[u8]]) -> Option<Vec<u8>> {
    let ranks: HashMap<&[u8], usize> = kernels.iter().copied().zip(0..).collect();
    let parts = images.iter().map(|image| Part::parse(image, &ranks)).collect::<Option<Vec<_>>>()?;
    let sections = Sections::new(&parts);
    Joiner { symbols: Symbols::new(&parts, &sections)?, parts: &parts, sections }.write()
}
