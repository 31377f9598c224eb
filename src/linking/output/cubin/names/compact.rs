//! The string tables as the compiler of 13.5 writes them anew from sm_100: only the names that are used, in the order
//! of the sections and of the symbols. The signatures follow as the call graph needs them.

use enum_map::EnumMap;

use super::created::ROOM_FOR_WIDE_TABLES;
use super::table::Key;
use super::tables::Names;
use crate::formats::cubin::Plane;
use crate::linking::output::cubin::section::Prefix;
use crate::linking::output::cubin::sections::Sections;
use crate::linking::output::cubin::symbols::{DYNAMIC_INSTANCE, Entry, Symbols};

/// Makes new string tables for the sections and for the symbols, with only the names in use, and records each name's
/// offset. They replace the full tables in `created`, whose order of sections is kept within each rank.
pub fn names<'l, 'a>(sections: &Sections<'a>, symbols: &Symbols<'l, 'a>, created: Names<'l, 'a>) -> Names<'l, 'a> {
    let mut order = created.order;
    let mut names = Names::new(created.speller, sections, symbols);
    order.sort_by_key(|&id| sections.all[id].rank);
    // The first is the null section, which has no name.
    for &id in &order[1..] {
        names.of_sections[id] = names.section_table.add(names.key_of_section(sections, id), &names.speller, sections);
    }
    // An empty name with padding stands for the unused room. Its own NUL is one of those bytes.
    let room = Key { padding: ROOM_FOR_WIDE_TABLES - 1, ..names.speller.text(&b""[..]) };
    names.section_table.append(room, &names.speller, sections);
    names.order = order;
    // The key of a section symbol's name, which is the section's without its outer prefix.
    let inner = |names: &Names, id| Key { outer: Prefix::None, ..names.key_of_section(sections, id) };
    // Which of two twin sections names their symbol: the Mercury one for a bank of literals, and else the machine one.
    let named_as =
        |machine, mercury| if sections.all[machine].name.middle == Prefix::Literals { mercury } else { machine };
    for (index, &entry) in symbols.entries.iter().enumerate() {
        let offset = match entry {
            Entry::Section { machine, mercury } => {
                names.add_symbol_name(inner(&names, named_as(machine, mercury)), sections)
            }
            Entry::Named(id) if !symbols.linked.program.symbol(id).name.is_empty() => {
                let key = names.key_of_symbol(id);
                names.add_symbol_name(key, sections)
            }
            Entry::DynamicInstance(_) => names.intern(DYNAMIC_INSTANCE, sections),
            _ => 0,
        };
        names.of_symbols[index] = EnumMap::from_array([offset; 2]);
    }
    for (index, &entry) in symbols.entries.iter().enumerate() {
        // A Mercury twin that has another name gets it now, after all the other names.
        if let Entry::Section { machine, mercury } = entry
            && sections.all[named_as(machine, mercury)].name.inner() != sections.all[mercury].name.inner()
        {
            names.of_symbols[index][Plane::Mercury] = names.add_symbol_name(inner(&names, mercury), sections);
        }
    }
    names
}
