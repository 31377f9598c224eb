//! `--slim`: drops and packs images in copies of the objects, which the linker then reads in their place.

mod packing;
mod patches;

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use crate::foundations::diagnostics::{Bytes, Problem, Report, Result, counted, listed, lossy};
use crate::foundations::workers::Workers;
use crate::linking::compile::Cache;
use crate::linking::config::Slim;
use crate::linking::explain::list;
use crate::linking::input::Storage;
use crate::linking::input::digest::ImageDigest;
use crate::linking::input::fatbin::CodeKind;
use crate::linking::output::host_object;
use crate::tools::host_files::command::HostCommand;
use crate::tools::host_files::file::{EmbeddedModule, File, FilePlace, SLIM_RECORD};
use crate::tools::host_files::overlay::Copies;
use crate::tools::host_files::scratch;
use crate::tools::host_files::slimming::{Cuts, Policy, Unserved};
use patches::{Changes, Patch};

const ANCHOR: &str = "__nvlink_rs_slimmed";

/// What one link's `--slim` is to do.
pub struct Order<'o> {
    pub slim: &'o Slim,
    pub is_shared: bool,
    pub cache: Option<&'o Cache>,
    pub workers: &'o Workers<'o>,
}

/// The slim copies of one link.
pub struct Slimmed {
    copies: Copies,
    /// The object with [`SLIM_RECORD`], if some relocatable module has changed.
    pub record: Option<PathBuf>,
    /// The images that the output can have only if the linker has read an original.
    replaced: HashSet<u128>,
    bytes: usize,
    modules: usize,
}

impl Order<'_> {
    /// Decides which images go, and packs those that stay if that is asked for.
    fn changes(&self, files: &[&File], report: &mut Report) -> Result<Changes> {
        let policy = Policy { gpus: self.slim.gpus.as_ref(), keeps_lto_ir: self.is_shared && !self.slim.drops_lto_ir };
        let cuts = Cuts::new(files, policy);
        warn_of(&cuts.unserved, report);
        report.check()?;
        let packed = match self.slim.compression {
            Some(mode) => packing::pack(files, &cuts, mode, self.cache, self.workers)?,
            None => HashMap::default(),
        };
        Ok(Changes { cuts, packed })
    }
}

/// Warns of the modules that cannot run on a listed GPU. There is one warning for each GPU and set of targets, since a
/// vendor's library can have hundreds of such modules.
fn warn_of(unserved: &[Unserved], report: &mut Report) {
    let mut groups = BTreeMap::<_, Vec<String>>::new();
    for Unserved { module, gpu, codes } in unserved {
        groups.entry((gpu.to_string(), list(codes))).or_default().push(module.clone());
    }
    for ((gpu, codes), mut modules) in groups {
        modules.dedup();
        let names = listed(&modules);
        let mut notes = vec![format!("it has code for {codes} only")];
        // The message may have shortened the list, and a note then has all of it.
        if !modules.iter().all(|module| names.contains(module)) {
            notes.push(format!("they are:\n{}", modules.join("\n")));
        }
        report.warn(Problem::NotPruned(names, gpu), || notes);
    }
}

impl Slimmed {
    /// Makes slim copies of the objects of one host link, and an object that records what has changed in their modules.
    /// `None` if no byte can be saved.
    pub fn make(files: &[&File], order: &Order, scratch: &Path, report: &mut Report) -> Result<Option<Self>> {
        let changes = order.changes(files, report)?;
        let linked =
            HashMap::from_iter(files.iter().flat_map(|file| &file.linked_images).map(|(id, all)| (*id, &all[..])));
        let copies = Copies::new(scratch)?;
        let mut slimmed = Slimmed { copies, record: None, replaced: HashSet::default(), bytes: 0, modules: 0 };
        let mut record = Vec::new();
        // These are the files that stay as they are.
        let mut whole_files = Vec::new();
        for &file in files {
            if !slimmed.rewrite(file, &changes, report)? {
                whole_files.push(file);
                continue;
            }
            for module in &file.modules {
                let Some(id) = module.id else { continue };
                record.extend(record_line(id, module, &changes, linked.get(id).copied()));
            }
        }
        if slimmed.bytes == 0 {
            return Ok(None);
        }
        slimmed.forget_images_that_stay(files, &whole_files, &changes);
        if !record.is_empty() {
            record.sort_unstable();
            let (path, machine) = (scratch.join("slim-record.o"), host_object::machine(Some(files[0].machine))?);
            scratch::write(&path, &host_object::with_text(SLIM_RECORD, &record.concat(), ANCHOR, machine)?)?;
            slimmed.record = Some(path);
        }
        Ok(Some(slimmed))
    }

