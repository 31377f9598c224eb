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

/// For each module of the file, whether it is known to lack the constructor that calls a device link. In an object,
/// such a module has no `__cudaRegisterLinkedBinary` symbol. In a finished file, it is a copy or no code refers to its
/// id.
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

/// Finds the ids in a finished file to which no code refers. A finished file may have no symbols, so its code is
/// searched for each way to form an id's address. A chance match only makes a module pass. The result is the places of
/// the ids in our memory; `None` for other CPUs than x86-64.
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
    let bases = bases_of_addresses(&elf);
    for piece in code_to_search(&elf) {
        if unnamed.is_empty() {
            break;
        }
        // Any four bytes may be an operand. One that leads into the section of ids names the id at that place.
        for (word, next_address) in piece.code.windows(4).zip(piece.address + 4..) {
            let operand = u32::from_le_bytes([word[0], word[1], word[2], word[3]]);
            // An operand can also be a distance from the next instruction.
            for base in bases.iter().chain([&(next_address as u32)]) {
                let offset = operand.wrapping_add(*base).wrapping_sub(start);
                if offset < size {
                    unnamed.remove(&(in_memory + offset as usize));
                }
            }
        }
    }
    Some(unnamed)
}

/// What an operand may be added to: the address of the table of global offsets, and in a program of fixed addresses 0.
fn bases_of_addresses(elf: &ElfFile64<LE>) -> Vec<u32> {
    let table = elf.section_by_name(".got.plt").or_else(|| elf.section_by_name(".got"));
    let mut bases = Vec::from_iter(table.map(|table| table.address() as u32));
    if elf.kind() == ObjectKind::Executable {
        bases.push(0);
    }
    bases
}

struct Piece<'a> {
    address: u64,
    code: &'a [u8],
}

/// The code in which to seek the ids: first the starts of the constructors, which mostly settle it, and then all.
fn code_to_search<'a>(elf: &ElfFile64<'a, LE>) -> Vec<Piece<'a>> {
    let sections = elf.sections().filter(|section| section.kind() == SectionKind::Text);
    let whole =
        Vec::from_iter(sections.filter_map(|text| Some(Piece { address: text.address(), code: text.data().ok()? })));
    let mut pieces = Vec::new();
    for address in constructors(elf) {
        if let Some(code) = whole.iter().find_map(|text| text.code.get(address.checked_sub(text.address)? as usize..)) {
            pieces.push(Piece { address, code: &code[..code.len().min(CONSTRUCTOR_SIZE)] });
        }
    }
    pieces.extend(whole);
    pieces
}

/// The addresses in `.init_array`. Each is in a relocation, or else in place.
fn constructors(elf: &ElfFile64<LE>) -> Vec<u64> {
    let Some(array) = elf.section_by_name(".init_array") else { return Vec::new() };
    let relocations = elf.dynamic_relocations().into_iter().flatten();
    let inside = relocations.filter(|(at, _)| at.wrapping_sub(array.address()) < array.size());
    let addends = HashMap::from_iter(inside.map(|(at, relocation)| (at - array.address(), relocation.addend() as u64)));
    let pointers = array.data().unwrap_or_default();
    (0..pointers.len())
        .step_by(8)
        .filter_map(|at| addends.get(&(at as u64)).copied().or(u64_at(pointers, at)))
        .collect()
}
