//! Puts the sections in nvlink's order, and makes both string tables as it does. docs/format.md states the rules.

mod compact;
mod created;
mod table;
mod tables;

pub use table::Speller;
pub use tables::Names;

use super::sections::Sections;
use super::symbols::Symbols;
use crate::linking::link::history::Event;

/// Orders the sections, and makes both string tables from nvlink's `events`. They are compacted if the dialect says so.
pub fn assign<'l, 'a>(
    sections: &Sections<'a>,
    symbols: &Symbols<'l, 'a>,
    speller: Speller<'l, 'a>,
    events: &[Event],
) -> Names<'l, 'a> {
    let names = created::names(sections, symbols, Names::new(speller, sections, symbols), events);
    if symbols.linked.dialect.compacts_names { compact::names(sections, symbols, names) } else { names }
}
