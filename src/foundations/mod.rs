//! What any program of this kind needs: the system, options, messages, threads and the tables of GPUs.

pub mod containment;
pub mod diagnostics;
pub mod groups;
pub mod heap;
pub mod invariant;
pub mod options;
pub mod outcome;
pub mod sys;
pub mod target;
pub mod toolkit;
pub mod version;
pub mod workers;
