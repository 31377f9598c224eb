//! Rewrites the fatbins of an object where they lie. Each section of them gets shorter, which only its header says, so
//! the object keeps its size and still fits its place in an archive.

use std::mem::offset_of;

use foldhash::HashMap;
use object::elf::{Rela64, SHT_RELA, STV_HIDDEN, SectionHeader64, Sym64};
use object::read::elf::{ElfFile64, ElfSection64, FileHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, Object, ObjectSection, SymbolIndex};
use zerocopy::IntoBytes;

use super::packing::PackedEntries;
use crate::linking::input::fatbin::{self, Entry, Header};
use crate::linking::input::host::{self, WRAPPER_PREFIX};
use crate::tools::host_files::file::File;
use crate::tools::host_files::slimming::Cuts;

const SECTIONS_OF_FATBINS: [&str; 2] = ["__nv_relfatbin", ".nv_fatbin"];
const ALIGN: usize = 8;

/// Bytes to put at an offset of an object.
pub struct Patch {
    pub offset: usize,
    pub bytes: Vec<u8>,
}

/// What becomes of the entries of a link's fatbins.
pub struct Changes {
    pub cuts: Cuts,
    pub packed: PackedEntries,
}

impl Changes {
    /// The bytes that take an entry's place, if any do.
    pub fn replacement(&self, entry: &Entry) -> Option<&[u8]> {
        if self.cuts.drops(entry) { Some(&[]) } else { self.packed.get(&entry.address_in_memory()).map(Vec::as_slice) }
    }
}

/// Where a fatbin lies after the rewrite.
#[derive(Clone, Copy)]
struct Moved {
    offset: u64,
    size: u64,
}

struct Patcher<'p, 'a> {
    object: &'a [u8],
    elf: &'p ElfFile64<'a, LE>,
    patches: Vec<Patch>,
}

/// The patches that carry out the changes in an object. `None` if anything but a pointer to the start of a fatbin
/// refers to a section that must change. The wrappers of the `hidden` modules become local.
pub fn of(file: &File, changes: &Changes, hidden: &[&[u8]]) -> Option<Vec<Patch>> {
    let elf = file.elf()?;
    if host::is_prelinked(file.bytes).ok()? {
        return None;
    }
    let mut patcher = Patcher { object: file.bytes, elf: &elf, patches: Vec::new() };
    for section in elf.sections().filter(|section| section.name().is_ok_and(|name| SECTIONS_OF_FATBINS.contains(&name)))
    {
        patcher.rewrite(&section, changes)?;
    }
    patcher.hide_wrappers(hidden)?;
    Some(patcher.patches)
}

/// One fatbin with the changes made. `None` if it is damaged, or its header is not as we would write it. Entries of
/// kinds that we do not know lie between the others, and are copied.
fn rewritten(whole: &[u8], changes: &Changes) -> Option<Vec<u8>> {
    let (header, mut rest) = whole.split_at_checked(size_of::<Header>())?;
    let mut body = Vec::new();
    for entry in fatbin::split(whole).ok()?.pop()? {
        if let Some(replacement) = changes.replacement(&entry) {
            // This copies all up to the entry, adds the replacement, and passes over the entry itself.
            body.extend_from_slice(rest.split_off(..entry.address_in_memory().checked_sub(rest.as_ptr().addr())?)?);
            body.extend_from_slice(replacement);
            rest.split_off(..entry.stored_size())?;
        }
    }
    body.extend_from_slice(rest);
    if Header::new((whole.len() - header.len()) as u64).as_bytes() != header {
        return None;
    }
    Some([Header::new(body.len() as u64).as_bytes(), &body].concat())
}

impl Patcher<'_, '_> {
    /// Adds a patch for the `field` at that offset from `place`, which lies in the object's bytes.
    fn put<T>(&mut self, place: &T, field: usize, bytes: &[u8]) {
        let offset = std::ptr::from_ref(place).addr() - self.object.as_ptr().addr() + field;
        self.patches.push(Patch { offset, bytes: bytes.to_vec() });
    }

