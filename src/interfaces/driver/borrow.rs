//! The stage that lets a link call the device functions of a finished program or library.
//!
//! The result is a cubin of its own, which cannot see the program's variables. So only code can be borrowed.

use foldhash::HashSet;

use super::state::Pipeline;
use crate::formats::cubin::{Module, is_system_call};
use crate::foundations::diagnostics::{Problem, Report, Result, demangle};
use crate::linking::config::CubinKind;
use crate::linking::input::{Loader, Storage, Unit};
use crate::linking::uses::{Footprint, ItemKind, Outline, Roots, Scope, Site};

impl Pipeline<'_, '_, '_> {
    /// Appends to `units` the modules that they need from a program or a shared library, if this is a final link that
    /// lacks definitions. If it appends any, it calls off the comparison with nvlink and returns the names of the
    /// link's own kernels. Otherwise it returns `None`.
    pub(super) fn borrow<'a>(
        &mut self,
        units: &mut Vec<Unit<'a>>,
        loader: &Loader<'a, '_>,
        storage: &'a Storage,
    ) -> Result<Option<Vec<&'a [u8]>>> {
        let is_final = matches!(self.config.kind, CubinKind::Executable);
        let can_borrow = is_final && units.iter().any(|unit| unit.lender.is_some());
        if !can_borrow || !lacks_definitions(units) {
            return Ok(None);
        }
        let mut lenders = loader.decode_lenders(units)?;
        let order = self.order(self.config);
        order.compiler().assemble_ptx(&lenders)?.install(&mut lenders, storage)?;
        for lender in lenders.iter().filter(|lender| lender.images.is_empty()) {
            let cause = "it has no relocatable machine code or PTX for this target, or --slim has removed that";
            self.report.note(Problem::NotLinked(lender.name.clone(), cause));
        }
        let keeps_all = self.config.debug_requested || self.config.preserve_relocations;
        keep_needed(units, &mut lenders, keeps_all, self.report)?;
        if lenders.is_empty() {
            return Ok(None);
        }
        if self.reference.take().is_some() {
            self.report
                .info(Problem::Statistics("not compared with nvlink, which cannot take code from a program".into()));
        }
        let kernels = own_kernels(units);
        units.append(&mut lenders);
        Ok(Some(kernels))
    }
}

fn outline(module: &Module) -> Outline {
    let mut outline = Outline::default();
    outline.add(module);
    outline
}

/// Whether some module declares what none defines. libcudadevrt may yet define it.
fn lacks_definitions(units: &[Unit]) -> bool {
    let symbols = || units.iter().flat_map(Unit::modules).flat_map(|module| &module.symbols);
    let defined = HashSet::from_iter(symbols().filter(|symbol| symbol.is_defined()).map(|symbol| symbol.name));
    let mut needed = symbols().filter(|symbol| !symbol.is_defined() && !symbol.is_local() && !symbol.is_weak());
    needed.any(|symbol| !defined.contains(symbol.name) && !is_system_call(symbol.name))
}

/// The names of the kernels that are not borrowed.
fn own_kernels<'a>(units: &[Unit<'a>]) -> Vec<&'a [u8]> {
    let symbols = units.iter().flat_map(Unit::modules).flat_map(|module| &module.symbols);
    symbols.filter(|symbol| symbol.is_kernel() && symbol.is_defined()).map(|symbol| symbol.name).collect()
}

/// Leaves in `lenders` only the modules that the `units` need, and fails if the `units` reach a lender's variable. With
/// `keeps_all`, dead code needs its definitions too.
fn keep_needed(units: &[Unit], lenders: &mut Vec<Unit>, keeps_all: bool, report: &mut Report) -> Result<()> {
    // Each module gets an outline. The link's own come first, and the lenders' follow.
    let mut outlines = Vec::from_iter(units.iter().flat_map(Unit::modules).map(outline));
    let own = Vec::from_iter(0..outlines.len());
    let lent = Vec::from_iter(lenders.iter().flat_map(Unit::modules));
    outlines.extend(lent.iter().copied().map(outline));
    let outlines = Vec::from_iter(&outlines);
    // Find what the link's own modules reach in the lenders', and refuse each variable among that.
    let offered = Scope::new(&outlines, own.len()..outlines.len());
    let roots = Roots { modules: &own, has_all_functions: keeps_all };
    let footprint = Footprint::new(Scope::new(&outlines, own.iter().copied()), roots, &offered);
    let is_lent_variable = |site: &&Site| site.module >= own.len() && offered.item(**site).kind == ItemKind::Variable;
    for &site in footprint.reached.iter().filter(is_lent_variable) {
        let note =
            "the linked kernels would have a copy of their own; pass them its address, or its value, as an argument";
        let problem = Problem::BorrowsState(demangle(offered.name(site)), lent[site.module - own.len()].name.clone());
        report.error(problem, || vec![note.into()]);
    }
    // Keep only the borrowed modules. The lenders' modules are numbered in order, after the link's own.
    let mut module = own.len();
    for lender in lenders.iter_mut() {
        for image in std::mem::take(&mut lender.images) {
            if footprint.borrowed.contains_key(&module) {
                lender.images.push(image);
            }
            module += 1;
        }
    }
    lenders.retain(|lender| !lender.images.is_empty());
    report.check()
}
