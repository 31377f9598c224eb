//! The wrappers by which host code hands fatbins to the CUDA runtime.

use foldhash::HashMap;
use object::elf::ET_REL;
use object::read::elf::{ElfFile64, ElfSection64, FileHeader};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol, RelocationTarget};

use crate::formats::cubin::{u32_at, u64_at};

const WRAPPER_SIZE: usize = 24;
/// The kind of a wrapper whose fatbin a device link has made.
pub const LINKED: u32 = 2;

/// The kind of each wrapper, by the address in our memory of the fatbin that it points to.
pub fn kinds(elf: &ElfFile64<LE>) -> Option<HashMap<usize, u32>> {
    const KIND_AT: usize = 4;
    const POINTER_AT: usize = 8;
    let mut kinds = HashMap::default();
    for wrappers in elf.sections().filter(|section| section.name() == Ok(".nvFatBinSegment")) {
        let data = wrappers.data().ok()?;
        let pointers = if elf.elf_header().e_type(LE) == ET_REL {
            pointers_of_object(elf, &wrappers)
        } else {
            pointers_of_output(elf, &wrappers)?
        };
        for at in (0..data.len()).step_by(WRAPPER_SIZE) {
            if let Some(&fatbin) = pointers.get(&((at + POINTER_AT) as u64))
                && let Some(kind) = u32_at(data, at + KIND_AT)
            {
                kinds.insert(fatbin, kind);
            }
        }
    }
    Some(kinds)
}

/// For each offset in the section that holds a pointer, the address in our memory of what it points to.
fn pointers_of_object(elf: &ElfFile64<LE>, holder: &ElfSection64<LE>) -> HashMap<u64, usize> {
    let target = |relocation: &object::Relocation| {
        let RelocationTarget::Symbol(index) = relocation.target() else { return None };
        let symbol = elf.symbol_by_index(index).ok()?;
        let start = elf.section_by_index(symbol.section_index()?).ok()?.data().ok()?.as_ptr().addr();
        Some(start.wrapping_add(symbol.address().wrapping_add_signed(relocation.addend()) as usize))
    };
    holder.relocations().filter_map(|(at, relocation)| Some((at, target(&relocation)?))).collect()
}

/// For each offset in a section of a program or a library, the address in our memory that its word would mean as a
/// pointer into `.nv_fatbin`. The pointers are in the relocations, or else in place.
fn pointers_of_output(elf: &ElfFile64<LE>, holder: &ElfSection64<LE>) -> Option<HashMap<u64, usize>> {
    let (fatbins, data) = (elf.section_by_name(".nv_fatbin")?, holder.data().ok()?);
    let start = fatbins.data().ok()?.as_ptr().addr();
    let in_memory = |address: u64| start.wrapping_add(address.wrapping_sub(fatbins.address()) as usize);
    let in_place = (0..data.len()).step_by(8).filter_map(|at| Some((at as u64, in_memory(u64_at(data, at)?))));
    let mut pointers = HashMap::from_iter(in_place);
    for (address, relocation) in elf.dynamic_relocations().into_iter().flatten() {
        let offset = address.wrapping_sub(holder.address());
        if offset < holder.size() {
            pointers.insert(offset, in_memory(relocation.addend() as u64));
        }
    }
    Some(pointers)
}
