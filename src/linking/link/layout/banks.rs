//! The constant banks that each kernel has for itself: bank 2 for literals, and the end of bank 0 for textures.
//!
//! A function's code is shared by its kernels, so its literals must have one offset in all their banks.
//!
//! They therefore start where the fullest of those banks ends so far, and each of the banks gets a copy. That can leave
//! a gap in the others.
//!
//! ```text
//! k1 has 8 bytes of its own, and k2 has 24; both call f, which has 16
//! f's go to offset 24:   k1 = [own 8][gap 16][f 16]      k2 = [own 24][f 16]
//! ```

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::order::merge_sort;
use super::{Extent, Subject, SymbolUse};
use crate::formats::cubin::{Module, Part, Plane, Role, Section, elf};
use crate::linking::link::ids::{NodeId, SymbolId};
use crate::linking::link::item_set::holders;
use crate::linking::link::program::{Program, Site};
use crate::linking::link::reach::Reach;

pub const BANK_SIZE: u64 = 0x10000;
pub const SLOT_SIZE: u64 = 4;

#[derive(Default, Clone)]
pub struct KernelBanks {
    /// The functions whose literals are in this kernel's bank 2.
    pub functions: Vec<NodeId>,
    pub literals: Extent,
    /// A kernel that reaches any texture, or is the only kernel, has a slot for every texture.
    pub has_slots: bool,
}

/// A function's literals. nvlink appends those of each weak copy that loses to the chosen one.
#[derive(Default)]
pub struct Literals {
    pub copies: Vec<LiteralsPart>,
    /// Where each named table starts among them.
    pub starts: Vec<u64>,
    pub extent: Extent,
    /// In the kernels' banks.
    pub offset: u64,
    /// They keep a section of their own, and join no kernel's.
    pub stands_alone: bool,
}

/// What one copy of a function adds to its literals.
pub struct LiteralsPart {
    /// The copy's function symbol.
    pub site: Site,
    /// Its bytes among those of all copies.
    pub bytes: Range<u64>,
}

impl Literals {
    /// Appends the `section` of the copy at `site`, and notes where its named literals, the `tables`, start. The chosen
    /// copy is cut after its last table.
    fn append_copy(&mut self, program: &Program, site: Site, section: &Section, tables: &[Range<u64>]) {
        let size = match tables.iter().map(|table| table.end).max() {
            Some(end) if program.is_chosen(site.module, site.index) => end.min(section.size),
            _ => section.size,
        };
        let offset = self.extent.append(Extent { size, ..section.into() });
        self.copies.push(LiteralsPart { site, bytes: offset..offset + size });
        self.starts.extend(tables.iter().map(|table| offset + table.start));
        self.starts.sort();
    }
}

/// A function's literals go into a kernel's bank.
pub struct CopyOfLiterals {
    pub kernel: NodeId,
    pub function: NodeId,
}

/// Where the driver puts the index of a texture, a sampler or a surface.
pub struct Slot {
    pub image: SymbolId,
    pub offset: u64,
}

#[derive(Default)]
pub struct Banks {
    /// In the order of the live kernels.
    pub kernels: Vec<KernelBanks>,
    pub literals: HashMap<NodeId, Literals>,
    /// In nvlink's order.
    pub copies_of_literals: Vec<CopyOfLiterals>,
    /// The offset of the losing copy that was placed last.
    pub last_losing_copy: u64,
    /// Every texture, sampler and surface, in the order of their slots.
    pub images: Vec<SymbolId>,
    slot_numbers: HashMap<SymbolId, u64>,
    /// After the longest parameter list of any kernel.
    slots_start: u64,
}

/// The ranges of a module's named literals, by the symbol of their function. Of the chosen copy nvlink takes no more
/// than these: in a -r output, what follows is from copies that lost in that link.
fn named_literals(module: &Module) -> HashMap<u32, Vec<Range<u64>>> {
    let mut named: HashMap<u32, Vec<_>> = HashMap::default();
    for symbol in module.symbols.iter().filter(|symbol| symbol.role == Role::Part(Part::Literals) && symbol.size > 0) {
        named.entry(symbol.owner).or_default().push(symbol.value..symbol.value.saturating_add(symbol.size));
    }
    named
}

impl Banks {
    /// Lays out each live kernel's bank of literals and its texture slots.
    pub fn new(subject: Subject, uses: &[SymbolUse]) -> Self {
        let Subject { program, live, reach, .. } = subject;
        let (mut banks, mut functions) = Banks::with_own_literals(program, &live.kernels);
        // The kernels' own literals are placed already. Those of their callees follow, the last function's first.
        functions.retain(|&node| {
            reach.is_reached(node) && !program.nodes[node].is_kernel && !banks.literals[&node].stands_alone
        });
        functions.reverse();
        banks.place_literals(reach, &live.kernels, &functions);
        banks.place_textures(subject, uses);
        banks
    }

    /// Makes banks that hold only the kernels' own literals. Gives them, and all the functions that have literals.
    pub(super) fn with_own_literals(program: &Program, kernels: &[NodeId]) -> (Self, Vec<NodeId>) {
        let mut banks = Banks { kernels: vec![KernelBanks::default(); kernels.len()], ..Banks::default() };
        let functions = banks.gather_literals(program);
        for (kernel, bank) in kernels.iter().zip(&mut banks.kernels) {
            if let Some(own) = banks.literals.get(kernel) {
                bank.functions.push(*kernel);
                bank.literals = own.extent;
            }
        }
        (banks, functions)
    }

