//! The ways in. Each leads to `driver`, which puts the stages in order.

pub mod capi;
pub mod driver;
pub mod for_fuzzing;
pub mod for_the_command;
