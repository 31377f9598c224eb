//! Which modules call a device link at start-up. A device-only copy, as `objcopy` makes one, has its fatbin and its id,
//! but not the constructor that hands the id to `__cudaRegisterLinkedBinary`.

use foldhash::{HashMap, HashSet};
use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectKind, ObjectSection, SectionKind, elf};

use super::file::{File, Kind};
use crate::formats::cubin::u64_at;
use crate::linking::input::host::REGISTER_PREFIX;

/// The constructor of a module is shorter than this, unless it was instrumented or merged.
const CONSTRUCTOR_SIZE: usize = 128;

/// For each module of the file, whether it is known to lack that constructor.
pub fn silent_modules(file: &File) -> Vec<bool> {
    let names = file.needs.iter().chain(&file.defines).filter_map(|name| name.strip_prefix(REGISTER_PREFIX.as_bytes()));
    let ids = file.modules.iter().map(|module| module.id);
    if file.kind == Kind::Object {
        let named = HashSet::from_iter(names);
        return ids.map(|id| id.is_some_and(|id| !named.contains(id))).collect();
    }
    let unnamed = ids_that_no_code_names(file).unwrap_or_default();
    let is_unnamed = |id: &[u8]| unnamed.contains(&id.as_ptr().addr());
    file.modules.iter().map(|module| module.is_copy || module.id.is_some_and(is_unnamed)).collect()
}

/// A finished file may have no symbols, so its code is searched for each way to form an id's address. A chance match
/// only makes a module pass. The result is the places of the ids in our memory; `None` for other CPUs than x86-64.
fn ids_that_no_code_names(file: &File) -> Option<HashSet<usize>> {
    if file.machine != elf::EM_X86_64.0 || !file.is_linkable() {
        return None;
    }
    let elf = file.elf()?;
    let section = elf.section_by_name("__nv_module_id")?;
    let (start, size) = (section.address() as u32, section.size() as u32);
    let in_memory = section.data().ok()?.as_ptr().addr();
    let whole = file.modules.iter().filter(|module| !module.is_copy);
    let places = whole.filter_map(|module| Some(module.id?.as_ptr().addr()));
    let mut unnamed = HashSet::from_iter(places);
    let table = elf.section_by_name(".got.plt").or_else(|| elf.section_by_name(".got"));
    let mut bases = Vec::from_iter(table.map(|table| table.address() as u32));
    if elf.kind() == ObjectKind::Executable {
        bases.push(0);
    }
    for (address, code) in code_to_search(&elf) {
        if unnamed.is_empty() {
            break;
        }
        for (word, next) in code.windows(4).zip(address + 4..) {
            let operand = u32::from_le_bytes([word[0], word[1], word[2], word[3]]);
            for base in bases.iter().chain([&(next as u32)]) {
                let offset = operand.wrapping_add(*base).wrapping_sub(start);
                if offset < size {
                    unnamed.remove(&(in_memory + offset as usize));
                }
            }
        }
    }
    Some(unnamed)
}

/// Pieces of code with their addresses: the starts of the constructors, which mostly settle it, and then all.
fn code_to_search<'a>(elf: &ElfFile64<'a, LE>) -> Vec<(u64, &'a [u8])> {
    let sections = elf.sections().filter(|section| section.kind() == SectionKind::Text);
    let whole = Vec::from_iter(sections.filter_map(|section| Some((section.address(), section.data().ok()?))));
    let Some(array) = elf.section_by_name(".init_array") else { return whole };
    let relocations = elf.dynamic_relocations().into_iter().flatten();
    let inside = relocations.filter(|(at, _)| at.wrapping_sub(array.address()) < array.size());
    let addends = HashMap::from_iter(inside.map(|(at, relocation)| (at - array.address(), relocation.addend() as u64)));
    let (mut pieces, pointers) = (Vec::new(), array.data().unwrap_or_default());
    for at in (0..pointers.len()).step_by(8) {
        let Some(address) = addends.get(&(at as u64)).copied().or(u64_at(pointers, at)) else { continue };
        if let Some(code) = whole.iter().find_map(|(start, code)| code.get(address.checked_sub(*start)? as usize..)) {
            pieces.push((address, &code[..code.len().min(CONSTRUCTOR_SIZE)]));
        }
    }
    pieces.extend(whole);
    pieces
}
