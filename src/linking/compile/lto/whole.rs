//! The default: one run of the optimiser, and one run of ptxas on its unchanged PTX.

use super::product::Product;
use super::request::{Lto, NO_KERNEL, PARTIAL, UNOPTIMIZED, host_use_options};
use crate::formats::cubin::is_system_call;
use crate::formats::ptx::{self, Item, Kind};
use crate::foundations::diagnostics::Result;
use crate::linking::compile::job::CompileJob;

/// The optimiser itself finds out whether the IR is the whole program.
const MAYBE_PARTIAL: &[u8] = b"-Xnvvm=--device-c";

/// Whether neither the item's module nor the driver defines it.
pub fn is_missing(item: &Item) -> bool {
    let is_drivers = item.kind == Kind::Function && is_system_call(item.name.as_bytes());
    item.is_undefined() && !is_drivers
}

fn lacks_definitions(ptx: &[u8]) -> bool {
    ptx::declarations(ptx).iter().any(is_missing)
}

impl Lto<'_> {
    /// The options that tell what the host uses, if that is known and the IR is not just a part of the program.
    pub(super) fn known_host_use_options(&self) -> Vec<Vec<u8>> {
        match self.host_uses {
            Some(host_uses) if !self.is_partial => host_use_options(&host_uses.kernels, &host_uses.variables),
            _ => Vec::new(),
        }
    }

    /// The optimiser's job for all the modules together.
    pub(super) fn whole_job(&self) -> CompileJob<'_> {
        let mode = if self.is_partial { PARTIAL } else { MAYBE_PARTIAL };
        self.optimizer_job(self.known_host_use_options().into_iter().chain([mode.into()]), self.modules.clone())
    }

    /// Optimises all the modules as one, and compiles the PTX to a cubin, which is relocatable if the IR is only a part
    /// of the program. With `--emit-ptx` the PTX is the result.
    pub(super) fn compile_whole(&self) -> Result<Product> {
        (self.schedule.progress)(&format!("optimising {} LTO modules", self.modules.len()));
        let compile = &self.config.compile;
        // Unless the answer is known, forced or of no use, a probe finds out meanwhile whether the IR is partial.
        let must_probe = !(self.is_partial || compile.force_whole || compile.emit_ptx);
        let (optimized, is_found_partial) = self.schedule.workers.join(
            must_probe,
            || self.tools.run("whole program", &self.whole_job(), &self.names),
            || must_probe && self.is_found_partial(),
        );
        let ptx = optimized.map_err(|stop| self.blame_modules(stop))?;
        self.end_optimizing();
        if compile.emit_ptx {
            return Ok(Product { files: vec![ptx.bytes], optimizer_said: ptx.messages, ..Product::default() });
        }
        (self.schedule.progress)("compiling the program's PTX");
        let is_known_partial = self.is_partial || is_found_partial;
        let cubin = if is_known_partial || (must_probe && lacks_definitions(&ptx.bytes)) {
            self.assemble_relocatable("whole PTX", &ptx.bytes)?
        } else {
            self.assemble_executable("whole PTX", &ptx.bytes)?
        };
        let (optimizer_said, ptxas_said) = (ptx.messages, cubin.messages);
        Ok(Product { files: vec![cubin.bytes], optimizer_said, ptxas_said, ..Product::default() })
    }

    /// Whether the IR is the whole program. Unless that is known or forced, the optimiser is run to find out.
    pub(super) fn is_whole_program(&self) -> bool {
        !self.is_partial && (self.config.compile.force_whole || !self.is_found_partial())
    }

    /// Runs the optimiser to learn whether it takes the IR for a part of a program. It does so if any code, even dead
    /// code, needs what no module defines. The probe asks it to keep nothing. Of a whole program nothing is then left,
    /// but of a part all is, with the missing definitions.
    fn is_found_partial(&self) -> bool {
        let options =
            host_use_options(&[NO_KERNEL], &[""; 0]).into_iter().chain([UNOPTIMIZED, MAYBE_PARTIAL].map(Vec::from));
        let probe = self.optimizer_job(options, self.modules.clone());
        // It fails if nothing at all is left.
        self.tools
            .run("probe for missing definitions", &probe, &self.names)
            .is_ok_and(|kept| lacks_definitions(&kept.bytes))
    }
}
