//! Whether two cubins are the same file, but for the linker's note and the scheduling bits.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};

use crate::formats::cubin::note::TOOL_NOTE_NAME;
use crate::formats::cubin::{HasHeader, instruction, u32_at};

/// The sizes, the type and the owner of a note's entry.
const NOTE_HEADER: usize = 24;

#[derive(PartialEq)]
pub enum Sameness {
    Same,
    OtherSchedule,
    Different,
}

/// A file as the contents of its sections, and all that lies around them.
struct Parts<'c> {
    sections: Vec<Part<'c>>,
    /// The length of the linker's own entry in the tool note.
    note_size: usize,
    note_text: Range<usize>,
    /// The headers, without their offsets and the note's size.
    headers: Vec<u8>,
}

struct Part<'c> {
    start: usize,
    bytes: &'c [u8],
    is_code: bool,
}

pub fn sameness(theirs: &[u8], ours: &[u8], is_rescheduled: bool) -> Sameness {
    let (Some(wanted), Some(own)) = (Parts::of(theirs), Parts::of(ours)) else { return Sameness::Different };
    let pairs = || wanted.sections.iter().zip(&own.sections);
    // With other options in it, the note has another length, and moves all that follows it.
    let has_same_frame = if wanted.note_size == own.note_size {
        theirs.len() == ours.len() && wanted.surroundings(theirs) == own.surroundings(ours)
    } else {
        wanted.headers == own.headers
    };
    if !has_same_frame {
        Sameness::Different
    } else if pairs().all(|(wanted, own)| wanted.bytes == own.bytes) {
        Sameness::Same
    } else if pairs()
        .all(|(wanted, own)| instruction::are_alike(wanted.bytes, own.bytes, is_rescheduled && own.is_code))
    {
        Sameness::OtherSchedule
    } else {
        Sameness::Different
    }
}

impl<'c> Parts<'c> {
    fn of(cubin: &'c [u8]) -> Option<Self> {
        let mut file = *FileHeader64::<LE>::parse(cubin).ok()?;
        let mut parts = Parts { sections: Vec::new(), note_size: 0, note_text: 0..0, headers: Vec::new() };
        let table = file.sections(LE, cubin).ok()?;
        for &(mut header) in table.iter() {
            let name = table.section_name(LE, &header).ok()?;
            let start = header.sh_offset(LE) as usize;
            let has_bytes = header.has_bytes() && header.kind() != 0;
            let mut bytes = if has_bytes { header.data(LE, cubin).ok()? } else { &[] };
            if name == TOOL_NOTE_NAME.as_bytes() {
                parts.note_size = NOTE_HEADER + u32_at(bytes, 4)? as usize;
                parts.headers.extend(bytes.get(8..NOTE_HEADER)?);
                bytes = bytes.get(parts.note_size..)?;
                header.sh_size.set(LE, 0);
                parts.sections.push(Part { start: start + parts.note_size, bytes, is_code: false });
                parts.note_text = start + NOTE_HEADER..start + parts.note_size;
            } else {
                parts.sections.push(Part { start, bytes, is_code: name.starts_with(b".text.") });
            }
            header.sh_offset.set(LE, 0);
            parts.headers.extend(object::bytes_of(&header));
        }
        for &(mut segment) in file.program_headers(LE, cubin).ok()? {
            // Its padding depends on where it starts, so its place is given by the sections that start before its ends.
            let (start, size) = (segment.p_offset.get(LE), segment.p_filesz.get(LE));
            let before = |end: u64| table.iter().filter(|header| header.sh_offset(LE) < end).count() as u64;
            segment.p_offset.set(LE, before(start));
            segment.p_filesz.set(LE, before(start.saturating_add(size)));
            segment.p_memsz.set(LE, segment.p_memsz.get(LE).wrapping_sub(size));
            parts.headers.extend(object::bytes_of(&segment));
        }
        file.e_phoff.set(LE, 0);
        file.e_shoff.set(LE, 0);
        parts.headers.extend(object::bytes_of(&file));
        Some(parts)
    }

    /// The file with zeros in place of its sections and of the linker's note.
    fn surroundings(&self, cubin: &[u8]) -> Vec<u8> {
        let mut rest = cubin.to_vec();
        let contents = self.sections.iter().map(|part| part.start..part.start + part.bytes.len());
        for range in contents.chain([self.note_text.clone()]) {
            rest.get_mut(range).unwrap_or_default().fill(0);
        }
        rest
    }
}
