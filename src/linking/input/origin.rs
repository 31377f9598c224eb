//! Tells which release made an input, without decoding it for a link. This is only a hint, so errors give none.

use std::path::Path;

use super::fatbin::{self, CodeKind, Entry};
use super::kind::LTO_IR_MAGIC;
use super::{MemoryInput, Storage, archive, coff, host};
use crate::formats::cubin::{self, Identity, Unpacker};
use crate::foundations::containment::memory;
use crate::foundations::target::{FormatVersion, Release};

/// A larger cubin is not unpacked just to ask.
pub const MAX_UNPACKED: usize = 64 << 20;

/// The release of the first input that tells.
pub fn first_release<'p>(memory: &[MemoryInput], mut files: impl Iterator<Item = &'p Path>) -> Option<Release> {
    let storage = Storage::reading();
    let of_input = |path: &Path, bytes| {
        if !archive::is_archive(bytes) {
            return release_of(bytes);
        }
        archive::members(path, bytes, &storage).ok()?.iter().find_map(|member| release_of(member.bytes))
    };
    let in_memory = memory.iter().find_map(|input| of_input(input.name, input.bytes));
    in_memory.or_else(|| files.find_map(|path| of_input(path, storage.read_and_keep(path).ok()?.bytes)))
}

/// The release that made a cubin, a fatbin or a host object.
pub fn release_of(bytes: &[u8]) -> Option<Release> {
    let fatbins = match cubin::identify(bytes) {
        Identity::Device { .. } => return of_cubin(bytes),
        Identity::NotElf if !coff::is_read(bytes) => bytes,
        _ => {
            let object = host::parse(bytes).ok()?;
            *object.fatbins.first().or(object.whole_program_fatbins.first())?
        }
    };
    of_fatbin(fatbin::split(fatbins).ok()?.first()?)
}

/// The version of bare LTO IR, or of that which is alone in this fatbin.
pub fn version_of_ir(bytes: &[u8]) -> Option<FormatVersion> {
    if let Some(&[major, minor, ..]) = bytes.strip_prefix(LTO_IR_MAGIC) {
        return Some(FormatVersion { major: major.into(), minor: minor.into() });
    }
    Some(fatbin::split(bytes).ok()?.first()?.first()?.version())
}

/// The release that made a fatbin, as the version of its PTX or else its first cubin tells.
pub fn of_fatbin(entries: &[Entry]) -> Option<Release> {
    entries.iter().find_map(Entry::release).or_else(|| of_cubin(&first_cubin(entries, MAX_UNPACKED)?))
}

/// Unpacks the first cubin among the entries, unless it has more than `limit` bytes.
pub fn first_cubin(entries: &[Entry], limit: usize) -> Option<Vec<u8>> {
    unpacked(entries.iter().find(|entry| entry.code.kind == CodeKind::Cubin)?, limit)
}

/// Unpacks an entry's image, unless it has more than `limit` bytes.
pub fn unpacked(entry: &Entry, limit: usize) -> Option<Vec<u8>> {
    let packed = entry.packed().ok().filter(|packed| packed.size <= limit)?;
    let mut image = Vec::new();
    Unpacker::default().unpack(packed, memory::room(&mut image, packed.size).ok()?).ok()?;
    Some(image)
}

/// The release that made a cubin.
fn of_cubin(bytes: &[u8]) -> Option<Release> {
    cubin::provenance(bytes).ok()?.release
}
