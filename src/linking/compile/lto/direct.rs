//! Has nvJitLink compile a whole program from LTO IR to a cubin. It then only runs the optimiser and its own copy of
//! ptxas, and links no machine code. That serves a machine without ptxas, and spares a small program the start of one.

use super::product::Product;
use super::request::Lto;
use crate::foundations::diagnostics::Result;
use crate::linking::compile::job::{CompileJob, Tool};

impl Lto<'_> {
    /// Has nvJitLink make the cubin in one job, and splits its messages into the optimiser's and those of ptxas.
    pub(super) fn compile_directly(&self) -> Result<Product> {
        let for_ptxas = self.arguments.assembler.iter().filter(|option| !option.starts_with(b"-arch="));
        let options = self
            .known_host_use_options()
            .into_iter()
            .chain(for_ptxas.map(|option| [b"-Xptxas=", &option[..]].concat()));
        let job = CompileJob { tool: Tool::OptimizerAndAssembler, ..self.optimizer_job(options, self.modules.clone()) };
        let cubin =
            self.tools.run("whole program to a cubin", &job, &self.names).map_err(|stop| self.blame_modules(stop))?;
        // The optimiser speaks first, and ptxas starts its lines with its name.
        let (optimizer, ptxas) = cubin.messages.split_at(cubin.messages.find("ptxas ").unwrap_or(cubin.messages.len()));
        Ok(Product {
            optimizer_said: optimizer.into(),
            ptxas_said: ptxas.into(),
            files: vec![cubin.bytes],
            ..Product::default()
        })
    }
}
