//! Shared memory. A variable that several kernels reach has one offset in all of them, and variables
//! that no kernel reaches together lie on top of each other. The rest follow, then the dynamic array.

use foldhash::{HashMap, HashSet};

use super::fixed::FixedShared;
use super::order::{Variable, by_alignment, merge_sort};
use super::overlay::Users;
use super::{Extent, Subject, SymbolUse, UNPLACED};
use crate::formats::cubin::{Part, Plane, Role};
use crate::linking::config::Config;
use crate::linking::link::ids::{NodeId, SymbolId};
use crate::linking::link::liveness::Liveness;
use crate::linking::link::program::Program;
use crate::linking::link::reach::Reach;

pub const DYNAMIC_ALIGN: u64 = 16;
pub(super) const DYNAMIC: Extent = Extent { size: 0, align: DYNAMIC_ALIGN };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SharedHome {
    /// The section of the one kernel that reaches it.
    Kernel(NodeId),
    /// `.nv_debug.shared`.
    Overlay,
}

/// Where a shared variable lies.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    pub home: SharedHome,
    pub offset: u64,
}

impl Place {
    pub(super) fn in_kernel(kernel: NodeId, offset: u64) -> Self {
        Place { home: SharedHome::Kernel(kernel), offset }
    }

    pub(super) fn in_overlay(offset: u64) -> Self {
        Place { home: SharedHome::Overlay, offset }
    }
}

/// The shared variables of a link.
pub(super) struct Variables {
    /// For each kernel, those in its own section.
    pub own: Vec<Vec<Variable>>,
    /// Those that any function may use. Dynamic arrays are among them only because they change how the others are
    /// sorted.
    pub others: Vec<Variable>,
}

#[derive(Default)]
pub struct Shared {
    /// The shared memory of each live kernel that has any, without the system's reserve.
    pub kernels: Vec<Option<Extent>>,
    /// The variables of several kernels or of none.
    pub overlay: Option<Extent>,
    pub has_dynamic: bool,
    /// Each dynamic array has one offset, whichever function uses it.
    pub has_fixed_arrays: bool,
    /// An extensible program has variables whose symbols ptxas has removed.
    pub has_nameless_variables: bool,
    /// The bytes that each kernel's memory has before these, for the system.
    pub reserve: u64,
    /// The users of dynamic memory whose start nvlink would misalign, and their kernels.
    pub realigned: Vec<NodeId>,
    pub fixed: FixedShared,
    /// Those of the kernels in `fixed` that also reach the overlay.
    pub(super) kernels_with_overlay: HashSet<usize>,
    pub(super) places: HashMap<SymbolId, Place>,
    /// Where dynamic shared memory starts, for each function that uses it.
    pub(super) dynamic_offsets: HashMap<NodeId, u64>,
}

impl Shared {
    /// Lays out the shared memory of a final link: the overlaid variables, the fixed ones, each kernel's own, and last
    /// the dynamic arrays.
    pub fn new(config: &Config, subject: Subject, uses: &[SymbolUse]) -> Self {
        let Subject { dialect, program, live, reach } = subject;
        let reserve = if config.reserve_system_shared { dialect.reserved_shared } else { 0 };
        let mut shared = Shared { reserve, has_fixed_arrays: config.debug, ..Shared::default() };
        shared.places.reserve(program.modules.iter().map(|module| module.summary.shared_variables.len()).sum());
        let Variables { mut own, others: variables } = find_variables(program, live);
        shared.fixed = FixedShared::new(subject);
        // With `--reserve-null-pointer`, each region starts with one unused byte.
        let start = Extent { size: config.reserve_null_pointer.into(), align: 1 };
        let has_overlaid = shared.place_overlaid(config, reach, uses, &variables, &mut own, start);
        shared.place_fixed(subject);
        shared.place_own(config, &live.kernels, own, start);
        shared.adopt_finished_sections(program, live);
        let arrays = variables.iter().filter(|variable| variable.extent.size == 0).map(|variable| variable.symbol);
        let arrays: HashSet<SymbolId> = arrays.collect();
        let dynamic_align = arrays.iter().map(|&array| program.symbol(array).value).fold(1, u64::max);
        let dynamic_users = shared.place_dynamic(config, subject, &arrays);
        if has_overlaid {
            shared.align_to_overlay(config, subject, if dialect.aligns_dynamic_shared { dynamic_align } else { 1 });
        }
        if dialect.aligns_dynamic_shared {
            // A kernel that reaches an array ends on a multiple of its alignment.
            for kernel in dynamic_users {
                let extent = shared.kernels[kernel].get_or_insert_default();
                extent.size = extent.size.next_multiple_of(extent.align);
            }
            if config.debug {
                // For the debugger, nvlink then makes the arrays start where the kernels now end.
                shared.place_dynamic(config, subject, &arrays);
            }
        }
        shared
    }

