//! One symbol table for all parts. A symbol has the same index in Mercury's table, if it is there too.

use std::borrow::Cow;

use foldhash::HashMap;
use object::LittleEndian as LE;
use object::elf::Sym64;

use super::Sections;
use super::part::{Owner, Part};
use crate::compile::lto::batches::ANCHOR;
use crate::cubin::HasHeader;
use crate::cubin::elf::STT_SECTION;

/// ptxas numbers the copies of its own routines throughout the program.
const INTERNAL: &[u8] = b"$__internal_";

pub struct Symbol<'b> {
    pub name: Cow<'b, [u8]>,
    /// In Mercury's table, if that has another name for it.
    pub twin_name: Option<&'b [u8]>,
    /// For each table that has it, its entry and the joined index of its section.
    pub entries: [Option<(Sym64<LE>, u32)>; 2],
    is_early: bool,
    owner: Owner,
}

pub struct Symbols<'b> {
    pub all: Vec<Symbol<'b>>,
    /// How many come before the global ones.
    pub early_count: usize,
    /// For each part, each symbol's new index and its owner. An anchor's has no index.
    pub maps: Vec<Vec<(Option<u32>, Owner)>>,
}

impl<'b> Symbols<'b> {
    pub fn new(parts: &[Part<'b>], sections: &Sections) -> Option<Self> {
        let (mut all, mut known, mut maps) = (Vec::<Symbol>::new(), HashMap::default(), Vec::new());
        let mut variables = HashMap::default();
        for (part, section_map) in parts.iter().zip(&sections.maps) {
            let tables = part.symbol_tables()?;
            let (machine, entries) = tables[0];
            let mut map = Vec::with_capacity(entries.len());
            for (at, entry) in entries.iter().enumerate() {
                // A part has fewer sections than the reserved indices, so those find none.
                let home = |entry: &Sym64<LE>| usize::from(entry.st_shndx.get(LE).0);
                let owner = part.sections.get(home(entry))?.owner;
                let name = part.name_of(machine, entry)?;
                let is_no_variable = name.starts_with(ANCHOR.as_bytes()) || entry.st_info.0 & 0xf == STT_SECTION;
                if owner == Owner::Anchor || owner == Owner::Batch && is_no_variable {
                    map.push((None, owner));
                    continue;
                }
                if owner == Owner::Batch {
                    let index: usize = *variables.get(name)?;
                    let is_in_place = all[index].entries[0]?.0.st_value == entry.st_value;
                    (is_in_place || !part.sections[home(entry)].holds_constants()).then_some(())?;
                    map.push((Some(index as u32), owner));
                    continue;
                }
                let placed = |entry: &Sym64<LE>| Some((*entry, (*section_map.get(home(entry))?)?));
                let (mut entries, mut twin_name) = ([Some(placed(entry)?), None], None);
                if let Some(twin) = tables[1].1.get(at) {
                    entries[1] = Some(placed(twin)?);
                    twin_name = Some(part.name_of(tables[1].0, twin)?).filter(|&twin_name| twin_name != name);
                }
                let index = *known.entry((name, entries[0]?.1, entry.st_info.0, entry.st_other.0)).or_insert(all.len());
                if index == all.len() {
                    all.push(Symbol { name: name.into(), twin_name, entries, is_early: at < machine.info(), owner });
                }
                let fields = |entry: Option<(Sym64<LE>, u32)>| {
                    entry.map(|(entry, home)| (home, entry.st_value.get(LE), entry.st_size.get(LE), entry.st_other.0))
                };
                (all[index].entries.map(fields) == entries.map(fields)).then_some(())?;
                variables.extend((maps.is_empty() && owner == Owner::Program).then_some((name, index)));
                map.push((Some(index as u32), owner));
            }
            maps.push(map);
        }
        renumber_routines(&mut all)?;
        let mut order: Vec<(usize, Symbol)> = all.into_iter().enumerate().collect();
        order.sort_by_key(|(_, symbol)| (!symbol.is_early, symbol.entries[1].is_none(), symbol.owner));
        let mut indices = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(&(old, _), new)| indices[old] = new);
        maps.iter_mut().flatten().for_each(|(index, _)| *index = index.map(|old| indices[old as usize]));
        let all: Vec<Symbol> = order.into_iter().map(|(_, symbol)| symbol).collect();
        let twins_come_first = all.is_sorted_by_key(|symbol| symbol.entries[1].is_none());
        twins_come_first.then_some(Symbols { early_count: all.partition_point(|symbol| symbol.is_early), all, maps })
    }
}

fn renumber_routines(all: &mut [Symbol]) -> Option<()> {
    let mut routines = Vec::new();
    for (at, symbol) in all.iter().enumerate() {
        let Some(rest) = symbol.name.strip_prefix(INTERNAL) else { continue };
        let (digits, rest) = rest.split_at(memchr::memchr(b'_', rest)?);
        routines.push((symbol.owner, str::from_utf8(digits).ok()?.parse::<u32>().ok()?, at, rest.to_vec()));
    }
    routines.sort_unstable();
    for (number, (_, _, at, rest)) in routines.into_iter().enumerate() {
        all[at].name = [INTERNAL, number.to_string().as_bytes(), &rest].concat().into();
    }
    Some(())
}
