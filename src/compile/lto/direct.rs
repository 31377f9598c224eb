//! Has nvJitLink compile a whole program from LTO IR to a cubin. It then only runs the optimiser and its own copy of
//! ptxas, and links no machine code. That serves a host without ptxas, and spares a small program the start of one.

use super::{Lto, SEPARATOR};
use crate::compile::job::{CompileJob, Compiled, Tool};
use crate::diagnostics::Result;

impl Lto<'_> {
    /// `None` if the IR is only a part of the program.
    pub(super) fn compile_directly(&self) -> Result<Option<Compiled>> {
        if self.is_partial || !self.config.compile.force_whole && self.is_found_partial() {
            return Ok(None);
        }
        let for_ptxas = self.arguments.assembler.iter().filter(|option| !option.starts_with(b"-arch="));
        let options = self.host_uses().into_iter().chain(for_ptxas.map(|option| [b"-Xptxas=", &option[..]].concat()));
        let job = CompileJob { tool: Tool::Both, ..self.job(options, self.modules.clone()) };
        let cubin = self.run("whole program to a cubin", &job)?;
        let (optimizer, ptxas) = cubin.messages.split_at(cubin.messages.find("ptxas ").unwrap_or(cubin.messages.len()));
        Ok(Some(Compiled { messages: [optimizer, SEPARATOR, ptxas].concat(), ..cubin }))
    }
}
