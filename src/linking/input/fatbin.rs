//! Fatbins: containers of machine code, PTX and LTO IR for several targets.

use std::fmt;

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::Arena;
use crate::formats::cubin::{Checked, Compression, Flaw, Packed, require, slice_at, u32_at};
use crate::foundations::target::{Arch, FormatVersion, Gpu, Release, TargetName, TargetPrefix, Variant};

pub const MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
const KIND_PTX: u16 = 1;
pub const KIND_CUBIN: u16 = 2;
const KIND_LTO: u16 = 8;
pub const FLAG_DEBUG: u64 = 0x2;
pub const FLAG_LZ4: u64 = 0x2000;
pub const FLAG_ZSTD: u64 = 0x8000;
const FLAG_OTHER_COMPRESSION: u64 = 0x5000;
pub const FLAG_SPECIFIC: u64 = 0x10_0000;
pub const FLAG_FAMILY: u64 = 0x20_0000;
const MAX_IMAGE_SIZE: u64 = 2 << 30;
const PAYLOAD_ALIGNMENT: usize = 8;
/// No LZ4 block expands more than this.
const MAX_LZ4_RATIO: u64 = 255;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    magic: [u8; 4],
    version: U16,
    header_size: U16,
    size: U64,
}

impl Header {
    /// The header of a fatbin whose entries take `size` bytes.
    pub fn new(size: u64) -> Self {
        Header { magic: MAGIC, version: 1.into(), header_size: (size_of::<Header>() as u16).into(), size: size.into() }
    }
}

/// The fixed start of an entry's header.
#[derive(Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct EntryHeader {
    pub kind: U16,
    pub version: U16,
    pub header_size: U32,
    /// Of the payload, with its padding.
    pub size: U64,
    pub compressed_size: U32,
    /// Where the header has the offset and the size of the options; 0 without any.
    pub options_at: U32,
    /// The version of the PTX, or of the cubin's ABI.
    pub minor: U16,
    pub major: U16,
    pub sm: U32,
    pub name_offset: U32,
    pub name_size: U32,
    pub flags: U64,
    pub reserved: U64,
    pub unpacked_size: U64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CodeKind {
    Cubin,
    Ptx,
    Lto,
}

/// What an entry holds. It displays as the `code=` value of nvcc's `-gencode`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Code {
    pub kind: CodeKind,
    pub arch: Arch,
}

impl fmt::Display for Code {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let prefix = match self.kind {
            CodeKind::Cubin => "sm",
            CodeKind::Ptx => "compute",
            CodeKind::Lto => "lto",
        };
        write!(out, "{prefix}_{}", self.arch.number())
    }
}

#[derive(Clone, Copy)]
pub struct Entry<'b> {
    pub code: Code,
    fixed: &'b EntryHeader,
    header: &'b [u8],
    payload: &'b [u8],
}

/// The entries of each fatbin in `bytes`.
pub fn split(bytes: &[u8]) -> Checked<Vec<Vec<Entry<'_>>>> {
    let header_size =
        |whole: &[u8]| Header::ref_from_prefix(whole).map_or(0, |(header, _)| header.header_size.get().into());
    each(bytes)?.into_iter().map(|whole| parse_entries(&whole[header_size(whole)..])).collect()
}

/// The bytes of each fatbin in `bytes`. `ld -r` lays several fatbins end to end, with zeros between them.
pub fn each(mut bytes: &[u8]) -> Checked<Vec<&[u8]>> {
    let mut fatbins = Vec::new();
    while let Some(start) = bytes.iter().position(|&byte| byte != 0) {
        bytes = &bytes[start..];
        require(bytes.starts_with(&MAGIC), "a fatbin has the wrong magic number")?;
        let (header, _) = Header::ref_from_prefix(bytes).or(Err("a fatbin's header is cut short"))?;
        let header_size = usize::from(header.header_size.get());
        require(header_size >= size_of::<Header>(), "a fatbin's header is too small")?;
        let body = slice_at(bytes, header_size as u64, header.size.get()).ok_or("a fatbin is cut short")?;
        fatbins.push(&bytes[..header_size + body.len()]);
        bytes = &bytes[header_size + body.len()..];
    }
    Ok(fatbins)
}

