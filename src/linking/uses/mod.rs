//! What the kernels of some modules reach, found before any link: the functions that they must borrow from a finished
//! program or library, and the state that they share with it.

mod linked;
pub mod names;
mod outline;
mod walk;

pub use outline::{Binding, Build, Item, ItemKind, Outline};
pub use walk::{Footprint, Lenders, NoLenders, Roots, Scope, Site};
