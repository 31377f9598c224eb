//! Changes which files a linker reads or writes, and not its command line, so nothing here knows any option.
//!
//! A small library is preloaded into the linker. For `--slim` it opens a copy in place of an input. For `--check` it
//! diverts all that is written into a scratch directory, and Landlock refuses whatever might get past it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use landlock::{ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, path_beneath_rules};

use super::command::HostCommand;
use super::scratch;
use crate::foundations::containment::process::{self, Finished, Interrupt, RunError, RunResult};
use crate::foundations::diagnostics::Result;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/overlay.so"));
const DEVICES: [&str; 3] = ["/dev/null", "/dev/zero", "/dev/tty"];

/// Writes the overlay library into `directory`, and has the command load it.
fn preload(command: &mut HostCommand, directory: &Path) -> Result<()> {
    let library = directory.join("overlay.so");
    scratch::write(&library, LIBRARY)?;
    // The user's own come first, since a sanitizer's runtime insists on that.
    let mut libraries = OsString::new();
    if let Some(own) = command.surroundings.variable("LD_PRELOAD") {
        libraries.extend([own, ":".into()]);
    }
    libraries.push(library);
    command.surroundings.set("LD_PRELOAD", libraries);
    Ok(())
}

/// Copies of inputs, which a linker reads in their place and under their names.
pub struct Copies {
    directory: PathBuf,
}

impl Copies {
    pub fn new(scratch: &Path) -> Result<Self> {
        let directory = scratch.join("copies");
        fs::create_dir(&directory).map_err(scratch::failure)?;
        Ok(Copies { directory })
    }

    /// The copy of `original`, which is made at the first call. Its size must not change.
    pub fn open(&self, original: &Path) -> io::Result<File> {
        let mut source = File::open(original)?;
        let identity = source.metadata()?;
        let path = self.directory.join(format!("{}-{}", identity.dev(), identity.ino()));
        if !path.exists() {
            io::copy(&mut source, &mut File::create_new(&path)?)?;
        }
        File::options().write(true).open(path)
    }

    /// Makes the command read the copies in place of their originals. A linker that is linked statically still reads
    /// the originals.
    pub fn show_to(&self, command: &mut HostCommand) -> Result<()> {
        command.surroundings.set("NVLINK_RS_OVERLAY_COPIES", &self.directory);
        preload(command, &self.directory)
    }
}

/// As [`process::run_with`], but the command changes nothing outside `scratch`.
pub fn run_confined(
    mut command: HostCommand,
    scratch: &Path,
    output: Option<&File>,
    interrupt: Interrupt,
) -> RunResult<Finished> {
    preload(&mut command, scratch)?;
    command.surroundings.set("NVLINK_RS_OVERLAY_SCRATCH", scratch);
    command.surroundings.set("CCACHE_DISABLE", "1");
    // Landlock binds a thread and its children for good, so this one is not the caller's.
    let run = || match forbid_changes_outside(scratch) {
        Ok(()) => process::run_with(command.to_run(), output, interrupt),
        Err(error) => Err(RunError::NotStarted(io::Error::other(error))),
    };
    std::thread::scope(|scope| match std::thread::Builder::new().spawn_scoped(scope, run) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => Err(RunError::NotStarted(error)),
    })
}

/// Keeps this thread and its children from changing anything outside `scratch`. A kernel without Landlock is no error.
fn forbid_changes_outside(scratch: &Path) -> std::result::Result<(), RulesetError> {
    let changes = AccessFs::from_write(ABI::V3);
    let allowed = DEVICES.iter().map(Path::new).chain([scratch]);
    let rules = Ruleset::default().handle_access(changes)?.create()?.add_rules(path_beneath_rules(allowed, changes))?;
    rules.restrict_self().map(drop)
}
