//! What would make a file smaller, and by how much. Each gain is that of one step alone, so they do not add up.

use std::collections::BTreeMap;

use super::measure::{Image, Totals};
use crate::diagnostics::{Problem, Result, counted, family_name, shortened};
use crate::input::fatbin::{Code, CodeKind};
use crate::target::Variant;
use crate::workers::Workers;

/// Compressing everything at the level of `--compress-mode=size` would take minutes.
const SAMPLES: u64 = 12;
const SAMPLE_SIZE: usize = 384 << 10;
const STRONGEST_LEVEL: i32 = 19;

pub struct Advice {
    pub code: &'static str,
    pub gain: u64,
    pub is_estimate: bool,
    pub action: String,
}

pub struct Facts<'f, 'a> {
    pub name: &'f str,
    pub images: &'f [Image<'a>],
    pub totals: &'f Totals,
    pub droppable: u64,
    pub host_debug: u64,
}

pub fn all(facts: &Facts, workers: &Workers) -> Result<Vec<Advice>> {
    let exact = |code, gain, action: &str| Advice { code, gain, is_estimate: false, action: action.into() };
    let estimate = |code, gain, action: &str| Advice { is_estimate: true, ..exact(code, gain, action) };
    let mut all = vec![
        exact(
            "slim",
            facts.droppable,
            "link with nvlink-rs --slim --host-link, which drops unlinked code that no GPU can need",
        ),
        estimate(
            "compression",
            compression(facts, workers)?,
            "compile and link with nvcc --compress-mode=size -Xfatbin -compress-all",
        ),
        estimate("line-information", facts.totals.device_debug, "compile without -lineinfo and -G"),
        exact(
            "host-debug-information",
            facts.host_debug,
            "move the host's debug information out with strip --strip-debug",
        ),
    ];
    for ((code, by), gain) in served_targets(facts.images) {
        all.push(exact(
            "served-target",
            gain,
            &format!("drop {code}: those GPUs also run {by}, though perhaps more slowly"),
        ));
    }
    let repeats = &facts.totals.repeats;
    if let Some((name, _)) = repeats.iter().max_by_key(|&(name, size)| (size, name)) {
        let (count, example) = (counted(repeats.len(), "function"), shortened(&family_name(name)));
        let action =
            format!("keep one copy of the {count} in several modules, such as {example}; extern template does that");
        all.push(estimate("repeated-kernels", repeats.values().sum(), &action));
    }
    all.retain(|advice| advice.gain > 0);
    all.sort_by_key(|advice| std::cmp::Reverse(advice.gain));
    Ok(all)
}

/// The bytes of each target whose GPUs can all use an earlier target of the same fatbin.
fn served_targets(images: &[Image]) -> BTreeMap<(Code, Code), u64> {
    let mut served = BTreeMap::new();
    for fatbin in images.chunk_by(|one, next| one.fatbin == next.fatbin) {
        for image in
            fatbin.iter().filter(|image| image.code.arch.variant == Variant::Plain && image.code.kind != CodeKind::Lto)
        {
            let serves = |code: &Code| {
                let is_earlier = code.kind == image.code.kind && code.arch.sm < image.code.arch.sm;
                is_earlier
                    && code.suits(image.code.arch)
                    && (code.kind == CodeKind::Ptx || code.arch.sm / 10 == image.code.arch.sm / 10)
            };
            if let Some(by) = fatbin.iter().map(|other| other.code).filter(serves).min() {
                *served.entry((image.code, by)).or_default() += image.disk;
            }
        }
    }
    served
}

/// From samples at even steps through the stored bytes. A sample compresses worse than its whole image, so this is low.
fn compression(facts: &Facts, workers: &Workers) -> Result<u64> {
    let images = Vec::from_iter(facts.images.iter().filter(|image| image.code.kind != CodeKind::Lto));
    let ends = Vec::from_iter(images.iter().scan(0, |end, image| {
        *end += image.packed.bytes.len() as u64;
        Some(*end)
    }));
    let total = ends.last().copied().unwrap_or_default();
    let saved = workers.map(if total == 0 { 0 } else { SAMPLES as usize }, 1, |scratch, sample| {
        let point = total * (2 * sample as u64 + 1) / (2 * SAMPLES);
        let at = ends.partition_point(|&end| end <= point);
        let (whole, stored) = (images[at].unpack(scratch, facts.name)?, images[at].packed.bytes.len() as f64);
        let place = 1.0 - (ends[at] - point) as f64 / stored;
        let sample =
            &whole[(place * whole.len().saturating_sub(SAMPLE_SIZE) as f64) as usize..][..whole.len().min(SAMPLE_SIZE)];
        let packed = zstd::bulk::compress(sample, STRONGEST_LEVEL).map_err(|_| Problem::OutOfMemory(sample.len()))?;
        Ok(1.0 - (packed.len() * whole.len()) as f64 / (sample.len() as f64 * stored))
    })?;
    Ok((saved.iter().sum::<f64>() * (total / SAMPLES) as f64) as u64)
}
