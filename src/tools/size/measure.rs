//! Unpacks each image of a file in turn, and adds it to the tables.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use object::{Object, ObjectSection};
use parking_lot::Mutex;

use super::listing::{Image, Listing, Role};
use super::sizes::{Amount, Sizes, Table};
use super::totals::{DEBUG, Totals};
use super::{advice, image};
use crate::foundations::diagnostics::{Result, family_name};
use crate::linking::compile::Progress;
use crate::linking::input::fatbin::CodeKind;
use crate::tools::host_files::file::{File, Kind};
use crate::tools::host_files::gather::HostReader;
use crate::tools::host_files::slimming::{Cuts, Policy};

const HOST: &str = "host";

/// Whether to work out the advice too, which takes time.
#[derive(Clone, Copy)]
pub enum Advising {
    Wanted,
    Skipped,
}

/// Measures one host file, archive, fatbin or cubin.
pub fn file<'a>(
    path: &Path,
    bytes: &'a [u8],
    advising: Advising,
    reader: HostReader<'_, 'a>,
    progress: Progress,
) -> Result<Sizes> {
    let name = path.display().to_string();
    let mut listing = Listing::default();
    let mut files = Vec::new();
    if let Some(host_files) = reader.read(path, bytes)? {
        for file in host_files.into_iter().map(|read| read.file) {
            listing.add_file(&file).map_err(|flaw| flaw.in_file(&file.name))?;
            files.push(file);
        }
    } else {
        listing.add_device_file(bytes).map_err(|flaw| flaw.in_file(&name))?;
    }
    let totals = sum_up_images(&mut listing, &name, reader, progress)?;

    // A thin archive only names its members.
    let outside: usize = files.iter().filter(|file| file.origin.offset.is_none()).map(|file| file.bytes.len()).sum();
    let size = (bytes.len() + outside) as u64;
    let host_amount = Amount::uncompressed(size.saturating_sub(totals.all().disk));
    let host_debug = files.iter().map(debug_section_bytes).sum();
    let tables = tables(&listing, &totals, host_amount, Amount::uncompressed(host_debug));
    let mut total = totals.all();
    total += host_amount;

    let files = Vec::from_iter(&files);
    let policy = Policy { gpus: None, keeps_lto_ir: files.iter().any(|file| file.kind == Kind::Shared) };
    let cuts = Cuts::new(&files, policy);
    let droppable = cuts.bytes;
    let Listing { images, sources } = &listing;
    let facts =
        advice::Facts { name: &name, files: &files, images, sources, totals: &totals, policy, cuts, host_debug };
    let advice = match advising {
        Advising::Wanted => advice::all(&facts, reader.workers)?,
        Advising::Skipped => Vec::new(),
    };
    Ok(Sizes { total, file: name, tables, droppable, advice })
}

/// Unpacks the images in parallel, shows the progress, and sums up what they hold. Unregistered images and LTO IR are
/// counted without a look inside. A fatbin without a source gets the first that one of its images names.
fn sum_up_images<'a>(
    listing: &mut Listing<'a>,
    name: &str,
    reader: HostReader<'_, 'a>,
    progress: Progress,
) -> Result<Totals> {
    let Listing { images, sources } = listing;
    let totals = Mutex::new(Totals::default());
    let done = AtomicUsize::new(0);
    let found_sources = reader.workers.map(images.len(), 1, |scratch, at| {
        let image = &images[at];
        if image.role == Role::Unregistered {
            totals.lock().add(image, image::Contents::default());
            return Ok(None);
        }
        let contents = if image.code.kind == CodeKind::Lto { &[][..] } else { image.unpack(scratch, name)? };
        let parts = image::contents(image.code.kind, contents).map_err(|flaw| flaw.in_file(name))?;
        totals.lock().add(image, parts);
        let source = if sources[image.fatbin].is_none() { image::source_file(contents) } else { None };
        reader.storage.shed_after(at + 1, image.packed.bytes);
        progress(&format!("measuring {name}: {}/{} images", done.fetch_add(1, Relaxed) + 1, images.len()));
        Ok(source)
    });
    progress("");
    for (image, source) in images.iter().zip(found_sources?) {
        if sources[image.fatbin].is_none() {
            sources[image.fatbin] = source;
        }
    }
    Ok(totals.into_inner())
}

/// The four tables of a report. `host_amount` is all that is not device code, and includes `host_debug`.
fn tables(
    Listing { images, sources }: &Listing,
    totals: &Totals,
    host_amount: Amount,
    host_debug: Amount,
) -> Vec<Table> {
    let device_kinds = totals.kinds.iter().map(|(kind, amount)| (kind.to_string(), *amount));
    let host_kinds = [(DEBUG.into(), host_debug), (HOST.into(), host_amount.less(host_debug))];
    let host_row = || (format!("({HOST})"), host_amount);
    let by_target = images.iter().map(|image| (image.code.to_string(), image.amount()));
    let source = |image: &Image| sources[image.fatbin].clone().unwrap_or_else(|| "(unnamed)".into());
    let by_source = images.iter().map(|image| (source(image), image.amount()));
    let by_function = totals.functions.iter().map(|(name, amount)| (family_name(name), *amount));
    let rest = ("(data, tables and other device code)".into(), totals.all().less(totals.functions.values().sum()));
    vec![
        Table::new("kinds", "By kind", device_kinds.chain(host_kinds)),
        Table::new("targets", "By target", by_target.chain([host_row()])),
        Table::new("sources", "By source file", by_source.chain([host_row()])),
        Table::new("kernels", "By kernel or function", by_function.chain([rest, host_row()])),
    ]
}

fn debug_section_bytes(file: &File) -> u64 {
    let Some(elf) = file.elf() else { return 0 };
    let is_debug = |name: &str| name.trim_start_matches(".rela").starts_with(".debug_");
    let sections = elf.sections().filter(|section| section.name().is_ok_and(is_debug));
    sections.filter_map(|section| section.data().ok()).map(|data| data.len() as u64).sum()
}
