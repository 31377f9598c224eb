//! Inputs whose code holds addresses already. The `-r` of nvlink, and ours up to 0.2, fills in the offsets of constant
//! and shared data and drops their relocations. Such data must lie where the code expects it, or the link is refused.
//!
//! A constant has its offset in the module's own bank, so that bank must come first. A function's literals start at 0.
//! A shared variable has its alignment for an offset. Which functions use what is lost, so any may that could.

mod clashes;
mod shared;
mod symbols;

pub use clashes::{Clash, clashes};
pub use shared::FixedShared;
pub use symbols::has_fixed_pool;
