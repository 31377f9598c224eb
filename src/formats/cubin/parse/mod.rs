//! Decodes a relocatable cubin, and checks every index, size and alignment that later stages rely on.

mod reader;
mod sections;
mod symbols;
mod tables;

use enum_map::enum_map;
use object::elf::{FileHeader32, FileHeader64};
use object::read::elf::FileHeader;
use object::{LittleEndian as LE, Object, ObjectSection};

use super::elf::*;
use super::module::Calls;
use super::{Checked, Flaw, Module, NONE, Summary, note, require};
use crate::foundations::target::{Arch, Release, Variant};
use reader::{Reader, contents};

/// What an ELF header says about the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Identity {
    NotElf,
    Host { machine: u16, is_shared: bool },
    Device { relocatable: bool },
}

pub fn identify(bytes: &[u8]) -> Identity {
    // These two fields have the same place in a 32-bit header, which is the shorter.
    let Ok((header, _)) = object::from_bytes::<FileHeader32<LE>>(bytes) else { return Identity::NotElf };
    if header.e_ident.magic != MAGIC {
        return Identity::NotElf;
    }
    let kind = header.e_type.get(LE).0;
    match header.e_machine.get(LE).0 {
        EM_CUDA => Identity::Device { relocatable: matches!(kind, ET_REL | ET_EXTENSIBLE) },
        machine => Identity::Host { machine, is_shared: kind == ET_DYN },
    }
}

/// What the ELF header says about the code. Notes add to it, if there are any.
struct Origin {
    arch: Arch,
    virtual_sm: u16,
    release: Release,
}

/// Reads the target and the release from the ELF header. That of a cubin with notes has no release, so the default
/// stands in.
fn origin(header: &FileHeader64<LE>) -> Checked<Origin> {
    let flags = header.e_flags.get(LE).0;
    let arch = |sm: u8, specific_flag: u32| Arch {
        sm: sm.into(),
        variant: if flags & specific_flag != 0 { Variant::Specific } else { Variant::Plain },
    };
    match (header.e_ident.abi_version, flags.to_le_bytes()) {
        (ABI_VERSION, [_, sm, ..]) => {
            Ok(Origin { arch: arch(sm, EF_SPECIFIC), virtual_sm: sm.into(), release: Release::default() })
        }
        (BARE_ABI_VERSION, [sm, _, virtual_sm, _]) => Ok(Origin {
            arch: arch(sm, EF_BARE_SPECIFIC),
            virtual_sm: virtual_sm.into(),
            release: Release(header.e_version.get(LE).try_into().or(Err("its header names no release"))?),
        }),
        (other, _) => Err(Flaw::Unsupported(format!("cubin ABI version {other}"))),
    }
}

/// What any cubin says of its making, a finished one too.
pub struct Provenance {
    pub target: Arch,
    pub release: Option<Release>,
}

/// Reads any cubin's target, and its release: from the info note, else the tool note, else the header.
pub fn provenance(bytes: &[u8]) -> Checked<Provenance> {
    let elf = object::read::elf::ElfFile64::<LE>::parse(bytes)?;
    let Origin { arch, release, .. } = origin(elf.elf_header())?;
    let section = |name| elf.section_by_name(name)?.data().ok();
    let in_info_note = || note::read_release(section(note::INFO_NOTE_NAME)?).ok();
    let in_tool_note = || note::read_tool_release(section(note::TOOL_NOTE_NAME)?);
    let in_header = if release == Release::default() { None } else { Some(release) };
    Ok(Provenance { target: arch, release: in_info_note().or_else(in_tool_note).or(in_header) })
}

/// Decodes and checks a cubin. `name` is what messages call it.
pub fn parse<'a>(name: &str, bytes: &'a [u8]) -> Checked<Module<'a>> {
    require(matches!(identify(bytes), Identity::Device { .. }), "a device image is not a cubin")?;
    let header = FileHeader64::<LE>::parse(bytes)?;
    // This refuses a big-endian file.
    header.endian()?;
    let Origin { arch, virtual_sm, release } = origin(header)?;
    let headers = header.section_headers(LE, bytes)?;
    let names = contents(bytes, headers.get(header.shstrndx(LE, bytes)? as usize).ok_or("it has no section names")?)?;
    let mut reader = Reader {
        bytes,
        headers,
        names,
        strings: &[],
        module: Module {
            name: name.to_string(),
            arch,
            virtual_sm,
            release,
            is_extensible: header.e_type.get(LE).0 == ET_EXTENSIBLE,
            sections: Vec::with_capacity(headers.len()),
            symbols: Vec::new(),
            mercury_symbols: Vec::new(),
            summary: Summary::default(),
            functions: Vec::new(),
            calls: Calls::default(),
            attributes: enum_map! { _ => NONE },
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
    reader.note_flagged_barriers();
    // An output of nvlink-rs up to 0.2 has fixed addresses. Without notes it shows only in the section names, which
    // ptxas and our later releases start with `.shstrtab`.
    reader.module.summary.has_fixed_addresses |=
        reader.module.tool_notes.is_empty() && !names.starts_with(b"\0.shstrtab\0");
    Ok(reader.module)
}

/// A generous guess at the memory that the tables of this cubin will take.
pub fn table_bytes(image: &[u8]) -> usize {
    let if_small = 3 * image.len();
    let if_large = (48 << 20) + image.len() / 2;
    if_small.min(if_large)
}
