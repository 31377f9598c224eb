//! The object that holds a fatbin and registers it with the CUDA runtime, as the one from `nvcc -dlink` does.
//!
//! The constructor of each host object calls `__cudaRegisterLinkedBinary<id>`. Each call records that module's own
//! fatbin and its callback. The last registers the linked fatbin, and runs the callbacks with its handle.

mod aarch64;
mod builder;
mod machine;
mod unwind;
mod x86_64;

use object::elf::{self, FileHeader64, SectionHeader64};
use object::write::{Object, Symbol, SymbolSection};
use object::{BinaryFormat, Endianness, LittleEndian as LE, SectionKind, SymbolFlags, SymbolKind, SymbolScope, pod};

use crate::formats::cubin::note::TOOL_BUILD;
use crate::foundations::diagnostics::{Problem, Result};
use crate::linking::input::digest;
use builder::Builder;
pub use builder::{IDS_SYMBOL, Registration, WRAPPER_SYMBOL};
pub use machine::Machine;

/// The fatbin lies between the ELF header and the rest, so that it can be written before the rest is known.
pub const FATBIN_OFFSET: u64 = size_of::<FileHeader64<LE>>() as u64;
const FATBIN_SECTION: &[u8] = b".nv_fatbin";

/// The CPU with this ELF number or, without one, the CPU that we run on.
pub fn machine(number: Option<u16>) -> Result<&'static Machine> {
    let own = if cfg!(target_arch = "aarch64") { elf::EM_AARCH64 } else { elf::EM_X86_64 };
    match number.map_or(own, elf::Machine) {
        elf::EM_X86_64 => Ok(&x86_64::MACHINE),
        elf::EM_AARCH64 => Ok(&aarch64::MACHINE),
        _ => Err(Problem::Refused("--host-object", "CPUs other than X86_64 and AARCH64").into()),
    }
}

/// The bytes of a host object without its fatbin, which belongs at [`FATBIN_OFFSET`] of them.
pub fn around(fatbin_size: u64, modules: &Registration, machine: &'static Machine) -> Result<Vec<u8>> {
    let mut object = Object::new(BinaryFormat::Elf, machine.architecture, Endianness::Little);
    let mut section = |name: &[u8], kind| object.add_section(Vec::new(), name.into(), kind);
    let text = section(b".text", SectionKind::Text);
    let state = section(b".bss", SectionKind::UninitializedData);
    let fatbin = section(FATBIN_SECTION, SectionKind::ReadOnlyData);
    let wrapper = section(b".nvFatBinSegment", SectionKind::Data);
    section(b".note.GNU-stack", SectionKind::Other);
    let comment = section(b".comment", SectionKind::OtherString);
    object.append_section_data(comment, format!("{TOOL_BUILD}\0").as_bytes(), 1);
    if !modules.digests.is_empty() {
        let record = object.add_section(Vec::new(), digest::SECTION.into(), SectionKind::Other);
        object.append_section_data(record, modules.digests.as_bytes(), 1);
    }
    machine.declare_protection(&mut object);
    let mut builder = Builder { object, machine, text, state, wrapper, count: modules.ids.len() as u64 };
    let built = builder.add_data(fatbin).and_then(|()| builder.add_code(modules)).and_then(|()| builder.object.write());
    let mut bytes = built.map_err(|error| Problem::Internal(error.to_string()))?;
    make_room(&mut bytes, fatbin_size)
        .ok_or_else(|| Problem::Internal("the host object cannot be read back".into()))?;
    Ok(bytes)
}

/// An object that adds to a program only a section of text, which is not loaded. Under `--gc-sections` GNU ld keeps
/// that only if the link asks for the hidden symbol `anchor`.
pub fn with_text(section: &str, text: &str, anchor: &str, machine: &Machine) -> Result<Vec<u8>> {
    let mut object = Object::new(BinaryFormat::Elf, machine.architecture, Endianness::Little);
    let section = object.add_section(Vec::new(), section.into(), SectionKind::Other);
    object.append_section_data(section, text.as_bytes(), 1);
    let empty = object.add_section(Vec::new(), b".text".into(), SectionKind::Text);
    object.add_symbol(Symbol {
        name: anchor.into(),
        value: 0,
        size: 0,
        kind: SymbolKind::Text,
        scope: SymbolScope::Linkage,
        weak: false,
        section: SymbolSection::Section(empty),
        flags: SymbolFlags::None,
    });
    object.add_section(Vec::new(), b".note.GNU-stack".into(), SectionKind::Other);
    machine.declare_protection(&mut object);
    object.write().map_err(|error| Problem::Internal(error.to_string()).into())
}

/// Changes the offsets in an object's headers as if `size` bytes lay after the ELF header, and gives that gap to the
/// fatbin's section, the only empty one that is loaded and constant. No bytes move. `None` if the headers cannot be
/// read.
fn make_room(bytes: &mut [u8], size: u64) -> Option<()> {
    let (header, _) = pod::from_bytes_mut::<FileHeader64<LE>>(bytes).ok()?;
    let table = header.e_shoff.get(LE);
    let count = header.e_shnum.get(LE);
    header.e_shoff.set(LE, table + size);
    let (sections, _) =
        pod::slice_from_bytes_mut::<SectionHeader64<LE>>(&mut bytes[table as usize..], count.into()).ok()?;
    for section in &mut sections[1..] {
        if section.sh_flags.get(LE) == elf::SHF_ALLOC && section.sh_size.get(LE) == 0 {
            section.sh_offset.set(LE, FATBIN_OFFSET);
            section.sh_size.set(LE, size);
        } else {
            section.sh_offset.set(LE, section.sh_offset.get(LE) + size);
        }
    }
    Some(())
}
