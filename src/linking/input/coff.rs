//! Windows's host objects, ordinary and `/bigobj`. nvcc's sections have the names that they have in ELF.

use object::pe::{self, AnonObjectHeaderBigobj, ImageFileHeader};
use object::read::coff::{CoffHeader, Symbol};

use super::host_object::{HostObject, REGISTER_PREFIX};
use crate::formats::cubin::{Checked, Flaw};
use crate::foundations::sys::conventions::READS_COFF;

/// The machine numbers of x86-64, AArch64, ARM64EC and x86.
const ORDINARY_STARTS: [&[u8]; 4] = [b"\x64\x86", b"\x64\xaa", b"\x41\xa6", b"\x4c\x01"];
/// A version follows it, and unless that is 0, the id of a class.
const ANONYMOUS_START: &[u8] = b"\0\0\xff\xff";
const CLASS_OFFSET: usize = std::mem::offset_of!(AnonObjectHeaderBigobj, class_id);
const CLASS_SIZE: usize = 16;

const HOST_LTO: &str = "the host compiler's /GL has hidden its device code; compile it with -Xcompiler /GL-";
const UNKNOWN_CLASS: &str = "it is a kind of COFF object that has no sections, as /GL makes them";

#[derive(PartialEq)]
enum Form {
    Ordinary,
    Big,
    /// Stands for one export of a DLL in its import library.
    Import,
    /// Only Microsoft's linker can read it.
    Opaque,
}

/// Tells from its header which form of COFF an object has.
fn form(bytes: &[u8]) -> Checked<Form> {
    let Some(rest) = bytes.strip_prefix(ANONYMOUS_START) else { return Ok(Form::Ordinary) };
    if rest.starts_with(&[0, 0]) {
        return Ok(Form::Import);
    }
    let class = bytes.get(CLASS_OFFSET..CLASS_OFFSET + CLASS_SIZE).ok_or("its COFF header is cut short")?;
    Ok(if class == pe::ANON_OBJECT_HEADER_BIGOBJ_CLASS_ID.0 { Form::Big } else { Form::Opaque })
}

pub fn is_coff(bytes: &[u8]) -> bool {
    bytes.starts_with(ANONYMOUS_START) || ORDINARY_STARTS.iter().any(|start| bytes.starts_with(start))
}

/// Whether this is COFF, on a system whose nvlink reads that.
pub fn is_read(bytes: &[u8]) -> bool {
    READS_COFF && is_coff(bytes)
}

/// Whether this is a DLL or an EXE.
pub fn is_program(bytes: &[u8]) -> bool {
    bytes.starts_with(b"MZ")
}

/// Why an object that only Microsoft's linker can read gives no code. `None` for any other object, and for an archive's
/// member that shows no sign of device code.
pub fn remark(bytes: &[u8], is_in_archive: bool) -> Option<&'static str> {
    if !form(bytes).is_ok_and(|form| form == Form::Opaque) {
        return None;
    }
    if memchr::memmem::find(bytes, REGISTER_PREFIX.as_bytes()).is_some() {
        return Some(HOST_LTO);
    }
    (!is_in_archive).then_some(UNKNOWN_CLASS)
}

pub fn parse(bytes: &[u8]) -> Checked<HostObject<'_>> {
    match form(bytes)? {
        Form::Ordinary => read_sections::<ImageFileHeader>(bytes),
        Form::Big => read_sections::<AnonObjectHeaderBigobj>(bytes),
        Form::Import | Form::Opaque => Ok(HostObject::default()),
    }
}

/// Finds nvcc's sections in an object with this kind of header. It refuses relocatable device code without any module's
/// id.
fn read_sections<Header: CoffHeader>(bytes: &[u8]) -> Checked<HostObject<'_>> {
    let mut offset = 0;
    let header = Header::parse(bytes, &mut offset)?;
    let strings = header.symbols(bytes)?.strings();
    let mut object = HostObject::default();
    for section in header.sections(bytes, offset)?.iter() {
        let data = || section.coff_data(bytes).map_err(|_| Flaw::from("a section lies beyond the end of the file"));
        object.add_section(name_in_elf(section.name(strings)?), data)?;
    }
    object.fatbins.retain(|fatbin| !fatbin.is_empty());
    let has_ids = !object.module_ids.is_empty() || !object.covered_ids.is_empty();
    if !object.fatbins.is_empty() && !has_ids {
        return Err(Flaw::from("it has device code but no id of a module, so nothing could register that code"));
    }
    Ok(object)
}

/// The full name of one of nvcc's sections, or else `name` as it is. nvlink.exe knows them by the eight bytes that fit
/// a section's header, to which some tools cut a name.
fn name_in_elf(name: &[u8]) -> &[u8] {
    match name.first_chunk() {
        Some(b"__nv_rel") => b"__nv_relfatbin",
        Some(b"__nv_mod") => b"__nv_module_id",
        Some(b".nvFatBi") => b".nvFatBinSegment",
        Some(b".nv_fatb") => b".nv_fatbin",
        _ => name,
    }
}

#[derive(Default)]
pub struct Names<'b> {
    pub defined: Vec<&'b [u8]>,
    /// Without the prefix of a call into a DLL.
    pub undefined: Vec<&'b [u8]>,
    /// Of the file that was compiled.
    pub source: Option<&'b [u8]>,
}

/// The names in an object's symbol table.
pub fn names(bytes: &[u8]) -> Checked<Names<'_>> {
    match form(bytes)? {
        Form::Ordinary => read_names::<ImageFileHeader>(bytes),
        Form::Big => read_names::<AnonObjectHeaderBigobj>(bytes),
        Form::Import | Form::Opaque => Ok(Names::default()),
    }
}

/// As [`names`], for an object with this kind of header.
fn read_names<Header: CoffHeader>(bytes: &[u8]) -> Checked<Names<'_>> {
    let table = Header::parse(bytes, &mut 0)?.symbols(bytes)?;
    let mut names = Names::default();
    for (index, symbol) in table.iter() {
        let Ok(name) = symbol.name(table.strings()) else { continue };
        if symbol.has_aux_file_name() {
            names.source = table.aux_file_name(index, symbol.number_of_aux_symbols()).ok();
        } else if symbol.section().is_some() {
            names.defined.push(name);
        } else {
            names.undefined.push(name.strip_prefix(b"__imp_").unwrap_or(name));
        }
    }
    Ok(names)
}
