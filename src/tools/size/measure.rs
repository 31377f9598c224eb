//! Unpacks each image of a file in turn, and adds it to the tables. A part of a compressed image gets its share of the
//! stored bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use object::{Object, ObjectSection, SectionKind};
use parking_lot::Mutex;

use super::{Amount, Sizes, Table, advice, image};
use crate::formats::cubin::{self, Compression, Flaw, Identity, Packed, Unpacker};
use crate::foundations::containment::memory;
use crate::foundations::diagnostics::{Result, family_name, lossy};
use crate::linking::compile::Progress;
use crate::linking::input::fatbin::{self, Code, CodeKind, Entry};
use crate::tools::host::file::{File, Kind, source_name};
use crate::tools::host::gather::HostReader;
use crate::tools::host::slimming::{Cuts, Policy};

const HOST: &str = "host";
const DEBUG: &str = "debug information";

#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Role {
    Linked,
    Unlinked,
    /// Its library loads it in a way of its own, so `--slim` cannot know which images that needs.
    Unregistered,
}

pub struct Image<'a> {
    pub code: Code,
    pub packed: Packed<'a>,
    pub disk: u64,
    pub role: Role,
    /// `None` for a bare cubin.
    pub entry: Option<Entry<'a>>,
    /// Its fatbin's place among all.
    pub fatbin: usize,
}

/// What is known only after unpacking.
#[derive(Default)]
pub struct Totals {
    kinds: HashMap<&'static str, Amount>,
    functions: HashMap<Vec<u8>, Amount>,
    /// The first copy of each function for each target, by a hash, so that memory does not grow with both.
    seen: foldhash::HashSet<u64>,
    /// The bytes of the later copies of each template's instance that modules could share.
    pub repeats: HashMap<Vec<u8>, u64>,
    /// Hashes of the names of each image's kernels, by its fatbin and its code.
    pub kernels: BTreeMap<(usize, Code), BTreeSet<u64>>,
    pub device_debug: u64,
}

impl Image<'_> {
    pub fn unpack<'b>(&'b self, (unpacker, buffer): &'b mut (Unpacker, Vec<u8>), file: &str) -> Result<&'b [u8]> {
        if self.packed.compression == Compression::None {
            return Ok(self.packed.bytes);
        }
        let room = memory::room(buffer, self.packed.size)?;
        unpacker.unpack(self.packed, room).map_err(|flaw| flaw.in_file(file))?;
        Ok(room)
    }

    fn amount(&self) -> Amount {
        Amount { disk: self.disk, unpacked: self.disk - self.packed.bytes.len() as u64 + self.packed.size as u64 }
    }

    fn share(&self, unpacked: u64) -> Amount {
        let disk = u128::from(unpacked) * self.packed.bytes.len() as u128 / self.packed.size.max(1) as u128;
        Amount { disk: disk as u64, unpacked }
    }

    fn kind(&self) -> &'static str {
        match self.code.kind {
            _ if self.role == Role::Unregistered => "fatbins that no module registers",
            CodeKind::Cubin if self.role == Role::Unlinked => "unlinked code",
            CodeKind::Cubin => "linked code",
            CodeKind::Ptx => "PTX",
            CodeKind::Lto => "LTO IR",
        }
    }
}

impl Totals {
    fn add(&mut self, image: &Image, contents: image::Contents) {
        let (whole, debug) = (image.amount(), image.share(contents.debug));
        *self.kinds.entry(DEBUG).or_default() += debug;
        *self.kinds.entry(image.kind()).or_default() += less(whole, debug);
        self.device_debug += debug.disk;
        let code_size = u128::from(contents.functions.values().sum::<u64>().max(1));
        let hasher = foldhash::quality::FixedState::default();
        let kernels = contents.kernels.iter().map(|name| hasher.hash_one(name));
        self.kernels.entry((image.fatbin, image.code)).or_default().extend(kernels);
        for (name, size) in contents.functions {
            *self.functions.entry(name.into()).or_default() += image.share(size);
            let key = hasher.hash_one((name, image.code.to_string(), image.role));
            if !contents.private.contains(name) && !self.seen.insert(key) && family_name(name).ends_with("<…>") {
                // Its part of the debug information would go with it.
                let described = u128::from(debug.disk) * u128::from(size) / code_size;
                *self.repeats.entry(name.into()).or_default() += image.share(size).disk + described as u64;
            }
        }
    }
}

