//! The stage that opens the inputs, and takes from each the code for the target.

use super::checks;
use super::state::Pipeline;
use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::sys;
use crate::foundations::target::Release;
use crate::linking::input::{FileId, KeptFile, Loaded, Loader, UndecodedRuntime, Unit, origin};
use crate::linking::output::file;

/// All that a link has read. Later stages change the units in place.
pub struct Inputs<'a> {
    pub units: Vec<Unit<'a>>,
    /// libcudadevrt, until the symbols are resolved.
    pub runtime: Option<UndecodedRuntime<'a>>,
    /// libcudadevrt was given, needed or not.
    pub has_runtime: bool,
    /// It stands before other inputs.
    pub has_early_runtime: bool,
    /// The file of `--nv-host`.
    pub host_file: Option<&'a [u8]>,
}

impl Inputs<'_> {
    /// The release of libcudadevrt, by the first of its members that tells one.
    pub fn runtime_release(&self) -> Option<Release> {
        self.runtime.as_ref()?.members.iter().find_map(|member| origin::release_of(member.bytes))
    }
}

impl<'p> Pipeline<'p, '_, '_> {
    /// Loads the inputs for the target. It refuses an output that would overwrite one of them, and reports those that
    /// give no code.
    pub(super) fn read<'a>(&mut self, loader: &Loader<'a, '_>) -> Result<Inputs<'a>>
    where
        'p: 'a,
    {
        let config = self.config;
        let Loaded { units, runtime, mut files } = loader.load(self.settings.inputs, self.report)?;
        let mut host_file = None;
        if let Some(path) = &config.inputs.host_section {
            let KeptFile { id, bytes } = loader.read(path)?;
            files.insert(id);
            host_file = Some(bytes);
        }
        if !self.settings.in_memory {
            self.refuse_to_overwrite(files)?;
        }
        if let Some(path) = &config.inputs.unified_index {
            // The option is refused either way, but a file that cannot be read is reported first.
            loader.read(path)?;
            return Err(Problem::Refused("--uidx-file", "unified function tables").into());
        }
        checks::targets(config, &units, self.report)?;
        self.phases.end("read");
        let has_runtime = runtime.is_some() || units.iter().any(|unit| unit.is_runtime);
        let has_early_runtime = runtime.as_ref().is_some_and(|runtime| runtime.position < units.len());
        Ok(Inputs { units, runtime, has_runtime, has_early_runtime, host_file })
    }

    /// Refuses an output that is an options file, or one of the files that were `read`.
    fn refuse_to_overwrite(&self, mut read: foldhash::HashSet<FileId>) -> Result<()> {
        let options_files = self.config.inputs.options_files.iter().filter(|path| path.is_file());
        read.extend(options_files.filter_map(|path| sys::files::id_at(path).ok()));
        let of_step =
            self.step.iter().flat_map(|step| [&step.whole_step.fatbin, &step.whole_step.host_object]).flatten();
        file::refuse_clashes(self.config.outputs.paths().chain(of_step), &read)
    }
}
