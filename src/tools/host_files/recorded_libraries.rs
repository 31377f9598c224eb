//! Finds the libraries that a record names among the files of a process.

use std::os::unix::ffi::OsStrExt;

use super::file::{EmbeddedModule, File, Kind};
use super::record::{Fingerprint, RecordedLibrary};
use crate::foundations::diagnostics::lossy;

impl RecordedLibrary {
    /// Finds this library or another build of it, as `file_of` in the registration code does. Two files without a
    /// soname can have one name and nothing else in common, so among several the same code decides.
    pub fn find<'l, 'a>(&self, files: impl Iterator<Item = &'l File<'a>>) -> Option<&'l File<'a>> {
        let has_name = |file: &File| {
            let file_name = file.origin.path.file_name().unwrap_or_default();
            file.dynamic.soname == Some(self.name.as_bytes()) || self.name.as_bytes() == file_name.as_bytes()
        };
        let has_code = |file: &&File| {
            file.modules.iter().any(|module| Some(&Fingerprint::of(module.fatbin)) == self.fatbins.first())
        };
        let builds = Vec::from_iter(
            files.filter(|file| file.kind == Kind::Shared && (self.is_unchanged(file) || has_name(file))),
        );
        if let [only] = builds[..] {
            return Some(only);
        }
        let unchanged = builds.iter().copied().find(|file| self.is_unchanged(file));
        unchanged.or_else(|| builds.iter().copied().find(has_code)).or(builds.first().copied())
    }

    /// Whether the file is the very build that was recorded.
    pub fn is_unchanged(&self, file: &File) -> bool {
        file.record.as_ref().is_some_and(|record| record.identity == self.identity)
    }
}

impl File<'_> {
    /// The name by which other files ask the loader for it.
    pub fn library_name(&self) -> String {
        lossy(self.dynamic.soname.unwrap_or(self.origin.path.file_name().unwrap_or_default().as_bytes()))
    }

    /// Those of the `files` that its device link has joined.
    pub fn joined<'l, 'a>(&self, files: &[&'l File<'a>]) -> Vec<&'l File<'a>> {
        let libraries = self.record.iter().flat_map(|record| &record.libraries).filter(|library| library.is_joined);
        let others = files.iter().copied().filter(|&file| !std::ptr::addr_eq(file, self));
        libraries.filter_map(|library| library.find(others.clone())).collect()
    }

    /// Whether a module of the file calls the device link that the record describes.
    pub fn records(&self, module: &EmbeddedModule) -> bool {
        self.record.as_ref().zip(module.id).is_some_and(|(record, id)| record.module(id).is_some())
    }
}
