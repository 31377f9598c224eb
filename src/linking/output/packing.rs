//! Compresses an image for a fatbin.

use zstd::zstd_safe::{CCtx, CParameter, compress_bound, get_error_name};

use crate::formats::cubin::Compression;
use crate::foundations::containment::memory;
use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::target::Release;
use crate::foundations::workers::Workers;
use crate::linking::config::CompressMode;
use crate::linking::input::fatbin::{FLAG_LZ4, FLAG_ZSTD};

/// Zstandard's output depends on whether it uses threads, though not on how many. So the size alone decides.
const THREADED_SIZE: usize = 2 << 20;
/// Zstandard's threads each take a slice, and forget much of what came before it. So there are few.
const SLICES: usize = 4;
const LARGEST_SLICE: usize = 32 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Method {
    Lz4,
    /// With its level.
    Zstd(i32),
}

impl Method {
    /// The method that fatbinary chooses for `mode`. `usual` is what the toolkit takes when it is given no mode.
    pub fn of(mode: CompressMode, usual: Compression) -> Self {
        match (mode, usual) {
            (CompressMode::Speed, _) | (CompressMode::Default, Compression::Lz4) => Method::Lz4,
            (CompressMode::Default | CompressMode::Balance, _) => Method::Zstd(3),
            (CompressMode::Size, _) => Method::Zstd(19),
        }
    }

    /// The method by which `--slim` packs code of this release. The oldest drivers of CUDA 12 cannot read Zstandard.
    pub fn for_slim(mode: CompressMode, release: Option<Release>) -> Self {
        if release.is_some_and(|release| release.major() >= 13) {
            Method::of(mode, Compression::Zstd)
        } else {
            Method::Lz4
        }
    }

    /// The flag that names it in an entry's header.
    pub fn flag(self) -> u64 {
        if self == Method::Lz4 { FLAG_LZ4 } else { FLAG_ZSTD }
    }

    /// Compresses `whole`. Zstandard uses threads for a large image.
    pub fn pack(self, whole: &[u8], workers: &Workers) -> Result<Vec<u8>> {
        let Method::Zstd(level) = self else {
            memory::check_room(2 * whole.len())?;
            return Ok(lz4_flex::block::compress(whole));
        };
        let helpers = workers.reserve_cores(whole.len() / THREADED_SIZE);
        let threads = if whole.len() < THREADED_SIZE { 0 } else { helpers.count as u32 + 1 };
        let slice_size = whole.len().div_ceil(SLICES).min(LARGEST_SLICE) as u32;
        let mut packed = Vec::new();
        let bound = compress_bound(whole.len());
        packed.try_reserve_exact(bound).map_err(|_| memory::exhausted(bound))?;
        let mut context = CCtx::try_create().ok_or_else(|| memory::exhausted(bound))?;
        let failed = |code| Problem::Limit(format!("Could not compress an image: {}", get_error_name(code)));
        for parameter in
            [CParameter::CompressionLevel(level), CParameter::NbWorkers(threads), CParameter::JobSize(slice_size)]
        {
            context.set_parameter(parameter).map_err(failed)?;
        }
        context.compress2(&mut packed, whole).map_err(failed)?;
        Ok(packed)
    }
}