    /// Places the used variables that several kernels or none reach in the overlay, and tells if there are any. It sets
    /// each kernel's extent to cover those that it reaches. A variable that just one kernel reaches joins that kernel's
    /// `own`.
    fn place_overlaid(
        &mut self,
        config: &Config,
        reach: &Reach,
        uses: &[SymbolUse],
        variables: &[Variable],
        own: &mut [Vec<Variable>],
        start: Extent,
    ) -> bool {
        // An item is a variable's index in `variables`. Dynamic arrays get no uses here, and so no place.
        let sized = variables.iter().zip(0..).filter(|(variable, _)| variable.extent.size > 0);
        let numbers: HashMap<SymbolId, usize> = sized.map(|(variable, item)| (variable.symbol, item)).collect();
        let items: Vec<_> = uses.iter().filter_map(|each| Some((each.user, *numbers.get(&each.symbol)?))).collect();
        let users = Users::new(&reach.collect(&items), variables.len());
        let mut is_named = vec![false; variables.len()];
        for &(_, item) in &items {
            is_named[item] = true;
        }

        // The variables are taken in the inputs' order or, if the layout is optimised, the largest first.
        let mut order: Vec<usize> = (0..variables.len()).collect();
        if config.optimize_layout {
            order = merge_sort(order, |&one, &other| variables[one].extent.size > variables[other].extent.size);
        }
        let mut overlaid = Vec::new();
        for item in order.into_iter().filter(|&item| is_named[item]) {
            match users.sole_kernel(item) {
                Some(kernel) => own[kernel].push(variables[item]),
                None => overlaid.push(item),
            }
        }
        // Kernels of one class reach the same variables, so their extent is worked out once.
        let mut extents: Vec<Option<Extent>> = vec![None; users.class_count()];
        for group in users.group(|at| variables[at].extent, &overlaid, config.optimize_layout) {
            let offset = self.overlay.get_or_insert(start).append(group.extent);
            for item in group.members {
                self.places.insert(variables[item].symbol, Place::in_overlay(offset));
                for &class in users.classes_of(item) {
                    extents[class as usize].get_or_insert_default().cover(offset, variables[item].extent);
                }
            }
        }
        self.kernels = users.class_of.iter().map(|&class| extents[class as usize]).collect();
        !overlaid.is_empty()
    }

    /// Appends to each kernel the variables that only it reaches.
    fn place_own(&mut self, config: &Config, kernels: &[NodeId], own: Vec<Vec<Variable>>, start: Extent) {
        for (index, mut variables) in own.into_iter().enumerate() {
            variables.retain(|variable| !self.fixed.all.contains(&variable.symbol));
            if config.optimize_layout {
                variables = by_alignment(variables);
            }
            for variable in variables {
                let offset = self.kernels[index].get_or_insert(start).append(variable.extent);
                self.places.insert(variable.symbol, Place::in_kernel(kernels[index], offset));
            }
        }
    }

    /// Makes room at the start of each kernel's memory for the variables whose offsets an earlier link has filled in,
    /// and places those that a function owns. It notes the kernels that have overlaid variables there too.
    fn place_fixed(&mut self, Subject { program, live, .. }: Subject) {
        for (&kernel, variables) in &self.fixed.of_kernel {
            let Some(extent) = self.fixed.extent(program, kernel) else { continue };
            if self.kernels[kernel].is_some() {
                self.kernels_with_overlay.insert(kernel);
            }
            self.kernels[kernel].get_or_insert_default().cover(0, extent);
            for &variable in variables.iter().filter(|&&variable| program.owner(variable).is_some()) {
                self.places.insert(variable, Place::in_kernel(live.kernels[kernel], program.symbol(variable).value));
            }
        }
    }

