//! Carries out the compiles of one link. A whole step does that for all its targets side by side.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::foundations::diagnostics::{Diagnostic, Policy, Problem, Report, Result, Severity};
use crate::foundations::target::Release;
use crate::interfaces::driver::decide::executable;
use crate::interfaces::driver::decide::services::Services;
use crate::interfaces::driver::phases::Phases;
use crate::interfaces::driver::resolve::merge;
use crate::linking::compile::{self, Cache, Compiler, Lent, Log, Products, Reason, Schedule, Tools};
use crate::linking::config::Config;
use crate::linking::dialect::Dialect;
use crate::linking::explain;
use crate::linking::input::{Arena, HostUses, Loader, MemoryInput, SharedFiles, Storage, Unit};

/// How the sources of one link are to be compiled.
pub struct Order<'o> {
    pub config: &'o Config,
    pub schedule: Schedule<'o>,
    pub lent: Lent<'o>,
    pub cache: Option<Cache>,
    pub is_thin: bool,
    pub policy: Policy,
}

/// What came of an [`Order`]. Its link reports all this when its turn comes.
pub struct Compilation {
    pub products: Result<Products>,
    pub diagnostics: Vec<Diagnostic>,
    pub log: Log,
}

/// How a link reads its inputs.
pub struct Inputs<'i> {
    pub memory: &'i [MemoryInput<'i>],
    pub maps_files: bool,
    pub shared_files: Option<SharedFiles>,
}

/// Whether any unit has PTX or LTO IR.
pub fn has_sources(units: &[Unit]) -> bool {
    units.iter().flat_map(|unit| &unit.images).any(|image| image.module().is_none())
}

/// Carries out the first order on `units`, and the others on the inputs that they read. A result is `None` if its
/// link has nothing to compile, cannot read its inputs, or comes after one that has failed.
pub fn side_by_side(orders: &[Order], units: &[Unit], inputs: &Inputs) -> Result<Vec<Option<Compilation>>> {
    let has_failed = AtomicBool::new(false);
    orders[0].schedule.workers.map_slow(orders.len(), |at| {
        let compilation = match at {
            0 => Some(orders[0].compile(units)),
            _ if has_failed.load(Relaxed) => None,
            _ => orders[at].read_and_compile(inputs),
        };
        if compilation.as_ref().is_some_and(|compilation| compilation.products.is_err()) {
            has_failed.store(true, Relaxed);
        }
        Ok(compilation)
    })
}

impl Order<'_> {
    pub fn compiler(&self) -> Compiler<'_> {
        let tools = Tools::new(self.config, self.schedule.workers, self.cache.as_ref(), self.lent);
        Compiler::new(self.config, self.schedule, tools)
    }

    /// Reads the inputs for this order's target, and compiles them. Errors in reading are left for its link to find.
    fn read_and_compile(&self, inputs: &Inputs) -> Option<Compilation> {
        if self.config.virtual_target {
            return None;
        }
        let storage = Storage::new(inputs.maps_files).sharing(inputs.shared_files.clone());
        let arena = Arena::new(&storage);
        let loader = Loader::new(self.config, &arena, self.schedule.workers);
        let loaded = loader.load(inputs.memory, &mut Report::new("", &mut |_| {})).ok()?;
        if has_sources(&loaded.units) { Some(self.compile(&loaded.units)) } else { None }
    }

    /// Compiles the units' sources, and holds back all messages for the link.
    pub fn compile(&self, units: &[Unit]) -> Compilation {
        let mut unheard = |_: &Diagnostic| {};
        let mut report = Report::new("", &mut unheard);
        report.policy = Policy { stand_in: explain::lto_stand_in(units), ..self.policy.clone() };
        let mut compiler = self.compiler();
        let products = self.run(&mut compiler, units, &mut report);
        Compilation { products, diagnostics: report.diagnostics, log: compiler.finish() }
    }

    /// Compiles the PTX, and then the LTO IR. If thin LTO's result does not link, the default takes its place.
    fn run(&self, compiler: &mut Compiler, units: &[Unit], report: &mut Report) -> Result<Products> {
        let mut products = compiler.assemble_ptx(units)?;
        if !self.config.compile.lto {
            return Ok(products);
        }
        let storage = Storage::reading();
        let host_uses = HostUses::new(self.config, &storage, units);
        let said_before = report.diagnostics.len();
        compiler.optimize(units, host_uses.as_ref(), self.is_thin, &mut products, report)?;
        if products.is_thin
            && let Some(error) = self.trial_link(&products.lto_files)?
        {
            report.diagnostics.truncate(said_before);
            if self.config.verbose {
                report.note(Problem::Undivided(Reason::Unlinkable(error.message).as_last_resort()));
            }
            let is_thin = false;
            compiler.optimize(units, host_uses.as_ref(), is_thin, &mut products, report)?;
        }
        Ok(products)
    }

    /// Links thin LTO's cubins on trial, and gives the first error. Code that is compiled separately can need more
    /// registers or memory than the whole program does. What is undefined does not count, since it may yet come from
    /// libcudadevrt.
    fn trial_link(&self, cubins: &[Vec<u8>]) -> Result<Option<Diagnostic>> {
        let images = compile::lto_modules(cubins.iter().map(Vec::as_slice))?;
        let mut units = vec![Unit { images, ..Unit::default() }];
        let release = units[0].modules().next().map_or(Release::DEFAULT, |module| module.release);
        let dialect = Dialect::new(self.config.arch.nearest_release(release), self.config.arch);
        let mut unheard = |_: &Diagnostic| {};
        let mut report = Report::new("", &mut unheard);
        report.policy.notes = false;
        let linked = merge::resolve(&dialect, &mut units, None, || Ok(Vec::new()), &mut report).and_then(|program| {
            let services =
                Services { workers: self.schedule.workers, report: &mut report, phases: &mut Phases::start() };
            executable::decide(self.config, &[], dialect, program, None, services)
        });
        self.schedule.workers.check_cancelled()?;
        if let Err(stop) = linked {
            report.add_stop(stop);
        }
        let counts = |found: &Diagnostic| found.severity >= Severity::Error && found.undefined_symbol().is_none();
        Ok(report.diagnostics.into_iter().find(counts))
    }
}
