//! Cuts the entries of removed functions out of the debug tables of machine code.
//!
//! A module's table is a run of entries, and a relocation in each tells whose it is. The entries of functions that stay
//! are copied together, with a list of where each piece went. Relocations and pointers are then moved by that list.
//!
//! ```text
//! before: [f 0..56][g 56..120][h 120..176], and g is removed
//! after:  [f 0..56][h 56..112]; a relocation at 140 moves to 76, and one at 60 is dropped
//! ```

mod pruned;
mod tables;

pub use pruned::Pruned;

use std::ops::Range;
use std::sync::OnceLock;

use foldhash::{HashMap, HashSet};

use crate::formats::cubin::relocation::{self, Relocation};
use crate::formats::cubin::{Checked, Module, NONE, Section, Unloaded, elf};
use crate::foundations::diagnostics::Result;
use crate::foundations::workers::Workers;
use crate::linking::dialect::Dialect;
use crate::linking::link::ids::{Id, ModuleId};
use crate::linking::link::liveness::Liveness;
use crate::linking::link::program::Program;

const MODULES_PER_THREAD: usize = 32;

/// For each module, what is left of its machine code's debug tables.
pub type PrunedTables = Vec<Vec<PrunedSection>>;

pub struct PrunedSection {
    /// Its index in its module.
    pub index: u32,
    pub table: Pruned,
}

/// Cuts the removed functions out of each module's tables. From sm_100 nvlink writes these tables anew, and so leaves
/// removed functions out. Before, nothing is cut.
pub fn prune(dialect: &Dialect, program: &Program, live: &Liveness, workers: &Workers) -> Result<PrunedTables> {
    if !dialect.prunes_debug_tables {
        return Ok(Vec::new());
    }
    let pruner = Pruner { program, live, first_of_name: OnceLock::new() };
    workers.map(program.modules.len(), MODULES_PER_THREAD, |(), index| pruner.prune_module(ModuleId::new(index)))
}

/// The first module with a function of some name, and whether any function of that name is written.
struct FirstOfName {
    module: ModuleId,
    any_is_written: bool,
}

struct Pruner<'p, 'a> {
    program: &'p Program<'a>,
    live: &'p Liveness,
    /// Only `-G` code needs it.
    first_of_name: OnceLock<HashMap<&'a [u8], FirstOfName>>,
}

