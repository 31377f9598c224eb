//! Copies out of a cubin only the bytes that its [`Module`] still needs, so that the buffer can be reused.
//! Fresh memory costs more than the copy does.

use std::num::NonZeroU32;

use super::elf::*;
use super::module::Calls;
use super::{Compression, Module, NONE, Packed, Part, PoolKind, Role, Section, Symbol, TableKind};

/// Gives bytes a lasting home. The flag says that other modules are likely to have the same.
pub trait Keep<'a, E>: FnMut(&[u8], bool) -> Result<&'a [u8], E> {}
impl<'a, E, F: FnMut(&[u8], bool) -> Result<&'a [u8], E>> Keep<'a, E> for F {}

/// Whether no stage reads a section's bytes before they are written. A REL table has its addends in them.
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
    /// Where a third of the image is debug information, the memory saved is worth decompressing it twice.
    fn is_worth_unpacking_again(&self, packed: &Packed) -> bool {
        let is_debug = |section: &&Section| section.unloaded().is_some() && is_only_copied(section, self.has_mercury());
        let debug_size: usize = self.sections.iter().filter(is_debug).map(|section| section.data.len()).sum();
        packed.compression != Compression::None && 3 * debug_size >= packed.size
    }

    /// The module was parsed from `image`, which came out of `packed`.
    pub fn compacted<'a, E>(
        self,
        image: &[u8],
        packed: Option<Packed>,
        mut keep: impl Keep<'a, E>,
    ) -> Result<Module<'a>, E> {
        let packed = packed.filter(|packed| self.is_worth_unpacking_again(packed));
        let is_weak = |owner: u32| {
            self.functions.get(owner as usize).is_some_and(|function| self.symbols[function.symbol as usize].is_weak())
        };
        // Mercury twins that share their bytes must go on doing so.
        let mut pools: foldhash::HashMap<*const [u8], &'a [u8]> = Default::default();
        let has_twins = self.has_mercury();
        let sections = self.sections.into_iter().map(|section| {
            let Section { name, data, size, kind, flags, align, info, role, owner, symbol, relocations, .. } = section;
            let twin = (has_twins && matches!(role, Role::Pool(_))).then_some(data as *const [u8]);
            let kept_twin = twin.and_then(|twin| pools.get(&twin).copied());
            let stays_packed =
                packed.is_some() && kept_twin.is_none() && !data.is_empty() && is_only_copied(&section, has_twins);
            let packed_at = if stays_packed {
                NonZeroU32::new((data.as_ptr().addr() - image.as_ptr().addr()) as u32)
            } else {
                None
            };
            let data = match (role, kept_twin) {
                _ if packed_at.is_some() => &[],
                (_, Some(kept)) => kept,
                (Role::Table, _) if !is_read_after_parsing(kind) => &[],
                (Role::Part(Part::Parameters), _) => keep(data, true)?,
                _ => keep(data, role == Role::Part(Part::Code) && is_weak(owner))?,
            };
            if packed_at.is_none()
                && let Some(twin) = twin
            {
                pools.insert(twin, data);
            }
            let name = keep(name, false)?;
            Ok(Section { name, data, packed_at, size, kind, flags, align, info, role, owner, symbol, relocations })
        });
        let sections = sections.collect::<Result<_, E>>()?;
        let symbols = self.symbols.into_iter().map(|symbol| Ok(symbol.renamed(keep(symbol.name, symbol.is_weak())?)));
        let symbols: Vec<Symbol<'a>> = symbols.collect::<Result<_, E>>()?;
        let twins = self.mercury_symbols.into_iter().enumerate().map(|(at, twin)| twin.renamed(symbols[at].name));
        let mut signatures = |list: Vec<(u32, &[u8])>| {
            list.into_iter().map(|(function, text)| Ok((function, keep(text, false)?))).collect::<Result<_, E>>()
        };
        let calls = Calls {
            direct: self.calls.direct,
            address_taken: signatures(self.calls.address_taken)?,
            indirect: signatures(self.calls.indirect)?,
            address_uses: self.calls.address_uses,
            prototypes: signatures(self.calls.prototypes)?,
        };
        let packed = match packed {
            Some(Packed { compression, bytes, size }) => Some(Packed { compression, bytes: keep(bytes, false)?, size }),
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
            compat: self.compat.map(|bytes| keep(bytes, false)).transpose()?,
            tool_notes: keep(self.tool_notes, true)?,
            packed,
        })
    }
}

impl Symbol<'_> {
    fn renamed(self, name: &[u8]) -> Symbol<'_> {
        let Symbol { value, size, section, hash, role, owner, info, other, .. } = self;
        Symbol { name, value, size, section, hash, role, owner, info, other }
    }
}
