//! The compressed form in which a fatbin stores an image.

use std::io::{self, Read};

use zstd::zstd_safe::{DCtx, ResetDirective};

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
    /// The size of the unpacked image. It has been checked, so it is safe to allocate.
    pub size: usize,
}

/// One thread's decompressor, which is made on first use.
#[derive(Default)]
pub struct Unpacker(Option<DCtx<'static>>);

impl Unpacker {
    /// The zstd context, which this makes if there is none yet. `None` if there is no memory for it.
    fn zstd(&mut self) -> Option<&mut DCtx<'static>> {
        self.0 = self.0.take().or_else(DCtx::try_create);
        self.0.as_mut()
    }

    /// A reader that decompresses as it goes, for when only the start of an image is needed.
    pub fn zstd_stream(&mut self, bytes: &[u8]) -> io::Result<impl Read> {
        let context = self.zstd().ok_or(io::ErrorKind::OutOfMemory)?;
        context.reset(ResetDirective::SessionOnly).or(Err(io::ErrorKind::InvalidData))?;
        Ok(zstd::stream::read::Decoder::with_context(bytes, context))
    }

    /// Decompresses an image into `out`, which has the image's size.
    pub fn unpack(&mut self, packed: Packed, out: &mut [u8]) -> Checked<()> {
        let written = match packed.compression {
            Compression::Zstd => {
                self.zstd().ok_or("there is no memory to decompress it")?.decompress(out, packed.bytes).ok()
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
