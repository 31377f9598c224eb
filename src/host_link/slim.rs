//! `--slim`: takes the images that can go out of copies of the objects. A copy keeps its size, and only the header of
//! its `__nv_relfatbin` says less, so it still fits its place in an archive.

use std::io;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use object::elf::{Rela64, SHT_RELA, STV_HIDDEN, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, Object, ObjectSection, SymbolIndex};
use zerocopy::IntoBytes;

use crate::diagnostics::{Bytes, Problem, Report, Result, counted, lossy};
use crate::host::command::HostCommand;
use crate::host::file::{File, FilePlace, SLIM_RECORD};
use crate::host::overlay::Copies;
use crate::host::{HeldModule, scratch, slimming};
use crate::input::Storage;
use crate::input::digest::ImageDigest;
use crate::input::fatbin::{self, Entry, Header};
use crate::input::host::{self, WRAPPER_PREFIX};
use crate::output::host_object;

const ANCHOR: &str = "__nvlink_rs_slimmed";
const ALIGN: usize = 8;

/// Bytes to put at an offset of an object.
type Patch = (usize, Vec<u8>);

/// The slim copies of one link.
pub struct Slimmed {
    copies: Copies,
    /// The object with [`SLIM_RECORD`].
    pub record: PathBuf,
    bytes: usize,
    modules: usize,
}

impl Slimmed {
    /// `files` are the objects of one host link. `None` if nothing can go.
    pub fn make(files: &[&File], scratch: &Path, report: &mut Report) -> Result<Option<Self>> {
        let mut plan = slimming::plan(files);
        plan.sort_by_cached_key(|(placed, _)| (placed.file.name.clone(), placed.file.origin.offset));
        let mut slimmed =
            Slimmed { copies: Copies::new(scratch)?, record: scratch.join("slim-record.o"), bytes: 0, modules: 0 };
        let linked =
            HashMap::from_iter(files.iter().flat_map(|file| &file.linked_images).map(|(id, all)| (*id, &all[..])));
        let mut record = String::new();
        for modules in plan.chunk_by(|(one, _), (next, _)| std::ptr::eq(one.file, next.file)) {
            let file = modules[0].0.file;
            let going = Vec::from_iter(modules.iter().flat_map(|(placed, goes)| going(*placed, goes)));
            let ids = Vec::from_iter(modules.iter().filter_map(|(placed, _)| placed.module.id));
            let Some(patches) = patches(file, &going, &ids) else {
                let cause = "nvcc -r or an unknown tool has laid out its device code";
                report.note(Problem::NotSlimmed(file.name.clone(), cause));
                continue;
            };
            if !slimmed.patch(file, &patches).map_err(scratch::failure)? {
                report.note(Problem::NotSlimmed(file.name.clone(), "it lies in an archive within a thin archive"));
                continue;
            }
            for ((placed, goes), id) in modules.iter().zip(ids) {
                record += &record_line(id, *placed, goes, linked.get(id).copied().unwrap_or_default());
            }
            slimmed.bytes += going.iter().map(Entry::stored_size).sum::<usize>();
            slimmed.modules += modules.len();
        }
        if slimmed.modules == 0 {
            return Ok(None);
        }
        let machine = host_object::machine(Some(plan[0].0.file.machine))?;
        scratch::write(&slimmed.record, &host_object::with_text(SLIM_RECORD, &record, ANCHOR, machine)?)?;
        Ok(Some(slimmed))
    }

    /// This gives false if no file holds the object's bytes at a known place.
    fn patch(&self, file: &File, patches: &[Patch]) -> io::Result<bool> {
        let FilePlace { path, member, offset } = &file.origin;
        let (path, start) = match (offset, member) {
            (Some(offset), _) => (path.clone(), *offset),
            (None, member) => (path.with_file_name("").join(member.as_deref().unwrap_or_default()), 0),
        };
        if !path.is_file() {
            return Ok(false);
        }
        let copy = self.copies.open(&path)?;
        for (at, bytes) in patches {
            copy.write_all_at(bytes, (start + at) as u64)?;
        }
        Ok(true)
    }

    /// The same link, but of the copies.
    pub fn link(&self, linker: &HostCommand) -> Result<HostCommand> {
        let mut command = linker.preceded_by([self.record.as_os_str(), "-u".as_ref(), ANCHOR.as_ref()]);
        self.copies.show_to(&mut command)?;
        Ok(command)
    }
}

fn going<'a>(placed: HeldModule<'_, 'a>, goes: &[bool]) -> Vec<Entry<'a>> {
    placed.module.entries.iter().zip(goes).filter(|&(_, &goes)| goes).map(|(entry, _)| *entry).collect()
}

/// The digests let `--check` still tell whether the device link was made from these images.
fn record_line(id: &[u8], placed: HeldModule, goes: &[bool], linked: &[ImageDigest]) -> String {
    let mut line = lossy(id);
    for entry in going(placed, goes) {
        line += &format!(" {}", entry.code);
        if linked.iter().any(|digest| digest.code == entry.code) {
            line += &format!(" {}", ImageDigest::of(&entry));
        }
    }
    line + "\n"
}

