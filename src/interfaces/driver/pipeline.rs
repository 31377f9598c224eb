//! One link. [`Pipeline::link`] lists its stages in order, and each is in the file or directory of its name.

use super::state::Pipeline;
use crate::foundations::diagnostics::{Problem, Result};
use crate::linking::compile::LtoOutcome;
use crate::linking::input::{Arena, Loader, Storage};
use crate::tools::reference::Reference;

impl<'p> Pipeline<'p, '_, '_> {
    /// Runs the link with a storage of its own, and then reports the times of its phases if they are asked for.
    pub fn run(mut self) -> Result<()> {
        let shared_files = self.step.as_ref().and_then(|step| step.shared_files.clone());
        let storage = Storage::new(self.settings.map_inputs).sharing(shared_files);
        self.reference = Reference::from_environment(self.workers)?;
        self.link(&storage)?;
        self.discard(storage);
        if self.config.time_phases {
            for line in self.phases.lines() {
                self.report.info(Problem::Statistics(line));
            }
        }
        Ok(())
    }

    fn link<'a>(&mut self, storage: &'a Storage) -> Result<()>
    where
        'p: 'a,
    {
        let arena = Arena::new(storage);
        let loader = Loader::new(self.config, &arena, self.workers);
        let file_kind = self.file_kind();

        // Read. An input holds code for many targets, and a link is for one.
        let mut inputs = self.read(&loader)?;
        if self.config.is_linked_at_run_time() {
            return self.write_without_cubin(&inputs);
        }

        // Compile. Only machine code can be linked. Of a whole program, LTO leaves nothing to link.
        let lto = self.compile(&mut inputs.units, storage)?;
        if let LtoOutcome::Finished(output) = lto {
            return self.write_result_of_lto(output, inputs);
        }

        // Borrow. Code that is linked while a program runs may call that program's functions.
        let own_kernels = self.borrow(&mut inputs.units, &loader, storage)?;

        // Resolve. Many modules may define a name, and all its uses must mean one definition.
        let resolved = self.resolve(&mut inputs, &loader, storage)?;

        // Decide. Only the whole program shows what is dead, what a kernel needs, and where a variable can lie.
        let linked = self.decide(resolved, &inputs.units, lto, own_kernels, storage)?;
        self.describe(&*file_kind, &linked)?;

        // Plan. With the place of every byte known, threads can write the cubin in any order.
        let plan = self.plan(&*file_kind, &linked, inputs.host_file, arena)?;

        // Write. No output replaces an older file before all are complete.
        self.write(&plan, &linked, &inputs)?;

        self.discard((plan, inputs));
        self.discard(linked);
        Ok(())
    }
}
