//! Decodes a relocatable cubin, and checks every index, size and alignment that later stages rely on.

mod sections;
mod symbols;
mod tables;

use object::LittleEndian as LE;
use object::elf::{FileHeader64, SectionHeader64};
use object::read::elf::FileHeader;

use super::elf::*;
use super::module::Calls;
use super::{Arch, Checked, Flaw, Module, Summary, Variant, require, slice_at, string_at, u16_at};

const MAX_ALIGNMENT: u64 = 1 << 20;
/// Far above any GPU's memory, yet low enough that sums of sizes cannot overflow.
const MAX_SIZE: u64 = 1 << 40;
const OLD_FLAG_SPECIFIC: u32 = 0x800;

/// What an ELF header says about the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Identity {
    NotElf,
    Host { machine: u16 },
    Device { relocatable: bool },
}

pub fn identify(bytes: &[u8]) -> Identity {
    match u16_at(bytes, 18).filter(|_| bytes.starts_with(MAGIC)) {
        Some(EM_CUDA) => Identity::Device { relocatable: u16_at(bytes, 16) == Some(ET_REL) },
        Some(machine) => Identity::Host { machine },
        None => Identity::NotElf,
    }
}

pub fn parse<'a>(name: &str, bytes: &'a [u8]) -> Checked<Module<'a>> {
    require(matches!(identify(bytes), Identity::Device { .. }), "a device image is not a cubin")?;
    let header = FileHeader64::<LE>::parse(bytes)?;
    header.endian()?;
    let flags = header.e_flags.get(LE).0;
    let (sm, virtual_sm, specific) = match header.e_ident.abi_version {
        ABI_VERSION => (flags >> 8 & 0xff, flags >> 8 & 0xff, false),
        OLD_ABI_VERSION => (flags & 0xff, flags >> 16 & 0xff, flags & OLD_FLAG_SPECIFIC != 0),
        other => return Err(Flaw::Unsupported(format!("cubin ABI version {other}"))),
    };
    let headers = header.section_headers(LE, bytes)?;
    let names = contents(bytes, headers.get(header.shstrndx(LE, bytes)? as usize).ok_or("it has no section names")?)?;
    let mut reader = Reader {
        bytes,
        headers,
        names,
        strings: &[],
        module: Module {
            name: name.to_string(),
            arch: Arch { sm, variant: if specific { Variant::Specific } else { Variant::Plain } },
            virtual_sm: virtual_sm as u16,
            release: 0,
            sections: Vec::with_capacity(headers.len()),
            symbols: Vec::new(),
            mercury_symbols: Vec::new(),
            summary: Summary::default(),

            functions: Vec::new(),
            calls: Calls::default(),
            attributes: [None; 2],
            compat: None,
            tool_notes: &[],
            packed: None,
        },
    };
    reader.read_sections()?;
    reader.read_symbols()?;
    reader.find_functions()?;
    reader.attach_parts()?;
    reader.locate_symbols();
    reader.check_symbols()?;
    for index in 0..headers.len() {
        reader.read_table(index)?;
    }
    reader.note_old_barriers();
    Ok(reader.module)
}

fn contents<'a>(bytes: &'a [u8], header: &SectionHeader64<LE>) -> Checked<&'a [u8]> {
    Ok(slice_at(bytes, header.sh_offset.get(LE), header.sh_size.get(LE))
        .ok_or("a section runs past the end of the cubin")?)
}

struct Reader<'a> {
    bytes: &'a [u8],
    headers: &'a [SectionHeader64<LE>],
    names: &'a [u8],
    strings: &'a [u8],
    module: Module<'a>,
}

impl<'a> Reader<'a> {
    fn name_of(&self, header: &SectionHeader64<LE>) -> Checked<&'a [u8]> {
        Ok(string_at(self.names, header.sh_name.get(LE)).ok_or("a section's name is out of range")?)
    }
}