/// Whether the output still has an image that its record calls dropped.
pub fn was_passed_by(output: &Path) -> bool {
    let storage = Storage::new(true);
    let bytes = storage.read_and_keep(output).map(|(_, bytes)| bytes).unwrap_or_default();
    let modules = File::read("", bytes, FilePlace::default()).map(|file| file.modules).unwrap_or_default();
    modules.iter().any(|module| module.entries.iter().any(|entry| module.dropped.contains(&entry.code)))
}

pub fn statistics(slimmed: Option<&Slimmed>) -> Problem {
    let (bytes, modules) = slimmed.map_or((0, 0), |slimmed| (slimmed.bytes, slimmed.modules));
    let amount = if bytes < 100_000 { String::new() } else { format!(" ({})", Bytes(bytes as u64)) };
    Problem::Statistics(format!("--slim removed {bytes} bytes{amount} from {}", counted(modules, "module")))
}

/// `None` if anything but a wrapper's pointer to the start of a fatbin refers to the section.
fn patches(file: &File, going: &[Entry], ids: &[&[u8]]) -> Option<Vec<Patch>> {
    let elf = file.elf().filter(|_| host::is_prelinked(file.bytes).is_ok_and(|is_prelinked| !is_prelinked))?;
    let [section] = &Vec::from_iter(elf.sections().filter(|section| section.name() == Ok("__nv_relfatbin")))[..] else {
        return None;
    };
    let offset = |part: *const u8| part.addr() - file.bytes.as_ptr().addr();
    let field = |record: *const u8, at: usize, value: u64| (offset(record) + at, value.to_le_bytes().to_vec());
    let (old, going) = (section.data().ok()?, HashSet::from_iter(going.iter().map(Entry::address_in_memory)));
    let (mut contents, mut moves) = (Vec::new(), HashMap::default());
    for whole in fatbin::each(old).ok()? {
        let (entries, mut at) = (fatbin::split(whole).ok()?.pop()?, size_of::<Header>());
        let mut body = Vec::new();
        for entry in entries.iter().filter(|entry| going.contains(&entry.address_in_memory())) {
            let start = entry.address_in_memory() - whole.as_ptr().addr();
            body.extend_from_slice(whole.get(at..start)?);
            at = start + entry.stored_size();
        }
        body.extend_from_slice(&whole[at..]);
        Header::new((whole.len() - size_of::<Header>()) as u64)
            .as_bytes()
            .eq(&whole[..size_of::<Header>()])
            .then_some(())?;
        contents.resize(contents.len().next_multiple_of(ALIGN), 0);
        moves.insert((whole.as_ptr().addr() - old.as_ptr().addr()) as u64, contents.len() as u64);
        contents.extend(Header::new(body.len() as u64).as_bytes().iter().chain(&body));
    }
    let header = std::ptr::from_ref(section.elf_section_header()).cast();
    let mut patches = vec![field(header, offset_of!(SectionHeader64<LE>, sh_size), contents.len() as u64)];
    (contents.len() <= old.len()).then(|| patches.push((offset(old.as_ptr()), contents)))?;
    let symbols = elf.elf_symbol_table();
    let is_inside =
        |index: SymbolIndex, symbol| symbols.symbol_section(LE, symbol, index).ok().flatten() == Some(section.index());
    for (index, symbol) in symbols.enumerate() {
        let record = std::ptr::from_ref(symbol).cast();
        if is_inside(index, symbol) {
            patches.push(field(record, offset_of!(Sym64<LE>, st_value), *moves.get(&symbol.st_value(LE))?));
            patches.push(field(record, offset_of!(Sym64<LE>, st_size), 0));
        }
        // Another library's device link must not bind to what is left of the module.
        if symbols
            .symbol_name(LE, symbol)
            .ok()?
            .strip_prefix(WRAPPER_PREFIX.as_bytes())
            .is_some_and(|id| ids.contains(&id))
        {
            patches.push((offset(record) + offset_of!(Sym64<LE>, st_other), vec![STV_HIDDEN.0]));
        }
    }
    let tables =
        elf.elf_header().section_headers(LE, file.bytes).ok()?.iter().filter(|table| table.sh_type(LE) == SHT_RELA);
    for table in tables {
        (table.sh_info(LE) as usize != section.index().0).then_some(())?;
        for entry in table.data_as_array::<Rela64<LE>, _>(LE, file.bytes).ok()? {
            let index = SymbolIndex(entry.r_sym(LE, false) as usize);
            if let Some(symbol) = symbols.symbol(index).ok().filter(|&symbol| is_inside(index, symbol)) {
                let (base, addend) = (symbol.st_value(LE), entry.r_addend.get(LE));
                let moved = moves.get(&base.wrapping_add_signed(addend))?.wrapping_sub(moves[&base]);
                patches.push(field(std::ptr::from_ref(entry).cast(), offset_of!(Rela64<LE>, r_addend), moved));
            }
        }
    }
    Some(patches)
}