/// Scans `bytes` for fatbins that lie among other data, and gives the entries of each that is whole.
pub fn search(mut bytes: &[u8]) -> Vec<Vec<Entry<'_>>> {
    let mut found = Vec::new();
    let empty = Header::new(0);
    // Every fatbin starts with the same bytes, up to its size.
    let start = &empty.as_bytes()[..std::mem::offset_of!(Header, size)];
    while let Some(at) = memchr::memmem::find(bytes, start) {
        let size = Header::ref_from_prefix(&bytes[at..]).map_or(0, |(header, _)| header.size.get());
        let body = slice_at(bytes, (at + size_of::<Header>()) as u64, size);
        match body.and_then(|body| parse_entries(body).ok()) {
            Some(entries) => {
                found.push(entries);
                bytes = &bytes[at + size_of::<Header>() + size as usize..];
            }
            None => bytes = &bytes[at + 1..],
        }
    }
    found
}

/// Reads the entries that follow a fatbin's header, and passes over those of unknown kinds.
fn parse_entries(mut body: &[u8]) -> Checked<Vec<Entry<'_>>> {
    let mut entries = Vec::new();
    while !body.is_empty() {
        let cut = "a fatbin entry's header is cut short";
        let (fixed, _) = EntryHeader::ref_from_prefix(body).or(Err(cut))?;
        let header = body.get(..fixed.header_size.get() as usize).filter(|whole| whole.len() >= size_of_val(fixed));
        let header = header.ok_or(cut)?;
        let payload = slice_at(body, header.len() as u64, fixed.size.get()).ok_or("a fatbin entry is cut short")?;
        body = &body[header.len() + payload.len()..];
        let kind = match fixed.kind.get() {
            KIND_PTX => CodeKind::Ptx,
            KIND_CUBIN => CodeKind::Cubin,
            KIND_LTO => CodeKind::Lto,
            _ => continue,
        };
        let flags = fixed.flags.get();
        let variant = if flags & FLAG_SPECIFIC != 0 {
            Variant::Specific
        } else if flags & FLAG_FAMILY != 0 {
            Variant::Family
        } else {
            Variant::Plain
        };
        entries.push(Entry { code: Code { kind, arch: Arch { sm: fixed.sm.get(), variant } }, fixed, header, payload });
    }
    Ok(entries)
}

impl Code {
    /// Reads a name such as `sm_90`, `compute_90` or `lto_90`.
    pub fn parse(name: &str) -> Option<Code> {
        let TargetName { prefix, arch } = Arch::parse(name)?;
        let kind = match prefix {
            TargetPrefix::Machine => CodeKind::Cubin,
            TargetPrefix::Virtual => CodeKind::Ptx,
            TargetPrefix::Lto => CodeKind::Lto,
        };
        Some(Code { kind, arch })
    }

    /// Whether the driver could use it on this GPU. No driver of CUDA 12 or later reads LTO IR.
    pub fn runs_on(self, gpu: Gpu) -> bool {
        match self.kind {
            CodeKind::Cubin => gpu.runs_machine_code(self.arch),
            CodeKind::Ptx => gpu.compiles_virtual_code(self.arch),
            CodeKind::Lto => false,
        }
    }

    /// Whether a link for `target` can use it.
    pub fn suits(self, target: Arch) -> bool {
        match self.kind {
            CodeKind::Cubin => target.accepts_machine_code(self.arch),
            CodeKind::Ptx | CodeKind::Lto => target.accepts_virtual_code(self.arch),
        }
    }
}

/// The entry to link, among those that suit `target`. LTO IR comes first if it is wanted. Else, as in nvlink, the
/// latest GPU wins; then machine code; then the least portable variant. If that is machine code which would have to be
/// scheduled again, the best PTX takes its place.
pub fn choose<'b>(entries: &[Entry<'b>], target: Arch, wants_lto: bool) -> Option<Entry<'b>> {
    let best = |kinds: &[CodeKind]| {
        let suitable = entries.iter().filter(|entry| kinds.contains(&entry.code.kind) && entry.code.suits(target));
        let rank = |Code { kind, arch }| (target.nearness(arch), kind == CodeKind::Cubin, arch.variant);
        // `max_by_key` takes the last of equals, so reversing makes the first one win.
        suitable.rev().max_by_key(|entry| rank(entry.code)).copied()
    };
    if wants_lto && let Some(ir) = best(&[CodeKind::Lto]) {
        return Some(ir);
    }
    let chosen = best(&[CodeKind::Cubin, CodeKind::Ptx])?;
    // Only nvlink can schedule machine code again, so any PTX serves us better.
    let needs_rescheduling = chosen.code.kind == CodeKind::Cubin && target.reschedules(chosen.code.arch);
    if needs_rescheduling && let Some(ptx) = best(&[CodeKind::Ptx]) {
        return Some(ptx);
    }
    Some(chosen)
}

