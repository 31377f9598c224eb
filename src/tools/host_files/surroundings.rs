//! The directory and the environment in which a command of the host's toolchain runs.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

/// The default is those of this process.
#[derive(Default, Clone)]
pub struct Surroundings {
    /// Empty for the current one. Names in the command are joined to it.
    pub directory: PathBuf,
    /// `None` while it is this process's.
    pub environment: Option<BTreeMap<OsString, OsString>>,
}

impl Surroundings {
    /// The value of an environment variable, unless it is empty.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let value = match &self.environment {
            Some(environment) => environment.get(&OsString::from(name)).cloned(),
            None => std::env::var_os(name),
        };
        value.filter(|value| !value.is_empty())
    }

    /// The entries of a variable like `PATH`.
    pub fn directories(&self, name: &str) -> Vec<PathBuf> {
        self.variable(name).iter().flat_map(std::env::split_paths).collect()
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.own_environment().insert(name.into(), value.into());
    }

    /// Sets a variable like `PATH`. No directory means no variable, since an empty one stands for the current
    /// directory.
    pub fn set_directories(&mut self, name: &str, directories: Vec<PathBuf>) {
        if directories.is_empty() {
            return self.unset(name);
        }
        let entries = Vec::from_iter(directories.into_iter().map(PathBuf::into_os_string));
        self.set(name, entries.join(":".as_ref()));
    }

    pub fn unset(&mut self, name: &str) {
        self.own_environment().remove(&OsString::from(name));
    }

    pub fn apply_to(&self, command: &mut Command) {
        if !self.directory.as_os_str().is_empty() {
            command.current_dir(&self.directory);
        }
        if let Some(environment) = &self.environment {
            command.env_clear().envs(environment);
        }
    }

    /// The environment, which is first copied from this process if need be.
    fn own_environment(&mut self) -> &mut BTreeMap<OsString, OsString> {
        self.environment.get_or_insert_with(|| std::env::vars_os().collect())
    }
}
