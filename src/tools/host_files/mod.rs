//! A host link or a finished program, as `--check`, `--host-link` and `--size` see it: its files and their device code.

pub mod callers;
pub mod command;
pub mod coverage;
pub mod file;
pub mod gather;
mod ids;
pub mod images;
mod loader_rules;
pub mod loading;
mod needed;
pub mod offloading;
pub mod overlay;
pub mod record;
mod recorded_libraries;
pub mod response;
pub mod scratch;
pub mod signs;
pub mod slimming;
pub mod stand_in_names;
pub mod surroundings;
pub mod survey;
mod symbols;
pub mod targets;
mod trace;
pub mod trial;
pub mod twins;
pub mod watched;
mod wrappers;

use std::path::PathBuf;

use file::{EmbeddedModule, File, Kind, source_name};

/// The files that make one process.
#[derive(Default)]
pub struct HostFiles<'a> {
    /// Objects and programs, and then shared libraries in the loader's order.
    pub used: Vec<File<'a>>,
    /// Members of archives that the link does not take, and shared libraries that it does not need.
    pub unused: Vec<File<'a>>,
    /// Every file that the linker opened.
    pub opened: Vec<PathBuf>,
    /// Libraries that were not found, and whatever else could not be looked into.
    pub not_examined: Vec<String>,
    /// What a trial of the link wrote.
    pub output: Option<File<'a>>,
}

/// A module in its file.
#[derive(Clone, Copy)]
pub struct HeldModule<'l, 'a> {
    pub file: &'l File<'a>,
    pub module: &'l EmbeddedModule<'a>,
}

impl HeldModule<'_, '_> {
    /// Its source file and the file that holds it, for messages.
    pub fn name(&self) -> String {
        let source = self.module.id.map_or_else(|| "the code".into(), source_name);
        format!("{source} in '{}'", self.file.name)
    }
}

impl<'a> File<'a> {
    /// Whether this very file is one of them.
    pub fn is_among(&self, files: &[&File]) -> bool {
        files.iter().any(|&other| std::ptr::addr_eq(other, self))
    }

    /// Its modules, each with this file.
    pub fn held_modules<'l>(&'l self) -> impl Iterator<Item = HeldModule<'l, 'a>> + Clone {
        self.modules.iter().map(move |module| HeldModule { file: self, module })
    }
}

impl<'a> HostFiles<'a> {
    pub fn modules<'l>(&'l self) -> impl Iterator<Item = HeldModule<'l, 'a>> + Clone {
        self.used.iter().flat_map(File::held_modules)
    }

    /// Removes the shared libraries from the files, and gives them.
    pub fn take_libraries(&mut self) -> Vec<File<'a>> {
        self.used.extract_if(.., |file| file.kind == Kind::Shared).collect()
    }

    pub fn objects(&self) -> impl Iterator<Item = &File<'a>> + Clone {
        self.used.iter().filter(|file| file.kind == Kind::Object)
    }
}
