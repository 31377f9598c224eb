//! What one kernel needs.

use crate::linking::link::ids::{NodeId, SymbolId};

/// The most of something among the functions that a kernel reaches, and a function that has it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Peak {
    pub amount: u64,
    pub function: Option<NodeId>,
}

impl Peak {
    /// The peak with the larger amount. `self` wins a tie, but one without a function always loses to `other`.
    pub(super) fn higher(self, other: Peak) -> Peak {
        if other.amount > self.amount || self.function.is_none() { other } else { self }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Needs {
    pub registers: Peak,
    /// The deepest chain of frames, and the function with the largest frame on it. `None` with recursion.
    pub stack: Option<Peak>,
    pub inherited: Vec<Inherited>,
    pub externs: Externs,
}

/// An attribute that is merged from the functions. nvlink adds it to the kernel when it reads the first function's, so
/// the records that a kernel gains stand in the order of `position`.
#[derive(Debug, Clone)]
pub struct Inherited {
    pub code: u8,
    pub words: Vec<u32>,
    pub position: u32,
}

/// What the driver must resolve for a kernel: system calls, and kernels whose addresses are used.
#[derive(Debug, Clone, Default)]
pub struct Externs {
    pub symbols: Vec<SymbolId>,
    /// As in [`Inherited`].
    pub position: u32,
    /// A sole kernel's list is made anew if any live function has something to add to it.
    pub is_made_anew: bool,
}

impl Needs {
    /// The merged value of an attribute that holds one number; 0 if the kernel inherits none.
    pub fn value(&self, code: u8) -> u32 {
        self.inherited.iter().find(|found| found.code == code).map_or(0, |found| found.words[0])
    }
}
