//! Readers and writers of NVIDIA's two forms of code.

pub mod cubin;
pub mod ptx;
