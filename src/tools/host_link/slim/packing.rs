//! Compresses the images that stay, in parallel and through the cache.

use foldhash::HashMap;

use crate::formats::cubin::{Compression, Flaw, Packed, Unpacker};
use crate::foundations::containment::memory;
use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::workers::Workers;
use crate::linking::compile::{Cache, Schedule};
use crate::linking::config::CompressMode;
use crate::linking::input::fatbin::Entry;
use crate::linking::input::origin;
use crate::linking::output::packing::Method;
use crate::tools::host_files::file::File;
use crate::tools::host_files::slimming::Cuts;

/// The new bytes of each entry that has become smaller, by the old one's address.
pub type PackedEntries = HashMap<usize, Vec<u8>>;

struct Task<'t, 'a> {
    entry: Entry<'a>,
    method: Method,
    file: &'t str,
}

/// Packs each image that stays and can be packed, and gives those that have become smaller.
pub fn pack(
    files: &[&File],
    cuts: &Cuts,
    mode: CompressMode,
    cache: Option<&Cache>,
    workers: &Workers,
) -> Result<PackedEntries> {
    let mut tasks = Vec::new();
    for file in files {
        for entries in file.registered_fatbins() {
            let staying = Vec::from_iter(entries.iter().filter(|entry| entry.can_be_packed() && !cuts.drops(entry)));
            if staying.is_empty() {
                continue;
            }
            let method = Method::for_slim(mode, origin::of_fatbin(entries));
            tasks.extend(staying.into_iter().map(|&entry| Task { entry, method, file: &file.name }));
        }
    }
    let sizes = Vec::from_iter(tasks.iter().map(|task| task.entry.stored_size()));
    let schedule = Schedule { workers, progress: &|_| {} };
    let results = schedule.heaviest_first("packing images", &sizes, |at| tasks[at].run(cache, workers));
    if let Some(cache) = cache {
        cache.prune();
    }
    let smaller = tasks.iter().zip(results?).filter(|(task, packed)| packed.len() < task.entry.stored_size());
    Ok(smaller.map(|(task, packed)| (task.entry.address_in_memory(), packed)).collect())
}

fn unpacked(packed: Packed, file: &str) -> Result<Vec<u8>> {
    let mut whole = Vec::new();
    Unpacker::default().unpack(packed, memory::room(&mut whole, packed.size)?).map_err(|flaw| flaw.in_file(file))?;
    Ok(whole)
}

impl Task<'_, '_> {
    /// Packs the image, checks that it unpacks to the same bytes, and gives the whole new entry.
    fn run(&self, cache: Option<&Cache>, workers: &Workers) -> Result<Vec<u8>> {
        let blame = |flaw: Flaw| flaw.in_file(self.file);
        let whole = unpacked(self.entry.packed().map_err(blame)?, self.file)?;
        let compress = || self.method.pack(&whole, workers);
        let bytes = match cache {
            Some(cache) => cache.remembered(&[format!("packed by {:?}", self.method).as_bytes(), &whole], compress)?,
            None => compress()?,
        };
        let compression = if self.method == Method::Lz4 { Compression::Lz4 } else { Compression::Zstd };
        if unpacked(Packed { compression, bytes: &bytes, size: whole.len() }, self.file)? != whole {
            return Err(Problem::Internal(format!("an image of '{}' does not unpack to its bytes", self.file)).into());
        }
        Ok(self.entry.with_packed_payload(&bytes, self.method.flag(), whole.len()))
    }
}
