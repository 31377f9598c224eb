//! Modules that a host link has taken twice, as `-z muldefs` allows. A device link only counts its calls, so the second
//! one makes it register before another module has called.

use indexmap::IndexMap;
use object::elf::EM_X86_64;

use super::examined::Examined;
use super::finding::{Explanation, Finding};
use crate::foundations::diagnostics::Problem;
use crate::tools::host_files::callers;
use crate::tools::host_files::file::{File, Kind, source_name};

/// Finds the programs and libraries that hold a module more often than their device link expects. On other CPUs than
/// x86-64 a harmless device-only copy cannot be told from a whole module.
pub fn findings(Examined { host_files, .. }: &Examined) -> Vec<Finding> {
    let finished = host_files.used.iter().chain(&host_files.output).filter(|file| file.kind != Kind::Object);
    finished.filter(|file| file.machine == EM_X86_64.0).filter_map(of_file).collect()
}

/// The finding for the modules that call the file's own device link too often, if any do.
fn of_file(file: &File) -> Option<Finding> {
    let mut calls = IndexMap::<&[u8], usize>::from_iter(file.covered.iter().map(|&id| (id, 0)));
    for (module, is_silent) in file.modules.iter().zip(callers::silent_modules(file)) {
        if !is_silent && let Some(count) = module.id.and_then(|id| calls.get_mut(id)) {
            *count += 1;
        }
    }
    calls.retain(|id, count| *count > file.expected_calls(id));
    if calls.is_empty() {
        return None;
    }
    let explanation = Explanation {
        cause: "its device link takes the second call for that of another module, whose kernels are never registered",
        nvcc: "name its object, or its archive under --whole-archive, only once, and leave out -z muldefs",
        cmake: "link that object library or whole archive to the target only once",
    };
    let names = calls.into_keys().map(source_name).collect();
    Some(Finding::new(names, |names| Problem::ModuleRepeated(file.name.clone(), names), explanation))
}
