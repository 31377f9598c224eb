//! `--slim`: takes the images that can go out of copies of the objects. A copy keeps its size, and only the header of
//! its `__nv_relfatbin` says less, so it still fits its place in an archive.

use std::mem::offset_of;

use foldhash::{HashMap, HashSet};
use object::elf::{Rela64, SHT_RELA, STV_HIDDEN, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, Object, ObjectSection, SymbolIndex};
use zerocopy::IntoBytes;

use super::substitution::{Patch, Substitution};
use crate::diagnostics::{Bytes, Problem, Report, Result, counted, lossy};
use crate::host::file::{File, SLIM_RECORD};
use crate::host::slimming;
use crate::host::trial::scratch_failure;
use crate::input::fatbin::{self, Entry, Header};
use crate::input::host::{self, WRAPPER_PREFIX};
use crate::output::host_object;

pub const RECORD_FILE: &str = "slim-record.o";
const ALIGN: usize = 8;

/// `files` are the objects of one host link.
pub fn run(files: &[&File], substitution: &mut Substitution, verbose: bool, report: &mut Report) -> Result<()> {
    let mut plan = slimming::plan(files);
    plan.sort_by_key(|(placed, _)| std::ptr::from_ref(placed.file));
    let (mut record, mut gone, mut count) = (String::new(), 0, 0);
    for modules in plan.chunk_by(|(one, _), (next, _)| std::ptr::eq(one.file, next.file)) {
        let file = modules[0].0.file;
        let going = modules.iter().flat_map(|(placed, goes)| placed.module.entries.iter().zip(goes));
        let going = Vec::from_iter(going.filter(|&(_, &goes)| goes).map(|(entry, _)| *entry));
        let ids = Vec::from_iter(modules.iter().filter_map(|(placed, _)| placed.module.id));
        let Some(patches) = patches(file, &going, &ids) else {
            report.note(Problem::NotSlimmed(
                file.name.clone(),
                "nvcc -r or an unknown tool has laid out its device code",
            ));
            continue;
        };
        if !substitution.patch(file, &patches)? {
            report.note(Problem::NotSlimmed(
                file.name.clone(),
                "the command names it in a way that cannot be led to a copy",
            ));
            continue;
        }
        for ((placed, goes), id) in modules.iter().zip(&ids) {
            let codes = placed
                .module
                .entries
                .iter()
                .zip(goes)
                .filter(|&(_, &goes)| goes)
                .map(|(entry, _)| format!(" {}", entry.code));
            record += &format!("{}{}\n", lossy(id), String::from_iter(codes));
        }
        (gone, count) = (gone + going.iter().map(Entry::stored_size).sum::<usize>(), count + modules.len());
    }
    if let Some((placed, _)) = plan.first().filter(|_| count > 0) {
        let path = substitution.scratch.join(RECORD_FILE);
        let object = host_object::with_text(SLIM_RECORD, &record, host_object::machine(Some(placed.file.machine))?)?;
        std::fs::write(&path, object).map_err(scratch_failure)?;
        substitution.first.push(path.into());
    }
    if verbose {
        let amount = if gone < 100_000 { String::new() } else { format!(" ({})", Bytes(gone as u64)) };
        report.info(Problem::Statistics(format!(
            "--slim removed {gone} bytes{amount} from {}",
            counted(count, "module")
        )));
    }
    Ok(())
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
