//! Turns PTX and LTO IR into cubins, through NVIDIA's compilers.

mod advice;
mod arguments;
mod cache;
mod choice;
mod compiler;
mod found;
mod helper;
mod job;
mod key;
mod lto;
mod products;
mod ptxas;
mod schedule;
mod tools;

pub use arguments::avoids_fusing;
pub use cache::Cache;
pub use compiler::{Compiler, Log, TimedPhase};
pub use helper::Helpers;
pub use lto::Reason;
pub use products::{LTO_MODULE, LtoOutcome, Products, lto_modules};
pub use schedule::{Progress, Schedule};
pub use tools::{JobRecord, Lent, PtxCompiler, Tools};
