//! One relocatable cubin, decoded and checked. Names and contents are borrowed from its bytes.

use enum_map::EnumMap;

use super::relocation::{self, Relocation};
use super::section::{Part, Plane, Section};
use super::symbol::Symbol;
use super::{Packed, attribute, elf};
use crate::foundations::target::{Arch, Release};

/// A function that has code in this module.
#[derive(Debug, Clone, Copy)]
pub struct Function {
    pub symbol: u32,
    /// The section of each [`Part`] in each [`Plane`].
    pub parts: EnumMap<Plane, EnumMap<Part, u32>>,
    pub registers: u32,
    pub frame: u32,
    /// The limit that a kernel was compiled for.
    pub max_registers: Option<u32>,
}

/// One word of a function's attribute.
#[derive(Debug, Clone, Copy)]
pub struct Heritable {
    /// The function's symbol.
    pub function: u32,
    pub code: u8,
    pub word: u32,
}

/// What the passes over the whole program need from a module. It is gathered in parallel while the module is in
/// the cache, so that they need not search for it. Numbers are symbol indices, a function's first.
#[derive(Debug, Default)]
pub struct Summary {
    /// The symbols in shared memory.
    pub shared_variables: Vec<u32>,
    /// The alignment of the sections with [`super::Role::SharedVariables`]; 0 without any.
    pub shared_align: u32,
    /// Where code refers to a symbol that [`Symbol::is_placed_by_use`].
    pub placed_uses: Vec<Mention>,
    /// The attributes that kernels inherit, unless they could not change theirs, and the lists of externs, in the
    /// file's order.
    pub heritable: Vec<Heritable>,
    pub has_literals: bool,
    /// It is an output of a `-r` that filled in offsets which only the final link can know.
    pub has_fixed_addresses: bool,
    /// Its tool note names nvlink, so it is or holds an output of nvlink's `-r`.
    pub is_nvlinks: bool,
    /// It has an attribute that only modules of one release may share.
    pub is_release_bound: bool,
}

/// A function calls or names a symbol. Both are indices of symbols.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mention {
    pub user: u32,
    pub used: u32,
}

/// The index of a function's symbol, with its own signature or that of a pointer which it calls.
#[derive(Debug, Clone, Copy)]
pub struct Signed<'a> {
    pub function: u32,
    pub signature: &'a [u8],
}

/// The lists of `.nv.callgraph` and `.nv.prototype`.
#[derive(Debug, Default)]
pub struct Calls<'a> {
    pub direct: Vec<Mention>,
    pub address_taken: Vec<Signed<'a>>,
    pub indirect: Vec<Signed<'a>>,
    pub address_uses: Vec<Mention>,
    pub prototypes: Vec<Signed<'a>>,
}

#[derive(Debug)]
pub struct Module<'a> {
    /// The file, or `archive:member`.
    pub name: String,
    pub arch: Arch,
    pub virtual_sm: u16,
    pub release: Release,
    /// See [`elf::ET_EXTENSIBLE`]. Its code holds the offsets of its own shared and constant data already.
    pub is_extensible: bool,
    pub sections: Vec<Section<'a>>,
    pub symbols: Vec<Symbol<'a>>,
    /// The Mercury twins of the first symbols; empty before sm_100.
    pub mercury_symbols: Vec<Symbol<'a>>,
    pub summary: Summary,
    pub functions: Vec<Function>,
    pub calls: Calls<'a>,
    /// The module-wide `.nv.info` section of each plane.
    pub attributes: EnumMap<Plane, u32>,
    pub compat: Option<&'a [u8]>,
    pub tool_notes: &'a [u8],
    /// The compressed cubin, if some sections were left in it until they are written.
    pub packed: Option<Packed<'a>>,
}

impl<'a> Module<'a> {
    /// A generous guess at the memory that a link's tables will take for it.
    pub fn link_bytes(&self) -> usize {
        1024 * (self.sections.len() + self.symbols.len())
    }

    /// The symbol with this index in a plane. One without a Mercury twin is the same in both.
    pub fn symbol(&self, plane: Plane, index: u32) -> &Symbol<'a> {
        match (plane, self.mercury_symbols.get(index as usize)) {
            (Plane::Mercury, Some(twin)) => twin,
            _ => &self.symbols[index as usize],
        }
    }

    /// The section that holds `symbol`, if it is defined in one.
    pub fn section_of(&self, symbol: &Symbol) -> Option<&Section<'a>> {
        if symbol.is_defined() { self.sections.get(symbol.section as usize) } else { None }
    }

    /// The code of a function, or the initial value of a variable. It is empty without one.
    pub fn contents_of(&self, symbol: &Symbol) -> &'a [u8] {
        let data = self.section_of(symbol).map_or(&[][..], |section| section.data);
        data.get(symbol.value as usize..(symbol.value + symbol.size) as usize).unwrap_or_default()
    }

    /// The function whose part holds `symbol`.
    pub fn owner_of(&self, symbol: &Symbol) -> Option<&Function> {
        self.functions.get(self.section_of(symbol)?.owner as usize)
    }

    pub fn part(&self, function: &Function, plane: Plane, part: Part) -> Option<&Section<'a>> {
        self.sections.get(function.parts[plane][part] as usize)
    }

    /// The barrier count that a cubin without notes keeps in the flags of a function's code.
    pub fn flagged_barriers(&self, function: &Function) -> u32 {
        let flags = self.part(function, Plane::Machine, Part::Code).map_or(0, |code| code.flags);
        (flags & elf::SHF_BARRIERS) >> elf::SHF_BARRIERS.trailing_zeros()
    }

    pub fn attributes_of(
        &self,
        function: &Function,
        plane: Plane,
    ) -> impl Iterator<Item = attribute::Attribute<'a>> + Clone + use<'a> {
        attribute::records(self.part(function, plane, Part::Attributes).map_or(&[], |section| section.data))
    }

    /// The attributes of the whole module in a plane.
    pub fn own_attributes(&self, plane: Plane) -> impl Iterator<Item = attribute::Attribute<'a>> + use<'a> {
        attribute::records(self.sections.get(self.attributes[plane] as usize).map_or(&[], |section| section.data))
    }

    /// The relocations that apply to `section`: those of its REL table, and then those of its RELA table.
    pub fn relocations_of(&self, section: &Section) -> impl Iterator<Item = Relocation> {
        section
            .relocations
            .into_values()
            .filter_map(|index| self.sections.get(index as usize))
            .flat_map(relocation::entries)
    }

    pub fn has_mercury(&self) -> bool {
        !self.mercury_symbols.is_empty()
    }

    pub fn planes(&self) -> &'static [Plane] {
        if self.has_mercury() { &[Plane::Machine, Plane::Mercury] } else { &[Plane::Machine] }
    }
}
