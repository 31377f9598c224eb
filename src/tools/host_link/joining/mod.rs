//! What a device link takes from shared libraries, and the objects by which it registers at load time.
//! `libraries` decides; this room carries the decision out.

mod description;
pub mod exports;
mod inputs;
mod loaded;
mod table;

pub use description::{Origin, describe, record_of_options};
pub use inputs::LibraryInputs;
pub use loaded::Loaded;
pub use table::{RUNTIME, is_for_this_cpu, record_object};
