//! The GPUs on which a program has to run, as `--gpu` names them.

use std::fmt;

use super::gpu::{Arch, Gpu, TargetName, TargetPrefix, Variant};

#[derive(Clone, Copy, PartialEq)]
struct Entry {
    arch: Arch,
    /// A `+` follows it.
    and_later: bool,
}

impl Entry {
    /// Reads a word such as `sm_86` or `sm_90+`. `None` unless it is an `sm_` target that is not too old.
    fn parse(word: &str) -> Option<Self> {
        let word = word.trim();
        let TargetName { prefix, arch } = Arch::parse(word.strip_suffix('+').unwrap_or(word))?;
        if prefix != TargetPrefix::Machine || arch.is_too_old() {
            return None;
        }
        // A GPU runs the code that is specific to it too.
        Some(Entry { arch: Arch { variant: Variant::Specific, ..arch }, and_later: word.ends_with('+') })
    }
}

/// A list of GPUs, such as `sm_86,sm_90+`.
#[derive(Clone, PartialEq)]
pub struct GpuList(Vec<Entry>);

/// A GPU that a list takes in.
#[derive(Clone, Copy)]
pub struct ListedGpu {
    pub gpu: Gpu,
    /// False for a GPU of an embedded system that only a `+` takes in. Few programs are built for those.
    pub is_required: bool,
}

impl GpuList {
    pub const HOW_TO_WRITE: &str = "name GPUs as in --gpu=sm_86,sm_90+, where + adds all later ones";

    pub fn parse(text: &str) -> Option<Self> {
        text.split(',').map(Entry::parse).collect::<Option<_>>().map(GpuList)
    }

    /// The list of this one GPU.
    pub fn of(arch: Arch) -> Self {
        GpuList(vec![Entry { arch: Arch { variant: Variant::Specific, ..arch }, and_later: false }])
    }

    /// The first GPU that it names and that our table lacks. Nothing tells which machine code such a GPU runs.
    pub fn unknown(&self) -> Option<Gpu> {
        self.0.iter().find(|entry| !entry.arch.is_known()).map(|entry| Gpu::Known(entry.arch))
    }

    /// Every GPU that it takes in. The named ones come first. With a `+`, all GPUs from the earliest such entry on
    /// follow, future ones too, so a GPU may appear twice.
    pub fn gpus(&self) -> Vec<ListedGpu> {
        let mut gpus =
            Vec::from_iter(self.0.iter().map(|entry| ListedGpu { gpu: Gpu::Known(entry.arch), is_required: true }));
        let Some(earliest) = self.0.iter().filter(|entry| entry.and_later).map(|entry| entry.arch.sm).min() else {
            return gpus;
        };
        for gpu in Gpu::all().filter(|gpu| gpu.arch().is_none_or(|arch| arch.sm >= earliest)) {
            gpus.push(ListedGpu { gpu, is_required: !gpu.arch().is_some_and(Arch::is_embedded) });
        }
        gpus
    }
}

impl fmt::Display for GpuList {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let word = |entry: &Entry| format!("sm_{}{}", entry.arch.sm, if entry.and_later { "+" } else { "" });
        out.write_str(&Vec::from_iter(self.0.iter().map(word)).join(","))
    }
}