    /// Applies the changes to a copy of the file, counts what they save, and says whether it has changed. A file that
    /// cannot be patched gets a note.
    fn rewrite(&mut self, file: &File, changes: &Changes, report: &mut Report) -> Result<bool> {
        let entries = file.registered_fatbins().flatten();
        let changed = Vec::from_iter(entries.filter_map(|entry| Some((entry, changes.replacement(entry)?))));
        if changed.is_empty() {
            return Ok(false);
        }
        let pruned = file.modules.iter().filter(|module| module.entries.iter().any(|entry| changes.cuts.drops(entry)));
        let Some(patches) = patches::of(file, changes, &Vec::from_iter(pruned.filter_map(|module| module.id))) else {
            report.note(Problem::NotSlimmed(
                file.name.clone(),
                "nvcc -r or an unknown tool has laid out its device code",
            ));
            return Ok(false);
        };
        if !self.patch(file, &patches).map_err(scratch::failure)? {
            report.note(Problem::NotSlimmed(file.name.clone(), "it lies in an archive within a thin archive"));
            return Ok(false);
        }
        for (entry, replacement) in changed {
            self.bytes += entry.stored_size() - replacement.len();
            self.replaced.insert(ImageDigest::of(entry).hash);
        }
        let is_changed =
            |module: &&EmbeddedModule| module.entries.iter().any(|entry| changes.replacement(entry).is_some());
        self.modules += file.modules.iter().filter(is_changed).count();
        Ok(true)
    }

    /// Takes the images that some module keeps out of `replaced`. Two modules can have the same image, as those without
    /// device code do.
    fn forget_images_that_stay(&mut self, files: &[&File], whole_files: &[&File], changes: &Changes) {
        let unchanged =
            files.iter().flat_map(|file| file.fatbins()).flatten().filter(|entry| changes.replacement(entry).is_none());
        for entry in unchanged.chain(whole_files.iter().flat_map(|file| file.fatbins()).flatten()) {
            self.replaced.remove(&ImageDigest::of(entry).hash);
        }
    }

    /// Writes the patches into the copy of the object's file. This gives false if no file holds the object's bytes at a
    /// known place.
    fn patch(&self, file: &File, patches: &[Patch]) -> io::Result<bool> {
        let FilePlace { path, member, offset } = &file.origin;
        // A member without an offset is a file of its own, which a thin archive names relative to itself.
        let (path, start) = match (offset, member) {
            (Some(offset), _) => (path.clone(), *offset),
            (None, member) => (path.with_file_name("").join(member.as_deref().unwrap_or_default()), 0),
        };
        if !path.is_file() {
            return Ok(false);
        }
        let copy = self.copies.open(&path)?;
        for Patch { offset, bytes } in patches {
            copy.write_all_at(bytes, (start + offset) as u64)?;
        }
        Ok(true)
    }

    /// The same link, but of the copies.
    pub fn link(&self, linker: &HostCommand) -> Result<HostCommand> {
        let mut command = match &self.record {
            Some(record) => linker.preceded_by([record.as_os_str(), "-u".as_ref(), ANCHOR.as_ref()]),
            None => linker.clone(),
        };
        self.copies.show_to(&mut command)?;
        Ok(command)
    }

    /// Whether the linker has read an original after all, as an image in its output shows.
    pub fn was_passed_by(&self, output: &Path) -> bool {
        with_file(output, |file| {
            file.fatbins().flatten().any(|entry| self.replaced.contains(&ImageDigest::of(entry).hash))
        })
    }
}

/// A module's line in the record of `--slim`. After the id come the code of each dropped image, and the digest of each
/// changed image whose code is among the `linked` ones. The digests let `--check` still tell whether the device link
/// was made from it. `None` if only the id would be there.
fn record_line(
    id: &[u8],
    module: &EmbeddedModule,
    changes: &Changes,
    linked: Option<&[ImageDigest]>,
) -> Option<String> {
    let mut words = String::new();
    for entry in module.entries.iter().filter(|entry| changes.replacement(entry).is_some()) {
        if changes.cuts.drops(entry) {
            words += &format!(" {}", entry.code);
        }
        if linked.unwrap_or_default().iter().any(|digest| digest.code == entry.code) {
            words += &format!(" {}", ImageDigest::of(entry));
        }
    }
    if words.is_empty() { None } else { Some(format!("{}{words}\n", lossy(id))) }
}

/// Reads a host file and tests it. This gives false if it is none.
fn with_file(path: &Path, test: impl FnOnce(&File) -> bool) -> bool {
    let storage = Storage::mapping();
    let bytes = storage.read_and_keep(path).map(|file| file.bytes).unwrap_or_default();
    File::read("", bytes, FilePlace::default()).is_ok_and(|file| test(&file))
}

/// Whether an output without relocatable device code may have anything to drop or to pack.
pub fn may_shrink(output: &Path, slim: &Slim) -> bool {
    with_file(output, |file| {
        let mut entries = file.registered_fatbins().flatten();
        entries.any(|entry| slim.touches_every_module() || entry.code.kind == CodeKind::Lto)
    })
}

/// The line that `-v` prints.
pub fn statistics(slimmed: Option<&Slimmed>) -> Problem {
    let (bytes, modules) = slimmed.map_or((0, 0), |slimmed| (slimmed.bytes, slimmed.modules));
    let amount = if bytes < 100_000 { String::new() } else { format!(" ({})", Bytes(bytes as u64)) };
    Problem::Statistics(format!("--slim removed {bytes} bytes{amount} from {}", counted(modules, "module")))
}
