//! What the options ask to be told about a link.

pub mod call_graph;
pub mod map;
pub mod statistics;
pub mod times;
