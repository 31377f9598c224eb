//! The two notes of a cubin: which tools made it, and for which CUDA release.

use std::ops::Range;

use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectSection};

use super::{Checked, string_at, u16_at, u32_at};
use crate::foundations::target::Release;

const OWNER: &[u8] = b"NVIDIA Corp\0";
/// An entry starts with three words: the size of its owner's name, the size of its body, and its type.
const OWNER_SIZE_AT: usize = 0;
const BODY_SIZE_AT: usize = 4;
pub const TYPE_AT: usize = 8;
const OWNER_AT: usize = 12;
/// Those words and NVIDIA's name. The body follows.
pub const HEADER_SIZE: usize = OWNER_AT + OWNER.len();
/// The bytes of either CUDA note that hold the virtual architecture. In `.note.nv.cuinfo` the release follows.
pub const VIRTUAL_SM: Range<usize> = HEADER_SIZE + 2..HEADER_SIZE + 4;
const TOOL_NOTE: u32 = 2000;
const CUDA_NOTE: u32 = 1000;
/// Of both notes, from CUDA 13. Before, a tool note started with the release.
const FORMAT_VERSION: u16 = 2;

pub const TOOL_NOTE_NAME: &str = ".note.nv.tkinfo";
pub const INFO_NOTE_NAME: &str = ".note.nv.cuinfo";
pub const VERSION_NOTE_NAME: &str = ".note.nv.cuver";

/// What the first entry of the tool note says of us.
pub const TOOL_NAME: &str = "nvlink-rs";
pub const TOOL_BUILD: &str = concat!("Build nvlink-rs_", env!("CARGO_PKG_VERSION"));

/// How long those two are together in every release of nvlink. Our entry is padded to the same length.
const NVLINK_NAME_AND_BUILD: usize = "nvlink".len() + "Build cuda_13.0.r13.0/compiler.00000000_0".len();

/// The size that the word at `at` gives, with its padding.
fn padded_size(entry: &[u8], at: usize) -> Option<usize> {
    Some((u32_at(entry, at)? as usize).next_multiple_of(4))
}

/// Takes the first entry off `notes`, if it is whole.
pub fn take_entry<'n>(notes: &mut &'n [u8]) -> Option<&'n [u8]> {
    let size = OWNER_AT + padded_size(notes, OWNER_SIZE_AT)? + padded_size(notes, BODY_SIZE_AT)?;
    notes.split_off(..size)
}

/// The virtual architecture in either CUDA note.
pub fn read_virtual_sm(note: &[u8]) -> Checked<u16> {
    Ok(u16_at(note, VIRTUAL_SM.start).ok_or("the CUDA note is cut short")?)
}

/// The release in a `.note.nv.cuinfo`.
pub fn read_release(note: &[u8]) -> Checked<Release> {
    Ok(Release(u16_at(note, VIRTUAL_SM.end).ok_or("the CUDA note is cut short")?))
}

/// The release that starts a tool note of CUDA 12. `None` for a later note, which starts with the format's version.
pub fn read_tool_release(note: &[u8]) -> Option<Release> {
    u16_at(note, HEADER_SIZE).filter(|&word| word > FORMAT_VERSION).map(Release)
}

/// What an entry of the tool note says of the tool that wrote it.
pub struct Tool<'n> {
    pub name: &'n [u8],
    pub build: &'n [u8],
}

/// The tools that a checked note lists.
pub fn tools(mut notes: &[u8]) -> impl Iterator<Item = Tool<'_>> {
    // The body has a version, five offsets into its strings, and the strings.
    const NAME_AT: usize = HEADER_SIZE + 8;
    const BUILD_AT: usize = HEADER_SIZE + 16;
    const STRINGS_AT: usize = HEADER_SIZE + 24;
    std::iter::from_fn(move || {
        let size = HEADER_SIZE + padded_size(notes, BODY_SIZE_AT)?;
        let entry = notes.split_off(..size)?;
        let text = |at: usize| string_at(entry.get(STRINGS_AT..)?, u32_at(entry, at)?);
        Some(Tool { name: text(NAME_AT).unwrap_or_default(), build: text(BUILD_AT).unwrap_or_default() })
    })
}

/// The name of the tool that wrote a cubin with notes.
pub fn writer(cubin: &[u8]) -> Option<&[u8]> {
    Some(tools(tool_note_of(cubin)?).next()?.name)
}

/// Whether this option is among the words of the tool note, which records the options of each tool that has worked on a
/// cubin.
pub fn names_option(cubin: &[u8], option: &str) -> bool {
    let mut words = tool_note_of(cubin).unwrap_or_default().split(|&byte| byte == 0 || byte == b' ');
    words.any(|word| word == option.as_bytes())
}

fn tool_note_of(cubin: &[u8]) -> Option<&[u8]> {
    ElfFile64::<LE>::parse(cubin).ok()?.section_by_name(TOOL_NOTE_NAME)?.data().ok()
}

/// Checks that a tool note is a run of whole entries, since others will be appended to it.
pub fn check_tool_note(mut notes: &[u8]) -> Checked<()> {
    while !notes.is_empty() {
        take_entry(&mut notes).ok_or("the tool note is cut short")?;
    }
    Ok(())
}

/// The contents of `.note.nv.cuinfo`.
pub fn info_note(virtual_sm: u16, release: Release) -> Vec<u8> {
    note(CUDA_NOTE, [FORMAT_VERSION, virtual_sm, release.0, 0].map(u16::to_le_bytes).concat())
}

/// The contents of `.note.nv.cuver`.
pub fn version_note(virtual_sm: u16) -> Vec<u8> {
    note(CUDA_NOTE, [1, virtual_sm, 1, 0, 1, 0].map(u16::to_le_bytes).concat())
}

/// Makes our entry of the tool note. With `starts_with_release`, as beside a `.note.nv.cuver`, its first word is the
/// release and not the format's version.
pub fn tool_note(release: Release, starts_with_release: bool, output_name: &[u8], options: &[u8]) -> Vec<u8> {
    let mut body = u32::from(if starts_with_release { release.0 } else { FORMAT_VERSION }).to_le_bytes().to_vec();
    // The body gets the offset of each string, and then all the strings, each with a NUL.
    let mut strings: Vec<u8> = Vec::new();
    for text in [output_name, TOOL_NAME.as_bytes(), release.banner().as_bytes(), TOOL_BUILD.as_bytes(), options] {
        body.extend((strings.len() as u32).to_le_bytes());
        strings.extend(text.iter().chain(&[0]));
    }
    body.extend(&strings);
    // The padding makes the entry as long as nvlink's.
    body.resize(body.len() + NVLINK_NAME_AND_BUILD - TOOL_NAME.len() - TOOL_BUILD.len(), 0);
    note(TOOL_NOTE, body)
}

/// An entry of a note: the header, NVIDIA's name, and the padded `body`.
fn note(kind: u32, mut body: Vec<u8>) -> Vec<u8> {
    body.resize(body.len().next_multiple_of(4), 0);
    [&[OWNER.len() as u32, body.len() as u32, kind].map(u32::to_le_bytes).concat(), OWNER, &body].concat()
}
