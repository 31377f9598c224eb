//! The compressed form in which a fatbin stores an image.

use zstd::bulk::Decompressor;

use super::{Checked, require};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Lz4,
    Zstd,
}

#[derive(Debug, Clone, Copy)]
pub struct Packed<'b> {
    pub compression: Compression,
    pub bytes: &'b [u8],
    /// Of the image. It has been checked, so it is safe to allocate.
    pub size: usize,
}

/// One thread's decompressor, which is made on first use.
#[derive(Default)]
pub struct Unpacker(Option<Decompressor<'static>>);

impl Unpacker {
    /// Fills `out`, which has the image's size.
    pub fn unpack(&mut self, packed: Packed, out: &mut [u8]) -> Checked<()> {
        let written = match packed.compression {
            Compression::Zstd => {
                let zstd = match &mut self.0 {
                    Some(zstd) => zstd,
                    empty => empty.insert(Decompressor::new().or(Err("there is no memory to decompress it"))?),
                };
                zstd.decompress_to_buffer(packed.bytes, out).ok()
            }
            Compression::Lz4 => lz4_flex::block::decompress_into(packed.bytes, out).ok(),
            Compression::None => {
                out.copy_from_slice(packed.bytes);
                Some(out.len())
            }
        };
        require(written == Some(out.len()), "a compressed image is damaged")
    }
}
