//! A reason for two sides of a process to have one device link.

/// Each has the name of a symbol, or the id of a module. Later ones tie more firmly.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// One side takes this function's address, and the other calls such a pointer.
    Signature(Vec<u8>),
    /// One side takes the address of the other's function.
    Address(Vec<u8>),
    /// Both have a weak copy of a variable that may be constant, or that only one of them may use, or both export
    /// a variable of this name.
    WeakCopy(Vec<u8>),
    /// Both hold this module, and the loader binds its host code to one copy.
    Module(Vec<u8>),
    /// Both use their weak copies of a variable that is written.
    WrittenCopy(Vec<u8>),
    /// One side has this module's device code, and the other its host code.
    HostCode(Vec<u8>),
    /// One side's kernels reach a variable that only the other defines.
    Variable(Vec<u8>),
}

impl Cause {
    /// Whether the program is wrong for certain if the two sides stay apart.
    pub fn is_certain(&self) -> bool {
        matches!(self, Cause::WrittenCopy(_)) || self.is_need()
    }

    /// Whether one side cannot be linked without the other.
    pub fn is_need(&self) -> bool {
        matches!(self, Cause::HostCode(_) | Cause::Variable(_))
    }
}

#[derive(Clone)]
pub struct Tie {
    pub one: usize,
    pub other: usize,
    pub cause: Cause,
}
