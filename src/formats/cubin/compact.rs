//! Copies out of a cubin only the bytes that its [`Module`] still needs, so that the buffer can be reused.
//! Fresh memory costs more than the copy does.

use std::num::NonZeroU32;

use super::elf::*;
use super::module::{Calls, Signed};
use super::{Compression, Module, NONE, Packed, Part, PoolKind, Role, Section, Symbol, TableKind};

/// Gives bytes a lasting home. The flag says that other modules are likely to have the same.
pub trait Keep<'a, E>: FnMut(&[u8], bool) -> Result<&'a [u8], E> {}
impl<'a, E, F: FnMut(&[u8], bool) -> Result<&'a [u8], E>> Keep<'a, E> for F {}

/// The values of that flag.
const LIKELY_REPEATED: bool = true;
const LIKELY_UNIQUE: bool = false;

/// Whether no stage reads a section's bytes before they are written. That holds for code and unloaded pools, with two
/// exceptions. One is a section with a REL table, whose addends lie in those bytes. The other is the code and the
/// prunable debug tables of a module with Mercury.
fn is_only_copied(section: &Section, has_mercury: bool) -> bool {
    section.relocations[TableKind::Rel] == NONE
        && match section.role {
            Role::Part(Part::Code) => !has_mercury,
            Role::Pool(PoolKind::Unloaded(_)) => !(has_mercury && section.is_prunable()),
            _ => false,
        }
}

fn is_read_after_parsing(table_kind: u32) -> bool {
    matches!(table_kind, SHT_REL | SHT_RELA | SHT_MERCURY_RELA | SHT_INFO | SHT_MERCURY_INFO)
}

impl Module<'_> {
    /// Whether to keep the image compressed: it is compressed, and at least a third of it is unloaded pools that are
    /// only copied, such as debug information. The memory saved is then worth decompressing it twice.
    fn is_worth_unpacking_again(&self, packed: &Packed) -> bool {
        let is_debug = |section: &&Section| section.unloaded().is_some() && is_only_copied(section, self.has_mercury());
        let debug_size: usize = self.sections.iter().filter(is_debug).map(|section| section.data.len()).sum();
        packed.compression != Compression::None && 3 * debug_size >= packed.size
    }

    /// The same module, with each name and all bytes that it still needs copied out of `image` by `keep`. `packed` is
    /// the compressed form of `image`, which is kept too if that saves enough memory.
    pub fn compacted<'a, E>(
        self,
        image: &[u8],
        packed: Option<Packed>,
        mut keep: impl Keep<'a, E>,
    ) -> Result<Module<'a>, E> {
        let packed = packed.filter(|packed| self.is_worth_unpacking_again(packed));
        let mut keeper = SectionKeeper {
            image,
            is_packed: packed.is_some(),
            has_mercury: self.has_mercury(),
            kept_pools: Default::default(),
        };
        let is_weak = |owner: u32| {
            self.functions.get(owner as usize).is_some_and(|function| self.symbols[function.symbol as usize].is_weak())
        };
        let sections = self.sections.into_iter().map(|section| keeper.kept(section, is_weak, &mut keep));
        let sections = sections.collect::<Result<_, E>>()?;
        let symbols = self.symbols.into_iter().map(|symbol| Ok(symbol.renamed(keep(symbol.name, symbol.is_weak())?)));
        let symbols: Vec<Symbol<'a>> = symbols.collect::<Result<_, E>>()?;
        // A Mercury symbol shares the kept name of its machine twin.
        let twins = self.mercury_symbols.into_iter().enumerate().map(|(at, twin)| twin.renamed(symbols[at].name));
        let calls = self.calls.kept(&mut keep)?;
        let packed = match packed {
            Some(Packed { compression, bytes, size }) => {
                Some(Packed { compression, bytes: keep(bytes, LIKELY_UNIQUE)?, size })
            }
            None => None,
        };
        Ok(Module {
            name: self.name,
            arch: self.arch,
            virtual_sm: self.virtual_sm,
            release: self.release,
            is_extensible: self.is_extensible,
            sections,
            mercury_symbols: twins.collect(),
            symbols,
            summary: self.summary,
            functions: self.functions,
            calls,
            attributes: self.attributes,
            compat: self.compat.map(|bytes| keep(bytes, LIKELY_UNIQUE)).transpose()?,
            tool_notes: keep(self.tool_notes, LIKELY_REPEATED)?,
            packed,
        })
    }
}

