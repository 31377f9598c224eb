//! The host's twins of an object's kernels and variables. nvcc records which of them the file's own code uses, and a
//! device link drops or folds the others. This finds the uses that the record lacks.

use std::ops::Range;

use foldhash::HashSet;
use memchr::memmem;
use object::read::elf::{ElfFile64, ElfSymbol64};
use object::{
    LittleEndian as LE, Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex, SectionKind, SymbolIndex,
    SymbolKind,
};

use super::file::File;
use crate::linking::link::patterns::Patterns;

/// The function that hands each twin to the CUDA runtime.
const CALLBACK: &[u8] = b"__nv_cudaEntityRegisterCallback";
/// The function that launches a kernel for its twin.
const STUB: &[u8] = b"__device_stub_";
/// Empty constants that NVIDIA's headers define in every file.
const HEADER_CONSTANTS: [&str; 2] = ["_ZN4cuda3std", "_ZN6thrust"];
/// The name of a static function or variable. Only objcopy makes such a symbol global.
const STATIC: &[u8] = b"_ZL";

type Symbol<'e, 'a> = ElfSymbol64<'a, 'e, LE>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Address {
    section: SectionIndex,
    offset: u64,
}

/// A relocation from one address to another, whose symbol the object defines.
struct Reference {
    from: Address,
    to: Address,
    symbol: SymbolIndex,
}

/// The bytes of some functions, in order.
struct Code(Vec<(usize, Range<u64>)>);

impl Code {
    fn of<'e, 'a: 'e>(symbols: impl Iterator<Item = Symbol<'e, 'a>>) -> Self {
        let mut ranges = Vec::new();
        for symbol in symbols {
            if let Some(Address { section, offset }) = address_of(&symbol) {
                ranges.push((section.0, offset..offset.saturating_add(symbol.size())));
            }
        }
        ranges.sort_by_key(|(section, range)| (*section, range.start, range.end));
        Code(ranges)
    }

    fn holds(&self, Address { section, offset }: Address) -> bool {
        let after = self.0.partition_point(|(other, range)| (*other, range.start) <= (section.0, offset));
        self.0[..after].last().is_some_and(|(other, range)| *other == section.0 && range.contains(&offset))
    }
}

fn name_of<'a>(symbol: &Symbol<'_, 'a>) -> &'a [u8] {
    symbol.name_bytes().unwrap_or_default()
}

fn address_of(symbol: &Symbol) -> Option<Address> {
    Some(Address { section: symbol.section_index()?, offset: symbol.address() })
}

/// Of a symbol that a relocation names. An assembler names the section in place of a local symbol, but objcopy does not.
fn is_made_local(symbol: &Symbol) -> bool {
    matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Data) && !name_of(symbol).starts_with(STATIC)
}

fn references(elf: &ElfFile64<LE>) -> Vec<Reference> {
    let mut references = Vec::new();
    for section in elf.sections() {
        let is_unloaded = matches!(section.kind(), SectionKind::Other | SectionKind::Debug);
        if is_unloaded || section.name() == Ok(".eh_frame") {
            continue;
        }
        for (offset, relocation) in section.relocations() {
            let RelocationTarget::Symbol(index) = relocation.target() else { continue };
            let symbol = elf.symbol_by_index(index).ok().filter(|symbol| symbol.is_global() || is_made_local(symbol));
            if let Some(to) = symbol.as_ref().and_then(address_of) {
                references.push(Reference { from: Address { section: section.index(), offset }, to, symbol: index });
            }
        }
    }
    references
}

/// Whether a twin that `recorded` lacks is `named` elsewhere, under any of its names, or used in the object itself, as
/// after `ld -r`. An object that hides its registration code may use any.
pub fn have_unrecorded_use(file: &File, recorded: &Patterns, named: &HashSet<&[u8]>) -> bool {
    let Some(elf) = file.elf() else { return true };
    let has_in_name = |symbol: &Symbol, part| memmem::find(name_of(symbol), part).is_some();
    let is_function = |symbol: &Symbol| symbol.kind() == SymbolKind::Text;
    let callbacks = Code::of(elf.symbols().filter(|symbol| is_function(symbol) && has_in_name(symbol, CALLBACK)));
    if callbacks.0.len() < file.modules.len() {
        return true;
    }
    let references = references(&elf);
    let registered = Vec::from_iter(references.iter().filter(|each| callbacks.holds(each.from)));
    let twins = HashSet::from_iter(registered.iter().map(|each| each.to));
    let twin_symbols = HashSet::from_iter(registered.iter().map(|each| each.symbol));
    let is_twin = |symbol: &Symbol| address_of(symbol).is_some_and(|address| twins.contains(&address));
    let mut unrecorded = HashSet::default();
    for symbol in elf.symbols().filter(|symbol| symbol.is_global() || twin_symbols.contains(&symbol.index())) {
        let name = name_of(&symbol);
        let is_constant =
            !is_function(&symbol) && HEADER_CONSTANTS.iter().any(|start| name.starts_with(start.as_bytes()));
        if (is_twin(&symbol) || name.starts_with(STATIC)) && !is_constant && !recorded.matches(name) {
            if symbol.is_global() && named.contains(name) {
                return true;
            }
            unrecorded.extend(address_of(&symbol));
        }
    }
    let is_nvccs = |symbol: &Symbol| is_function(symbol) && (is_twin(symbol) || has_in_name(symbol, STUB));
    let stubs = Code::of(elf.symbols().filter(is_nvccs));
    references
        .iter()
        .any(|each| unrecorded.contains(&each.to) && !callbacks.holds(each.from) && !stubs.holds(each.from))
}
