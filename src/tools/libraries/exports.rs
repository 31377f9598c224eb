//! Whether the loader binds the host code of a module that lies in two files to one copy.

use foldhash::HashSet;

use super::process::{Member, Process};
use crate::linking::input::host::{REGISTER_PREFIX, WRAPPER_PREFIX};
use crate::linking::uses::{ItemKind, Outline};
use crate::tools::host_files::file::{File, Kind};
use crate::tools::host_files::record::hash_of_symbol;

/// What a host linker defines in every output.
const LINKERS_OWN: [&str; 5] = ["_init", "_fini", "_edata", "_end", "__bss_start"];

/// The host symbols that a file offers to the loader.
pub struct Exports<'a> {
    all: HashSet<&'a [u8]>,
    /// Those that inline code of other modules cannot define too.
    distinctive: HashSet<&'a [u8]>,
}

impl<'a> Exports<'a> {
    /// Gathers what a file exports, without nvcc's and the linker's own symbols.
    pub fn of(file: &File<'a>, process: &Process<'_, 'a>) -> Self {
        let mut all = HashSet::from_iter(file.visible_definitions());
        if file.kind == Kind::Object
            && let Some(exported) = &process.exported_by_output
        {
            all.retain(|name| exported.contains(name));
        }
        let is_plumbing = |name: &[u8]| {
            let is_nvccs =
                [WRAPPER_PREFIX, REGISTER_PREFIX, "hostRef"].iter().any(|start| name.starts_with(start.as_bytes()));
            is_nvccs || LINKERS_OWN.iter().any(|own| own.as_bytes() == name)
        };
        all.retain(|name| !is_plumbing(name));
        Exports {
            distinctive: file.distinctive_definitions().into_iter().filter(|name| all.contains(name)).collect(),
            all,
        }
    }

    pub fn has(&self, name: &[u8]) -> bool {
        self.all.contains(name)
    }
}

/// Whether both files export a symbol of this module, so that the loader takes one for both. The module's symbols are
/// the twins of its kernels and variables, and those that a record lists for it. Without a record, all distinctive
/// symbols of the first file count.
pub fn is_bound_to_one_copy(pair: [&Member; 2], exports: [&Exports; 2], outline: &Outline) -> bool {
    let recorded = pair.iter().find_map(|member| member.held.file.record.as_ref()?.module(member.id));
    let recorded = recorded.map(|module| HashSet::from_iter(module.host_symbols.iter().copied()));
    let is_modules = |name: &[u8]| match &recorded {
        Some(hashes) => hashes.contains(&hash_of_symbol(name)),
        None => exports[0].distinctive.contains(name),
    };
    // A kernel or a variable has a host symbol of the same name.
    let is_twin =
        |name: &[u8]| outline.items.get(name).is_some_and(|item| item.is_defined && item.kind != ItemKind::Function);
    exports[0].all.intersection(&exports[1].all).any(|name| is_modules(name) || is_twin(name))
}
