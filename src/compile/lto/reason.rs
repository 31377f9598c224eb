//! Why some work is done in one piece. `-v` shows these.

use crate::diagnostics::demangle;
use crate::ptx::Unknown;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Reason {
    #[error(transparent)]
    Unknown(#[from] Unknown),
    #[error("it is too small to gain by division")]
    Small,
    #[error("there is no ptxas that fits")]
    NoPtxas,
    #[error("there is only one")]
    OneModule,
    #[error("the LTO IR is only a part of the program")]
    Partial,
    #[error("the option '{0}' acts on the whole module")]
    Option(String),
    #[error("it has line information")]
    Lines,
    #[error("{} takes a function's address or calls through one", demangle(.0.as_bytes()))]
    FunctionPointers(String),
    #[error("{} declares a variable in inline assembly", demangle(.0.as_bytes()))]
    OwnVariables(String),
    #[error("{} must exist once, and the optimiser cannot be told that other code uses it", demangle(.0.as_bytes()))]
    Unique(String),
    #[error("the modules disagree about {}", demangle(.0.as_bytes()))]
    Conflict(String),
    #[error("a job's result differs from its survey in {}", demangle(.0.as_bytes()))]
    Unforeseen(String),
    #[error("a compiler failed on one of the pieces")]
    PieceFailed,
    #[error("the batches' cubins do not fit together")]
    Unjoinable,
}

/// What was not divided.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Undivided {
    #[error("LTO compiles the PTX in one piece: {0}")]
    Ptx(Reason),
    #[error("thin LTO optimises all modules as one job: {0}")]
    Program(Reason),
    #[error("thin LTO joins '{0}' and '{1}' into one job: {2}")]
    Modules(String, String, Reason),
}
