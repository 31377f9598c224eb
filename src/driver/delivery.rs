//! Takes the outputs to files or into the outcome.

use std::path::Path;

use crate::diagnostics::Result;
use crate::outcome::{Outcome, Output, OutputKind};
use crate::output::canvas::Render;
use crate::output::file;
use crate::workers::Workers;

pub struct Delivery {
    pub in_memory: bool,
    pub outcome: Outcome,
}

impl Delivery {
    /// Delivers all of `outputs`, or none.
    pub fn deliver(&mut self, outputs: &[(OutputKind, &Path, &dyn Render)], workers: &Workers) -> Result<()> {
        if self.in_memory {
            for &(kind, path, contents) in outputs {
                self.outcome.outputs.push(Output {
                    kind,
                    path: path.into(),
                    bytes: file::to_bytes(contents, workers)?,
                });
            }
            return Ok(());
        }
        let staged = outputs.iter().map(|&(_, name, contents)| file::stage(name, contents, workers));
        let staged = staged.collect::<Result<Vec<_>>>()?;
        workers.check_cancelled()?;
        staged.into_iter().try_for_each(file::Staged::commit)
    }
}
