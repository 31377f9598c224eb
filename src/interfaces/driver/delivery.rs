//! Takes the outputs to files or into the outcome. No file takes its place before all are written.

use std::path::Path;

use crate::foundations::diagnostics::Result;
use crate::foundations::outcome::{Outcome, Output, OutputKind};
use crate::foundations::sys::text::with_native_lines;
use crate::foundations::workers::Workers;
use crate::linking::output::canvas::Render;
use crate::linking::output::file::PendingFile;

pub struct PendingOutput {
    pub kind: OutputKind,
    pub file: PendingFile,
}

#[derive(Default)]
pub struct Delivery {
    pub in_memory: bool,
    pub outcome: Outcome,
    pub files: Vec<PendingOutput>,
    /// The maps of a step's targets, each followed by a NUL.
    pub maps: Vec<u8>,
    /// The file that nvcc's links share, locked until this run ends.
    pub shared_maps: Option<std::fs::File>,
}

impl Delivery {
    /// Starts an output, in memory or beside its place.
    pub fn begin(&self, name: &Path) -> Result<PendingFile> {
        if self.in_memory { Ok(PendingFile::in_memory(name)) } else { PendingFile::replacing(name) }
    }

    /// Writes `contents` as a pending output, which [`Delivery::commit`] later puts in its place.
    pub fn add(&mut self, kind: OutputKind, name: &Path, contents: &dyn Render, workers: &Workers) -> Result<()> {
        let file = self.begin(name)?;
        file.draw(0, contents, workers)?;
        self.files.push(PendingOutput { kind, file });
        Ok(())
    }

    /// Adds a pending output that appends `rows` to the table in the file `name`. A new table first gets the `header`.
    pub fn append(&mut self, kind: OutputKind, name: &Path, header: &str, rows: &str, workers: &Workers) -> Result<()> {
        let (file, is_new) =
            if self.in_memory { (PendingFile::in_memory(name), true) } else { PendingFile::appending(name)? };
        let text = [if is_new { header } else { "" }, rows].concat();
        file.draw(0, &with_native_lines(text.as_bytes()), workers)?;
        self.files.insert(0, PendingOutput { kind, file });
        Ok(())
    }

    /// Puts all the outputs in their places, or in the outcome.
    pub fn commit(&mut self, workers: &Workers) -> Result<()> {
        workers.check_cancelled()?;
        if self.in_memory {
            self.files.sort_by_key(|pending| pending.kind as u32);
            let keep =
                |PendingOutput { kind, file }| Output { kind, path: file.name.clone(), bytes: file.into_bytes() };
            self.outcome.outputs.extend(self.files.drain(..).map(keep));
        }
        // Files take their places in the order of their turns. None is left here if the outputs stay in memory.
        self.files.sort_by_key(|pending| pending.file.turn());
        for PendingOutput { file, .. } in self.files.drain(..) {
            file.commit()?;
        }
        Ok(())
    }
}
