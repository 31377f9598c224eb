//! The sections that a function has in the output, and those that describe them.

use super::file_kind::FileKind;
use super::section::{Companion, Info, Name, Prefix, Rank, Section};
use super::sections::{Sections, SharedSection, shared_extent};
use crate::formats::cubin::elf::*;
use crate::formats::cubin::{Part, Plane, attribute};
use crate::linking::link::Linked;
use crate::linking::link::ids::{NodeId, SectionId};
use crate::linking::link::layout::{Extent, SLOT_SIZE};
use crate::linking::link::program::Body;

/// The section of a function's code in one plane.
#[derive(Clone, Copy)]
struct Code {
    node: NodeId,
    plane: Plane,
    section: SectionId,
}

impl<'a> Sections<'a> {
    /// Adds a function's sections in one plane: its code, and the banks and the memory that go with it.
    pub(super) fn add_function(
        &mut self,
        file_kind: &dyn FileKind,
        linked: &Linked,
        node: NodeId,
        body: Body<'_, 'a>,
        plane: Plane,
    ) {
        let Some(input) = body.part(plane, Part::Code) else { return };
        let (outer, rank) = match plane {
            Plane::Machine => (Prefix::None, Rank::Code),
            Plane::Mercury => (Prefix::Capsule, Rank::Mercury),
        };
        let stem = body.module.symbols[body.function.symbol as usize].name;
        let section = self.all.push(Section {
            flags: input.flags & !SHF_BARRIERS | barrier_flags(file_kind, linked, node, body),
            extent: input.into(),
            link: self.symbol_tables[plane],
            info: Info::Function(node, (input.info >> 24) as u8),
            ..Section::new(Name { outer, middle: Prefix::Code, stem }, input.kind, rank, 1)
        });
        self.parts[node][plane][Part::Code] = Some(section);
        let code = Code { node, plane, section };
        match plane {
            Plane::Machine => self.add_machine_parts(file_kind, linked, code, body),
            Plane::Mercury => self.add_mercury_parts(linked, code),
        }
    }

    /// Adds a function's literals, parameters, shared memory and local memory, where it has them.
    fn add_machine_parts(&mut self, file_kind: &dyn FileKind, linked: &Linked, code: Code, body: Body) {
        let bank_kind = |input_kind| file_kind.section_kind(input_kind, SHT_PROGBITS);
        let memory_kind = |input_kind| file_kind.section_kind(input_kind, SHT_NOBITS);
        if let Some(extent) = literals_extent(linked, code.node) {
            self.add_part(code, Part::Literals, bank_kind(SHT_BANK2), Rank::Constant, extent);
        }
        if let Some(input) = body.part(Plane::Machine, Part::Parameters) {
            let slots_end = slots_end(linked, code);
            let size = linked.program.parameters_size(code.node).unwrap_or(0).max(slots_end);
            let rank =
                if linked.dialect.separates_segments && slots_end == 0 { Rank::Parameters } else { Rank::Constant };
            self.add_part(code, Part::Parameters, bank_kind(SHT_BANK0), rank, Extent { size, ..input.into() });
        }
        let shared = linked.live.kernel_index(code.node).and_then(|kernel| linked.layout.shared.kernels[kernel]);
        if let Some(extent) = shared.and_then(|shared| shared_extent(linked, shared, SharedSection::InUse)) {
            self.add_part(code, Part::Shared, memory_kind(SHT_SHARED), Rank::Zeroed, extent);
        }
        if let Some(input) = body.part(Plane::Machine, Part::Local) {
            self.add_part(code, Part::Local, memory_kind(SHT_LOCAL), Rank::Zeroed, input.into());
        }
    }

    /// Adds a function's texture slots and literals in Mercury, where it has them.
    fn add_mercury_parts(&mut self, linked: &Linked, code: Code) {
        let slots = Extent { size: slots_end(linked, code), align: SLOT_SIZE };
        if slots.size > 0 {
            self.add_part(code, Part::Parameters, SHT_MERCURY_SLOTS, Rank::Mercury, slots);
        }
        if let Some(extent) = literals_extent(linked, code.node) {
            self.add_part(code, Part::Literals, SHT_MERCURY_LITERALS, Rank::Mercury, extent);
        }
    }

