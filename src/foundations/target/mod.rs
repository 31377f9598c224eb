//! GPUs and CUDA releases. What a link does differently for each of them is in its `Dialect`.

mod gpu;
mod gpu_list;
mod release;

pub use gpu::{Arch, FastPath, Generation, Gpu, TargetName, TargetPrefix, Variant};
pub use gpu_list::{GpuList, ListedGpu};
pub use release::{FormatVersion, Release};
