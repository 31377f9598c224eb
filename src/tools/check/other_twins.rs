//! Kernels and variables that a program names by an address of its own, while their library registers another.
//!
//! A program may copy a library's variable, or stand in for its function, and the loader then binds the library to that
//! address too. It cannot if the library has bound the name itself, as with `-Bsymbolic`.

use foldhash::HashSet;

use super::examined::Examined;
use super::finding::{Explanation, Finding};
use crate::foundations::diagnostics::{Problem, demangle};
use crate::tools::host_files::file::{File, Kind};
use crate::tools::host_files::images;

/// Finds each library that registers a kernel or a variable under another address than a program uses for it.
pub fn findings(Examined { host_files, .. }: &Examined) -> Vec<Finding> {
    let mut findings = Vec::new();
    for program in host_files.used.iter().chain(&host_files.output).filter(|file| file.kind == Kind::Program) {
        let mut names = HashSet::from_iter(program.readdressed_names());
        for library in host_files.used.iter().filter(|file| file.kind == Kind::Shared) {
            // The first library that defines a name is the one that the program means.
            let own = Vec::from_iter(library.defines.iter().filter_map(|name| names.take(name)));
            let twins = unregistered_twins(library, own);
            if !twins.is_empty() {
                findings.push(finding(program, library, twins));
            }
        }
    }
    findings
}

/// Those of the `names` that the library binds itself, and that are its kernels or device variables.
fn unregistered_twins(library: &File, mut names: Vec<&[u8]>) -> Vec<String> {
    if names.is_empty() || !library.is_linkable() {
        return Vec::new();
    }
    let bound_by_loader = library.bound_by_loader();
    names.retain(|name| !bound_by_loader.contains(name));
    if names.is_empty() {
        return Vec::new();
    }
    let symbols = library.modules.iter().filter_map(images::symbols).flatten();
    let twins = HashSet::from_iter(symbols.filter(|symbol| symbol.is_registered).map(|symbol| symbol.name));
    names.into_iter().filter(|name| twins.contains(*name)).map(demangle).collect()
}

fn finding(program: &File, library: &File, twins: Vec<String>) -> Finding {
    let explanation = Explanation {
        cause: "the library binds its own symbols, as with -Bsymbolic, and the program has an address of its own for them",
        nvcc: "compile the program's files with -Xcompiler -fPIC, or link the library without -Bsymbolic",
        cmake: "add -fPIC to the program's compile options, or link the library without -Bsymbolic",
    };
    Finding::new(twins, |names| Problem::OtherTwin(program.name.clone(), library.name.clone(), names), explanation)
}