fn less(whole: Amount, part: Amount) -> Amount {
    Amount { disk: whole.disk.saturating_sub(part.disk), unpacked: whole.unpacked.saturating_sub(part.unpacked) }
}

fn sum<'s>(amounts: impl IntoIterator<Item = &'s Amount>) -> Amount {
    let mut total = Amount::default();
    amounts.into_iter().for_each(|&amount| total += amount);
    total
}

fn table(rows: impl IntoIterator<Item = (String, Amount)>) -> Table {
    let mut table = Table::new();
    rows.into_iter()
        .filter(|(_, amount)| amount.unpacked > 0)
        .for_each(|(name, amount)| *table.entry(name).or_default() += amount);
    table
}

/// The images of a file, and for each fatbin its source file, if that is known before unpacking.
#[derive(Default)]
struct Listing<'a> {
    images: Vec<Image<'a>>,
    sources: Vec<Option<String>>,
}

impl<'a> Listing<'a> {
    fn add(&mut self, entries: &[Entry<'a>], role: Role, source: Option<String>) -> cubin::Checked<()> {
        for entry in entries {
            let packed = if entry.code.kind == CodeKind::Lto || role == Role::Unregistered && !entry.can_be_packed() {
                entry.opaque()
            } else {
                entry.packed()?
            };
            let (disk, fatbin) = (entry.stored_size() as u64, self.sources.len());
            self.images.push(Image { code: entry.code, packed, disk, role, entry: Some(*entry), fatbin });
        }
        let recorded = || {
            entries.iter().map(Entry::identifier).find(|name| !name.is_empty()).map(|name| lossy(name).trim().into())
        };
        self.sources.push(source.or_else(recorded));
        Ok(())
    }

    fn add_file(&mut self, file: &File<'a>) -> cubin::Checked<()> {
        file.links.iter().try_for_each(|entries| self.add(entries, Role::Linked, Some("(device link)".into())))?;
        let is_alone = file.kind == Kind::Object && file.modules.len() == 1;
        let own_name = file.origin.member.as_ref().filter(|_| is_alone).cloned();
        let source = |id: Option<&[u8]>| id.map(source_name).or(own_name.clone());
        for module in &file.modules {
            let role = match module.id {
                Some(_) => Role::Unlinked,
                None if module.is_registered => Role::Linked,
                None => Role::Unregistered,
            };
            self.add(&module.entries, role, source(module.id))?;
        }
        for entries in fatbins_among_data(file) {
            self.add(&entries, Role::Unregistered, None)?;
        }
        Ok(())
    }

    fn add_device_file(&mut self, bytes: &'a [u8]) -> cubin::Checked<()> {
        match cubin::identify(bytes) {
            Identity::Device { relocatable } => {
                let code = Code { kind: CodeKind::Cubin, arch: cubin::target_and_release(bytes)?.0 };
                let packed = Packed { compression: Compression::None, bytes, size: bytes.len() };
                self.images.push(Image {
                    code,
                    packed,
                    disk: bytes.len() as u64,
                    role: if relocatable { Role::Unlinked } else { Role::Linked },
                    entry: None,
                    fatbin: 0,
                });
                self.sources.push(None);
                Ok(())
            }
            _ if bytes.starts_with(&fatbin::MAGIC) => {
                fatbin::split(bytes)?.iter().try_for_each(|entries| self.add(entries, Role::Linked, None))
            }
            _ => Err(Flaw::Unsupported("it is no object, archive, library, program, fatbin or cubin".into())),
        }
    }
}

pub fn file<'a>(
    path: &Path,
    bytes: &'a [u8],
    advises: bool,
    reader: HostReader<'_, 'a>,
    progress: Progress,
) -> Result<Sizes> {
    let (name, mut listing) = (path.display().to_string(), Listing::default());
    let files = reader.read(path, bytes)?.map(|files| Vec::from_iter(files.into_iter().map(|(file, _)| file)));
    match &files {
        Some(files) => {
            files.iter().try_for_each(|file| listing.add_file(file).map_err(|flaw| flaw.in_file(&file.name)))?
        }
        None => listing.add_device_file(bytes).map_err(|flaw| flaw.in_file(&name))?,
    }
    let (files, Listing { images, mut sources }) = (files.unwrap_or_default(), listing);
    let (totals, done) = (Mutex::new(Totals::default()), AtomicUsize::new(0));
    let named = reader.workers.map(images.len(), 1, |scratch, at| {
        let image = &images[at];
        if image.role == Role::Unregistered {
            totals.lock().add(image, image::Contents::default());
            return Ok(None);
        }
        let contents = if image.code.kind == CodeKind::Lto { &[][..] } else { image.unpack(scratch, &name)? };
        let parts = image::contents(image.code.kind, contents).map_err(|flaw| flaw.in_file(&name))?;
        totals.lock().add(image, parts);
        let source = sources[image.fatbin].is_none().then(|| image::source(contents)).flatten();
        reader.storage.shed_after(at + 1, image.packed.bytes);
        progress(&format!("measuring {name}: {}/{} images", done.fetch_add(1, Relaxed) + 1, images.len()));
        Ok(source)
    });
    progress("");
    images
        .iter()
        .zip(named?)
        .for_each(|(image, source)| sources[image.fatbin] = sources[image.fatbin].take().or(source));
    let totals = totals.into_inner();
    // A thin archive only names its members.
    let size = bytes.len()
        + files.iter().filter(|file| file.origin.offset.is_none()).map(|file| file.bytes.len()).sum::<usize>();
    let (device, host_debug) = (sum(totals.kinds.values()), files.iter().map(host_debug).sum());
    let stored = |size: u64| Amount { disk: size, unpacked: size };
    let host = stored((size as u64).saturating_sub(device.disk));
    let with_host = |rows: Vec<(String, Amount)>| table(rows.into_iter().chain([(format!("({HOST})"), host)]));
    let kinds = totals.kinds.iter().map(|(kind, amount)| (kind.to_string(), *amount));
    let kinds = table(kinds.chain([(DEBUG.into(), stored(host_debug)), (HOST.into(), less(host, stored(host_debug)))]));
    let source = |image: &Image| sources[image.fatbin].clone().unwrap_or_else(|| "(unnamed)".into());
    let functions = totals.functions.iter().map(|(name, amount)| (family_name(name), *amount));
    let rest = ("(data, tables and other device code)".into(), less(device, sum(totals.functions.values())));
    let tables = [
        kinds,
        with_host(images.iter().map(|image| (image.code.to_string(), image.amount())).collect()),
        with_host(images.iter().map(|image| (source(image), image.amount())).collect()),
        with_host(functions.chain([rest]).collect()),
    ];
    let modules = Vec::from_iter(&files);
    let policy = Policy { gpus: None, keeps_lto_ir: files.iter().any(|file| file.kind == Kind::Shared) };
    let cuts = Cuts::new(&modules, policy);
    let droppable = cuts.bytes;
    let facts = advice::Facts {
        name: &name,
        files: &modules,
        images: &images,
        sources: &sources,
        totals: &totals,
        policy,
        cuts,
        host_debug,
    };
    let advice = if advises { advice::all(&facts, reader.workers)? } else { Vec::new() };
    Ok(Sizes { total: sum([&device, &host]), file: name, tables, droppable, advice })
}

/// The fatbins that lie in sections of ordinary data, as those of cuFFT do.
fn fatbins_among_data<'a>(file: &File<'a>) -> Vec<Vec<Entry<'a>>> {
    let Some(elf) = file.elf() else { return Vec::new() };
    let mut found = Vec::new();
    for section in
        elf.sections().filter(|section| matches!(section.kind(), SectionKind::Data | SectionKind::ReadOnlyData))
    {
        if !matches!(section.name(), Ok(".nv_fatbin" | "__nv_relfatbin")) {
            found.extend(fatbin::search(section.data().unwrap_or_default()));
        }
    }
    found
}

fn host_debug(file: &File) -> u64 {
    let Some(elf) = file.elf() else { return 0 };
    let is_debug = |name: &str| name.trim_start_matches(".rela").starts_with(".debug_");
    let sections = elf.sections().filter(|section| section.name().is_ok_and(is_debug));
    sections.filter_map(|section| section.data().ok()).map(|data| data.len() as u64).sum()
}
