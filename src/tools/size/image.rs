//! Divides one cubin or PTX text among its functions.

use foldhash::{HashMap, HashSet};
use memchr::memmem;
use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol, SymbolKind};

use crate::formats::cubin::Checked;
use crate::formats::cubin::elf::STO_KERNEL;
use crate::linking::input::fatbin::CodeKind;
use crate::tools::host_files::file::source_of;

/// What the names of Mercury twins and of relocations have before the name of their section.
const OUTER_PREFIXES: [&str; 4] = [".nv.merc", ".nv.capmerc", ".rela", ".rel"];
/// A function's sections have its name after one of these.
const FUNCTION_PREFIXES: [&str; 4] = [".text.", ".nv.info.", ".nv.constant0.", ".nv.constant2."];
/// Static and anonymous names hold the id of their module after one of these.
const ID_MARKS: [&str; 2] = ["_INTERNAL", "_GLOBAL__N_"];

#[derive(Default)]
pub struct Contents<'i> {
    pub functions: HashMap<&'i [u8], u64>,
    pub debug: u64,
    pub kernels: Vec<&'i [u8]>,
    /// The functions that are `static`, or otherwise known only to their module.
    pub private: HashSet<&'i [u8]>,
}

/// What an unpacked image holds. Nothing is known of LTO IR.
pub fn contents(kind: CodeKind, image: &[u8]) -> Checked<Contents<'_>> {
    match kind {
        CodeKind::Cubin => of_cubin(image),
        CodeKind::Ptx => Ok(of_ptx(image)),
        CodeKind::Lto => Ok(Contents::default()),
    }
}

/// The source file that a static or anonymous name in the image gives away.
pub fn source_file(image: &[u8]) -> Option<String> {
    let named_after = |mark: &str| {
        let rest = &image[memmem::find(image, mark.as_bytes())? + mark.len()..];
        let name_end = rest.iter().position(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_')?;
        source_of(&rest[..name_end])
    };
    ID_MARKS.into_iter().find_map(named_after)
}

/// The sizes of a cubin's functions and of its debug information, and which functions are kernels or local.
fn of_cubin(image: &[u8]) -> Checked<Contents<'_>> {
    let elf = ElfFile64::<LE>::parse(image)?;
    let mut contents = Contents::default();
    count_sections(&elf, image.len() as u64, &mut contents);
    for symbol in elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined()) {
        let name = symbol.name_bytes()?;
        if symbol.elf_symbol().st_other.0 & STO_KERNEL != 0 {
            contents.kernels.push(name);
        }
        if symbol.is_local() {
            contents.private.insert(name);
        }
    }
    Ok(contents)
}

/// Adds the size of each section to its function, or to the debug information. Bytes that sections share count once.
fn count_sections<'i>(elf: &ElfFile64<'i, LE>, image_size: u64, contents: &mut Contents<'i>) {
    let mut counted_to = 0;
    let mut sections =
        Vec::from_iter(elf.sections().filter_map(|section| Some((section.file_range()?, section.name_bytes().ok()?))));
    sections.sort_unstable();
    for ((start, size), name) in sections {
        let name =
            OUTER_PREFIXES.iter().fold(name, |name, prefix| name.strip_prefix(prefix.as_bytes()).unwrap_or(name));
        let function = FUNCTION_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix.as_bytes()));
        // All code has frames, with or without line information.
        let is_debug = (name.starts_with(b".debug_") || name.starts_with(b".nv_debug_")) && name != b".debug_frame";
        let end = start.saturating_add(size).min(image_size);
        // Only what lies past the sections counted so far is new.
        let size = end.saturating_sub(start.max(counted_to));
        match function {
            Some(function) => *contents.functions.entry(function).or_default() += size,
            None if is_debug => contents.debug += size,
            None => continue,
        }
        counted_to = counted_to.max(end);
    }
}

/// The kernels of a PTX text. Each reaches from its `.entry` to the last brace before the next function.
fn of_ptx(text: &[u8]) -> Contents<'_> {
    let mut starts = Vec::from_iter([".entry ", ".func "].iter().flat_map(|word| memmem::find_iter(text, word)));
    starts.sort_unstable();
    starts.push(text.len());
    let mut contents = Contents::default();
    // Each pair is the start of a function and the start of the next.
    for pair in starts.windows(2) {
        let (before, rest) = text[..pair[1]].split_at(pair[0]);
        let Some(body) = rest.strip_prefix(b".entry ") else { continue };
        let Some(name_end) = memchr::memchr(b'(', body) else { continue };
        let Some(end) = memmem::rfind(body, b"\n}") else { continue };
        let name = body[..name_end].trim_ascii();
        *contents.functions.entry(name).or_default() += end as u64;
        contents.kernels.push(name);
        if !before.ends_with(b".visible ") && !before.ends_with(b".weak ") {
            contents.private.insert(name);
        }
    }
    contents
}
