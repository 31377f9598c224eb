//! Reads the sections and the symbols of a host object. ELF is read here, and COFF is passed on.

use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader, Sym};

use super::coff;
pub use super::host_object::{HostObject, REGISTER_PREFIX};
use crate::formats::cubin::{Checked, Identity, identify, string_at};

/// How host code asks for a kernel by its name.
pub const LOOKUPS: [&str; 3] = ["cuModuleGetFunction", "cuLibraryGetKernel", "cudaLibraryGetKernel"];

/// Code that needs no device link has this in place of an id.
pub const NO_ID: &[u8] = b"__NV_MODULE_ID";
/// The prefix of the symbol of a module's own fatbin.
pub const WRAPPER_PREFIX: &str = "__fatbinwrap";
/// Where an ELF header gives its class and byte order, and the only ones that a CUDA host has.
const CLASS_AND_ORDER: std::ops::Range<usize> = 4..6;
const LITTLE_ENDIAN_64: [u8; 2] = [2, 1];

pub struct LtoSymbol<'t> {
    pub name: &'t [u8],
    pub is_defined: bool,
}

/// Reads the rows of [`HostObject::lto_symbols`].
pub fn lto_names(mut table: &[u8]) -> impl Iterator<Item = LtoSymbol<'_>> {
    // A row is two C strings, the name and its group, and then a fixed part whose first byte is the symbol's kind.
    const UNDEFINED: [u8; 2] = [2, 3];
    const FIXED_PART: usize = 14;
    std::iter::from_fn(move || {
        let mut parts = table.splitn(3, |&byte| byte == 0);
        let (name, _group, rest) = (parts.next()?, parts.next()?, parts.next()?);
        table = rest.get(FIXED_PART..)?;
        Some(LtoSymbol { name, is_defined: !UNDEFINED.contains(&rest[0]) })
    })
}

fn is_lookup(name: &[u8]) -> bool {
    LOOKUPS.iter().any(|lookup| lookup.as_bytes() == name)
}

/// Whether the object calls a function that finds kernels by name.
pub fn looks_kernels_up(bytes: &[u8]) -> Checked<bool> {
    if coff::is_read(bytes) {
        return Ok(coff::names(bytes)?.undefined.into_iter().any(is_lookup));
    }
    let table = FileHeader64::<LE>::parse(bytes)?.sections(LE, bytes)?.symbols(LE, bytes, object::elf::SHT_SYMTAB)?;
    let undefined = table.iter().filter(|symbol| symbol.is_undefined(LE));
    let mut names = undefined.filter_map(|symbol| table.symbol_name(LE, symbol).ok());
    Ok(names.any(is_lookup))
}

/// The name of the file that was compiled.
pub fn source_name(bytes: &[u8]) -> Option<&[u8]> {
    if coff::is_read(bytes) {
        return coff::names(bytes).ok()?.source;
    }
    let sections = FileHeader64::<LE>::parse(bytes).ok()?.sections(LE, bytes).ok()?;
    let table = sections.symbols(LE, bytes, object::elf::SHT_SYMTAB).ok()?;
    table.symbol_name(LE, table.iter().find(|symbol| symbol.st_type() == object::elf::STT_FILE)?).ok()
}

/// Whether it is a program or a shared library for the host.
pub fn is_finished(bytes: &[u8]) -> bool {
    let kind = FileHeader64::<LE>::parse(bytes).map(|header| header.e_type(LE));
    matches!(identify(bytes), Identity::Host { .. }) && matches!(kind, Ok(object::elf::ET_EXEC | object::elf::ET_DYN))
}

/// Whether an id is that of libcudadevrt's module.
pub fn is_device_runtime(id: &[u8]) -> bool {
    memchr::memmem::find(id, b"_cuda_device_runtime_").is_some()
}

/// Whether it is LLVM bitcode, which clang makes with `-flto`.
pub fn is_bitcode(bytes: &[u8]) -> bool {
    bytes.starts_with(b"BC\xc0\xde")
}

pub fn bitcode_has_device_code(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, REGISTER_PREFIX.as_bytes()).is_some()
}

/// The names that an object defines, a cubin's too.
pub fn defined_names(bytes: &[u8]) -> Checked<Vec<&[u8]>> {
    if coff::is_read(bytes) {
        return Ok(coff::names(bytes)?.defined);
    }
    let sections = FileHeader64::<LE>::parse(bytes)?.sections(LE, bytes)?;
    let mut names = Vec::new();
    for kind in [object::elf::SHT_SYMTAB, object::elf::SHT_DYNSYM] {
        let table = sections.symbols(LE, bytes, kind)?;
        let defined = table.iter().filter(|symbol| !symbol.is_undefined(LE));
        names.extend(defined.filter_map(|symbol| table.symbol_name(LE, symbol).ok()));
    }
    Ok(names)
}

/// Whether `nvcc -r` made the object, or one that is merged into it.
pub fn is_prelinked(bytes: &[u8]) -> Checked<bool> {
    Ok(defined_names(bytes)?.contains(&&b"__nv__fatDeviceText_dummy"[..]))
}

/// Whether a name starts as those that [`HostObject::add_section`] knows do: with `__`, `.n` or `.gn`. This saves
/// reading the others, since C++ objects have thousands of sections with long names.
fn may_name_a_wanted_section(name: &[u8]) -> bool {
    matches!(name, [b'_', b'_', ..] | [b'.', b'n', ..] | [b'.', b'g', b'n', ..])
}

/// Finds nvcc's sections in a host object.
pub fn parse(bytes: &[u8]) -> Checked<HostObject<'_>> {
    if coff::is_read(bytes) {
        return coff::parse(bytes);
    }
    let mut object = HostObject::default();
    if bytes.get(CLASS_AND_ORDER) != Some(&LITTLE_ENDIAN_64) {
        return Ok(object);
    }
    let header = FileHeader64::<LE>::parse(bytes)?;
    let sections = header.section_headers(LE, bytes)?;
    if sections.is_empty() {
        return Ok(object);
    }
    let names = sections.get(header.shstrndx(LE, bytes)? as usize).ok_or("it has no section names")?.data(LE, bytes)?;
    for section in sections {
        let name_offset = section.sh_name.get(LE);
        if !names.get(name_offset as usize..).is_some_and(may_name_a_wanted_section) {
            continue;
        }
        let name = string_at(names, name_offset).ok_or("a section's name is out of range")?;
        object.add_section(name, || Ok(section.data(LE, bytes)?))?;
    }
    Ok(object)
}
