//! The functions and variables in the cubins of a file's device links. The file does not say which link has which
//! module.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use object::read::elf::{ElfFile64, ElfSection64, ElfSymbol64, SectionHeader};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex, SymbolKind};

use crate::formats::cubin::elf::STO_MANAGED;
use crate::formats::cubin::note;
use crate::foundations::target::Release;
use crate::linking::input::fatbin::{Code, CodeKind, Entry};
use crate::linking::input::origin;
use crate::linking::uses::Binding;
use crate::tools::host_files::file::{File, MAX_LINKED_CUBIN};

const VARIABLE_SECTIONS: [&str; 3] = [".nv.global", ".nv.global.init", ".nv.constant3"];

/// One unpacked cubin from each device link of a file, all for one target.
pub struct Cubins {
    pub code: Code,
    images: Vec<Vec<u8>>,
}

impl Cubins {
    /// Unpacks the cubins of a file. `None` if its links have no target in common, or a cubin cannot be unpacked.
    pub fn of(file: &File) -> Option<Self> {
        let mut candidates = file.links.first()?.iter().filter(|entry| entry.code.kind == CodeKind::Cubin);
        // Take the first target for which every link has a cubin.
        let entries: Vec<&Entry> = candidates.find_map(|first| {
            file.links.iter().map(|link| link.iter().find(|entry| entry.code == first.code)).collect()
        })?;
        let images = entries.iter().map(|entry| origin::unpacked(entry, MAX_LINKED_CUBIN)).collect::<Option<_>>()?;
        Some(Cubins { code: entries[0].code, images })
    }

    /// Whether the link was for debugging, or has a module that was compiled for it.
    pub fn is_debug(&self) -> bool {
        self.images.iter().any(|image| note::names_option(image, "-g"))
    }

    /// The release that has made them all, if one has.
    pub fn release(&self) -> Option<Release> {
        let first = origin::release_of(&self.images[0])?;
        self.images.iter().all(|image| origin::release_of(image) == Some(first)).then_some(first)
    }
}

/// A relocation that the link has left to the driver.
#[derive(Clone, Copy)]
pub struct Reference<'c> {
    pub name: &'c [u8],
    pub addend: Option<i64>,
}

/// The sections that belong to a function, beside its code.
#[derive(Default, Clone, Copy)]
pub struct Parts<'c> {
    pub attributes: &'c [u8],
    pub literals: &'c [u8],
}

pub struct Definition<'c> {
    pub binding: Binding,
    /// In its section.
    pub offset: u64,
    pub size: u64,
    pub is_managed: bool,
    /// Of its section.
    pub align: u64,
    /// Empty for a variable without an initial value.
    pub bytes: &'c [u8],
    /// By their offsets in `bytes`.
    pub references: BTreeMap<u64, Reference<'c>>,
    pub parts: Parts<'c>,
}

#[derive(Default)]
pub struct Definitions<'c> {
    pub all: Vec<Definition<'c>>,
    /// Local symbols can have one name.
    places: HashMap<&'c [u8], Vec<usize>>,
    defined_names: HashSet<&'c [u8]>,
}

impl<'c> Definitions<'c> {
    /// Reads the definitions of all the cubins. `None` if a cubin cannot be read.
    pub fn of(cubins: &'c Cubins) -> Option<Self> {
        let mut definitions = Definitions::default();
        for image in &cubins.images {
            definitions.add(&ElfFile64::parse(&**image).ok()?)?;
        }
        Some(definitions)
    }

    /// Whether the cubins define a symbol of this name, of any kind.
    pub fn has(&self, name: &[u8]) -> bool {
        self.defined_names.contains(name)
    }

    /// The places in `all` of those with this name.
    pub fn named(&self, name: &[u8]) -> &[usize] {
        self.places.get(name).map_or(&[], Vec::as_slice)
    }

    /// Adds the functions and the variables of one cubin, each with its bytes, relocations and parts. `None` if the
    /// cubin cannot be read.
    fn add(&mut self, elf: &ElfFile64<'c, LE>) -> Option<()> {
        let parts = parts_by_code(elf)?;
        let mut references = HashMap::default();
        for symbol in elf.symbols().filter(|symbol| symbol.kind() != SymbolKind::Section) {
            let Some(index) = symbol.section_index() else { continue };
            self.defined_names.insert(symbol.name_bytes().ok()?);
            let section = elf.section_by_index(index).ok()?;
            // A function starts its section and fills it. Other symbols in code are passed over.
            let is_function = symbol.kind() == SymbolKind::Text && symbol.address() == 0;
            if !is_function && !VARIABLE_SECTIONS.contains(&section.name().ok()?) {
                continue;
            }
            let size = if is_function { section.size() } else { symbol.size() };
            let (start, end) = (symbol.address(), symbol.address().checked_add(size)?);
            let in_section = references.entry(index).or_insert_with(|| references_in(elf, &section));
            self.places.entry(symbol.name_bytes().ok()?).or_default().push(self.all.len());
            self.all.push(Definition {
                binding: binding_of(&symbol),
                offset: start,
                is_managed: symbol.elf_symbol().st_other.0 & STO_MANAGED != 0,
                align: section.align(),
                size,
                bytes: section.data().ok()?.get(start as usize..end as usize).unwrap_or_default(),
                references: in_section.range(start..end).map(|(at, &reference)| (at - start, reference)).collect(),
                parts: parts.get(&index).copied().unwrap_or_default(),
            });
        }
        Some(())
    }
}

fn binding_of(symbol: &ElfSymbol64<LE>) -> Binding {
    if symbol.is_weak() {
        Binding::Weak
    } else if symbol.is_global() {
        Binding::Global
    } else {
        Binding::Local
    }
}

/// The section's relocations that name a symbol other than a section's, by their offsets.
fn references_in<'c>(elf: &ElfFile64<'c, LE>, section: &ElfSection64<'c, '_, LE>) -> BTreeMap<u64, Reference<'c>> {
    let mut references = BTreeMap::new();
    for (offset, relocation) in section.relocations() {
        if let RelocationTarget::Symbol(index) = relocation.target()
            && let Ok(symbol) = elf.symbol_by_index(index)
            && symbol.kind() != SymbolKind::Section
            && let Ok(name) = symbol.name_bytes()
        {
            let addend = if relocation.has_implicit_addend() { None } else { Some(relocation.addend()) };
            references.insert(offset, Reference { name, addend });
        }
    }
    references
}

/// The parts of each function, by the section of its code, which a part names in `sh_info`.
fn parts_by_code<'c>(elf: &ElfFile64<'c, LE>) -> Option<HashMap<SectionIndex, Parts<'c>>> {
    let mut parts = HashMap::<_, Parts>::default();
    for section in elf.sections() {
        let code = SectionIndex(section.elf_section_header().sh_info(LE) as usize);
        let name = section.name_bytes().ok()?;
        if name.starts_with(b".nv.info.") {
            parts.entry(code).or_default().attributes = section.data().ok()?;
        } else if name.starts_with(b".nv.constant2.") {
            parts.entry(code).or_default().literals = section.data().ok()?;
        }
    }
    Some(parts)
}
