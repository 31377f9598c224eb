//! Takes the outputs to files or into the outcome: all of them, or none.

use std::path::Path;

use crate::diagnostics::Result;
use crate::outcome::{Outcome, Output, OutputKind};
use crate::output::canvas::Render;
use crate::output::file::Draft;
use crate::workers::Workers;

#[derive(Default)]
pub struct Delivery {
    pub in_memory: bool,
    pub outcome: Outcome,
    pub drafts: Vec<(OutputKind, Draft)>,
}

impl Delivery {
    pub fn begin(&self, name: &Path) -> Result<Draft> {
        if self.in_memory { Ok(Draft::in_memory(name)) } else { Draft::replacing(name) }
    }

    pub fn add(&mut self, kind: OutputKind, name: &Path, contents: &dyn Render, workers: &Workers) -> Result<()> {
        let draft = self.begin(name)?;
        draft.draw(0, contents, workers)?;
        self.drafts.push((kind, draft));
        Ok(())
    }

    /// Adds `rows` to a table, which starts with `header`.
    pub fn append(&mut self, kind: OutputKind, name: &Path, header: &str, rows: &str, workers: &Workers) -> Result<()> {
        let (draft, is_new) = if self.in_memory { (Draft::in_memory(name), true) } else { Draft::appending(name)? };
        draft.draw(0, &[if is_new { header } else { "" }, rows].concat(), workers)?;
        self.drafts.insert(0, (kind, draft));
        Ok(())
    }

    pub fn commit(&mut self, workers: &Workers) -> Result<()> {
        workers.check_cancelled()?;
        if self.in_memory {
            self.drafts.sort_by_key(|&(kind, _)| kind as u32);
            let keep = |(kind, draft): (_, Draft)| Output { kind, path: draft.name.clone(), bytes: draft.into_bytes() };
            self.outcome.outputs.extend(self.drafts.drain(..).map(keep));
        }
        self.drafts.sort_by_key(|(_, draft)| draft.turn());
        self.drafts.drain(..).try_for_each(|(_, draft)| draft.commit())
    }
}