    /// Takes over the shared memory of the kernels of an extensible whole program, which is laid out already.
    fn adopt_finished_sections(&mut self, program: &Program, live: &Liveness) {
        for (id, module) in program.modules.entries().filter(|(_, module)| module.is_extensible) {
            for (node, body) in live.written_functions(program, id) {
                if let Some((kernel, section)) = live.kernel_index(node).zip(body.part(Plane::Machine, Part::Shared)) {
                    self.kernels[kernel].get_or_insert_default().cover(0, section.into());
                    self.has_nameless_variables |= section.size > 0 && module.summary.shared_variables.is_empty();
                }
            }
            for variable in module.summary.shared_variables.iter().map(|&index| program.id(id, index)) {
                if let Some(owner) = program.owner(variable) {
                    self.places.insert(variable, Place::in_kernel(owner.function, program.symbol(variable).value));
                }
            }
        }
    }

    /// Raises the alignment of the overlay and of every kernel's memory, as nvlink does once there is an overlay. It
    /// becomes at least `least`, and that of all variables outside kernels. If there is dynamic memory and that
    /// alignment reaches [`DYNAMIC_ALIGN`], a kernel without shared memory gets an empty section, unless
    /// `--kernels-used` leaves it out.
    pub(super) fn align_to_overlay(&mut self, config: &Config, Subject { program, live, .. }: Subject, least: u64) {
        let align = program.modules.iter().map(|module| module.summary.shared_align.into()).fold(least, u64::max);
        let looks_dynamic = self.has_dynamic && align >= DYNAMIC_ALIGN;
        let is_root = live.kernels.iter().map(|kernel| config.use_host_info || !live.spared_kernels.contains(kernel));
        for (extent, is_root) in self.kernels.iter_mut().zip(is_root).chain([(&mut self.overlay, true)]) {
            if extent.is_some() || is_root && looks_dynamic {
                extent.get_or_insert_default().cover(0, Extent { size: 0, align });
            }
        }
    }

    pub fn place(&self, symbol: SymbolId) -> Option<Place> {
        self.places.get(&symbol).copied()
    }

    /// Whether a function uses dynamic memory at an offset of its own, and not at one that is fixed for each array.
    pub fn has_own_dynamic_offset(&self, function: NodeId) -> bool {
        !self.has_fixed_arrays && self.dynamic_offsets.contains_key(&function)
    }

    /// Where dynamic memory starts for a function; [`UNPLACED`] if it uses none.
    pub fn dynamic_offset(&self, function: NodeId) -> u64 {
        self.dynamic_offsets.get(&function).copied().unwrap_or(UNPLACED)
    }

    /// The offset of a dynamic array in a function's code.
    pub fn array_offset(&self, function: NodeId, array: SymbolId) -> u64 {
        match self.place(array) {
            Some(place) if self.has_fixed_arrays => place.offset,
            _ => self.dynamic_offset(function),
        }
    }
}

/// Sorts the chosen shared variables into each live kernel's own and the others.
pub(super) fn find_variables(program: &Program, live: &Liveness) -> Variables {
    let mut own = vec![Vec::new(); live.kernels.len()];
    let mut others = Vec::new();
    for (id, module) in program.modules.entries().filter(|(_, module)| !module.is_extensible) {
        for &index in module.summary.shared_variables.iter().filter(|&&index| program.is_chosen(id, index)) {
            let variable = Variable::of(program, program.id(id, index));
            let symbol = program.symbol(variable.symbol);
            if symbol.is_dynamic_shared() || symbol.role == Role::SharedVariables {
                others.push(variable);
            } else if symbol.role == Role::Part(Part::Shared) {
                // As in nvlink, the local variables of a weak kernel's losing copies take up room too.
                let kernel = program.owner(variable.symbol).and_then(|owner| live.kernel_index(owner.function));
                if let Some(kernel) = kernel {
                    own[kernel].push(variable);
                }
            }
        }
    }
    Variables { own, others }
}
