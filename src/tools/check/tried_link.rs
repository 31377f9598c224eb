//! Tries the host link of a command, to learn which files it takes and whether it fails.

use super::nvcc::{self, NvccLink};
use crate::foundations::diagnostics::{Problem, Result};
use crate::tools::host_files::command::{HostCommand, HostTool};
use crate::tools::host_files::gather::HostReader;
use crate::tools::host_files::trial::{self, Errors};
use crate::tools::host_files::{HostFiles, scratch, stand_in_names};

/// What is known of the host link itself.
#[derive(Default)]
pub struct TriedLink {
    pub was_tried: bool,
    pub failure: Option<String>,
    /// It is nvcc's, which makes a device link of what no other covers.
    pub links_device_code: bool,
}

/// Tries the command's host link, and reads the files that it takes. If nvcc would first make objects of its own, the
/// trial lacks them, so its failure is ignored and the link does not count as tried.
pub fn try_link<'a>(command: &HostCommand, reader: HostReader<'_, 'a>) -> Result<(HostFiles<'a>, TriedLink)> {
    let unknown = || Problem::HostLinkUnknown(command.name());
    let scratch = scratch::directory()?;
    let NvccLink { command: mut host_command, links_device_code } = match command.tool {
        HostTool::Nvcc => nvcc::host_link(&command.without_launchers(), scratch.path(), reader.workers)?,
        _ if !command.is_link()? => return Err(unknown().with_note("this command does not link")),
        _ => NvccLink { command: command.without_launchers(), links_device_code: false },
    };
    // Below --host-link, it is still the plain link that is asked about.
    stand_in_names::leave(&mut host_command.surroundings);
    let compiled = Vec::from_iter(command.arguments.iter().filter(|word| word.as_encoded_bytes().ends_with(b".cu")));
    // Without the objects that nvcc would make, the link is not the real one.
    let is_whole = !links_device_code && compiled.is_empty();
    let errors = if is_whole { Errors::AsInTheRealLink } else { Errors::Tolerated };
    let mut tried = trial::run_confined(&host_command, errors, reader.workers)?;
    let failure = tried.failure.take();
    // A link that fails may not name all its inputs, so it is tried again with its errors tolerated.
    if is_whole && failure.is_some() {
        tried = trial::run_confined(&host_command, Errors::Tolerated, reader.workers)?;
    }
    if tried.taken.is_empty() {
        return Err(unknown().with_note(failure.as_deref().unwrap_or("its linker named no input").trim_end()));
    }
    let mut host_files = reader.traced_and_loaded(&tried)?;
    host_files.not_examined.extend(compiled.iter().map(|source| format!("the source file '{}'", source.display())));
    let failure = if is_whole { failure } else { None };
    Ok((host_files, TriedLink { was_tried: is_whole, failure, links_device_code }))
}
