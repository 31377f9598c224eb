//! nvlink's options as one immutable, cross-checked [`Config`].

mod checks;
mod read;
mod slim;
mod table;
mod values;

pub use checks::ApiVersion;
pub use read::{cpu_name, device_link, for_outline, named_release, read};
pub use slim::{CompressMode, Slim};

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use crate::foundations::diagnostics::listed;
use crate::foundations::options::{Parser, RegisterError, Spec};
use crate::foundations::target::{Arch, Release};
use crate::foundations::toolkit::Hints;

/// Adds the linker's options to `parser`, or none of them if one of nvlink's names is taken. Our own give way.
pub fn register(parser: &mut Parser) -> Result<(), RegisterError> {
    let specs = table::nvlink_options();
    for taken in parser.entries().iter().map(|entry| &entry.spec) {
        let has_same_short_name = |spec: &Spec| !spec.short.is_empty() && spec.short == taken.short;
        if specs.iter().any(|spec| spec.long == taken.long || has_same_short_name(spec)) {
            return Err(RegisterError::Duplicate(taken.long.to_string()));
        }
    }
    for spec in specs {
        parser.register(spec)?;
    }
    for spec in table::own_options() {
        parser.register_yielding(spec, table::PREFIX)?;
    }
    Ok(())
}

/// Adds all of the linker's options beside the caller's own. On a clash the caller keeps the name: our long name gets a
/// prefix, and our short one is dropped.
pub fn register_beside(parser: &mut Parser) -> Result<(), RegisterError> {
    for spec in table::nvlink_options().into_iter().chain(table::own_options()) {
        parser.register_yielding(spec, table::PREFIX)?;
    }
    Ok(())
}

/// What the caller holds in memory. Such a link needs no options that only name files.
#[derive(Clone, Copy)]
pub struct InMemory {
    pub inputs: bool,
    pub outputs: bool,
}

impl InMemory {
    fn is_used(self) -> bool {
        self.inputs || self.outputs
    }
}

/// What a command line asks for.
pub enum Task {
    Help,
    Version,
    HostScript(HostScript),
    /// `--check`, with its arguments.
    Check(Vec<OsString>),
    HostLink(HostLink),
    /// `--size`, with its arguments.
    Size(Vec<OsString>),
    ShadowToolkit(ShadowRequest),
    Link(Box<Config>),
    /// One link for each target, whose cubins go into a fatbin.
    WholeStep(Vec<Config>, WholeStep),
}

/// `--shadow-toolkit`, with the settings for every link through it.
pub struct ShadowRequest {
    pub directory: PathBuf,
    pub cuda_home: Option<PathBuf>,
    pub cache: Option<PathBuf>,
    pub thin_lto: bool,
    pub slim: Option<Slim>,
}

/// `--host-link`.
pub struct HostLink {
    /// It is not empty.
    pub command: Vec<OsString>,
    /// Empty if the modules decide.
    pub targets: Vec<Arch>,
    /// Our name and our other options as they were typed, for each link below the command.
    pub options: Vec<OsString>,
    pub slim: Option<Slim>,
    /// `--keep-apart`.
    pub keep_apart: Vec<String>,
    /// `--defer-device-link`.
    pub defers_libraries: bool,
    /// `--host-visibility=default`.
    pub exports_entries: bool,
    pub cache: CacheOptions,
    pub verbose: bool,
    pub threads: Option<usize>,
    pub cuda_home: Option<PathBuf>,
}

/// What `--host-link` has found out about the device link that it needs. The command line gives the rest.
pub struct DeviceLink {
    pub targets: Vec<Arch>,
    /// Those of them for which some module has only LTO IR.
    pub lto_targets: Vec<Arch>,
    /// `--slim` will pack the cubins that it keeps.
    pub is_packed_later: bool,
    pub debug: bool,
    pub machine: u16,
    pub object: PathBuf,
    /// The host link takes libcudadevrt's module, so it must be registered even if no device code calls it.
    pub keeps_runtime: bool,
    /// Host code that the device link does not see may use any kernel or variable.
    pub keeps_kernels: bool,
    /// A shared library is to call the link for a module, so its symbols cannot be hidden.
    pub awaits_library: bool,
    /// As in [`WholeStep`].
    pub registers_by_table: bool,
    pub library_paths: Vec<PathBuf>,
    pub libraries: Vec<LibraryUse>,
}

/// What a device link has taken from a shared library, for `-v` and the map.
#[derive(Clone, serde::Serialize)]
pub struct LibraryUse {
    /// `copied` or `joined`.
    pub how: &'static str,
    pub library: String,
    pub modules: Vec<String>,
    pub reason: String,
    pub symbol: Option<String>,
}

impl fmt::Display for LibraryUse {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let modules = if self.modules.is_empty() { "the device link".into() } else { listed(&self.modules) };
        write!(out, "{} {modules} of '{}': {}", self.how, self.library, self.reason)
    }
}

/// `--fatbin` and `--host-object`.
pub struct WholeStep {
    pub fatbin: Option<PathBuf>,
    pub host_object: Option<PathBuf>,
    /// `None` if the cubins are stored as they are.
    pub compression: Option<CompressMode>,
    /// Otherwise only large cubins are compressed.
    pub compresses_all: bool,
    pub ident: Vec<u8>,
    pub hides_symbols: bool,
    /// The object makes the host linker take its modules from archives.
    pub draws_in_members: bool,
    /// The object has no code. `--host-link` adds code that can work together with other files' device links.
    pub registers_by_table: bool,
}

