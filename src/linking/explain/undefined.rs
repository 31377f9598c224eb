//! Explains an undefined reference: who needs the symbol, and where it probably is.

use std::cell::OnceCell;

use super::search::{self, Definer, Finding};
use super::why_live::Inquiry;
use super::{gencode_like, list, runtime_names};
use crate::formats::cubin::elf;
use crate::foundations::diagnostics::{demangle, lossy};
use crate::foundations::sys::conventions::{HOST_LIBRARIES, library_file, library_name};
use crate::linking::config::Config;
use crate::linking::input::{MemoryInput, library_places, search_path};
use crate::linking::link::ids::SymbolId;

const MAX_SUGGESTIONS: usize = 3;
/// Bounds the names that are demangled in search of near misses.
const MAX_CANDIDATES: usize = 10_000;
const DEVICE_RUNTIME: &str = "cudadevrt";

pub struct Explainer<'e, 'a> {
    pub config: &'e Config,
    pub memory: &'e [MemoryInput<'a>],
    pub inquiry: Inquiry<'e, 'a>,
    pub undefined: &'e [SymbolId],
    /// One search serves all the undefined symbols.
    pub elsewhere: OnceCell<search::Definitions>,
}

/// A demangled name without its parameters, its result and its scopes.
fn base_name(demangled: &str) -> &str {
    let qualified = demangled.split(['(', '<']).next().unwrap_or(demangled);
    qualified.rsplit([':', ' ']).next().unwrap_or(qualified)
}

impl Explainer<'_, '_> {
    /// The notes on an undefined symbol: what needs it, and where it may be.
    pub fn notes(&self, id: SymbolId) -> Vec<String> {
        let program = self.inquiry.program;
        let name = program.symbol(id).name;
        let readable = demangle(name);
        let need = self.inquiry.need(id).unwrap_or_else(|| {
            "every variable that a file declares must be defined, even if no live code uses it".into()
        });
        let mut notes = vec![format!("{readable} is needed: {need}")];
        let definers = self.definitions().get(name).into_iter().flatten();
        notes.extend(definers.take(MAX_SUGGESTIONS).map(|definer| self.advice(definer)));
        notes.extend(self.near_misses(name, &readable));
        if notes.len() == 1 {
            notes.push(self.last_resort(&lossy(name)));
        }
        notes
    }

    /// The files that define each undefined symbol. The first call searches for them.
    fn definitions(&self) -> &search::Definitions {
        self.elsewhere.get_or_init(|| {
            let wanted = self.undefined.iter().map(|&id| self.inquiry.program.symbol(id).name).collect();
            search::definitions(self.config, self.memory, &wanted)
        })
    }

    /// The names after `-l` that lead to no file.
    fn absent_libraries(&self) -> Vec<&str> {
        let directories = search_path(self.config);
        let is_absent = |library: &&str| {
            let file = library_file(library.as_ref());
            library_places(library.as_ref(), &directories).next().is_none()
                && !self.memory.iter().any(|input| input.name.ends_with(&file))
        };
        let libraries = self.config.inputs.libraries.iter().filter_map(|library| library.to_str());
        // On Windows a library can be named by its file. Such a name, if it has no directory, becomes the `-l` name.
        let libraries = libraries.map(|library| {
            let is_file = library_file(library.as_ref()) == library;
            if is_file && !library.contains(['/', '\\']) {
                library_name(library.as_ref()).unwrap_or(library)
            } else {
                library
            }
        });
        libraries.filter(is_absent).collect()
    }

