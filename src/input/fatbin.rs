//! Fatbins: containers of machine code, PTX and LTO IR for several targets.

use std::fmt;

use crate::cubin::{Arch, Checked, Compression, Flaw, Packed, Variant, require, slice_at, u16_at, u32_at, u64_at};

pub const MAGIC: &[u8] = &0xba55_ed50_u32.to_le_bytes();
const HEADER_SIZE: usize = 16;
const ENTRY_HEADER_SIZE: usize = 64;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
const FLAG_OTHER_COMPRESSION: u64 = 0x5000;
const FLAG_SPECIFIC: u64 = 0x10_0000;
const FLAG_FAMILY: u64 = 0x20_0000;
const MAX_IMAGE_SIZE: u64 = 2 << 30;
/// No LZ4 block expands more than this.
const MAX_LZ4_RATIO: u64 = 255;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    Cubin,
    Ptx,
    Lto,
}

/// What an entry holds. It displays as the `code=` value of nvcc's `-gencode`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Code {
    pub form: Form,
    pub arch: Arch,
}

impl fmt::Display for Code {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}_{}", ["sm", "compute", "lto"][self.form as usize], self.arch.number())
    }
}

#[derive(Clone, Copy)]
pub struct Entry<'b> {
    pub code: Code,
    header: &'b [u8],
    payload: &'b [u8],
    flags: u64,
}

/// The entries of each fatbin in `bytes`. `ld -r` lays several end to end, with zeros between them.
pub fn split(mut bytes: &[u8]) -> Checked<Vec<Vec<Entry<'_>>>> {
    let mut fatbins = Vec::new();
    while let Some(start) = bytes.iter().position(|&byte| byte != 0) {
        bytes = &bytes[start..];
        require(bytes.starts_with(MAGIC), "a fatbin has the wrong magic number")?;
        let (header, size) = u16_at(bytes, 6).zip(u64_at(bytes, 8)).ok_or("a fatbin's header is cut short")?;
        require(usize::from(header) >= HEADER_SIZE, "a fatbin's header is too small")?;
        let body = slice_at(bytes, header.into(), size).ok_or("a fatbin is cut short")?;
        fatbins.push(entries(body)?);
        bytes = &bytes[usize::from(header) + body.len()..];
    }
    Ok(fatbins)
}

fn entries(mut body: &[u8]) -> Checked<Vec<Entry<'_>>> {
    let mut entries = Vec::new();
    while !body.is_empty() {
        let header =
            u32_at(body, 4).and_then(|size| body.get(..size as usize)).filter(|h| h.len() >= ENTRY_HEADER_SIZE);
        let header = header.ok_or("a fatbin entry's header is cut short")?;
        let field = |at| u64_at(header, at).unwrap_or(0);
        let payload = slice_at(body, header.len() as u64, field(8)).ok_or("a fatbin entry is cut short")?;
        body = &body[header.len() + payload.len()..];
        let form = match field(0) as u16 {
            1 => Form::Ptx,
            2 => Form::Cubin,
            8 => Form::Lto,
            _ => continue,
        };
        let flags = field(40);
        let variant = match flags {
            _ if flags & FLAG_SPECIFIC != 0 => Variant::Specific,
            _ if flags & FLAG_FAMILY != 0 => Variant::Family,
            _ => Variant::Plain,
        };
        entries.push(Entry {
            code: Code { form, arch: Arch { sm: field(28) as u32, variant } },
            header,
            payload,
            flags,
        });
    }
    Ok(entries)
}

/// The best entry of one form for `target`: the latest architecture, then the variant nearest to the target's.
pub fn choose<'b>(entries: &[Entry<'b>], form: Form, target: Arch) -> Option<Entry<'b>> {
    let suits = |code: Arch| {
        if form == Form::Cubin { target.accepts_machine_code(code) } else { target.accepts_virtual_code(code) }
    };
    let candidates = entries.iter().filter(|entry| entry.code.form == form && suits(entry.code.arch));
    candidates.rev().max_by_key(|entry| (entry.code.arch.sm, entry.code.arch.variant)).copied()
}

impl<'b> Entry<'b> {
    /// The options that the code was compiled with, or that PTX is to be compiled with.
    pub fn options(&self) -> &'b [u8] {
        let find = || {
            let at = u32_at(self.header, 20).filter(|&at| at != 0)? as usize;
            slice_at(self.header, u32_at(self.header, at)?.into(), u32_at(self.header, at + 4)?.into())
        };
        find().unwrap_or_default()
    }

    /// A fatbin that holds only this entry.
    pub fn alone(&self) -> Vec<u8> {
        let size = (self.header.len() + self.payload.len()) as u64;
        [MAGIC, &[1, 0, HEADER_SIZE as u8, 0], &size.to_le_bytes(), self.header, self.payload].concat()
    }

    /// The contents as they are stored.
    pub fn packed(&self) -> Checked<Packed<'b>> {
        if self.flags & FLAG_OTHER_COMPRESSION != 0 {
            return Err(Flaw::Unsupported("a fatbin is compressed by neither LZ4 nor Zstandard".into()));
        }
        if self.flags & (FLAG_LZ4 | FLAG_ZSTD) == 0 {
            return Ok(Packed { compression: Compression::None, bytes: self.payload, size: self.payload.len() });
        }
        let (stored, size) = (u32_at(self.header, 16).unwrap_or(0), u64_at(self.header, 56).unwrap_or(0));
        let bytes = self.payload.get(..stored as usize).ok_or("a compressed image is cut short")?;
        require(size <= MAX_IMAGE_SIZE, "an image would decompress to more than 2 GiB")?;
        let (compression, plausible) = if self.flags & FLAG_ZSTD != 0 {
            let stated = zstd::zstd_safe::get_frame_content_size(bytes);
            (Compression::Zstd, stated.is_ok_and(|stated| stated.is_none_or(|stated| stated == size)))
        } else {
            (Compression::Lz4, size <= MAX_LZ4_RATIO * bytes.len() as u64)
        };
        require(plausible, "a compressed image does not have its stated size")?;
        Ok(Packed { compression, bytes, size: size as usize })
    }
}
