//! The object that holds a fatbin and registers it with the CUDA runtime, as the one from `nvcc -dlink` does.
//!
//! The constructor of each host object calls `__cudaRegisterLinkedBinary<id>`. Each call records that module's own
//! fatbin and its callback. The last registers the linked fatbin, and runs the callbacks with its handle.

mod aarch64;
mod machine;
mod unwind;
mod x86_64;

use std::ops::Range;

use object::elf::{self, FileHeader64, SectionHeader64};
use object::write::{Object, Relocation, SectionId, Symbol, SymbolId, SymbolSection};
use object::{
    BinaryFormat, Endianness, LittleEndian as LE, RelocationFlags, SectionKind, SymbolFlags, SymbolKind, SymbolScope,
    pod,
};

use crate::formats::cubin::note::TOOL_BUILD;
use crate::foundations::diagnostics::{Problem, Result};
use crate::linking::input::digest;
use crate::linking::input::host::{REGISTER_PREFIX, WRAPPER_PREFIX};
pub use machine::Machine;
use machine::{Instruction, Place};

/// The fatbin lies between the ELF header and the rest, so that it can be written before the rest is known.
pub const FATBIN_OFFSET: u64 = size_of::<FileHeader64<LE>>() as u64;
const FATBIN_SECTION: &[u8] = b".nv_fatbin";
/// The magic number, and the version that means a linked fatbin.
const WRAPPER_START: [u32; 2] = [0x4662_43b1, 2];
const POINTER: u64 = 8;
/// The hidden symbols by which another object registers the fatbin, and keeps the ids under `--gc-sections`.
pub const WRAPPER_SYMBOL: &str = "__nvlink_rs_wrapper";
pub const IDS_SYMBOL: &str = "__nvlink_rs_ids";

pub fn machine(number: Option<u16>) -> Result<&'static Machine> {
    let own = if cfg!(target_arch = "aarch64") { elf::EM_AARCH64 } else { elf::EM_X86_64 };
    match number.map_or(own, elf::Machine) {
        elf::EM_X86_64 => Ok(&x86_64::MACHINE),
        elf::EM_AARCH64 => Ok(&aarch64::MACHINE),
        _ => Err(Problem::Refused("--host-object", "CPUs other than X86_64 and AARCH64").into()),
    }
}

struct Builder {
    object: Object<'static>,
    machine: &'static Machine,
    text: SectionId,
    /// The handle, how many bytes of each array are used, the callbacks, the fatbins and a null, and a slot for
    /// each module.
    state: SectionId,
    wrapper: SectionId,
    count: u64,
}

/// The modules that an object registers.
pub struct Modules<'m> {
    pub ids: &'m [Vec<u8>],
    /// The text of [`digest::SECTION`].
    pub digests: &'m str,
    pub hides_symbols: bool,
    /// It refers to the modules' wrappers, which makes the host linker take them from archives.
    pub draws_in_members: bool,
    /// Another object has the code that registers them.
    pub is_registered_by_table: bool,
}

/// The file, which goes on after the fatbin at [`FATBIN_OFFSET`] of these bytes.
pub fn around(fatbin_size: u64, modules: &Modules, machine: &'static Machine) -> Result<Vec<u8>> {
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
    object.add_elf_gnu_property_u32(machine.protection.0, machine.protection.1);
    let mut builder = Builder { object, machine, text, state, wrapper, count: modules.ids.len() as u64 };
    let built = builder.data(fatbin).and_then(|()| builder.code(modules)).and_then(|()| builder.object.write());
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
    object.add_elf_gnu_property_u32(machine.protection.0, machine.protection.1);
    object.write().map_err(|error| Problem::Internal(error.to_string()).into())
}

/// Moves all that follows the ELF header by `size`, and gives the gap to the fatbin's section, the only empty one
/// that is loaded and constant.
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

type Written<T = ()> = object::write::Result<T>;

/// What a relocation points to.
#[derive(Clone, Copy)]
struct Target {
    symbol: SymbolId,
    offset: u64,
}

/// Where a symbol is defined.
struct Home {
    section: SectionId,
    bytes: Range<u64>,
}

impl Home {
    fn start_of(section: SectionId) -> Self {
        Home { section, bytes: 0..0 }
    }
}

impl Builder {
    fn fatbins_offset(&self) -> u64 {
        (2 + self.count) * POINTER
    }

    fn symbol(&mut self, name: &[u8], kind: SymbolKind, scope: SymbolScope, home: Option<Home>) -> SymbolId {
        let section = home.as_ref().map_or(SymbolSection::Undefined, |home| SymbolSection::Section(home.section));
        let bytes = home.map_or(0..0, |home| home.bytes);
        self.object.add_symbol(Symbol {
            name: name.into(),
            value: bytes.start,
            size: bytes.end - bytes.start,
            kind,
            scope,
            weak: false,
            section,
            flags: SymbolFlags::None,
        })
    }

    fn import(&mut self, name: &[u8]) -> Target {
        Target { symbol: self.symbol(name, SymbolKind::Unknown, SymbolScope::Dynamic, None), offset: 0 }
    }

    fn inside(&mut self, section: SectionId, offset: u64) -> Target {
        Target { symbol: self.object.section_symbol(section), offset }
    }

    fn relocate(
        &mut self,
        section: SectionId,
        offset: u64,
        r_type: elf::RelocationType,
        target: Target,
        bias: i64,
    ) -> Written {
        let flags = RelocationFlags::Elf { r_type };
        self.object.add_relocation(
            section,
            Relocation { offset, symbol: target.symbol, addend: target.offset as i64 + bias, flags },
        )
    }

