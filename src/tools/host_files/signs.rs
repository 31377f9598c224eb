//! Tells from a few headers whether a file may have relocatable device code or a device link.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use memchr::memmem;
use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::archive::ArchiveFile;
use object::read::elf::{FileHeader, SectionHeader};
use object::read::{ReadCache, ReadRef};

use super::offloading;
use crate::formats::cubin::string_at;
use crate::linking::input::archive::is_archive;
use crate::linking::input::host::{NO_ID, REGISTER_PREFIX, WRAPPER_PREFIX, is_bitcode};

const MAGIC_SIZE: u64 = 8;
const MEMBER_HEADER_SIZE: u64 = 60;
/// Where a member's header has its size, in decimal.
const SIZE_FIELD: Range<usize> = 48..58;

pub fn holds(bytes: &[u8], text: &str) -> bool {
    memmem::find(bytes, text.as_bytes()).is_some()
}

/// Whether a file shows any sign of relocatable device code, or of a device link. It reads little of the file.
pub fn has_device_code(path: &Path) -> bool {
    if !path.is_file() {
        return false;
    }
    let Ok(file) = File::open(path) else { return false };
    let data = &ReadCache::new(file);
    if data.read_bytes_at(0, MAGIC_SIZE).is_ok_and(is_archive) {
        return archive_has_device_code(path, data).unwrap_or_default();
    }
    object_has_device_code(data).unwrap_or_default()
}

/// Whether an archive has signs of device code, by its index of symbols or else by its members. `None` if it cannot be
/// read.
fn archive_has_device_code(path: &Path, data: &ReadCache<File>) -> Option<bool> {
    let header = data.read_bytes_at(MAGIC_SIZE, MEMBER_HEADER_SIZE).ok()?;
    let starts_with_index = header.starts_with(b"/ ") || header.starts_with(b"/SYM64/");
    if starts_with_index {
        let size = str::from_utf8(&header[SIZE_FIELD]).ok()?.trim_end().parse().ok()?;
        let index = data.read_bytes_at(MAGIC_SIZE + MEMBER_HEADER_SIZE, size).ok()?;
        return Some(holds(index, WRAPPER_PREFIX) || holds(index, REGISTER_PREFIX));
    }
    for member in ArchiveFile::parse(data).ok()?.members() {
        let member = member.ok()?;
        let (offset, size) = member.file_range();
        let found = if member.is_thin() {
            let file = File::open(path.with_file_name("").join(OsStr::from_bytes(member.name()))).ok();
            file.and_then(|file| object_has_device_code(&ReadCache::new(file)))
        } else {
            object_has_device_code(data.range(offset, size))
        };
        if found == Some(true) {
            return found;
        }
    }
    Some(false)
}

/// Looks for a module's id, for the symbol of one in the host compiler's IR, and for clang's offloading entries. `None`
/// if the object cannot be read.
fn object_has_device_code<'d>(data: impl ReadRef<'d>) -> Option<bool> {
    if is_bitcode(data.read_bytes_at(0, 4).ok()?) {
        return Some(holds(data.read_bytes_at(0, data.len().ok()?).ok()?, REGISTER_PREFIX));
    }
    let header = FileHeader64::<LE>::parse(data).ok()?;
    let sections = header.section_headers(LE, data).ok()?;
    let names = sections.get(header.shstrndx(LE, data).ok()? as usize)?.data(LE, data).ok()?;
    for section in sections {
        let name = string_at(names, section.sh_name(LE))?;
        let contents = || section.data(LE, data).unwrap_or_default();
        let is_sign = match name {
            b"__nv_module_id" => contents().split(|&byte| byte == 0).any(|id| !id.is_empty() && id != NO_ID),
            _ if name.starts_with(b".gnu.lto_.symtab") => holds(contents(), REGISTER_PREFIX),
            _ => offloading::is_table_of_entries(name),
        };
        if is_sign {
            return Some(true);
        }
    }
    Some(false)
}
