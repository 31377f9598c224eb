//! A call of the command under the name of a linker.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::real_linker::{self, Parent};
use crate::tools::host_files::stand_in_names::{self, ORDERS};
use crate::tools::host_files::surroundings::Surroundings;
use crate::tools::shadow::Shadow;

/// What `--host-link` tells its stand-ins.
pub struct Orders {
    /// Where the options were typed.
    directory: PathBuf,
    /// The program through which a shadow toolkit was entered; empty if none was.
    shadow: PathBuf,
    /// Our name, and the options.
    options: Vec<OsString>,
}

impl Orders {
    pub fn new(options: &[OsString], shadow: &Shadow) -> Self {
        let (directory, shadow) = (env::current_dir().unwrap_or_default(), shadow.linker().unwrap_or_default());
        Orders { directory, shadow, options: options.into() }
    }

    /// The orders as the value of an environment variable. No shell reads it; its quoting is only a way to hold a list.
    pub fn encoded(&self) -> OsString {
        let paths = [self.directory.as_os_str(), self.shadow.as_os_str()].into_iter();
        let words = paths.chain(self.options.iter().map(OsString::as_os_str)).map(OsStrExt::as_bytes);
        OsString::from_vec(shlex::bytes::try_join(words).unwrap_or_default())
    }

    /// Decodes the orders in this process's environment, if it has any.
    fn of_this_process() -> Option<Self> {
        let mut words = shlex::bytes::split(env::var_os(ORDERS)?.as_bytes())?.into_iter().map(OsString::from_vec);
        Some(Orders { directory: words.next()?.into(), shadow: words.next()?.into(), options: words.collect() })
    }
}

/// What a stand-in is to do.
pub struct LinkerCall {
    /// The linker that the driver would have run.
    pub linker: PathBuf,
    /// Our command line up to that linker. `None` if no `--host-link` stands above this process.
    pub options: Option<Vec<OsString>>,
    /// The shadow toolkit through which that was called.
    pub shadow: Shadow,
    /// Of the link. It is empty if that is the current one.
    pub directory: PathBuf,
}

impl LinkerCall {
    /// Whether the command was called by this name as a stand-in.
    pub fn is_stand_in(name: &Path) -> bool {
        name.parent().is_some_and(stand_in_names::holds_stand_ins)
    }

    /// Whether a `--host-link` stands above this process.
    pub fn is_expected() -> bool {
        env::var_os(ORDERS).is_some()
    }

    /// Finds the real linker, and takes the options and the shadow toolkit from the orders, if there are any. If the
    /// options may name files, this process moves to the directory where they were typed, and the call's `directory` is
    /// the one that it left.
    pub fn begin(name: &Path, arguments: &[OsString]) -> Result<Self, String> {
        let parent = Parent { process: std::os::unix::process::parent_id(), surroundings: Surroundings::default() };
        let linker = real_linker::find(name, arguments, &parent)?;
        let mut call = LinkerCall { linker, options: None, shadow: Shadow::default(), directory: PathBuf::new() };
        let Some(orders) = Orders::of_this_process() else { return Ok(call) };
        if !orders.shadow.as_os_str().is_empty() {
            call.shadow = Shadow::of_program(&orders.shadow);
        }
        let here = env::current_dir().unwrap_or_default();
        let has_value = |word: &OsString| word.as_bytes().contains(&b'=') || !word.as_bytes().starts_with(b"-");
        // The first of the options is our own name.
        let may_name_files = orders.options.iter().skip(1).any(has_value);
        if may_name_files && here != orders.directory && env::set_current_dir(&orders.directory).is_ok() {
            call.linker = here.join(call.linker);
            call.directory = here;
        }
        call.options = Some([orders.options, vec!["--host-link".into()]].concat());
        Ok(call)
    }

    /// The command that runs the real linker, with no stand-in in its way.
    pub fn plain_command(&self, arguments: &[OsString]) -> std::process::Command {
        let (mut command, mut surroundings) = (std::process::Command::new(&self.linker), Surroundings::default());
        stand_in_names::leave(&mut surroundings);
        surroundings.apply_to(command.args(arguments));
        command
    }
}