impl<'b> Entry<'b> {
    /// The options that the code was compiled with, or that PTX is to be compiled with.
    pub fn options(&self) -> &'b [u8] {
        self.find_options().unwrap_or_default()
    }

    /// The options, by the offset and the size that lie at `options_at` in the header; `None` without any.
    fn find_options(&self) -> Option<&'b [u8]> {
        let at = self.fixed.options_at.get() as usize;
        if at == 0 {
            return None;
        }
        let (offset, size) = (u32_at(self.header, at)?, u32_at(self.header, at + size_of::<u32>())?);
        slice_at(self.header, offset.into(), size.into())
    }

    /// Its size in the fatbin, with its header.
    pub fn stored_size(&self) -> usize {
        self.header.len() + self.payload.len()
    }

    /// The name of its source file, if the compiler recorded it.
    pub fn identifier(&self) -> &'b [u8] {
        slice_at(self.header, self.fixed.name_offset.get().into(), self.fixed.name_size.get().into())
            .unwrap_or_default()
    }

    /// The address at which its header lies in this process.
    pub fn address_in_memory(&self) -> usize {
        self.header.as_ptr().addr()
    }

    /// The release that wrote it, as far as its header tells.
    pub fn release(&self) -> Option<Release> {
        if self.code.kind == CodeKind::Ptx { Release::of_ptx(self.version()) } else { None }
    }

    /// The version of its PTX or LTO IR.
    pub fn version(&self) -> FormatVersion {
        FormatVersion { major: self.fixed.major.get(), minor: self.fixed.minor.get() }
    }

    /// A fatbin that holds only this entry.
    pub fn alone<'a>(&self, arena: &Arena<'a>) -> crate::foundations::diagnostics::Result<&'a [u8]> {
        let size = self.stored_size();
        let whole = arena.take(size_of::<Header>() + size)?;
        let (headers, payload) = whole.split_at_mut(size_of::<Header>() + self.header.len());
        headers.copy_from_slice(&[Header::new(size as u64).as_bytes(), self.header].concat());
        payload.copy_from_slice(self.payload);
        Ok(whole)
    }

    /// The payload, as if it were not compressed. That of LTO IR is for NVIDIA's compilers alone to unpack.
    pub fn opaque(&self) -> Packed<'b> {
        Packed { compression: Compression::None, bytes: self.payload, size: self.payload.len() }
    }

    /// The payload with its method of compression and its unpacked size. It fails if the method is unknown or the sizes
    /// cannot be right.
    pub fn packed(&self) -> Checked<Packed<'b>> {
        let flags = self.fixed.flags.get();
        if flags & FLAG_OTHER_COMPRESSION != 0 {
            return Err(Flaw::Unsupported("a fatbin is compressed by neither LZ4 nor Zstandard".into()));
        }
        if flags & (FLAG_LZ4 | FLAG_ZSTD) == 0 {
            return Ok(self.opaque());
        }
        let (stored, size) = (self.fixed.compressed_size.get(), self.fixed.unpacked_size.get());
        let bytes = self.payload.get(..stored as usize).ok_or("a compressed image is cut short")?;
        require(size <= MAX_IMAGE_SIZE, "an image would decompress to more than 2 GiB")?;
        let (compression, plausible) = if flags & FLAG_ZSTD != 0 {
            let stated = zstd::zstd_safe::get_frame_content_size(bytes);
            (Compression::Zstd, stated.is_ok_and(|stated| stated.is_none_or(|stated| stated == size)))
        } else {
            (Compression::Lz4, size <= MAX_LZ4_RATIO * bytes.len() as u64)
        };
        require(plausible, "a compressed image does not have its stated size")?;
        Ok(Packed { compression, bytes, size: size as usize })
    }

    /// Whether we can compress it anew: it is a cubin or PTX that is stored in a way that we know. A reserved field
    /// that is set marks a scrambled one.
    pub fn can_be_packed(&self) -> bool {
        let is_plain = self.fixed.reserved.get() == 0 && self.fixed.flags.get() & FLAG_OTHER_COMPRESSION == 0;
        self.code.kind != CodeKind::Lto
            && is_plain
            && self.packed().is_ok_and(|packed| packed.size as u64 <= MAX_IMAGE_SIZE)
    }

    /// The whole entry, with a payload that the method of `flag` has packed.
    pub fn with_packed_payload(&self, payload: &[u8], flag: u64, unpacked_size: usize) -> Vec<u8> {
        let size = payload.len().next_multiple_of(PAYLOAD_ALIGNMENT);
        let fixed = EntryHeader {
            size: (size as u64).into(),
            compressed_size: (payload.len() as u32).into(),
            unpacked_size: (unpacked_size as u64).into(),
            flags: (self.fixed.flags.get() & !(FLAG_LZ4 | FLAG_ZSTD) | flag).into(),
            ..*self.fixed
        };
        let mut whole = [fixed.as_bytes(), &self.header[size_of::<EntryHeader>()..], payload].concat();
        whole.resize(self.header.len() + size, 0);
        whole
    }

    /// Whether it was compiled with `-G`.
    pub fn is_debug(&self) -> bool {
        self.fixed.flags.get() & FLAG_DEBUG != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The choice for `target` from a fatbin that holds these codes.
    fn chosen(held: &str, target: &str, wants_lto: bool) -> Option<String> {
        let fixed = EntryHeader::default();
        let entry = |name| Entry { code: Code::parse(name).unwrap(), fixed: &fixed, header: &[], payload: &[] };
        let entries = Vec::from_iter(held.split(' ').map(entry));
        choose(&entries, Code::parse(target).unwrap().arch, wants_lto).map(|entry| entry.code.to_string())
    }

    #[track_caller]
    fn assert_choice(held: &str, target: &str, expected: Option<&str>) {
        assert_eq!(chosen(held, target, false).as_deref(), expected);
    }

    #[test]
    fn the_latest_gpu_that_suits_wins() {
        assert_choice("sm_80 sm_86 sm_90", "sm_89", Some("sm_86"));
        assert_choice("sm_80 compute_86", "sm_89", Some("compute_86"));
    }

    #[test]
    fn machine_code_wins_over_ptx_for_the_same_gpu() {
        assert_choice("compute_80 sm_80", "sm_86", Some("sm_80"));
        assert_choice("sm_80 compute_80", "sm_86", Some("sm_80"));
    }

    #[test]
    fn only_ptx_reaches_a_later_family_and_nothing_an_earlier_gpu() {
        assert_choice("sm_86 compute_80", "sm_90", Some("compute_80"));
        assert_choice("sm_86", "sm_90", None);
        assert_choice("sm_86 compute_86", "sm_80", None);
    }

    #[test]
    fn the_least_portable_variant_that_suits_wins() {
        assert_choice("sm_90 sm_90a", "sm_90a", Some("sm_90a"));
        assert_choice("compute_90 compute_90a", "sm_100", Some("compute_90"));
    }

    #[test]
    fn lto_ir_comes_first_but_only_if_it_is_wanted() {
        assert_eq!(chosen("sm_90 lto_80", "sm_90", true).as_deref(), Some("lto_80"));
        assert_eq!(chosen("sm_90 lto_100", "sm_90", true).as_deref(), Some("sm_90"));
        assert_choice("sm_80 lto_86", "sm_86", Some("sm_80"));
        assert_choice("lto_86", "sm_86", None);
    }

    #[test]
    fn ptx_takes_the_place_of_code_that_would_be_scheduled_again() {
        assert_choice("sm_100 compute_90", "sm_103", Some("compute_90"));
        assert_choice("sm_103 compute_103", "sm_103", Some("sm_103"));
        assert_choice("sm_100", "sm_103", Some("sm_100"));
    }
}