impl<'a> Pruner<'_, 'a> {
    /// Whether this copy of a function goes into the output: it is the chosen one, and live.
    fn is_written(&self, module: ModuleId, function: u32) -> bool {
        self.program.is_chosen(module, function) && self.live.has(self.program.node(module, function))
    }

    /// Prunes each of a module's debug tables that can be, and gives what is left of them.
    fn prune_module(&self, id: ModuleId) -> Result<Vec<PrunedSection>> {
        let module = &self.program.modules[id];
        let mut tables = Vec::new();
        for (index, section) in (0..).zip(&module.sections).filter(|(_, section)| section.is_prunable()) {
            let table = match section.unloaded() {
                Some(Unloaded::Registers) => self.prune_registers(id, section),
                _ => self.prune_frames_or_lines(id, section).map(Some),
            };
            if let Some(table) = table.map_err(|flaw| flaw.in_file(&module.name))? {
                tables.push(PrunedSection { index, table });
            }
        }
        Ok(tables)
    }

    /// The symbol and the name of each of a module's functions.
    fn functions(&self, id: ModuleId) -> impl Iterator<Item = (u32, &'a [u8])> {
        let module = &self.program.modules[id];
        module.functions.iter().map(|function| (function.symbol, module.symbols[function.symbol as usize].name))
    }

    /// For each name of a chosen function, the first module that has one, and whether any of them is written.
    fn find_first_of_each_name(&self) -> HashMap<&'a [u8], FirstOfName> {
        let mut firsts = HashMap::default();
        for id in self.program.modules.ids() {
            for (symbol, name) in self.functions(id).filter(|&(symbol, _)| self.program.is_chosen(id, symbol)) {
                let first = firsts.entry(name).or_insert(FirstOfName { module: id, any_is_written: false });
                first.any_is_written |= self.is_written(id, symbol);
            }
        }
        firsts
    }

    /// Empties the register ranges of the functions that are not written. nvlink finds a function's entry by its name,
    /// so of several local functions with one name only the first has ranges. `None` if the table stays as it is.
    fn prune_registers(&self, id: ModuleId, section: &Section) -> Checked<Option<Pruned>> {
        let first_of_name = self.first_of_name.get_or_init(|| self.find_first_of_each_name());
        let keeps_ranges =
            |name: &[u8]| first_of_name.get(name).is_some_and(|first| first.module == id && first.any_is_written);
        let emptied: HashSet<&[u8]> =
            self.functions(id).map(|(_, name)| name).filter(|name| !keeps_ranges(name)).collect();
        if emptied.is_empty() {
            return Ok(None);
        }
        let table = tables::registers(section.data, |name| emptied.contains(name));
        Ok(Some(table.ok_or("a register table is damaged")?))
    }

    /// Cuts the functions that are not written out of a frame table or a line table, and adds the relocations that it
    /// lacks. A line table's sequences are sorted by their functions' symbols, the local ones first.
    fn prune_frames_or_lines(&self, id: ModuleId, section: &Section) -> Checked<Pruned> {
        let program = self.program;
        let module = &self.program.modules[id];
        let mentions = mentions(module, section);
        // A piece belongs to the first function that a relocation inside it names.
        let function_in = |piece: &Range<usize>| {
            let first = mentions.get(mentions.partition_point(|mention| mention.offset < piece.start));
            first.filter(|mention| mention.offset < piece.end).map(|mention| mention.symbol)
        };
        let stays = |piece: &Range<usize>| function_in(piece).is_none_or(|symbol| self.is_written(id, symbol));
        if section.unloaded() == Some(Unloaded::Frames) {
            let table = tables::frames(section.data, stays)?;
            return Ok(Pruned {
                added_relocations: pointer_relocations(module, section, &table.cie_pointers),
                ..table
            });
        }
        let symbol_order = |piece: &Range<usize>| {
            let symbol = function_in(piece).map(|symbol| program.id(id, symbol));
            symbol.map(|symbol| (!program.symbols[symbol].listed_as_local, symbol))
        };
        let table = tables::lines(section.data, stays, symbol_order)?;
        Ok(Pruned { added_relocations: header_relocations(module, section), ..table })
    }
}

/// Makes relocations for a frame table's CIE `pointers`, if it has none. An input that has been linked before has its
/// CIE pointers filled in, but cutting moves their targets.
fn pointer_relocations(module: &Module, section: &Section, pointers: &[u64]) -> Vec<Relocation> {
    let has_own = module.relocations_of(section).any(|entry| entry.symbol == section.symbol);
    if has_own || section.symbol == NONE {
        return Vec::new();
    }
    let relocation =
        |&offset| Relocation { offset, kind: relocation::DOUBLE_WORD, symbol: section.symbol, addend: Some(0) };
    pointers.iter().map(relocation).collect()
}

/// Makes the relocations that a line table's header lacks. It points into `.debug_str`, but only its Mercury twin has
/// the relocation for that.
fn header_relocations(module: &Module, section: &Section) -> Vec<Relocation> {
    let twin = module
        .sections
        .iter()
        .find(|twin| twin.name.strip_prefix(elf::MERCURY_PREFIX.as_bytes()) == Some(section.name));
    let to_sections = twin
        .into_iter()
        .flat_map(|twin| module.relocations_of(twin))
        .filter(|entry| module.symbols[entry.symbol as usize].kind() == elf::STT_SECTION);
    to_sections.map(|entry| Relocation { kind: relocation::WORD, ..entry }).collect()
}

/// A place in a table that names a function.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Mention {
    offset: usize,
    symbol: u32,
}

/// The places where `section` names functions, in order.
fn mentions(module: &Module, section: &Section) -> Vec<Mention> {
    let of_functions =
        module.relocations_of(section).filter(|entry| module.symbols[entry.symbol as usize].is_function());
    let mut mentions: Vec<_> =
        of_functions.map(|entry| Mention { offset: entry.offset as usize, symbol: entry.symbol }).collect();
    mentions.sort_unstable();
    mentions
}
