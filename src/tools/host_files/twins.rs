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

use super::file::{File, Kind};
use crate::foundations::diagnostics::StaticName;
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
struct Code(Vec<Stretch>);

struct Stretch {
    section: usize,
    offsets: Range<u64>,
}

impl Code {
    /// The ranges of bytes that these functions take up, sorted.
    fn of<'e, 'a: 'e>(functions: impl Iterator<Item = Symbol<'e, 'a>>) -> Self {
        let mut stretches = Vec::new();
        for symbol in functions {
            if let Some(Address { section, offset }) = address_of(&symbol) {
                stretches.push(Stretch { section: section.0, offsets: offset..offset.saturating_add(symbol.size()) });
            }
        }
        stretches.sort_by_key(|stretch| (stretch.section, stretch.offsets.start, stretch.offsets.end));
        Code(stretches)
    }

    /// Whether the address lies in one of the functions.
    fn holds(&self, Address { section, offset }: Address) -> bool {
        // Only the last function that starts at or before the address is tested.
        let after = self.0.partition_point(|stretch| (stretch.section, stretch.offsets.start) <= (section.0, offset));
        self.0[..after].last().is_some_and(|stretch| stretch.section == section.0 && stretch.offsets.contains(&offset))
    }
}

fn name_of<'a>(symbol: &Symbol<'_, 'a>) -> &'a [u8] {
    symbol.name_bytes().unwrap_or_default()
}

fn address_of(symbol: &Symbol) -> Option<Address> {
    Some(Address { section: symbol.section_index()?, offset: symbol.address() })
}

/// Whether a local symbol that a relocation names is taken to have been global before objcopy. That holds for any
/// function or variable without the name of a C++ static, since an assembler would have named its section.
fn is_made_local(symbol: &Symbol) -> bool {
    matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Data) && !name_of(symbol).starts_with(STATIC)
}

/// The references in an object's loaded sections to what it defines under a global name, or once did.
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

fn is_function(symbol: &Symbol) -> bool {
    symbol.kind() == SymbolKind::Text
}

fn has_in_name(symbol: &Symbol, part: &[u8]) -> bool {
    memmem::find(name_of(symbol), part).is_some()
}

fn is_header_constant(symbol: &Symbol) -> bool {
    !is_function(symbol) && HEADER_CONSTANTS.iter().any(|start| name_of(symbol).starts_with(start.as_bytes()))
}

/// What an object's callbacks hand to the CUDA runtime.
struct Twins {
    addresses: HashSet<Address>,
    symbols: HashSet<SymbolIndex>,
}

impl Twins {
    fn new(references: &[Reference], callbacks: &Code) -> Self {
        let registered = references.iter().filter(|reference| callbacks.holds(reference.from));
        Twins {
            addresses: registered.clone().map(|reference| reference.to).collect(),
            symbols: registered.map(|reference| reference.symbol).collect(),
        }
    }

    /// Whether the symbol has the address of a twin, as an alias of one does too.
    fn have(&self, symbol: &Symbol) -> bool {
        address_of(symbol).is_some_and(|address| self.addresses.contains(&address))
    }
}

/// The code of an object's callbacks.
fn callbacks_of(elf: &ElfFile64<LE>) -> Code {
    Code::of(elf.symbols().filter(|symbol| is_function(symbol) && has_in_name(symbol, CALLBACK)))
}

/// The names of the kernels and variables that an object registers. Its host code holds each as a string. Other strings
/// are told from those in that they name neither a twin nor a static of nvcc's.
pub fn registered_names<'a>(file: &File<'a>) -> Vec<&'a [u8]> {
    if file.kind != Kind::Object {
        return Vec::new();
    }
    let Some(elf) = file.elf() else { return Vec::new() };
    let twins = Twins::new(&references(&elf), &callbacks_of(&elf));
    let names_of_twins =
        HashSet::from_iter(elf.symbols().filter(|symbol| twins.have(symbol)).map(|twin| name_of(&twin)));
    let constants = elf.sections().filter(|section| section.name().is_ok_and(|name| name.starts_with(".rodata")));
    let strings = constants.filter_map(|section| section.data().ok()).flat_map(|data| data.split(|&byte| byte == 0));
    let is_registered = |text: &&[u8]| names_of_twins.contains(text) || text.starts_with(StaticName::PREFIX.as_bytes());
    strings.filter(|text| !text.is_empty()).filter(is_registered).collect()
}

/// The symbols that may be twins, and that nvcc has not `recorded` as used. objcopy can make a static kernel's twin
/// global, and the callback then names only its section, so each global symbol with a static's name counts too.
fn unrecorded_twins<'e, 'a>(elf: &'e ElfFile64<'a, LE>, twins: &Twins, recorded: &Patterns) -> Vec<Symbol<'e, 'a>> {
    let may_be_twin = |symbol: &Symbol| {
        if symbol.is_global() {
            twins.have(symbol) || name_of(symbol).starts_with(STATIC)
        } else {
            twins.symbols.contains(&symbol.index())
        }
    };
    let is_unrecorded = |symbol: &Symbol| !is_header_constant(symbol) && !recorded.matches(name_of(symbol));
    elf.symbols().filter(may_be_twin).filter(is_unrecorded).collect()
}

/// Whether a twin that `recorded` lacks may be in use. It is if one of its global names is `named` elsewhere, or if the
/// object refers to it outside its callbacks and launch stubs, as after `ld -r`. An object that hides its registration
/// code, or cannot be read, may use any.
pub fn have_unrecorded_use(file: &File, recorded: &Patterns, named: &HashSet<&[u8]>) -> bool {
    let Some(elf) = file.elf() else { return true };
    let callbacks = callbacks_of(&elf);
    let hides_registration = callbacks.0.len() < file.modules.len();
    if hides_registration {
        return true;
    }
    let references = references(&elf);
    let twins = Twins::new(&references, &callbacks);
    let unrecorded = unrecorded_twins(&elf, &twins, recorded);
    let is_named_elsewhere = unrecorded.iter().any(|symbol| symbol.is_global() && named.contains(name_of(symbol)));
    if is_named_elsewhere {
        return true;
    }
    let addresses = HashSet::from_iter(unrecorded.iter().filter_map(address_of));
    let is_stub = |symbol: &Symbol| is_function(symbol) && (twins.have(symbol) || has_in_name(symbol, STUB));
    let stubs = Code::of(elf.symbols().filter(is_stub));
    let is_users_code = |from| !callbacks.holds(from) && !stubs.holds(from);
    references.iter().any(|reference| addresses.contains(&reference.to) && is_users_code(reference.from))
}
