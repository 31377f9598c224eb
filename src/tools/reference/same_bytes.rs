//! Whether two cubins are the same file, but for the linker's note and the scheduling bits.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, SectionHeader};

use crate::formats::cubin::elf::SHT_NULL;
use crate::formats::cubin::note::{self, TOOL_NOTE_NAME};
use crate::formats::cubin::{HasHeader, instruction};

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

/// Compares two cubins. The scheduling bits may differ only if nvlink's code `is_rescheduled`.
pub fn sameness(theirs: &[u8], ours: &[u8], is_rescheduled: bool) -> Sameness {
    let (Some(wanted), Some(own)) = (Parts::of(theirs), Parts::of(ours)) else { return Sameness::Different };
    // With other options in it, the note has another length, and moves all that follows it.
    let has_same_frame = if wanted.note_size == own.note_size {
        theirs.len() == ours.len() && wanted.surroundings(theirs) == own.surroundings(ours)
    } else {
        wanted.headers == own.headers
    };
    if !has_same_frame {
        return Sameness::Different;
    }
    let pairs = || wanted.sections.iter().zip(&own.sections);
    if pairs().all(|(wanted, own)| wanted.bytes == own.bytes) {
        return Sameness::Same;
    }
    let are_alike =
        |(wanted, own): (&Part, &Part)| instruction::are_alike(wanted.bytes, own.bytes, is_rescheduled && own.is_code);
    if pairs().all(are_alike) { Sameness::OtherSchedule } else { Sameness::Different }
}

/// Replaces a segment's start and size in the file by the numbers of sections before its start and before its end, and
/// its size in memory by the part that is not in the file. These stay when the file's padding changes.
fn without_offsets(mut segment: ProgramHeader64<LE>, section_starts: &[u64]) -> ProgramHeader64<LE> {
    let (start, size) = (segment.p_offset.get(LE), segment.p_filesz.get(LE));
    let sections_before = |place: u64| section_starts.iter().filter(|&&section| section < place).count() as u64;
    segment.p_offset.set(LE, sections_before(start));
    segment.p_filesz.set(LE, sections_before(start.saturating_add(size)));
    segment.p_memsz.set(LE, segment.p_memsz.get(LE).wrapping_sub(size));
    segment
}

impl<'c> Parts<'c> {
    /// Takes a cubin apart into its sections' bytes and its headers, from which it clears all that depends on the
    /// length of the linker's note. `None` if it is damaged.
    fn of(cubin: &'c [u8]) -> Option<Self> {
        let mut file = *FileHeader64::<LE>::parse(cubin).ok()?;
        let mut parts = Parts { sections: Vec::new(), note_size: 0, note_text: 0..0, headers: Vec::new() };
        let table = file.sections(LE, cubin).ok()?;
        for &(mut header) in table.iter() {
            let name = table.section_name(LE, &header).ok()?;
            let start = header.sh_offset(LE) as usize;
            let has_bytes = header.has_bytes() && header.kind() != SHT_NULL;
            let bytes = if has_bytes { header.data(LE, cubin).ok()? } else { &[] };
            if name == TOOL_NOTE_NAME.as_bytes() {
                parts.add_tool_note(start, bytes)?;
                header.sh_size.set(LE, 0);
            } else {
                parts.sections.push(Part { start, bytes, is_code: name.starts_with(b".text.") });
            }
            header.sh_offset.set(LE, 0);
            parts.headers.extend(object::bytes_of(&header));
        }
        let section_starts = Vec::from_iter(table.iter().map(|header| header.sh_offset(LE)));
        for &segment in file.program_headers(LE, cubin).ok()? {
            parts.headers.extend(object::bytes_of(&without_offsets(segment, &section_starts)));
        }
        file.e_phoff.set(LE, 0);
        file.e_shoff.set(LE, 0);
        parts.headers.extend(object::bytes_of(&file));
        Some(parts)
    }

    /// Adds the tool note that lies at `start`. Its first entry is the linker's own: the type and the owner join the
    /// headers, and of the text only the place is kept. The other entries become a section. `None` if it is cut short.
    fn add_tool_note(&mut self, start: usize, mut entries: &'c [u8]) -> Option<()> {
        self.headers.extend(entries.get(note::TYPE_AT..note::HEADER_SIZE)?);
        self.note_size = note::take_entry(&mut entries)?.len();
        self.note_text = start + note::HEADER_SIZE..start + self.note_size;
        self.sections.push(Part { start: start + self.note_size, bytes: entries, is_code: false });
        Some(())
    }

    /// The file with zeros in place of its sections and of the text of the linker's note.
    fn surroundings(&self, cubin: &[u8]) -> Vec<u8> {
        let mut rest = cubin.to_vec();
        let contents = self.sections.iter().map(|part| part.start..part.start + part.bytes.len());
        for range in contents.chain([self.note_text.clone()]) {
            rest.get_mut(range).unwrap_or_default().fill(0);
        }
        rest
    }
}
