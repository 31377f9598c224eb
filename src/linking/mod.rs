//! The device link itself, from its settings and inputs to its outputs and their explanation.

pub mod compile;
pub mod config;
pub mod dialect;
pub mod explain;
pub mod input;
pub mod link;
pub mod output;
pub mod uses;
