//! Optimises all modules at once, as nvlink does.

use super::reason::Reason;
use super::{Lto, SEPARATOR, lacks_definitions};
use crate::compile::job::{CompileJob, Compiled, Tool};
use crate::diagnostics::Result;
use crate::ptx;

/// The optimiser itself finds out whether the IR is the whole program.
const MAYBE_PARTIAL: &[u8] = b"-Xnvvm=--device-c";
pub const PARTIAL: &[u8] = b"-Xnvvm=--force-device-c";
pub const UNOPTIMIZED: &[u8] = b"-O0";
/// A pattern for kernels that matches none. With no pattern at all, every kernel would stay.
pub const NO_KERNEL: &str = "-";

/// Says what the host uses. nvJitLink's own options for this would also match any name that contains a pattern.
pub fn uses(kernels: &[impl AsRef<[u8]>], variables: &[impl AsRef<[u8]>]) -> Vec<Vec<u8>> {
    fn lists(kinds: &[&str], patterns: &[impl AsRef<[u8]>]) -> Vec<Vec<u8>> {
        let list = patterns.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(&b',');
        let kinds = if patterns.is_empty() { &[] } else { kinds };
        kinds.iter().map(|kind| [format!("-Xnvvm=-host-ref-{kind}=").as_bytes(), &list].concat()).collect()
    }
    // External and internal kernels, global variables and constants.
    let (kernels, variables) = (lists(&["ek", "ik"], kernels), lists(&["eg", "ig", "ec", "ic"], variables));
    [kernels, variables, vec![b"-Xnvvm=-has-global-host-info".into()]].concat()
}

impl Lto<'_> {
    pub(super) fn job<'j>(&self, more: impl IntoIterator<Item = Vec<u8>>, inputs: Vec<&'j [u8]>) -> CompileJob<'j> {
        let options = self.arguments.optimizer.iter().cloned().chain(more).collect();
        CompileJob { tool: Tool::Optimizer, options, inputs }
    }

    pub(super) fn host_uses(&self) -> Vec<Vec<u8>> {
        let host = self.host.iter().filter(|_| !self.is_partial);
        host.flat_map(|host| uses(&host.kernels, &host.variables)).collect()
    }

    pub(super) fn whole_job(&self) -> CompileJob<'_> {
        let mode = if self.is_partial { PARTIAL } else { MAYBE_PARTIAL };
        self.job(self.host_uses().into_iter().chain([mode.into()]), self.modules.clone())
    }

    pub(super) fn compile_whole(&self, on_optimized: &mut dyn FnMut()) -> Result<Compiled> {
        (self.progress)(&format!("optimising {} LTO modules", self.modules.len()));
        let compile = &self.config.compile;
        let must_ask = !(self.is_partial || compile.force_whole || compile.emit_ptx);
        let (optimized, is_found_partial) = self.workers.join(
            must_ask,
            || self.run("whole program", &self.whole_job()),
            || must_ask && self.is_found_partial(),
        );
        let optimized = optimized?;
        on_optimized();
        if compile.emit_ptx {
            return Ok(Compiled { messages: optimized.messages + SEPARATOR, ..optimized });
        }
        let program = ptx::parse(&optimized.bytes);
        let jobs = program.as_ref().ok().filter(|_| self.is_thin).map(|program| vec![0; program.items.len()]);
        let is_partial =
            self.is_partial || is_found_partial || must_ask && program.as_ref().is_ok_and(lacks_definitions);
        let program = program.as_ref().map_err(|unknown| Reason::Unknown(unknown.clone()));
        let cubin = self.assemble(program, jobs.as_deref(), is_partial, &optimized.bytes)?;
        Ok(Compiled { messages: optimized.messages + SEPARATOR + &cubin.messages, ..cubin })
    }

    /// The optimiser takes the IR for a part of a program if any code, even dead code, needs what no module defines. It
    /// tells nvlink so, but not us, and its result need not show it. So it is asked to keep nothing: of a whole program
    /// that leaves nothing, quickly, and of a part it keeps all.
    pub(super) fn is_found_partial(&self) -> bool {
        let options = uses(&[NO_KERNEL], &[""; 0]).into_iter().chain([UNOPTIMIZED, MAYBE_PARTIAL].map(Vec::from));
        let kept = self.run("probe for missing definitions", &self.job(options, self.modules.clone()));
        // It fails if nothing at all is left.
        kept.is_ok_and(|kept| lacks_definitions(&ptx::declarations(&kept.bytes)))
    }
}
