//! Whether a function or a variable of a finished cubin can have come from that of a module.
//!
//! A link changes only the places that have relocations. Where it leaves one to the driver, the symbol's name stays.
//! Where it fills in the offset of a constant, that is the offset of the symbol of that name.

use std::ops::Range;

use foldhash::HashSet;

use crate::formats::cubin::attribute::{self, Attribute};
use crate::formats::cubin::instruction::{self, SIZE};
use crate::formats::cubin::relocation::{self, Relocation};
use crate::formats::cubin::{Function, Module, Part, Plane, Role, Section, Space, Symbol, elf, words};
use crate::linking::link::relocate::fill::{self, Location};
use crate::tools::check::linked_cubins::{Definition, Definitions, Parts};

/// What the source says of a kernel's launch, without a trace in its instructions.
const LAUNCH_ATTRIBUTES: [u8; 6] = [
    attribute::MAX_THREADS,
    attribute::REQNTID,
    attribute::CBANK_PARAM_SIZE,
    attribute::CTA_PER_CLUSTER,
    attribute::EXPLICIT_CLUSTER,
    attribute::MAX_CLUSTER_RANK,
];
const USERS_BANK: u64 = 3;

#[derive(Clone, Copy)]
pub struct Likeness<'l> {
    pub module: &'l Module<'l>,
    pub linked: &'l Definitions<'l>,
}

impl Likeness<'_> {
    /// Whether the two have the same instructions, name the same symbols and, for a kernel, are launched alike.
    pub fn is_same_function(&self, function: &Function, code: &Section, other: &Definition) -> bool {
        // The link may change each instruction that has a relocation, so those are taken from the linked code.
        let mut relocated = code.data.to_vec();
        for entry in self.module.relocations_of(code) {
            let start = entry.offset as usize / SIZE * SIZE;
            copy_range(other.bytes, &mut relocated, start..start + SIZE);
        }
        let is_kernel = self.module.symbols[function.symbol as usize].is_kernel();
        instruction::are_alike(&relocated, other.bytes, self.module.has_mercury())
            && self.module.relocations_of(code).all(|entry| self.has_same_target(&entry, code.data, other))
            && (!is_kernel || self.has_same_parts(function, other.parts))
    }

    /// Whether the two have the same size and initial value, both or neither are managed, and the linked section is at
    /// least as aligned as the module's. Where the value has a relocation, only its symbol and addend are compared, if
    /// the link kept it. `relocations` are those of the variable's section, in the order of their offsets.
    pub fn is_same_variable(&self, variable: &Symbol, relocations: &[Relocation], other: &Definition) -> bool {
        let (own, start) = (self.module.contents_of(variable), variable.value);
        // The bytes under the variable's relocations are taken from the linked copy, so only the rest can differ.
        let first = relocations.partition_point(|entry| entry.offset < start);
        let mut relocated = own.to_vec();
        for entry in relocations[first..].iter().take_while(|entry| entry.offset < start + variable.size) {
            let entry = Relocation { offset: entry.offset - start, ..*entry };
            let (at, reach) = (entry.offset as usize, relocation::known_kind(entry.kind).field.reach());
            copy_range(other.bytes, &mut relocated, at..own.len().min(at + reach));
            if !self.keeps_its_symbol(&entry, own, other) {
                return false;
            }
        }
        // A link gives a section the largest alignment of those that it joins.
        let is_aligned = self.module.section_of(variable).is_none_or(|section| u64::from(section.align) <= other.align);
        let is_of_same_kind = variable.size == other.size && variable.is_managed() == other.is_managed;
        is_aligned && is_of_same_kind && relocated == other.bytes
    }

    /// Whether a relocation in the module's `code` leads to the same symbol in the linked code. For a constant whose
    /// offset the link has filled in, that offset must be the one of a linked definition of its name. Any other
    /// relocation must have kept its symbol.
    fn has_same_target(&self, entry: &Relocation, code: &[u8], other: &Definition) -> bool {
        let target = &self.module.symbols[entry.symbol as usize];
        let is_constant = target.space() == Space::Constant && !matches!(target.role, Role::Part(_));
        if other.references.contains_key(&entry.offset) || !is_constant {
            return self.keeps_its_symbol(entry, code, other);
        }
        // This tells whether the linked code holds the offset of the constant at `place`. In doubt, it does.
        let is_filled_for = |&place: &usize| {
            let location = Location { offset: self.linked.all[place].offset, bank: USERS_BANK };
            let filled = other.bytes.get(entry.offset as usize..).unwrap_or_default();
            match fill::bits(entry, relocation::known_kind(entry.kind), location, code) {
                Ok(Some(bits)) if bits.field.reach() <= filled.len() => {
                    let mut expected = filled[..bits.field.reach()].to_vec();
                    bits.field.write(&mut expected, bits.value);
                    filled.starts_with(&expected)
                }
                _ => true,
            }
        };
        let namesakes = self.linked.named(target.name);
        namesakes.is_empty() || namesakes.iter().any(is_filled_for)
    }

    /// Whether the linked definition has the same symbol and addend at this place. It passes without a comparison if it
    /// has no relocation there, or if `entry` names a section. `own` has the bytes that `entry` applies to.
    fn keeps_its_symbol(&self, entry: &Relocation, own: &[u8], other: &Definition) -> bool {
        let target = &self.module.symbols[entry.symbol as usize];
        let Some(kept) = other.references.get(&entry.offset) else { return true };
        // A relocation without an addend of its own has it in the field that it fills.
        let stored_in = |bytes: &[u8]| {
            let rest = bytes.get(entry.offset as usize..)?;
            Some(relocation::known_kind(entry.kind).field.within(rest.len() as u64)?.read(rest) as i64)
        };
        let has_same_addend = entry.addend.or(stored_in(own)) == kept.addend.or(stored_in(other.bytes));
        target.kind() == elf::STT_SECTION || target.name == kept.name && has_same_addend
    }

    /// Whether a linked kernel has the same attributes for its launch as the module's, and each of its literals but 0.
    /// Literals with relocations are not compared.
    fn has_same_parts(&self, kernel: &Function, linked: Parts) -> bool {
        // A kernel also gets the literals of the functions that it reaches.
        let linked_literals = HashSet::from_iter(words(linked.literals));
        let has_literals = self.module.part(kernel, Plane::Machine, Part::Literals).is_none_or(|own| {
            own.has_relocations() || words(own.data).all(|word| word == 0 || linked_literals.contains(&word))
        });
        let own_attributes = launch_attributes(self.module.attributes_of(kernel, Plane::Machine));
        has_literals && own_attributes == launch_attributes(attribute::records(linked.attributes))
    }
}

fn launch_attributes<'a>(all: impl Iterator<Item = Attribute<'a>>) -> Vec<Attribute<'a>> {
    let mut attributes = Vec::from_iter(all.filter(|attribute| LAUNCH_ATTRIBUTES.contains(&attribute.code)));
    attributes.sort_by_key(|attribute| attribute.code);
    attributes
}

/// Copies a range of bytes, unless one of the two slices is too short.
fn copy_range(from: &[u8], to: &mut [u8], range: Range<usize>) {
    if let (Some(from), Some(to)) = (from.get(range.clone()), to.get_mut(range)) {
        to.copy_from_slice(from);
    }
}