    /// Adds the patches for one section of fatbins: its contents, its size and what points into it. A section without
    /// changes gets none. `None` if it cannot be rewritten, or would grow.
    fn rewrite(&mut self, section: &ElfSection64<LE>, changes: &Changes) -> Option<()> {
        let old = section.data().ok()?;
        if fatbin::split(old).ok()?.iter().flatten().all(|entry| changes.replacement(entry).is_none()) {
            return Some(());
        }
        let mut contents = Vec::new();
        let mut moves = HashMap::default();
        for whole in fatbin::each(old).ok()? {
            let new = rewritten(whole, changes)?;
            contents.resize(contents.len().next_multiple_of(ALIGN), 0);
            let moved = Moved { offset: contents.len() as u64, size: new.len() as u64 };
            moves.insert((whole.as_ptr().addr() - old.as_ptr().addr()) as u64, moved);
            contents.extend(new);
        }
        if contents.len() > old.len() {
            return None;
        }
        let size = (contents.len() as u64).to_le_bytes();
        self.put(section.elf_section_header(), offset_of!(SectionHeader64<LE>, sh_size), &size);
        self.put(old.first()?, 0, &contents);
        self.move_references(section, &moves)
    }

    /// Adds patches so that the symbols and relocations that point into a section follow its fatbins. `moves` is by
    /// their old offsets. `None` if one points elsewhere than to a fatbin's start, or the section has relocations
    /// itself.
    fn move_references(&mut self, section: &ElfSection64<LE>, moves: &HashMap<u64, Moved>) -> Option<()> {
        let symbols = self.elf.elf_symbol_table();
        let is_inside =
            |index, symbol| symbols.symbol_section(LE, symbol, index).ok().flatten() == Some(section.index());
        for (_, symbol) in symbols.enumerate().filter(|&(index, symbol)| is_inside(index, symbol)) {
            let moved = moves.get(&symbol.st_value(LE))?;
            self.put(symbol, offset_of!(Sym64<LE>, st_value), &moved.offset.to_le_bytes());
            self.put(symbol, offset_of!(Sym64<LE>, st_size), &moved.size.min(symbol.st_size(LE)).to_le_bytes());
        }
        let headers = self.elf.elf_header().section_headers(LE, self.object).ok()?;
        for table in headers.iter().filter(|table| table.sh_type(LE) == SHT_RELA) {
            if table.sh_info(LE) as usize == section.index().0 {
                return None;
            }
            for entry in table.data_as_array::<Rela64<LE>, _>(LE, self.object).ok()? {
                let index = SymbolIndex(entry.r_sym(LE, false) as usize);
                let Some(symbol) = symbols.symbol(index).ok().filter(|&symbol| is_inside(index, symbol)) else {
                    continue;
                };
                // The new addend is the distance from the symbol's new place to the target's.
                let base = symbol.st_value(LE);
                let target = moves.get(&base.wrapping_add_signed(entry.r_addend.get(LE)))?;
                let addend = target.offset.wrapping_sub(moves[&base].offset);
                self.put(entry, offset_of!(Rela64<LE>, r_addend), &addend.to_le_bytes());
            }
        }
        Some(())
    }

    /// Hides the wrapper symbols of these modules. Another library's device link must not bind to what is left of a
    /// module.
    fn hide_wrappers(&mut self, ids: &[&[u8]]) -> Option<()> {
        let symbols = self.elf.elf_symbol_table();
        for symbol in symbols.iter() {
            let id = symbols.symbol_name(LE, symbol).ok()?.strip_prefix(WRAPPER_PREFIX.as_bytes());
            if id.is_some_and(|id| ids.contains(&id)) {
                self.put(symbol, offset_of!(Sym64<LE>, st_other), &[STV_HIDDEN.0]);
            }
        }
        Some(())
    }
}
