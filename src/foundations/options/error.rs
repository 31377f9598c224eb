//! Why a command line or an option is refused.

/// With the options files, and with each value of a list counted.
pub const MAX_VALUES: usize = 1_000_000;

/// Why a command line was refused. The texts are nvlink's.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ParseError {
    #[error("Unknown option '{0}'")]
    UnknownOption(String),
    #[error("no argument expected after '{0}'")]
    UnexpectedValue(String),
    #[error("argument expected after '{0}'")]
    MissingValue(String),
    #[error("Value '{value}' is not defined for option '{option}'")]
    NotAllowed { option: String, value: String },
    #[error("'{0}': expected a number")]
    NotANumber(String),
    #[error("'{0}': expected true or false")]
    NotABoolean(String),
    #[error("{0} value ({1}) out of range")]
    OutOfRange(&'static str, String),
    #[error("Stray '{0}' character")]
    Stray(&'static str),
    #[error("The argument '{0}' is not valid Unicode")]
    NotUnicode(String),
    #[error("Could not open options file '{0}'")]
    UnreadableFile(String),
    #[error("Too many options file opened '{0}'")]
    TooManyFiles(String),
    #[error("The command line has more than {MAX_VALUES} arguments and values")]
    TooManyValues,
    #[error("Options file '{0}' {1}")]
    BadFile(String, &'static str),
}

/// Why an option could not be registered.
#[derive(Debug, thiserror::Error)]
pub enum RegisterError {
    #[error("an option named '{0}' is already registered")]
    Duplicate(String),
    #[error("option '{0}': {1}")]
    Invalid(String, String),
}
