//! An embeddable CUDA device linker that takes nvlink's command line and writes nvlink's cubin.
//!
//! ```no_run
//! use nvlink_rs::{Link, OutputKind};
//!
//! let object = std::fs::read("kernel.o")?;
//! let outcome = Link::new(["nvlink", "-arch=sm_90"]).input("kernel.o", &object).in_memory().run();
//! for diagnostic in &outcome.diagnostics {
//!     eprint!("{diagnostic}");
//! }
//! let cubin: Option<&[u8]> = outcome.output(OutputKind::Cubin);
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! There is no global state, so several links can run at once. A link never prints, exits or unwinds.
//! The C API is in `include/nvlink_rs.h`.

// Much that the other rooms offer serves only those that are gated here.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod formats;
mod foundations;
mod interfaces;
mod linking;
mod tools;

pub use foundations::diagnostics::{Diagnostic, Severity};
pub use foundations::outcome::{Outcome, Output, OutputKind};
pub use foundations::version::VERSION;
#[doc(hidden)]
pub use interfaces::{for_fuzzing, for_the_command};
pub use linking::compile::Helpers;
pub use linking::input::InputKind;

use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use foundations::{heap, options};
use interfaces::driver::{self, Settings};
use linking::config;
use linking::input::MemoryInput;
use tools::shadow;

/// One run of the linker: a command line, and the choices that a command line cannot express.
#[must_use]
pub struct Link<'a> {
    argv: Vec<Vec<u8>>,
    inputs: Vec<MemoryInput<'a>>,
    internal_options: bool,
    settings: Settings<'a>,
    observer: Box<dyn FnMut(&Diagnostic) + 'a>,
}

impl<'a> Link<'a> {
    /// Makes a link of a command line. `argv` starts with the program's name, which also starts each message.
    pub fn new(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Link {
            argv: argv.into_iter().map(|argument| argument.into().into_encoded_bytes()).collect(),
            inputs: Vec::new(),
            internal_options: false,
            settings: Settings::default(),
            observer: Box::new(|_| {}),
        }
    }

    /// Supplies an input from memory. It stands in for the input of this name on the command line; if there
    /// is none, it follows the named files. Its contents tell its kind. Several may have one name.
    pub fn input(mut self, name: &'a (impl AsRef<Path> + ?Sized), bytes: &'a [u8]) -> Self {
        self.inputs.push(MemoryInput { name: name.as_ref(), bytes, kind: None });
        self
    }

    /// As [`Link::input`], but contents of another kind are an error.
    pub fn input_of(mut self, kind: InputKind, name: &'a (impl AsRef<Path> + ?Sized), bytes: &'a [u8]) -> Self {
        self.inputs.push(MemoryInput { name: name.as_ref(), bytes, kind: Some(kind) });
        self
    }

    /// Returns the outputs in [`Outcome::outputs`] instead of writing them.
    pub fn in_memory(mut self) -> Self {
        self.settings.in_memory = true;
        self
    }

    /// Maps large inputs instead of reading them. It is faster, but a file that shrinks meanwhile raises SIGBUS.
    pub fn map_inputs(mut self) -> Self {
        self.settings.map_inputs = true;
        self
    }

    /// Uses at most `limit` threads, the caller's included. With 0, the default, one for each core.
    pub fn threads(mut self, limit: usize) -> Self {
        self.settings.threads = (limit > 0).then_some(limit);
        self
    }

    /// Ends the link soon after `flag` is set, with the diagnostic `cancelled` and no output.
    pub fn cancel_on(mut self, flag: &'a AtomicBool) -> Self {
        self.settings.cancelled = Some(flag);
        self
    }

    /// Accepts nvlink's internal options.
    pub fn internal_options(mut self) -> Self {
        self.internal_options = true;
        self
    }

    /// Passes each diagnostic to `observer` as it arises, on the calling thread.
    pub fn on_diagnostic(mut self, observer: impl FnMut(&Diagnostic) + 'a) -> Self {
        self.observer = Box::new(observer);
        self
    }

    /// Tells `progress`, from any thread, what a compiler is doing. Empty text means that it has finished.
    pub fn on_progress(mut self, progress: &'a (dyn Fn(&str) + Sync)) -> Self {
        self.settings.progress = progress;
        self
    }

    /// Keeps the results of compiling PTX and LTO IR in `directory`, and reuses them, as `--cache-dir` does.
    pub fn cache_in(mut self, directory: &'a (impl AsRef<Path> + ?Sized)) -> Self {
        self.settings.cache_directory = Some(directory.as_ref());
        self
    }

    /// Compiles PTX with `compiler` and not with ptxas. It is called, from several threads at once, with the PTX,
    /// ptxas's options and a place for messages, and gives the cubin if it can.
    #[allow(clippy::type_complexity)]
    pub fn ptx_compiler(
        mut self,
        compiler: &'a (dyn Fn(&[u8], &[&str], &mut String) -> Option<Vec<u8>> + Sync),
    ) -> Self {
        self.settings.lent.ptx_compiler = Some(compiler);
        self
    }

    /// Takes the processes that run NVIDIA's optimiser from `helpers`, and leaves them there for the next link.
    pub fn helpers(mut self, helpers: &'a Helpers) -> Self {
        self.settings.lent.helpers = Some(helpers);
        self
    }

    /// For a process that is a linker command and ends after this link: maps inputs, joins make's jobserver,
    /// has glibc's heap use huge pages, leaves memory for the exit to free, and lets
    /// `--shadow-toolkit` install this executable as nvlink.
    pub fn as_command(mut self) -> Self {
        self.settings.is_command = true;
        self.map_inputs()
    }

    /// Names the shadow toolkit through which the command was called.
    #[doc(hidden)]
    pub fn through(mut self, shadow: shadow::Shadow) -> Self {
        self.settings.shadow = shadow;
        self
    }

    /// Says that the command stands in for a host linker that was called in `directory`.
    #[doc(hidden)]
    pub fn as_linker_in(mut self, directory: Option<std::path::PathBuf>) -> Self {
        self.settings.as_linker_in = directory;
        self
    }

    /// Does what the command line asks.
    pub fn run(mut self) -> Outcome {
        if self.settings.is_command {
            heap::START.apply();
            if !self.settings.shadow.stands_in_for_nvcc && self.settings.as_linker_in.is_none() {
                self.settings.shadow = shadow::Shadow::of_this_process();
            }
        }
        let mut parser = options::Parser::default();
        parser.internal = self.internal_options;
        let registered = config::register(&mut parser);
        debug_assert!(registered.is_ok(), "the option table is inconsistent: {registered:?}");
        let failure = parser.parse(self.argv).err();
        driver::run(&parser, failure.as_ref(), &Settings { inputs: &self.inputs, ..self.settings }, &mut self.observer)
    }
}
