//! The host link of an nvcc command, as its dry run lists it.

use std::ffi::OsString;
use std::path::Path;

use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::workers::Workers;
use crate::tools::host_files::command::HostCommand;
use crate::tools::host_files::overlay;

pub struct NvccLink {
    /// Without the objects that nvcc would first make.
    pub command: HostCommand,
    /// One of those is a device link.
    pub links_device_code: bool,
}

/// Asks nvcc for the host link that it would run.
pub fn host_link(nvcc: &HostCommand, scratch: &Path, workers: &Workers) -> Result<NvccLink> {
    let mut dry_run = nvcc.preceded_by(["--dryrun"]);
    dry_run.surroundings.set("TMPDIR", scratch);
    let failed = |cause: String| Problem::HostLinkUnknown("nvcc".into()).with_note(cause.trim_end());
    let finished = overlay::run_confined(dry_run, scratch, None, &|| workers.check_cancelled());
    let listing = finished.map_err(|failure| failure.into_stop(|error| failed(error.to_string())))?.output;
    let mut commands = listing.lines().filter_map(|line| shlex::split(line.strip_prefix("#$ ")?));
    let is_link = |words: &Vec<String>| words.iter().any(|word| word == "-Wl,--start-group");
    let words = commands.rfind(is_link).ok_or_else(|| failed(format!("it lists no host link\n{listing}")))?;
    // The files in `scratch` are objects that nvcc would make first, so they do not exist.
    let (made, words): (Vec<_>, Vec<_>) = words.into_iter().partition(|word| Path::new(word).starts_with(scratch));
    let words = Vec::from_iter(words.into_iter().map(OsString::from));
    let command = HostCommand::recognise(&words).ok_or_else(|| HostCommand::unrecognised(&words[0]))?;
    Ok(NvccLink { command, links_device_code: made.iter().any(|object| object.ends_with("_dlink.o")) })
}