    /// Adds one section that goes with `code`.
    fn add_part(&mut self, code: Code, part: Part, kind: u32, rank: Rank, extent: Extent) {
        let Section { name, flags, .. } = self.all[code.section];
        let outer = if code.plane == Plane::Mercury { Prefix::Mercury } else { Prefix::None };
        let name = Name { outer, middle: Prefix::of_part(part, code.plane), stem: name.stem };
        let write_flag = if rank == Rank::Zeroed { SHF_WRITE } else { 0 };
        self.parts[code.node][code.plane][part] = Some(self.all.push(Section {
            flags: SHF_ALLOC | SHF_INFO_LINK | flags & SHF_MERCURY | write_flag,
            extent,
            info: Info::Section(code.section),
            ..Section::new(name, kind, rank, 1)
        }));
    }

    /// Adds the attributes of a function, or the relocations of any section.
    pub fn add_companion(&mut self, target: SectionId, companion: Companion) -> SectionId {
        let Section { name, flags, .. } = self.all[target];
        let plane = self.all[target].plane();
        let (outer, kind, entry_size) = match (companion, plane) {
            (Companion::Attributes, Plane::Machine) => (Prefix::None, SHT_INFO, 0),
            (Companion::Attributes, Plane::Mercury) => (Prefix::Mercury, SHT_MERCURY_INFO, 0),
            (Companion::Rel, _) => (Prefix::Rel, SHT_REL, 16),
            (Companion::Rela, Plane::Machine) => (Prefix::Rela, SHT_RELA, 24),
            (Companion::Rela, Plane::Mercury) => (Prefix::MercuryRela, SHT_MERCURY_RELA, 24),
            (Companion::Resolved, Plane::Machine) => (Prefix::Resolved, SHT_RESOLVED_RELA, 24),
            (Companion::Resolved, Plane::Mercury) => (Prefix::MercuryResolved, SHT_MERCURY_RESOLVED_RELA, 24),
        };
        let (middle, rank, align) = match companion {
            Companion::Attributes => (Prefix::Attributes, Rank::Metadata, 4),
            _ => (name.middle, Rank::Relocations, 8),
        };
        let rank = if plane == Plane::Mercury { Rank::Mercury } else { rank };
        // nvlink makes the table of a kernel's texture slots itself, and gives it no flags.
        let links = companion != Companion::Rel || name.middle != Prefix::Parameters;
        let id = self.all.push(Section {
            flags: flags & SHF_MERCURY | if links { SHF_INFO_LINK } else { 0 },
            entry_size,
            link: self.symbol_tables[plane],
            info: Info::Section(target),
            ..Section::new(Name { outer, middle, stem: name.stem }, kind, rank, align)
        });
        self.companions[target][companion] = Some(id);
        id
    }
}

/// The offset after a kernel's last texture slot; 0 for a function that has none.
fn slots_end(Linked { live, layout, .. }: &Linked, code: Code) -> u64 {
    live.kernel_index(code.node).map_or(0, |kernel| layout.banks.slots_end(kernel, code.plane))
}

/// The extent of a kernel's bank 2, or of the literals of a function that keeps its own.
fn literals_extent(Linked { live, layout, .. }: &Linked, node: NodeId) -> Option<Extent> {
    if let Some(kernel) = live.kernel_index(node) {
        let bank = &layout.banks.kernels[kernel];
        return (!bank.functions.is_empty()).then_some(bank.literals);
    }
    let literals = layout.banks.literals.get(&node)?;
    literals.stands_alone.then_some(literals.extent)
}

/// The flags of a code section that hold its barrier count, where the dialect has it there. A kernel's count covers its
/// callees'.
fn barrier_flags(file_kind: &dyn FileKind, linked: &Linked, node: NodeId, body: Body) -> u32 {
    if !linked.dialect.barriers_in_section_flags {
        return 0;
    }
    let needs = linked.live.launchable_index(node).and_then(|kernel| file_kind.needs(linked, kernel));
    let count = needs.map_or_else(|| body.barriers(), |needs| needs.value(attribute::NUM_BARRIERS));
    // This moves the count into the bits of the mask.
    count << SHF_BARRIERS.trailing_zeros() & SHF_BARRIERS
}
