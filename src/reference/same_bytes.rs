//! Whether two cubins are the same file, but for the linker's note and the scheduling bits.

use std::ops::Range;

use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectSection};

use crate::cubin::note::TOOL_NOTE_NAME;
use crate::cubin::{instruction, u32_at};

/// The sizes, the type and the owner of a note's entry.
const NOTE_HEADER: usize = 24;

#[derive(PartialEq)]
pub enum Sameness {
    Same,
    OtherSchedule,
    Different,
}

pub fn sameness(theirs: &[u8], ours: &[u8], is_rescheduled: bool) -> Sameness {
    let Some(mut free) = free_ranges(ours, is_rescheduled).filter(|_| theirs.len() == ours.len()) else {
        return Sameness::Different;
    };
    free.sort_by_key(|(range, _)| range.start);
    let mut sameness = Sameness::Same;
    let mut compared = 0;
    for (range, is_code) in free {
        if theirs.get(compared..range.start) != ours.get(compared..range.start) {
            return Sameness::Different;
        }
        compared = range.end;
        if is_code && theirs[range.clone()] != ours[range.clone()] {
            if !instruction::are_alike(&theirs[range.clone()], &ours[range], true) {
                return Sameness::Different;
            }
            sameness = Sameness::OtherSchedule;
        }
    }
    if theirs[compared..] == ours[compared..] { sameness } else { Sameness::Different }
}

/// The text of the first entry of the tool note, and code that may be scheduled anew, each with whether it is code.
fn free_ranges(cubin: &[u8], is_rescheduled: bool) -> Option<Vec<(Range<usize>, bool)>> {
    let mut ranges = Vec::new();
    for section in ElfFile64::<LE>::parse(cubin).ok()?.sections() {
        let (name, Some((start, size))) = (section.name_bytes().ok()?, section.file_range()) else { continue };
        let start = start as usize;
        if name == TOOL_NOTE_NAME.as_bytes() {
            let text = start + NOTE_HEADER;
            ranges.push((text..text + u32_at(cubin, start + 4)? as usize, false));
        } else if is_rescheduled && name.starts_with(b".text.") {
            ranges.push((start..start + size as usize, true));
        }
    }
    if ranges.iter().all(|(range, _)| range.end <= cubin.len()) { Some(ranges) } else { None }
}