/// Moves the sections of one module out of its image.
struct SectionKeeper<'i, 'a> {
    image: &'i [u8],
    /// The compressed image is kept, so a section that is only copied can stay in it.
    is_packed: bool,
    has_mercury: bool,
    /// The kept bytes of each pool, by their place in the image. Mercury twins that share bytes must go on doing so.
    kept_pools: foldhash::HashMap<*const [u8], &'a [u8]>,
}

impl<'a> SectionKeeper<'_, 'a> {
    /// The section with its name and its needed bytes copied by `keep`. A pool whose twin has been copied shares that
    /// copy. `is_weak` says whether the function with a given index is weak, so that other modules may have its code.
    fn kept<E>(
        &mut self,
        section: Section,
        is_weak: impl Fn(u32) -> bool,
        keep: &mut impl Keep<'a, E>,
    ) -> Result<Section<'a>, E> {
        let Section { name, data, size, kind, flags, align, info, role, owner, symbol, relocations, .. } = section;
        let may_have_twin = self.has_mercury && matches!(role, Role::Pool(_));
        let place = data as *const [u8];
        let kept_twin = if may_have_twin { self.kept_pools.get(&place).copied() } else { None };
        let packed_at = if kept_twin.is_none() { self.offset_if_left_packed(&section) } else { None };
        // Bytes that stay compressed, and those of tables that only the parser reads, are not copied.
        let data = match (role, kept_twin) {
            _ if packed_at.is_some() => &[],
            (_, Some(kept)) => kept,
            (Role::Table, _) if !is_read_after_parsing(kind) => &[],
            (Role::Part(Part::Parameters), _) => keep(data, LIKELY_REPEATED)?,
            (Role::Part(Part::Code), _) if is_weak(owner) => keep(data, LIKELY_REPEATED)?,
            _ => keep(data, LIKELY_UNIQUE)?,
        };
        if may_have_twin && packed_at.is_none() {
            self.kept_pools.insert(place, data);
        }
        let name = keep(name, LIKELY_UNIQUE)?;
        Ok(Section { name, data, packed_at, size, kind, flags, align, info, role, owner, symbol, relocations })
    }

    /// Where the section's bytes are in the image, if they can stay compressed until they are written.
    fn offset_if_left_packed(&self, section: &Section) -> Option<NonZeroU32> {
        if !self.is_packed || section.data.is_empty() || !is_only_copied(section, self.has_mercury) {
            return None;
        }
        NonZeroU32::new((section.data.as_ptr().addr() - self.image.as_ptr().addr()) as u32)
    }
}

impl Calls<'_> {
    /// The same lists, with their signatures kept.
    fn kept<'a, E>(self, keep: &mut impl Keep<'a, E>) -> Result<Calls<'a>, E> {
        let mut signatures = |list: Vec<Signed>| {
            list.into_iter()
                .map(|Signed { function, signature }| {
                    Ok(Signed { function, signature: keep(signature, LIKELY_UNIQUE)? })
                })
                .collect::<Result<_, E>>()
        };
        Ok(Calls {
            direct: self.direct,
            address_taken: signatures(self.address_taken)?,
            indirect: signatures(self.indirect)?,
            address_uses: self.address_uses,
            prototypes: signatures(self.prototypes)?,
        })
    }
}

impl Symbol<'_> {
    /// The same symbol with another name, whose lifetime it takes.
    fn renamed(self, name: &[u8]) -> Symbol<'_> {
        let Symbol { value, size, section, hash, role, owner, info, other, .. } = self;
        Symbol { name, value, size, section, hash, role, owner, info, other }
    }
}
