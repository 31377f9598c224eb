//! The bytes of each joined section.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashSet;

use super::Joiner;
use super::lines::{PTX_TEXT, STRINGS};
use super::part::{Owner, Section};
use crate::cubin::attribute::{self, Attribute, Refers};
use crate::cubin::compat;
use crate::cubin::elf::*;
use crate::cubin::{HasHeader, u32_at, u64_at, words};

/// A section of one part, with that part's index.
pub type Source<'s, 'b> = (usize, &'s Section<'b>);

/// In 64-bit DWARF an entry has a marker, its length, and then this or the offset of its common entry.
const COMMON_ENTRY: u64 = u64::MAX;
const LENGTH_AT: usize = 4;
const POINTER_AT: usize = 12;

impl<'b> Joiner<'_, 'b> {
    fn symbol(&self, part: usize, index: u32) -> Option<(Option<u32>, Owner)> {
        self.symbols.maps[part].get(index as usize).copied()
    }

    /// `sources` are the parts' sections of one name.
    pub fn contents(&self, sources: &[Source<'_, 'b>]) -> Option<Cow<'b, [u8]>> {
        let (part, first) = sources[0];
        let (is_table, target) = (first.is_relocations(), self.parts[part].sections.get(first.info()));
        let described = if is_table { target? } else { first };
        let is_named =
            |ends: &[&[u8]]| described.kind() == SHT_PROGBITS && ends.iter().any(|end| described.name.ends_with(end));
        Some(match first.kind() {
            SHT_INFO | SHT_MERCURY_INFO => self.attributes(sources)?.into(),
            SHT_CALLGRAPH | SHT_MERCURY_CALLGRAPH => self.calls(sources)?.into(),
            SHT_COMPAT => compat::of_all(sources.iter().map(|(_, section)| section.data))?.into(),
            SHT_CAPSULE => {
                let code = (*self.sections.maps[part].get(u32_at(first.data, 0)? as usize)?)?;
                [&code.to_le_bytes(), &first.data[4..]].concat().into()
            }
            _ if is_named(&[b"debug_frame", b"debug_line", b"nv_debug_line_sass"]) => {
                let targets = sources.iter().map(|&(at, table)| Some((at, self.parts[at].sections.get(table.info())?)));
                let sources = if is_table { targets.collect::<Option<_>>()? } else { sources.to_vec() };
                let (bytes, table) = if is_named(&[b"frame"]) { self.frames(&sources)? } else { self.lines(&sources)? };
                if is_table { table } else { bytes }.into()
            }
            _ if is_named(&[&STRINGS[1..], &PTX_TEXT[1..]]) && !is_table => {
                Vec::from_iter(sources.iter().map(|(_, section)| section.data)).concat().into()
            }
            _ if is_table => {
                let mut tables = sources.iter().map(|&(part, section)| {
                    section.entries().map(|entry| self.relocation(part, entry, 0)).collect::<Option<Vec<_>>>()
                });
                let table = tables.next()??;
                tables.all(|other| other.as_ref() == Some(&table)).then(|| table.concat())?.into()
            }
            // Any other table that names symbols would have to be rewritten.
            _ if self.parts[part].sections[first.link()].is_symbol_table() && !first.has_flag(SHF_EXECINSTR) => None?,
            _ if sources.iter().any(|(_, other)| other.data != first.data || other.size() != first.size()) => None?,
            _ => first.data.into(),
        })
    }

    /// Whether each batch finds every address that it has a use for in the slot where the trunk has it.
    pub fn slots_agree(&self) -> bool {
        let filled = |part: usize| {
            let tables = self.parts[part].sections.iter().filter(|section| section.fills_slots());
            let entries = tables.flat_map(|table| table.entries().map(|entry| (table.name, entry)));
            entries.filter_map(move |(table, entry)| Some((table, self.relocation(part, entry, 0)?)))
        };
        let trunk: HashSet<_> = filled(0).collect();
        (1..self.parts.len()).flat_map(filled).all(|slot| trunk.contains(&slot))
    }

    pub fn relocation(&self, part: usize, entry: &[u8], moved_by: u64) -> Option<Vec<u8>> {
        let (offset, symbol) = (u64_at(entry, 0)?.wrapping_add(moved_by), self.symbol(part, u32_at(entry, 12)?)?.0?);
        Some([&offset.to_le_bytes()[..], &entry[8..12], &symbol.to_le_bytes(), &entry[16..]].concat())
    }

    fn attributes(&self, sources: &[Source]) -> Option<Vec<u8>> {
        let (mut out, mut earlier) = (Vec::new(), HashSet::default());
        for &(part, section) in sources {
            attribute::visit(section.data, |_| Ok(())).ok()?;
            let mut own = Vec::new();
            for found in attribute::records(section.data) {
                let count = match attribute::row(found.code)?.refers {
                    Refers::Nothing => 0,
                    Refers::FirstWord => 1,
                    Refers::EveryWord => found.payload.len() / 4,
                };
                let symbols = words(found.payload).take(count).map(|index| Some(self.symbol(part, index)?.0));
                let symbols = symbols.collect::<Option<Vec<_>>>()?.into_iter().map(|index| Some(index?.to_le_bytes()));
                // An anchor's has no symbol.
                let Some(symbols) = symbols.collect::<Option<Vec<_>>>() else { continue };
                let mut record = Vec::new();
                Attribute { payload: &[symbols.as_flattened(), found.payload.get(4 * count..)?].concat(), ..found }
                    .write(&mut record);
                own.extend((!earlier.contains(&record)).then_some(record));
            }
            out.extend(own.concat());
            earlier.extend(own);
        }
        Some(out)
    }

    /// Several lists, each opened by a marker. Without pointers to functions only the first has entries.
    fn calls(&self, sources: &[Source]) -> Option<Vec<u8>> {
        const CALLS: u32 = u32::MAX;
        let mut lists: BTreeMap<_, Vec<[u32; 2]>> = BTreeMap::new();
        for &(part, section) in sources {
            let mut list = 0;
            for pair in section.data.chunks_exact(8) {
                let (from, to) = (u32_at(pair, 0)?, u32_at(pair, 4)?);
                list = if from == 0 { to } else { (list == CALLS).then_some(list)? };
                let edges = lists.entry(!list).or_insert_with(|| vec![[0, list]]);
                if let Some(from) = self.symbol(part, from)?.0.filter(|_| from != 0) {
                    edges.push([from, self.symbol(part, to)?.0?]);
                }
            }
        }
        Some(lists.into_values().flatten().flatten().flat_map(u32::to_le_bytes).collect())
    }

    /// The debug frames in the order of the kernels, and their relocations.
    fn frames(&self, sources: &[Source]) -> Option<(Vec<u8>, Vec<u8>)> {
        let mut runs = Vec::new();
        for &(part, section) in sources {
            let relocations = self.parts[part].relocations_of(section)?;
            // Each common entry comes before the entries of the kernel that it is for.
            let (mut start, mut end, mut pointers, first_run) = (0, 0, Vec::new(), runs.len());
            while end < section.data.len() {
                let at = end;
                end = (at + POINTER_AT).checked_add(u64_at(section.data, at + LENGTH_AT)? as usize)?;
                if u64_at(section.data, at + POINTER_AT)? != COMMON_ENTRY {
                    pointers.push(at + POINTER_AT - start);
                    let own: Vec<&[u8]> = relocations.range(start..end).map(|(_, &entry)| entry).collect();
                    let (_, owner) = self.symbol(part, u32_at(own.last()?, 12)?)?;
                    runs.push((owner, part, start, section.data.get(start..end)?, std::mem::take(&mut pointers), own));
                    start = end;
                }
            }
            let kernels = runs[first_run..].iter().map(|run| run.0).filter(|&owner| owner != Owner::Anchor);
            if start != end || self.is_exact && !kernels.is_sorted() {
                return None;
            }
        }
        runs.retain(|run| run.0 != Owner::Anchor);
        runs.sort_by_key(|run| run.0);
        let (mut frames, mut relocations) = (Vec::new(), Vec::new());
        for (_, part, start, bytes, pointers, own) in runs {
            let (at, moved_by) = (frames.len(), (frames.len() as u64).wrapping_sub(start as u64));
            frames.extend_from_slice(bytes);
            for pointer in pointers {
                frames[at + pointer..][..8]
                    .copy_from_slice(&u64_at(bytes, pointer)?.wrapping_add(moved_by).to_le_bytes());
            }
            for entry in own {
                relocations.extend(self.relocation(part, entry, moved_by)?);
            }
        }
        Some((frames, relocations))
    }
}
