//! The stage that lets a link call the device functions of a finished program or library.
//!
//! The result is a cubin of its own, which cannot see the program's variables. So only code can be borrowed.

use foldhash::HashSet;

use crate::formats::cubin::Module;
use crate::foundations::diagnostics::{Problem, Report, Result, demangle};
use crate::linking::input::{Image, Unit};
use crate::linking::uses::{Footprint, ItemKind, Outline, Roots, Scope, Site};

fn outline(module: &Module) -> Outline {
    let mut outline = Outline::default();
    outline.add(module);
    outline
}

/// Whether some module declares what none defines. libcudadevrt may yet define it.
pub fn lacks_definitions(units: &[Unit]) -> bool {
    let symbols = || units.iter().flat_map(Unit::modules).flat_map(|module| &module.symbols);
    let defined = HashSet::from_iter(symbols().filter(|symbol| symbol.is_defined()).map(|symbol| symbol.name));
    let mut needed = symbols().filter(|symbol| !symbol.is_defined() && !symbol.is_local() && !symbol.is_weak());
    needed.any(|symbol| !defined.contains(symbol.name) && !crate::formats::cubin::is_system_call(symbol.name))
}

/// The names of the kernels that are not borrowed.
pub fn own_kernels<'a>(units: &[Unit<'a>]) -> Vec<&'a [u8]> {
    let symbols = units.iter().flat_map(Unit::modules).flat_map(|module| &module.symbols);
    symbols.filter(|symbol| symbol.is_kernel() && symbol.is_defined()).map(|symbol| symbol.name).collect()
}

/// Leaves in `lenders` the modules that the `units` need. With `keeps_all`, dead code needs its definitions too.
pub fn keep_needed(units: &[Unit], lenders: &mut Vec<Unit>, keeps_all: bool, report: &mut Report) -> Result<()> {
    let mut outlines = Vec::from_iter(units.iter().flat_map(Unit::modules).map(outline));
    let own = Vec::from_iter(0..outlines.len());
    let lent = Vec::from_iter(lenders.iter().flat_map(Unit::modules));
    outlines.extend(lent.iter().copied().map(outline));
    let outlines = Vec::from_iter(&outlines);
    let offered = Scope::new(&outlines, own.len()..outlines.len());
    let roots = Roots { modules: &own, has_all_functions: keeps_all };
    let found = Footprint::new(Scope::new(&outlines, own.iter().copied()), roots, &offered);
    let is_state = |site: &&Site| site.module >= own.len() && offered.item(**site).kind == ItemKind::Variable;
    for &site in found.reached.iter().filter(is_state) {
        let note =
            "the linked kernels would have a copy of their own; pass them its address, or its value, as an argument";
        let problem = Problem::BorrowsState(demangle(offered.name(site)), lent[site.module - own.len()].name.clone());
        report.error(problem, || vec![note.into()]);
    }
    let mut number = own.len()..;
    for lender in lenders.iter_mut() {
        let is_needed = |_: &Image| number.next().is_some_and(|module| found.borrowed.contains_key(&module));
        lender.images.retain(is_needed);
    }
    lenders.retain(|lender| !lender.images.is_empty());
    report.check()
}
