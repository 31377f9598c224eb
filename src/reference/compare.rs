//! Compares two cubins, section by section.

use std::collections::BTreeSet;

use foldhash::HashMap;
use object::read::elf::{ElfFile64, SectionHeader};
use object::{LittleEndian as LE, Object, ObjectSection};

use super::{Departure, wide_indices};
use crate::cubin::note::TOOL_NOTE_NAME;
use crate::cubin::{HasHeader, instruction, u32_at};
use crate::diagnostics::{demangle, lossy};

const CODE_AND_DATA: [&str; 5] = [".text.", ".nv.constant", ".nv.global", ".nv.shared.", ".nv.local."];
const FENCES: &str = "shortened-fences";

#[derive(Clone, Copy, PartialEq)]
pub enum Promise {
    Bytes,
    /// The tables may have another order.
    CodeAndData,
}

struct Section<'c> {
    name: &'c [u8],
    /// How many earlier sections have its name.
    namesakes: usize,
    size: u64,
    data: &'c [u8],
}

impl Section<'_> {
    fn is_code_or_data(&self) -> bool {
        CODE_AND_DATA.iter().any(|prefix| self.name.starts_with(prefix.as_bytes()))
    }

    fn described(&self) -> String {
        let function = self.name.rsplit(|&byte| byte == b'.').next().filter(|name| name.starts_with(b"_"));
        let function = function.map(|name| format!(", of {}", demangle(name))).unwrap_or_default();
        format!("section {}{function}", lossy(self.name))
    }
}

/// The tool note comes without the linker's own entry, which is the first.
fn sections(cubin: &[u8]) -> Option<Vec<Section<'_>>> {
    let (elf, mut counts) = (ElfFile64::<LE>::parse(cubin).ok()?, HashMap::<_, usize>::default());
    let mut sections = Vec::new();
    for section in elf.sections() {
        let header = section.elf_section_header();
        let (name, data) =
            (section.name_bytes().ok()?, if header.has_bytes() { header.data(LE, cubin).ok()? } else { &[] });
        let own_entry =
            || Some(12 + u32_at(data, 0)?.next_multiple_of(4) as usize + u32_at(data, 4)?.next_multiple_of(4) as usize);
        let skipped = if name == TOOL_NOTE_NAME.as_bytes() { own_entry()? } else { 0 };
        let namesakes = *counts.entry(name).and_modify(|count| *count += 1).or_default();
        sections.push(Section {
            name,
            namesakes,
            size: section.size().checked_sub(skipped as u64)?,
            data: data.get(skipped..)?,
        });
    }
    Some(sections)
}

/// Whether all is the same that lies outside the sections' contents.
fn have_same_headers(cubins: [&[u8]; 2], sections: [&[Section]; 2]) -> bool {
    let blanked = |cubin: &[u8], sections: &[Section]| {
        let mut bytes = cubin.to_vec();
        let ranges = ElfFile64::<LE>::parse(cubin)
            .into_iter()
            .flat_map(|elf| Vec::from_iter(elf.sections().filter_map(|section| section.file_range())));
        ranges.for_each(|(start, size)| {
            bytes.iter_mut().skip(start as usize).take(size as usize).for_each(|byte| *byte = 0)
        });
        (bytes, sections.len())
    };
    blanked(cubins[0], sections[0]) == blanked(cubins[1], sections[1])
}

/// The verdict in a few words, or else the first difference that nothing explains.
pub fn cubins(
    theirs: &[u8],
    ours: &[u8],
    promise: Promise,
    departures: &[Departure],
    is_rescheduled: bool,
) -> Result<String, String> {
    let standardized = wide_indices::standardized(theirs);
    let theirs = standardized.as_deref().unwrap_or(theirs);
    let (Some(wanted), Some(got)) = (sections(theirs), sections(ours)) else {
        return Err("one of the files cannot be read".into());
    };
    let mut unmatched = HashMap::from_iter(got.iter().map(|section| ((section.name, section.namesakes), section)));
    let (mut differing, mut has_other_schedule) = (Vec::new(), false);
    for section in &wanted {
        let own = unmatched.remove(&(section.name, section.namesakes));
        let is_free = is_rescheduled && section.name.starts_with(b".text.");
        match own.filter(|own| own.size == section.size && instruction::are_alike(own.data, section.data, is_free)) {
            Some(own) => has_other_schedule |= own.data != section.data,
            None => differing.push((section, own)),
        }
    }
    differing.extend(
        got.iter()
            .filter(|section| unmatched.contains_key(&(section.name, section.namesakes)))
            .map(|section| (section, Some(section))),
    );
    let mut excuses = HashMap::<&[u8], Vec<&Departure>>::default();
    departures.iter().for_each(|departure| {
        departure.sections.iter().for_each(|name| excuses.entry(name).or_default().push(departure))
    });
    let mut names = BTreeSet::from_iter(standardized.is_some().then_some(wide_indices::DEPARTURE));
    let mut may_change_tables = promise == Promise::CodeAndData;
    differing.retain(|(section, own)| {
        let applies = |departure: &&&Departure| {
            own.is_some_and(|own| departure.name != FENCES || instruction::has_fence(own.data))
        };
        let excuse = excuses.get(section.name).and_then(|all| all.iter().find(applies));
        names.extend(excuse.map(|departure| departure.name));
        may_change_tables |= excuse.is_some_and(|departure| departure.changes_tables);
        excuse.is_none()
    });
    if let Some((section, _)) = differing.iter().find(|(section, _)| section.is_code_or_data()) {
        return Err(format!("first in {}", section.described()));
    }
    // With -g the note holds the output's name, so nvlink's may have another length, and move all that follows it.
    let note_size =
        |cubin| ElfFile64::<LE>::parse(cubin).ok().and_then(|elf| Some(elf.section_by_name(TOOL_NOTE_NAME)?.size()));
    let is_in_order = wanted.iter().map(|section| section.name).eq(got.iter().map(|section| section.name));
    let has_same_tables = differing.is_empty()
        && is_in_order
        && (note_size(theirs) != note_size(ours) || have_same_headers([theirs, ours], [&wanted, &got]));
    if !has_same_tables && !may_change_tables {
        let of_tables = Vec::from_iter(
            departures.iter().filter(|departure| departure.sections.is_empty()).map(|departure| departure.name),
        );
        let is_explained = |name: &[u8]| {
            ["debug_frame", "debug_line", "_sass", "symtab", ".nv.callgraph", ".nv.prototype"]
                .iter()
                .any(|end| name.ends_with(end.as_bytes()))
        };
        match differing.iter().find(|(section, _)| of_tables.is_empty() || !is_explained(section.name)) {
            Some((section, _)) => return Err(format!("first in {}", section.described())),
            None if differing.is_empty() => return Err("first in the headers".into()),
            None => names.extend(of_tables),
        }
    }
    let free = if has_other_schedule { "the linker's note and scheduling bits" } else { "the linker's note" };
    let names = Vec::from_iter(names).join(", ");
    Ok(match (has_same_tables, names.is_empty()) {
        (true, true) => format!("the same bytes, but for {free}"),
        (true, false) => format!("the same bytes, but for {free}, and the listed departure {names}"),
        (false, true) => format!(
            "the same code and data{}; here the tables may differ",
            if has_other_schedule { ", but for scheduling bits" } else { "" }
        ),
        (false, false) => format!("the same code and data, but for the listed departure {names}"),
    })
}