    /// The advice for a name that no file defines, and that no definition resembles. A function of the device runtime
    /// or of the host's libraries has advice of its own. For any other name it lists the `-l` libraries that were not
    /// found, except the host's, or else says to add the definition.
    fn last_resort(&self, name: &str) -> String {
        let absent = self.absent_libraries();
        if name.starts_with("__cudaCDP") || name.starts_with("cudaLaunchDevice") {
            if !absent.contains(&DEVICE_RUNTIME) {
                return "launching kernels from device code needs -lcudadevrt".into();
            }
            let file = library_file(DEVICE_RUNTIME.as_ref());
            return format!("no -L leads to {}; add -L with the toolkit's library directory", file.display());
        }
        let absent: Vec<_> =
            absent.into_iter().filter(|library| !HOST_LIBRARIES.split(' ').any(|host| host == *library)).collect();
        runtime_names::advice(name).unwrap_or_else(|| match &absent[..] {
            [] => "no input and no library on the search path defines it; add the object or static library that does"
                .into(),
            _ => format!("no input defines it, and no -L leads to a static library for -l{}", absent.join(", -l")),
        })
    }

    /// What to do about a file that defines the name and did not help.
    fn advice(&self, Definer { file, finding }: &Definer) -> String {
        match finding {
            Finding::NotLinked(library) => {
                format!("'{file}' defines it and is on the search path, but is not linked; add -l{library}")
            }
            Finding::SharedLibrary => format!(
                "'{file}' defines it, but is a shared library; use a static library, \
                 or name this one in a host link under nvlink-rs --host-link"
            ),
            Finding::NotRelocatable => {
                format!("'{file}' defines it, but was compiled without -rdc=true; compile it with -dc")
            }
            Finding::OtherTargets(codes) if file.contains(DEVICE_RUNTIME) => format!(
                "'{file}' defines it, but for {} only; NVIDIA supplies that library, \
                 so drop {} from the targets, or build it without launches from device code",
                list(codes),
                self.config.arch
            ),
            Finding::OtherTargets(codes) => format!(
                "'{file}' defines it, but for {} only; compile it with {}",
                list(codes),
                gencode_like(codes, self.config.arch)
            ),
            Finding::OtherCpu(cpu) => format!(
                "'{file}' defines it, but is for another CPU ({cpu}) than -cpu-arch names; build it for this host"
            ),
            Finding::HiddenByLto => format!(
                "'{file}' defines it, but the host compiler's -flto has hidden its device code; \
                 compile it with -Xcompiler -fno-lto"
            ),
            Finding::HostSource(source) => format!(
                "'{file}' defines it for the host only, since {source} was compiled as host code\n\
                 mark it __device__, and compile it with nvcc -x cu -dc; in CMake, set the file's LANGUAGE to CUDA"
            ),
            Finding::HostOnly => {
                format!("'{file}' defines it for the host only; mark it __device__ and compile it with nvcc -dc")
            }
        }
    }

    /// Notes on the definitions whose names differ only in signature, scope or language linkage.
    fn near_misses(&self, name: &[u8], readable: &str) -> Vec<String> {
        let program = self.inquiry.program;
        let base = base_name(readable);
        let finder = memchr::memmem::Finder::new(base);
        let is_candidate = |&id: &SymbolId| {
            let symbol = program.symbol(id);
            symbol.is_defined()
                && symbol.kind() != elf::STT_SECTION
                && !symbol.is_internal()
                && finder.find(symbol.name).is_some()
        };
        let suggest = |id: SymbolId| {
            let symbol = program.symbol(id);
            let other = demangle(symbol.name);
            if base_name(&other) != base {
                return None;
            }
            // A name that starts with `_Z` has C++ linkage. The pair is for the wanted name and the one that was found.
            let why = match (name.starts_with(b"_Z"), symbol.name.starts_with(b"_Z")) {
                _ if symbol.is_local() => "which is static; remove `static` to share it",
                (true, false) if symbol.is_function() => "with C linkage; declare it extern \"C\" where it is used",
                (false, true) if symbol.is_function() => {
                    "with C++ linkage; the declaration is extern \"C\" and the definition is not"
                }
                _ => "which differs in its signature or its namespace",
            };
            Some(format!("'{}' defines {other}, {why}", program.module_of(id).name))
        };
        program
            .symbols
            .ids()
            .filter(is_candidate)
            .take(MAX_CANDIDATES)
            .filter_map(suggest)
            .take(MAX_SUGGESTIONS)
            .collect()
    }
}
