//! Packs cubins into a fatbin, as fatbinary does for a device link.

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};
use zerocopy::IntoBytes;

use super::canvas::Render;
use super::file::PendingFile;
use super::packing::Method;
use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::target::Variant;
use crate::foundations::workers::Workers;
use crate::linking::config::{CompressMode, Config, WholeStep};
use crate::linking::dialect::Dialect;
use crate::linking::input::fatbin::{EntryHeader, FLAG_DEBUG, FLAG_FAMILY, FLAG_SPECIFIC, Header, KIND_CUBIN};

const ENTRY_VERSION: u16 = 0x101;
const FLAGS_64_BIT_LINUX: u64 = 0x11;
/// The entry's header repeats the cubin's `.nv.compat`.
const FLAG_COMPAT: u64 = 0x100_0000;
const ALIGN: usize = 8;
/// fatbinary compresses a larger cubin without being asked.
const LARGEST_UNCOMPRESSED: u64 = 10_000_000;

/// A cubin, with what a fatbin says about it.
pub struct Member<'m> {
    pub contents: &'m dyn Render,
    pub dialect: &'m Dialect,
    pub compat: &'m [u8],
}

/// The bytes of a cubin's `.nv.compat`, if it has one.
pub fn compat_section(cubin: &[u8]) -> Option<&[u8]> {
    ElfFile64::<LittleEndian>::parse(cubin).ok()?.section_by_name(".nv.compat")?.data().ok()
}

/// A fatbin that grows in one or more files, each from an offset of its own.
pub struct Fatbin<'f> {
    whole_step: &'f WholeStep,
    homes: Vec<(&'f PendingFile, u64)>,
    size: u64,
}

impl<'f> Fatbin<'f> {
    /// An empty fatbin. `homes` has each file, with the offset at which the fatbin starts there.
    pub fn new(whole_step: &'f WholeStep, homes: Vec<(&'f PendingFile, u64)>) -> Self {
        Fatbin { whole_step, homes, size: size_of::<Header>() as u64 }
    }

    /// Writes `contents` at an offset of the fatbin, in each of its files.
    fn put(&self, offset: u64, contents: &dyn Render, workers: &Workers) -> Result<()> {
        for (file, start) in &self.homes {
            file.draw(start + offset, contents, workers)?;
        }
        Ok(())
    }

    fn append(&mut self, contents: &dyn Render, workers: &Workers) -> Result<()> {
        self.put(self.size, contents, workers)?;
        self.size += contents.size();
        Ok(())
    }

    /// Appends an entry for a cubin. Unless compression is off, it is compressed if it is large or an option asks for
    /// that.
    pub fn add(&mut self, config: &Config, member: Member, workers: &Workers) -> Result<()> {
        let mut fixed = EntryHeader::default();
        let mut flags = FLAGS_64_BIT_LINUX | if config.debug_requested { FLAG_DEBUG } else { 0 };
        let is_wanted = self.whole_step.compresses_all || member.contents.size() > LARGEST_UNCOMPRESSED;
        let mode = if is_wanted { self.whole_step.compression } else { None };
        let packed = mode.map(|mode| compress(&member, mode, workers)).transpose()?;
        if let Some(Compressed { bytes, flag }) = &packed {
            let too_large = |_| Problem::Limit("A compressed cubin would be larger than 4 GiB".into());
            fixed.compressed_size.set(u32::try_from(bytes.len()).map_err(too_large)?);
            fixed.unpacked_size.set(member.contents.size());
            flags |= flag;
        }
        let payload = packed.as_ref().map_or(member.contents, |packed| &packed.bytes);
        let padding = payload.size().next_multiple_of(ALIGN as u64) - payload.size();
        fixed.size.set(payload.size() + padding);
        self.append(&entry_header(fixed, flags, &member, &self.whole_step.ident), workers)?;
        self.append(payload, workers)?;
        self.append(&&[0; ALIGN][..padding as usize], workers)
    }

    /// Writes the fatbin's header, and gives the fatbin's size.
    pub fn finish(self, workers: &Workers) -> Result<u64> {
        let header = Header::new(self.size - size_of::<Header>() as u64);
        self.put(0, &header.as_bytes(), workers).map(|()| self.size)
    }
}

/// The bytes of an entry's header: the `fixed` part, then `ident` if there is one, and from sm_100 the cubin's
/// `.nv.compat`.
fn entry_header(mut fixed: EntryHeader, mut flags: u64, member: &Member, ident: &[u8]) -> Vec<u8> {
    let Member { dialect, compat, .. } = member;
    let mut header = vec![0; size_of::<EntryHeader>()];
    if !ident.is_empty() || dialect.fatbin_always_has_ident {
        fixed.name_offset.set(header.len() as u32);
        fixed.name_size.set(ident.len() as u32);
        header.extend(ident);
        header.push(0);
        header.resize(header.len().next_multiple_of(ALIGN), 0);
    }
    if dialect.has_mercury && !compat.is_empty() {
        flags |= FLAG_COMPAT;
        let start = header.len() as u32;
        fixed.options_at.set(start);
        // Two words give an offset, which is just past them, and a size.
        header.extend([start + 8, compat.len() as u32].into_iter().flat_map(u32::to_le_bytes));
        header.push(0);
        header.extend(*compat);
        header.resize(header.len().next_multiple_of(ALIGN), 0);
    }
    flags |= match dialect.arch.variant {
        Variant::Plain => 0,
        Variant::Family => FLAG_FAMILY,
        Variant::Specific => FLAG_SPECIFIC,
    };
    let fixed = EntryHeader {
        kind: KIND_CUBIN.into(),
        version: ENTRY_VERSION.into(),
        header_size: (header.len() as u32).into(),
        minor: u16::from(dialect.header.abi().1).into(),
        major: 1.into(),
        sm: dialect.arch.sm.into(),
        flags: flags.into(),
        ..fixed
    };
    header[..size_of::<EntryHeader>()].copy_from_slice(fixed.as_bytes());
    header
}

struct Compressed {
    bytes: Vec<u8>,
    /// It names their format.
    flag: u64,
}

/// Renders a cubin into memory, and compresses it by the method for `mode`.
fn compress(member: &Member, mode: CompressMode, workers: &Workers) -> Result<Compressed> {
    let whole = PendingFile::in_memory("".as_ref());
    whole.draw(0, member.contents, workers)?;
    let method = Method::of(mode, member.dialect.default_compression);
    Ok(Compressed { bytes: method.pack(&whole.into_bytes(), workers)?, flag: method.flag() })
}
