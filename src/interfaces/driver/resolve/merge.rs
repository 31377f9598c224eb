//! Decides which modules take part in the link, and resolves their symbols.

use crate::formats::cubin::Module;
use crate::foundations::diagnostics::{Problem, Report, Result};
use crate::foundations::target::Release;
use crate::linking::dialect::Dialect;
use crate::linking::explain::conflicts;
use crate::linking::input::{Image, Unit};
use crate::linking::link::program::Program;
use crate::linking::link::resolve::Resolver;

/// Resolves the symbols of all the modules that the link needs. It moves the modules out of `units`, and removes the
/// units that are not linked. `load_runtime` gives libcudadevrt's units. They are added before the unit at
/// `runtime_position` if a function is missing by then, or else at the end if one is missing there.
pub fn resolve<'a>(
    dialect: &Dialect,
    units: &mut Vec<Unit<'a>>,
    runtime_position: Option<usize>,
    load_runtime: impl FnOnce() -> Result<Vec<Unit<'a>>>,
    report: &mut Report,
) -> Result<Program<'a>> {
    let symbols = units.iter().flat_map(Unit::modules).map(|module| module.symbols.len()).sum();
    let mut merger = Merger {
        resolver: Resolver::new(dialect, symbols),
        linked: Vec::with_capacity(units.len()),
        waiting: Vec::new(),
        bound_release: None,
        report,
    };
    // It is loaded at most once, and only if it was given.
    let mut load_runtime = runtime_position.is_some().then_some(load_runtime);
    let mut offer_runtime = |merger: &mut Merger<'a, '_, '_>| -> Result<()> {
        if load_runtime.is_some()
            && merger.resolver.lacks_a_function()
            && let Some(load) = load_runtime.take()
        {
            for unit in load()? {
                merger.add(unit)?;
            }
        }
        Ok(())
    };
    for (position, unit) in units.drain(..).enumerate() {
        if runtime_position == Some(position) {
            offer_runtime(&mut merger)?;
        }
        if unit.on_demand { merger.waiting.push(Some(unit)) } else { merger.add(unit)? }
    }
    merger.add_needed_members()?;
    offer_runtime(&mut merger)?;
    *units = merger.linked;
    Ok(merger.resolver.finish())
}

struct Merger<'a, 'r, 'o> {
    resolver: Resolver<'a>,
    linked: Vec<Unit<'a>>,
    /// Bare cubins from archives.
    waiting: Vec<Option<Unit<'a>>>,
    /// Of the first module with an attribute that binds the others to its release.
    bound_release: Option<Release>,
    report: &'r mut Report<'o>,
}

impl<'a> Merger<'a, '_, '_> {
    /// Gives a unit's modules to the resolver. The first one with a conflict ends the link.
    fn add(&mut self, mut unit: Unit<'a>) -> Result<()> {
        for image in unit.images.drain(..) {
            let Image::Cubin(module) = image else { continue };
            let is_mixed = self.report_mixed_releases(&module);
            let found = self.resolver.add(module);
            let program = &self.resolver.program;
            for conflict in &found {
                self.report.error(conflicts::problem(program, conflict), || conflicts::notes(program, conflict));
            }
            if !found.is_empty() || is_mixed {
                return Err(Problem::MergeFailed.into());
            }
        }
        self.linked.push(unit);
        Ok(())
    }

    /// Reports an error if `module` is bound to another release than an earlier one is, and says whether it did.
    fn report_mixed_releases(&mut self, module: &Module) -> bool {
        if !module.summary.is_release_bound {
            return false;
        }
        let first = *self.bound_release.get_or_insert(module.release);
        if first == module.release {
            return false;
        }
        let note = || vec!["compile all files that use -fdevice-sanitize with one toolkit".into()];
        self.report.error(Problem::SanitizerMismatch(module.name.clone(), module.release.0, first.0), note);
        true
    }

    /// For each undefined symbol that is neither weak nor local, adds the first waiting member that defines it, and so
    /// on for what those members declare.
    fn add_needed_members(&mut self) -> Result<()> {
        let mut providers = foldhash::HashMap::default();
        // In reverse, so that the first member to define a name overwrites the later ones.
        for (at, unit) in self.waiting.iter().enumerate().rev() {
            let symbols = unit.iter().flat_map(Unit::modules).flat_map(|module| &module.symbols);
            providers.extend(
                symbols.filter(|symbol| symbol.is_defined() && !symbol.is_local()).map(|symbol| (symbol.name, at)),
            );
        }
        // The list of symbols grows while it is walked, since each member that is added brings its own.
        let mut next = 0;
        while !providers.is_empty()
            && let Some(resolved) = self.resolver.program.symbols.get(next)
        {
            next += 1;
            let symbol = self.resolver.program.at(resolved.site);
            let is_needed = !symbol.is_defined() && !symbol.is_local() && !symbol.is_weak();
            if is_needed && let Some(unit) = providers.get(symbol.name).and_then(|&at| self.waiting[at].take()) {
                self.add(unit)?;
            }
        }
        Ok(())
    }
}
