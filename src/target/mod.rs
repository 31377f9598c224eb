//! All that varies between CUDA releases and between GPUs. No other code compares a release or an SM number:
//! it asks the link's [`Dialect`].

pub mod compat;
mod dialect;
mod gpu;
mod release;

pub use dialect::{Dialect, Header, NoteIndex, TableSymbols};
pub use gpu::{Arch, FastPath, Gpu, Stage, Variant};
pub use release::Release;
