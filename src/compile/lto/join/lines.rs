//! Joins the line tables of thin LTO. `.debug_line` leads from code to source lines, and `.nv_debug_line_sass` to the
//! lines of `.nv_debug_ptx_txt`. Each is a DWARF header and then a sequence for each function.

use super::Joiner;
use super::contents::Source;
use crate::cubin::u32_at;

pub const STRINGS: &[u8] = b".debug_str";
pub const PTX_TEXT: &[u8] = b".nv_debug_ptx_txt";
/// Starts a sequence, and is followed by the function's address.
const SET_ADDRESS: [u8; 3] = [0, 9, 2];
const ADVANCE_LINE: u8 = 3;
const HEADER_LENGTH_AT: usize = 6;
const DIRECTORIES_AT: usize = 24;

/// A header lists directories and then files, each list up to an empty name. Three LEB128 numbers follow a file's name.
fn after_files(header: &[u8]) -> Option<&[u8]> {
    let mut at = DIRECTORIES_AT;
    for numbers in [0, 3] {
        while let length @ 1.. = memchr::memchr(0, header.get(at..)?)? {
            at = (at + length..header.len()).filter(|&end| header[end] < 0x80).nth(numbers)? + 1;
        }
        at += 1;
    }
    header.get(at..)
}

impl Joiner<'_, '_> {
    /// The table, and its relocations.
    pub fn lines(&self, sources: &[Source]) -> Option<(Vec<u8>, Vec<u8>)> {
        let (mut out, mut relocations, mut unit) = (Vec::new(), Vec::new(), 0);
        for &(part, section) in sources {
            let is_for_ptx = section.name.ends_with(b"_sass");
            let header = section.data.get(..HEADER_LENGTH_AT + 4 + u32_at(section.data, HEADER_LENGTH_AT)? as usize)?;
            // The table of a trunk without kernels is only a header.
            let Some(_) = section.data.get(header.len()) else { continue };
            let entries = self.parts[part].relocations_of(section)?;
            let starts = Vec::from_iter(entries.keys().map(|at| at.wrapping_sub(SET_ADDRESS.len())));
            if starts.first() != Some(&header.len()) || u32_at(header, 0)? as usize + 4 != section.data.len() {
                return None;
            }
            // Each part has its own list of source files, but all share the one text of PTX.
            if !is_for_ptx || out.is_empty() {
                unit = out.len();
                out.extend_from_slice(header);
            }
            // If code of inlined functions is left, the header ends in the offset at which their names start.
            if let rest @ [_, ..] = after_files(header)? {
                let names = self.parts[..part].iter().filter_map(|part| Some(part.named(STRINGS)?.data.len()));
                let offset = out.last_chunk_mut().filter(|_| !is_for_ptx && rest == [0; 4])?;
                *offset = u32::try_from(names.sum::<usize>()).ok()?.to_le_bytes();
            }
            let shift: usize = self.parts[..part].iter().map(|part| part.ptx_lines).sum();
            let ends = starts.iter().copied().skip(1).chain([section.data.len()]);
            for ((&start, end), entry) in starts.iter().zip(ends).zip(entries.values()) {
                let (address, rest) = section.data.get(start..end)?.split_at_checked(SET_ADDRESS.len() + 8)?;
                address.starts_with(&SET_ADDRESS).then_some(())?;
                // An anchor's has no symbol.
                let Some(entry) = self.relocation(part, entry, out.len().wrapping_sub(start) as u64) else { continue };
                relocations.extend(entry);
                out.extend_from_slice(address);
                if is_for_ptx {
                    let digits = (0..5).map(|at| (shift >> (7 * at)) as u8 & 0x7f | u8::from(at < 4) << 7);
                    out.extend([ADVANCE_LINE].into_iter().chain(digits));
                }
                out.extend_from_slice(rest);
            }
            let length = u32::try_from(out.len() - unit - 4).ok()?;
            out[unit..unit + 4].copy_from_slice(&length.to_le_bytes());
        }
        Some((out, relocations))
    }
}