    /// Fills `self.literals`. Gives the functions that have any, in the order in which nvlink meets their sections.
    fn gather_literals(&mut self, program: &Program) -> Vec<NodeId> {
        let mut functions = Vec::new();
        for (id, module) in program.modules.entries().filter(|(_, module)| module.summary.has_literals) {
            let section = |function| module.part(function, Plane::Machine, Part::Literals);
            let mut found: Vec<_> =
                module.functions.iter().filter_map(|function| Some((function.symbol, section(function)?))).collect();
            found.sort_by_key(|(_, section)| section.symbol);
            let named = named_literals(module);
            for (index, section) in found {
                let node = program.node(id, index);
                let literals = self.literals.entry(node).or_insert_with(|| {
                    functions.push(node);
                    Literals { stands_alone: true, ..Literals::default() }
                });
                // They stand alone as long as no chosen copy has been met that has literals.
                literals.stands_alone &= !program.is_chosen(id, index);
                if program.outlasts_choice(id, index) {
                    let tables = named.get(&index).map_or(&[][..], Vec::as_slice);
                    literals.append_copy(program, Site { module: id, index }, section, tables);
                }
            }
        }
        self.literals.retain(|_, literals| !literals.copies.is_empty());
        functions.retain(|function| self.literals.contains_key(function));
        functions
    }

    /// Gives the literals of each of `functions` one offset in the banks of all the kernels that reach it. It grows
    /// those banks, and lists each copy that goes into one.
    fn place_literals(&mut self, reach: &Reach, kernels: &[NodeId], functions: &[NodeId]) {
        let items = Vec::from_iter(functions.iter().copied().zip(0..));
        let kernels_reaching = holders(&reach.collect(&items), functions.len());
        for (item, function) in functions.iter().enumerate() {
            let Some(literals) = self.literals.get_mut(function) else { continue };
            // This takes the largest size and alignment among those banks, so that the literals follow them all.
            let mut all_banks = Extent::default();
            for &kernel in kernels_reaching.get(item) {
                all_banks.cover(0, self.kernels[kernel as usize].literals);
            }
            literals.offset =
                all_banks.append(Extent { align: all_banks.align.max(literals.extent.align), ..literals.extent });
            // Any copy after the first is one that lost.
            if let [_, .., last] = &literals.copies[..] {
                self.last_losing_copy = literals.offset + last.bytes.start;
            }
            for &kernel in kernels_reaching.get(item).iter().rev() {
                let bank = &mut self.kernels[kernel as usize];
                self.copies_of_literals.push(CopyOfLiterals { kernel: kernels[kernel as usize], function: *function });
                bank.functions.push(*function);
                bank.literals = Extent { size: all_banks.size.next_multiple_of(all_banks.align), ..all_banks };
            }
        }
    }

    /// Numbers the slots of all textures, samplers and surfaces, and decides which kernels have them.
    fn place_textures(&mut self, Subject { dialect, program, live, reach }: Subject, uses: &[SymbolUse]) {
        // All uses are the one item 0, since it only matters whether a kernel reaches any.
        let users: Vec<_> = uses
            .iter()
            .filter(|each| program.symbol(each.symbol).is_texture_like())
            .map(|each| (each.user, 0))
            .collect();
        if users.is_empty() {
            return;
        }
        let of_kind = |kind| program.symbols.ids().rev().filter(move |&symbol| program.symbol(symbol).kind() == kind);
        let images = [elf::STT_TEXTURE, elf::STT_SAMPLER, elf::STT_SURFACE].into_iter().flat_map(of_kind).collect();
        // nvlink's sort shuffles them, though it finds them all equal.
        self.images = merge_sort(images, |_, _| true);
        self.slot_numbers = self.images.iter().copied().zip(0..).collect();
        let parameters = live.kernels.iter().filter_map(|&kernel| program.parameters_size(kernel));
        self.slots_start =
            parameters.fold(dialect.first_texture_slot, u64::max).next_multiple_of(dialect.texture_slots_align);
        let direct: HashSet<NodeId> = users.iter().map(|&(node, _)| node).collect();
        for ((bank, set), &kernel) in self.kernels.iter_mut().zip(reach.collect(&users)).zip(&live.kernels) {
            // An idle kernel's callees do not count.
            let uses_any = if live.reasons[kernel].is_idle() { direct.contains(&kernel) } else { !set.is_empty() };
            bank.has_slots = uses_any || live.sole_kernel == Some(kernel);
        }
    }

    /// The offset of the first slot. Mercury keeps the slots in a section of their own.
    fn slots_start(&self, plane: Plane) -> u64 {
        if plane == Plane::Machine { self.slots_start } else { 0 }
    }

    /// The offset of the slot of a texture, a sampler or a surface.
    pub fn slot(&self, image: SymbolId, plane: Plane) -> Option<u64> {
        Some(self.slots_start(plane) + SLOT_SIZE * self.slot_numbers.get(&image)?)
    }

    /// The texture slots of a kernel, in order; none if it has no slots.
    pub fn slots(&self, kernel: usize, plane: Plane) -> impl Iterator<Item = Slot> {
        let images = if self.kernels[kernel].has_slots { self.images.as_slice() } else { &[] };
        let offsets = (self.slots_start(plane)..).step_by(SLOT_SIZE as usize);
        images.iter().zip(offsets).map(|(&image, offset)| Slot { image, offset })
    }

    /// The offset after a kernel's last slot; 0 if it has none.
    pub fn slots_end(&self, kernel: usize, plane: Plane) -> u64 {
        self.slots(kernel, plane).last().map_or(0, |slot| slot.offset + SLOT_SIZE)
    }
}
