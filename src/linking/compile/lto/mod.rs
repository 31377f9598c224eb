//! Link-time optimisation: LTO IR to PTX, and that to machine code.
//!
//! By default the optimiser and ptxas each run once, as in nvlink: see `whole`. `thin` is separate compilation.

mod blame;
mod direct;
mod product;
mod reason;
mod request;
mod thin;
mod whole;

use std::time::Instant;

use super::key::Key;
use super::tools::JobRecord;
use crate::foundations::diagnostics::{Result, Stop};
pub use product::Product;
pub use reason::Reason;
pub use request::{Lto, Milestone, Route};
use thin::Setback;

impl Lto<'_> {
    /// Returns the result from the cache, or makes it and stores it there.
    pub fn compile(&self) -> Result<Product> {
        let start = Instant::now();
        let Some((cache, key)) = self.tools.cache().zip(self.key()) else { return self.compile_anew() };
        if let Some(product) = cache.get(key).and_then(Product::from_entry) {
            self.tools.records.lock().push(JobRecord::new("LTO result", "", start, true));
            return Ok(product);
        }
        let product = self.compile_anew()?;
        if let Some(entry) = product.to_entry() {
            cache.put(key, &entry);
        }
        Ok(product)
    }

    /// Compiles without looking for the final result in the cache. If thin LTO gives up, the default takes over.
    fn compile_anew(&self) -> Result<Product> {
        if !self.is_thin {
            return self.compile_as_nvlink();
        }
        match self.compile_thin() {
            Ok(product) => Ok(product),
            Err(Setback::Stop(stop)) => Err(stop),
            Err(Setback::LastResort(reason)) => {
                Ok(Product { notes: vec![reason.as_last_resort()], ..self.compile_as_nvlink()? })
            }
        }
    }

    /// Compiles all the modules as one, which is the default. A whole program goes straight to a cubin if the route
    /// prefers that. All else goes through PTX, and fails if there is no ptxas.
    fn compile_as_nvlink(&self) -> Result<Product> {
        if self.route.prefers_direct() && self.is_whole_program() {
            return self.compile_directly();
        }
        if let Route::DirectOnly(Stop::Fatal(problem, notes)) = &self.route {
            let cause =
                "the LTO IR is only a part of the program, and nvJitLink cannot compile that without linking it";
            return Err(Stop::Fatal(problem.clone(), [vec![cause.into()], notes.clone()].concat()));
        }
        self.compile_whole()
    }

    /// The cache's key for the final result. It covers our version, the optimiser's job, ptxas with its options, and
    /// the mode. `None` with line or debug information, or if a compiler's job cannot be cached.
    fn key(&self) -> Option<Key> {
        // What ptxas makes of line information depends on the source files, which only the PTX names.
        if self.arguments.optimizer.iter().any(|option| option == b"-lineinfo" || option == b"-g") {
            return None;
        }
        let compile = &self.config.compile;
        let optimizer = self.tools.key(&self.whole_job())?;
        // A job without PTX stands for ptxas and its options. Where no ptxas runs, the optimiser's key fills in.
        let assembler = if compile.emit_ptx || self.route.lacks_ptxas() {
            optimizer
        } else {
            self.tools.key(&self.ptxas_job(&[]))?
        };
        // This joins the optimiser's key with the options for ptxas, which count on the direct route too.
        let options = self.ptxas_job(&[]).key(optimizer);
        let mode = [compile.force_whole, compile.emit_ptx, self.is_thin, self.route.prefers_direct()].map(u8::from);
        Some(Key::of([
            crate::foundations::version::VERSION.as_bytes(),
            options.as_bytes(),
            assembler.as_bytes(),
            &mode,
        ]))
    }
}
