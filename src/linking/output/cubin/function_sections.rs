//! The sections that a function has in the output, and those that describe them.

use super::file_kind::FileKind;
use super::section::{Companion, Info, Name, Prefix, Rank, Section};
use super::sections::{Sections, shared_extent};
use crate::formats::cubin::elf::*;
use crate::formats::cubin::{Part, Plane, attribute};
use crate::linking::link::Linked;
use crate::linking::link::ids::{NodeId, SectionId};
use crate::linking::link::layout::{Extent, SLOT_SIZE};
use crate::linking::link::program::Body;

impl<'a> Sections<'a> {
    pub(super) fn add_function(
        &mut self,
        file_kind: &dyn FileKind,
        linked: &Linked,
        node: NodeId,
        body: Body<'_, 'a>,
        plane: Plane,
    ) {
        let Some(input) = body.part(plane, Part::Code) else { return };
        let is_mercury = plane == Plane::Mercury;
        let stem = body.module.symbols[body.function.symbol as usize].name;
        let name = |outer, middle| Name { outer: if is_mercury { outer } else { Prefix::None }, middle, stem };
        let rank = if is_mercury { Rank::Mercury } else { Rank::Code };
        let code = self.all.push(Section {
            flags: input.flags & !SHF_BARRIERS | barrier_flags(file_kind, linked, node, body),
            extent: input.into(),
            link: self.symbol_tables[plane],
            info: Info::Function(node, (input.info >> 24) as u8),
            ..Section::new(name(Prefix::Capsule, Prefix::Code), input.kind, rank, 1)
        });
        self.parts[node][plane][Part::Code] = Some(code);
        let mut add = |part: Part, middle, input_kind, rank, extent: Option<Extent>| {
            let Some(extent) = extent else { return };
            let (write_flag, plain_kind) =
                if rank == Rank::Zeroed { (SHF_WRITE, SHT_NOBITS) } else { (0, SHT_PROGBITS) };
            let kind = if is_mercury { input_kind } else { file_kind.section_kind(input_kind, plain_kind) };
            self.parts[node][plane][part] = Some(self.all.push(Section {
                flags: SHF_ALLOC | SHF_INFO_LINK | input.flags & SHF_MERCURY | write_flag,
                extent,
                info: Info::Section(code),
                ..Section::new(name(Prefix::Mercury, middle), kind, rank, 1)
            }));
        };
        let kernel = linked.live.kernel_index(node);
        let banks = &linked.layout.banks;
        let literals = literals_extent(linked, node);
        let slots_end = kernel.map_or(0, |kernel| banks.slots_end(kernel, plane));
        if is_mercury {
            let slots = (slots_end > 0).then_some(Extent { size: slots_end, align: SLOT_SIZE });
            add(Part::Parameters, Prefix::MercurySlots, SHT_MERCURY_SLOTS, Rank::Mercury, slots);
            return add(Part::Literals, Prefix::MercuryLiterals, SHT_MERCURY_LITERALS, Rank::Mercury, literals);
        }
        add(Part::Literals, Prefix::Literals, SHT_BANK2, Rank::Constant, literals);
        let own = |part| body.part(plane, part).map(Extent::from);
        let parameters = own(Part::Parameters)
            .map(|extent| Extent { size: linked.program.parameters_size(node).unwrap_or(0).max(slots_end), ..extent });
        let rank = if linked.dialect.separates_segments && slots_end == 0 { Rank::Parameters } else { Rank::Constant };
        add(Part::Parameters, Prefix::Parameters, SHT_BANK0, rank, parameters);
        let shared = kernel.and_then(|kernel| linked.layout.shared.kernels[kernel]);
        add(Part::Shared, Prefix::Shared, SHT_SHARED, Rank::Zeroed, shared_extent(linked, shared, true));
        add(Part::Local, Prefix::Local, SHT_LOCAL, Rank::Zeroed, own(Part::Local));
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

/// A kernel's bank 2, or the literals of a function that keeps its own.
fn literals_extent(Linked { live, layout, .. }: &Linked, node: NodeId) -> Option<Extent> {
    if let Some(kernel) = live.kernel_index(node) {
        let bank = &layout.banks.kernels[kernel];
        return (!bank.functions.is_empty()).then_some(bank.literals);
    }
    let literals = layout.banks.literals.get(&node)?;
    literals.stands_alone.then_some(literals.extent)
}

/// A kernel's count covers its callees'.
fn barrier_flags(file_kind: &dyn FileKind, linked: &Linked, node: NodeId, body: Body) -> u32 {
    if !linked.dialect.barriers_in_section_flags {
        return 0;
    }
    let needs = linked.live.launchable_index(node).and_then(|kernel| file_kind.needs(linked, kernel));
    let count = needs.map_or_else(|| body.barriers(), |needs| needs.value(attribute::NUM_BARRIERS));
    count << SHF_BARRIERS.trailing_zeros() & SHF_BARRIERS
}
