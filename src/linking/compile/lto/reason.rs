//! Why thin LTO joins modules, or leaves the link to the default. `-v` shows these.

use crate::formats::ptx::Unknown;
use crate::foundations::diagnostics::demangle;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Reason {
    #[error(transparent)]
    Unknown(#[from] Unknown),
    #[error("the host uses no kernel and no variable")]
    NothingUsed,
    #[error("there is no ptxas that fits")]
    NoPtxas,
    #[error("the LTO IR is only a part of the program")]
    Partial,
    #[error("the output is one module of PTX")]
    PtxOutput,
    #[error("the program defines {0}, which libcudadevrt may call")]
    OwnSystemCall(String),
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
    #[error("a compiler failed on a part of the program")]
    CompilerFailed,
    #[error("compiled separately, the program does not link: {0}")]
    Unlinkable(String),
}

impl Reason {
    /// The note for a link that thin LTO has given up.
    pub fn as_last_resort(&self) -> String {
        format!("thin LTO links the program as the default does: {self}")
    }
}
