//! A module of PTX as its functions and variables, and which of them each one names. The parser knows what NVIDIA's
//! optimiser writes, inline assembly included, and refuses anything else.

mod body;
mod item;
mod lexer;
mod parser;
mod statements;
#[cfg(test)]
mod tests;
mod writer;

pub use item::{Item, Kind, Linkage, Module};
pub use lexer::Unknown;
pub use parser::{declarations, parse, version};
pub use statements::{Statement, statements};
pub use writer::{Form, Selected, write};