    fn data(&mut self, fatbin: SectionId) -> Written {
        self.object.append_section_data(fatbin, &[], POINTER);
        self.symbol(b"fatbinData", SymbolKind::Label, SymbolScope::Compilation, Some(Home::start_of(fatbin)));
        self.object.append_section_bss(self.state, (3 + 3 * self.count) * POINTER, POINTER);
        let fields = [WRAPPER_START, [0; 2], [0; 2]].as_flattened().iter().flat_map(|word| word.to_le_bytes());
        self.object.append_section_data(self.wrapper, &fields.collect::<Vec<_>>(), POINTER);
        let linked = self.inside(fatbin, 0);
        let unlinked = self.inside(self.state, self.fatbins_offset());
        self.relocate(self.wrapper, POINTER, self.machine.pointer, linked, 0)?;
        self.relocate(self.wrapper, 2 * POINTER, self.machine.pointer, unlinked, 0)
    }

    /// Appends a function, and gives its range.
    fn function(
        &mut self,
        name: &[u8],
        scope: SymbolScope,
        code: &[Instruction],
        mut find: impl FnMut(&mut Self, Place) -> Target,
    ) -> Written<Range<u64>> {
        let start = self.object.append_section_data(self.text, &[], self.machine.code_align);
        let mut end = start;
        for Instruction { bytes, operand } in code {
            end = self.object.append_section_data(self.text, bytes, 1) + bytes.len() as u64;
            if let Some((r_type, place)) = *operand {
                let target = find(self, place);
                self.relocate(self.text, end - 4, r_type, target, self.machine.operand_bias)?;
            }
        }
        self.symbol(name, SymbolKind::Text, scope, Some(Home { section: self.text, bytes: start..end }));
        Ok(start..end)
    }

    fn find_common(&mut self, place: Place) -> Target {
        match place {
            Place::Import(name) => self.import(name.as_bytes()),
            Place::Wrapper => self.inside(self.wrapper, 0),
            Place::Fatbins => self.inside(self.state, self.fatbins_offset()),
            Place::Unregister => self.inside(self.text, 0),
            _ => self.inside(self.state, 0),
        }
    }

    fn symbols_for_table(&mut self, ids: &[Vec<u8>]) {
        let names = self.object.add_section(Vec::new(), b"__nv_module_id".into(), SectionKind::ReadOnlyData);
        for id in ids {
            self.object.append_section_data(names, &[b"def ", &id[..], b"\0"].concat(), 1);
        }
        for (name, section) in [(WRAPPER_SYMBOL, self.wrapper), (IDS_SYMBOL, names)] {
            self.symbol(name.as_bytes(), SymbolKind::Data, SymbolScope::Linkage, Some(Home::start_of(section)));
        }
    }

    fn code(
        &mut self,
        &Modules { ids, hides_symbols, draws_in_members, is_registered_by_table, .. }: &Modules,
    ) -> Written {
        if is_registered_by_table {
            self.symbols_for_table(ids);
            return Ok(());
        }
        if ids.is_empty() {
            return Ok(());
        }
        let machine = self.machine;
        let local = SymbolScope::Compilation;
        let unregister = self.function(b"nvl_unregister_fatbin", local, machine.unregister, Self::find_common)?;
        let record = self.function(b"nvl_record_module", local, machine.record, Self::find_common)?;
        let names = self.object.add_section(Vec::new(), b"__nv_module_id".into(), SectionKind::ReadOnlyData);
        let scope = if hides_symbols { SymbolScope::Linkage } else { SymbolScope::Dynamic };
        let mut end = record.end;
        // A module passes its wrapper too, which serves even where the symbol has been made local.
        let names_wrapper = |instruction: &Instruction| matches!(instruction.operand, Some((_, Place::ModuleWrapper)));
        let entry =
            Vec::from_iter(machine.entry.iter().copied().filter(|each| draws_in_members || !names_wrapper(each)));
        for (id, index) in ids.iter().zip(1..) {
            let name = self.object.append_section_data(names, &[b"def ", &id[..], b"\0"].concat(), 1);
            let mut wrapper = None;
            let find = |builder: &mut Self, place| match place {
                Place::ModuleWrapper => {
                    *wrapper.get_or_insert_with(|| builder.import(&[WRAPPER_PREFIX.as_bytes(), id].concat()))
                }
                Place::ModuleName => builder.inside(names, name),
                Place::ModuleSlot => {
                    builder.inside(builder.state, builder.fatbins_offset() + (builder.count + index) * POINTER)
                }
                _ => builder.inside(builder.text, record.start),
            };
            end = self.function(&[REGISTER_PREFIX.as_bytes(), id].concat(), scope, &entry, find)?.end;
        }
        let entries = record.end..end;
        self.unwind_table(&[
            unwind::Function { code: unregister, frame: &[] },
            unwind::Function { code: record, frame: machine.record_frame },
            unwind::Function { code: entries, frame: &[] },
        ])
    }

    fn unwind_table(&mut self, functions: &[unwind::Function]) -> Written {
        let table = unwind::table(self.machine, functions);
        let frames = self.object.add_section(Vec::new(), b".eh_frame".into(), SectionKind::ReadOnlyData);
        self.object.append_section_data(frames, &table.bytes, POINTER);
        for (offset, function) in table.address_offsets.into_iter().zip(functions) {
            let start = self.inside(self.text, function.code.start);
            self.relocate(frames, offset, self.machine.relative_word, start, 0)?;
        }
        Ok(())
    }
}
