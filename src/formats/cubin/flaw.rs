//! What can be wrong with an input.

use crate::foundations::diagnostics::{Problem, Stop};

/// What is wrong with an input, before it is known which file to blame.
#[derive(Debug)]
pub enum Flaw {
    Malformed(String),
    Unsupported(String),
    /// It has functions or variables with the attribute `.unified`.
    Unified,
}

impl Flaw {
    /// The fatal problem that blames `file` for this flaw.
    pub fn in_file(self, file: &str) -> Stop {
        match self {
            Flaw::Malformed(cause) => Problem::Malformed(file.into(), cause).into(),
            Flaw::Unsupported(cause) => Problem::Unsupported(file.into(), cause).into(),
            Flaw::Unified => Problem::UnifiedWithoutIndex.with_note(format!(
                "'{file}' uses the attribute .unified, which needs --uidx-file and NVIDIA's nvlink"
            )),
        }
    }
}

impl From<&str> for Flaw {
    fn from(cause: &str) -> Self {
        Flaw::Malformed(cause.into())
    }
}

impl From<object::Error> for Flaw {
    fn from(error: object::Error) -> Self {
        Flaw::Malformed(error.to_string())
    }
}

pub type Checked<T> = Result<T, Flaw>;

pub fn require(holds: bool, cause: &str) -> Checked<()> {
    if holds { Ok(()) } else { Err(cause.into()) }
}
