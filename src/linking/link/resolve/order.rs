//! The order in which nvlink merges a module's symbols: functions, then variables, then the other sections.

use crate::formats::cubin::{Module, NONE, elf};

/// A symbol's turn to be merged. One symbol can have several, and the first counts.
#[derive(Clone, Copy)]
pub struct Turn {
    pub symbol: u32,
    /// The symbol of its section, if that goes first.
    pub section: Option<u32>,
}

/// The turns of one module's symbols. Its vectors are reused for the next module.
#[derive(Default)]
pub struct MergeOrder {
    functions: Vec<Turn>,
    variables: Vec<Turn>,
    pub(super) sections: Vec<Turn>,
}

impl MergeOrder {
    /// The turns of the functions and the variables. Those of the other sections follow.
    pub fn symbols(&self) -> impl Iterator<Item = &Turn> {
        self.functions.iter().chain(&self.variables)
    }

    /// Replaces the turns with those of `module`.
    pub fn arrange(&mut self, module: &Module) {
        self.functions.clear();
        self.variables.clear();
        self.sections.clear();
        let alone = |symbol| Turn { symbol, section: None };
        // A section's symbol is created right after its function, or right before its first variable that counts.
        for (index, symbol) in (0..).zip(&module.symbols) {
            let section = module.section_of(symbol).map(|section| section.symbol).filter(|&symbol| symbol != NONE);
            match symbol.kind() {
                elf::STT_FUNC => self.functions.extend([alone(index), alone(section.unwrap_or(index))]),
                elf::STT_SECTION => self.sections.push(Turn { symbol: index, section }),
                _ => self.variables.push(Turn { symbol: index, section }),
            }
        }
        self.sections.sort_by_key(|turn| module.symbols[turn.symbol as usize].section);
    }
}
