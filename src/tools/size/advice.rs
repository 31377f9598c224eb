//! What would make a file smaller, and by how much. Each gain is that of one change alone, so they do not add up.

use std::collections::{BTreeMap, BTreeSet};

use super::listing::{Image, Role};
use super::sizes::Advice;
use super::totals::Totals;
use crate::formats::cubin::Compression;
use crate::foundations::diagnostics::{Result, counted, family_name, listed, shortened};
use crate::foundations::target::{Gpu, GpuList, Variant};
use crate::foundations::workers::Workers;
use crate::linking::config::CompressMode;
use crate::linking::explain::list;
use crate::linking::input::fatbin::{Code, CodeKind};
use crate::linking::input::origin;
use crate::linking::output::packing::Method;
use crate::tools::host_files::file::{File, Kind};
use crate::tools::host_files::slimming::{Cuts, Policy};

/// Compressing everything at the level of `--compress-mode=size` would take minutes.
const SAMPLES: u64 = 12;
const SAMPLE_SIZE: usize = 384 << 10;

pub struct Facts<'f, 'a> {
    pub name: &'f str,
    pub files: &'f [&'f File<'a>],
    pub images: &'f [Image<'a>],
    /// The source file of each fatbin, where it is known.
    pub sources: &'f [Option<String>],
    pub totals: &'f Totals,
    /// What plain `--slim` would do.
    pub policy: Policy<'f>,
    pub cuts: Cuts,
    pub host_debug: u64,
}

impl Advice {
    fn exact(code: &'static str, gain: u64, action: impl Into<String>) -> Self {
        Advice { code, gain, is_estimate: false, action: action.into() }
    }

    fn estimated(code: &'static str, gain: u64, action: impl Into<String>) -> Self {
        Advice { is_estimate: true, ..Advice::exact(code, gain, action) }
    }
}

/// Every piece of advice that saves something, with the largest gain first.
pub fn all(facts: &Facts, workers: &Workers) -> Result<Vec<Advice>> {
    let mut all = vec![
        Advice::exact(
            "slim",
            facts.cuts.bytes,
            "link with nvlink-rs --slim --host-link, which drops the code that no GPU can need",
        ),
        compression(facts, workers)?,
        Advice::estimated("line-information", facts.totals.device_debug, "compile without -lineinfo and -G"),
        Advice::exact(
            "host-debug-information",
            facts.host_debug,
            "move the host's debug information out with strip --strip-debug",
        ),
    ];
    all.extend(one_gpu(facts));
    all.extend(without_lto_ir(facts));
    all.extend(served_targets(facts));
    all.extend(repeated_kernels(facts.totals));
    all.retain(|advice| advice.gain > 0);
    all.sort_by_key(|advice| std::cmp::Reverse(advice.gain));
    Ok(all)
}

impl Facts<'_, '_> {
    /// Whether it is the result of a host link.
    fn is_output(&self) -> bool {
        self.files.iter().any(|file| file.kind != Kind::Object)
    }
}

/// Advises to name the GPUs. Only the user knows them, so the gain is for an example: the latest GPU that has machine
/// code and runs every module.
fn one_gpu(facts: &Facts) -> Option<Advice> {
    if !facts.is_output() {
        return None;
    }
    let cubins = facts.images.iter().filter(|image| image.code.kind == CodeKind::Cubin && image.role == Role::Linked);
    let targets = BTreeSet::from_iter(cubins.map(|image| image.code.arch).filter(|arch| arch.is_known()));
    for target in targets.into_iter().rev() {
        let gpus = GpuList::of(target);
        let cuts = Cuts::new(facts.files, Policy { gpus: Some(&gpus), ..facts.policy });
        if cuts.unserved.is_empty() && cuts.bytes > facts.cuts.bytes {
            let action = format!(
                "if it has to run only on some GPUs, name them: link with nvlink-rs --slim --gpu={gpus} --host-link"
            );
            return Some(Advice::exact("gpus", cuts.bytes, action));
        }
    }
    None
}

/// Advises to drop the LTO IR, if that saves more than plain `--slim`.
fn without_lto_ir(facts: &Facts) -> Option<Advice> {
    let cuts = Cuts::new(facts.files, Policy { keeps_lto_ir: false, ..facts.policy });
    if cuts.bytes <= facts.cuts.bytes {
        return None;
    }
    let action = "if no later link optimises this library's code, link with nvlink-rs --slim --drop-lto-ir --host-link";
    Some(Advice::exact("lto-ir", cuts.bytes, action))
}

/// Advises to keep one copy of the templates' instances that several modules have.
fn repeated_kernels(Totals { repeats, .. }: &Totals) -> Option<Advice> {
    let (name, _) = repeats.iter().max_by_key(|&(name, size)| (size, name))?;
    let count = counted(repeats.len(), "function");
    let example = shortened(&family_name(name));
    let action = format!(
        "keep one copy of the {count} in several modules, such as {example}: instantiate it in one file, declare it \
         extern template in the others, and from CUDA 12.8 compile with -static-global-template-stub=false"
    );
    Some(Advice::estimated("repeated-kernels", repeats.values().sum(), action))
}

/// What the fatbins have of one target.
#[derive(Default)]
struct TargetUse {
    /// The size of the images whose GPUs can all use an earlier target of the same fatbin.
    spare_bytes: u64,
    /// Those earlier targets.
    substitutes: BTreeSet<Code>,
    /// The sources of the fatbins that have no such substitute, or none with all the kernels.
    needed_by: Vec<String>,
}