pub struct HostScript {
    /// The host linker's whole script, not only our addition to it.
    pub whole: bool,
    pub output: Option<PathBuf>,
    pub compiler: OsString,
    pub linker_options: Vec<OsString>,
    pub shared: bool,
    pub relocatable: bool,
}

#[derive(Clone, Copy)]
pub enum CubinKind {
    Executable,
    /// `-r`.
    Relocatable,
}

pub struct Config {
    /// `argv[0]`, which tells in which toolkit we stand.
    pub program_path: PathBuf,
    pub arch: Arch,
    /// A `compute_` target: the driver links at run time, so no cubin is written.
    pub virtual_target: bool,
    /// `--cuda-release`.
    pub release: Option<Release>,
    pub kind: CubinKind,
    pub inputs: Inputs,
    pub outputs: Outputs,
    pub compile: Compile,
    pub debug: bool,
    /// `-g`, even with `--suppress-debug-info`.
    pub debug_requested: bool,
    pub preserve_relocations: bool,
    pub force_rela: bool,
    pub allow_undefined_globals: bool,
    pub reserve_null_pointer: bool,
    pub reserve_system_shared: bool,
    pub extended_shared: bool,
    pub optimize_layout: bool,
    pub use_host_info: bool,
    pub ignore_host_info: bool,
    pub kernels_used: Vec<Vec<u8>>,
    pub variables_used: Vec<Vec<u8>>,
    pub warn_missing_arch: bool,
    pub warn_unknown_stack: bool,
    pub verbose: bool,
    pub list_modules: bool,
    pub time_phases: bool,
    pub threads: Option<usize>,
    /// The options for the tool note, and whether the note also names the output.
    pub recorded_options: Vec<u8>,
    pub verbose_note: bool,
    /// The options that nvlink has too, as they were typed, without the target and those that name outputs.
    pub nvlink_arguments: Vec<OsString>,
}

impl Config {
    pub fn toolkit_hints(&self) -> Hints<'_> {
        Hints {
            cuda_home: self.compile.cuda_home.as_deref(),
            nvvm_path: self.compile.nvvm_path.as_deref(),
            program: Some(&self.program_path),
            library_paths: &self.inputs.library_paths,
        }
    }

    /// Whether the GPU's driver links the code, as it does for a virtual target. The code then only has to exist.
    pub fn is_linked_at_run_time(&self) -> bool {
        self.virtual_target && !self.compile.emit_ptx
    }

    pub fn target_name(&self) -> String {
        format!("{}_{}", if self.virtual_target { "compute" } else { "sm" }, self.arch.number())
    }
}

pub struct Inputs {
    pub files: Vec<PathBuf>,
    pub options_files: Vec<PathBuf>,
    pub libraries: Vec<OsString>,
    pub library_paths: Vec<PathBuf>,
    /// The ELF machine that `-cpu-arch` names.
    pub host_machine: Option<u16>,
    pub keep_system_libraries: bool,
    /// nvlink heeds what an earlier device link covers only where it registers modules.
    pub skips_covered_modules: bool,
    /// The host object records a digest of each image.
    pub records_digests: bool,
    /// A program or a shared library lends its device functions. nvlink, and so the command, passes over them.
    pub borrows_code: bool,
    pub host_section: Option<PathBuf>,
    pub unified_index: Option<PathBuf>,
}

pub struct Outputs {
    /// `None` if only a fatbin is to hold it.
    pub cubin: Option<PathBuf>,
    pub registration: Option<PathBuf>,
    pub dot: Option<PathBuf>,
    pub times: Option<Destination>,
    pub map: Option<Destination>,
    pub map_as_json: bool,
    pub libraries: Vec<LibraryUse>,
    pub dump_call_graph: bool,
    pub why_live: Vec<Vec<u8>>,
}

pub enum Destination {
    /// `-`.
    Stdout,
    File(PathBuf),
}

impl Destination {
    pub fn path(&self) -> Option<&PathBuf> {
        if let Destination::File(path) = self { Some(path) } else { None }
    }
}

impl Outputs {
    /// Every file that the link writes.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        let reports = [&self.map, &self.times].into_iter().flatten().filter_map(Destination::path);
        [&self.registration, &self.dot].into_iter().flatten().chain(reports).chain(&self.cubin)
    }
}

/// The settings for NVIDIA's compilers.
pub struct Compile {
    pub lto: bool,
    pub thin_lto: bool,
    pub force_partial: bool,
    pub force_whole: bool,
    pub emit_ptx: bool,
    pub nvvm_path: Option<PathBuf>,
    pub nvvm_latest: bool,
    pub cuda_home: Option<PathBuf>,
    pub ptxas: Option<PathBuf>,
    pub ptxas_options: Vec<OsString>,
    pub nvvm_options: Vec<OsString>,
    pub max_registers: Option<i64>,
    pub fast_compile: Option<String>,
    pub split: Option<i64>,
    pub split_extended: Option<i64>,
    pub stack_protector: Option<bool>,
    pub stack_protector_threshold: Option<i64>,
    pub api_version: Option<String>,
    pub keep_files: bool,
    pub cache: CacheOptions,
}

pub struct CacheOptions {
    pub directory: Option<PathBuf>,
    pub mebibytes: Option<u64>,
}