impl TargetUse {
    /// Advises to drop the target `code`, and says where it has to stay.
    fn advice(mut self, code: Code) -> Advice {
        let substitutes = list(&Vec::from_iter(self.substitutes));
        let mut action =
            format!("drop {code}: those GPUs also run {substitutes}, unless your code asks __CUDA_ARCH__ for more");
        if !self.needed_by.is_empty() {
            let count = counted(self.needed_by.len(), "module");
            self.needed_by.dedup();
            action += &format!(
                "; but keep it in the {count} where nothing earlier has the same kernels: {}",
                listed(&self.needed_by)
            );
        }
        Advice::exact("served-target", self.spare_bytes, action)
    }
}

/// The earliest code in the `fatbin` that runs where `image` does, and has all its kernels.
fn substitute_for(image: &Image, fatbin: &[Image], totals: &Totals) -> Option<Code> {
    let kernels = |code: Code| totals.kernels_of(image.fatbin, code);
    let serves = |code: &Code| {
        code.kind == image.code.kind
            && code.arch.sm < image.code.arch.sm
            && code.runs_on(Gpu::Known(image.code.arch))
            && kernels(image.code).is_subset(kernels(*code))
    };
    fatbin.iter().map(|other| other.code).filter(serves).min()
}

/// For each plain target, the advice to drop it where an earlier target serves its GPUs.
fn served_targets(facts: &Facts) -> Vec<Advice> {
    let mut targets = BTreeMap::<Code, TargetUse>::new();
    for fatbin in facts.images.chunk_by(|one, next| one.fatbin == next.fatbin) {
        for image in fatbin {
            if image.role == Role::Unregistered || image.code.arch.variant != Variant::Plain {
                continue;
            }
            let target = targets.entry(image.code).or_default();
            if let Some(substitute) = substitute_for(image, fatbin, facts.totals) {
                target.spare_bytes += image.disk;
                target.substitutes.insert(substitute);
            } else {
                let source = facts.sources[image.fatbin].as_deref().unwrap_or("an unnamed module");
                target.needed_by.push(source.into());
            }
        }
    }
    targets.into_iter().map(|(code, target)| target.advice(code)).collect()
}

/// Advises to compress harder, with an estimate of the gain. An object has to be compiled so. An output is packed at
/// its link, which serves vendors' libraries too, and its gain includes what `--slim` drops there.
fn compression(facts: &Facts, workers: &Workers) -> Result<Advice> {
    let is_packable = |image: &&Image| image.code.kind != CodeKind::Lto && image.role != Role::Unregistered;
    let images = facts.images.iter().filter(is_packable);
    if !facts.is_output() {
        let method = Method::of(CompressMode::Size, Compression::Zstd);
        let gain = packing_gain(&Vec::from_iter(images), method, facts.name, workers)?;
        let action = "compile and link with nvcc --compress-mode=size -Xfatbin -compress-all";
        return Ok(Advice::estimated("compression", gain, action));
    }
    let staying = Vec::from_iter(images.filter(|image| image.entry.is_some_and(|entry| !facts.cuts.drops(&entry))));
    let release = facts.files.iter().flat_map(|file| file.registered_fatbins()).find_map(origin::of_fatbin);
    let gain = packing_gain(&staying, Method::for_slim(CompressMode::Size, release), facts.name, workers)?;
    let gain = if gain == 0 { 0 } else { gain + facts.cuts.bytes };
    Ok(Advice::estimated("compression", gain, "link with nvlink-rs --slim --compress-mode=size --host-link"))
}

/// Estimates what `method` would save on these images, from samples spread evenly through their stored bytes. A sample
/// compresses worse than its whole image, so the estimate is low.
fn packing_gain(images: &[&Image], method: Method, file: &str, workers: &Workers) -> Result<u64> {
    // With the stored images laid end to end, `ends` has where each one stops.
    let mut ends = Vec::new();
    let mut total = 0;
    for image in images {
        total += image.packed.bytes.len() as u64;
        ends.push(total);
    }
    let sample_count = if total == 0 { 0 } else { SAMPLES as usize };
    let fractions_saved = workers.map(sample_count, 1, |scratch, sample| {
        // The middle of this sample's share of the stored bytes.
        let point = total * (2 * sample as u64 + 1) / (2 * SAMPLES);
        let at = ends.partition_point(|&end| end <= point);
        let whole = images[at].unpack(scratch, file)?;
        let stored = images[at].packed.bytes.len() as f64;
        let part_before_point = 1.0 - (ends[at] - point) as f64 / stored;
        let sample = sample_of(whole, part_before_point);
        let packed = method.pack(sample, workers)?;
        let new_size_over_stored = (packed.len() * whole.len()) as f64 / (sample.len() as f64 * stored);
        // An image that would grow stays as it is.
        Ok((1.0 - new_size_over_stored).max(0.0))
    })?;
    Ok((fractions_saved.iter().sum::<f64>() * (total / SAMPLES) as f64) as u64)
}

/// At most `SAMPLE_SIZE` bytes of `image`. `position` runs from 0 for its start to 1 for its end.
fn sample_of(image: &[u8], position: f64) -> &[u8] {
    let start = (position * image.len().saturating_sub(SAMPLE_SIZE) as f64) as usize;
    &image[start..][..image.len().min(SAMPLE_SIZE)]
}
