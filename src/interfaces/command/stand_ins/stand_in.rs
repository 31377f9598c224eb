//! Stands in for nvcc in a shadow toolkit. A device link of which we understand every command is done here. All else
//! goes to the real nvcc, as all that is meant for ptxas goes to the real one.

use std::ffi::{OsStr, OsString};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nvlink_rs::for_the_command::interruption::{self, REQUESTED};
use nvlink_rs::for_the_command::{GATHERED_MAPS, Shadow, exit_code, run_in_foreground, run_quietly};
use rustix::fs::{MemfdFlags, memfd_create};

use super::dry_run::Listing;
use super::failure::{could_not_run, fatal};
use super::{cmake, nvcc_options, stub};
use crate::link::{Role, link};
use crate::printing::show;

struct StandIn<'s> {
    script: &'s Path,
    arguments: &'s [OsString],
    shadow: Shadow,
}

/// What came of an attempt to do nvcc's device-link step.
enum Attempt {
    /// It was ours to do, and ended with this exit status.
    Done(u8),
    /// The real nvcc must do it, because of this word or circumstance.
    LeftToNvcc(String),
}

fn is_traced() -> bool {
    std::env::var_os("NVLINK_RS_TRACE").is_some_and(|value| !value.is_empty() && value != "0")
}

fn trace(text: &str) {
    if is_traced() {
        show(&format!("nvlink-rs trace   : {text}\n"));
    }
}

/// Holds the path of a slim shadow's nvcc while that runs below its own `--host-link`.
const SLIMMING: &str = "NVLINK_RS_SLIMMING";

fn is_below_slim_link(script: &Path) -> bool {
    std::env::var_os(SLIMMING).is_some_and(|running| running == script)
}

/// Stands in for the shadow's program at `script`. `g++` runs below `--host-link`, `nvcc` may have its device link done
/// here, and any other is handed to the real program. Gives the exit status, unless another program takes this
/// process's place.
pub fn run(script: &Path, arguments: &[OsString]) -> u8 {
    let script = &script.canonicalize().unwrap_or_else(|_| script.into());
    let stand_in = StandIn { script, arguments, shadow: Shadow::of_script(script) };
    if let Err(complaint) = stand_in.shadow.check() {
        return fatal(&complaint);
    }
    if script.ends_with("g++") {
        return match cmake::launched(script) {
            Some(compiler) => stand_in.below_host_link(&compiler),
            None => fatal("Could not find g++"),
        };
    }
    if script.ends_with("nvcc") {
        return stand_in.run_as_nvcc();
    }
    stand_in.hand_over(stand_in.real_program())
}

impl StandIn<'_> {
    /// Does the device-link step if it can, and otherwise hands the command to the real nvcc. In a slim shadow, a
    /// command that may link is first started again below `--host-link`.
    fn run_as_nvcc(&self) -> u8 {
        let options = nvcc_options::Options::read(self.arguments);
        if !self.shadow.slim_options().is_empty() {
            if options.may_link && !is_below_slim_link(self.script) {
                return self.below_host_link(self.script);
            }
            if cmake::may_link_without_us(self.arguments) {
                let cure = self.shadow.cmake_option();
                show(&format!(
                    "nvlink-rs warning : CMake may link this target without --slim; configure it with {cure}\n"
                ));
            }
        }
        let attempt = match options.obstacle {
            Some(word) => Attempt::LeftToNvcc(word),
            None => self.try_whole_step(),
        };
        match attempt {
            Attempt::Done(status) => return status,
            Attempt::LeftToNvcc(word) => {
                trace(&format!("nvcc runs this command, with nvlink-rs as its nvlink, because of '{word}'"))
            }
        }
        let mut nvcc = self.real_program();
        nvcc.args(self.options_for_ccache());
        cmake::put_launcher_on_path(&mut nvcc, self.arguments, &self.shadow);
        // nvcc's links inherit this file, and gather their maps in it.
        let maps = if options.may_ask_for_map { memfd_create("maps", MemfdFlags::empty()).ok() } else { None };
        if let Some(file) = &maps {
            nvcc.env(GATHERED_MAPS, format!("/proc/self/fd/{}", file.as_raw_fd()));
        }
        self.hand_over(nvcc)
    }

    /// Runs the real program with our arguments in this process's place. It returns only if that fails.
    fn hand_over(&self, mut real: Command) -> u8 {
        interruption::stop_watching();
        let error = real.args(self.arguments).exec();
        could_not_run(real.get_program(), error)
    }

    fn real_program(&self) -> Command {
        let mut command = Command::new(self.shadow.real_program(self.script.file_name().unwrap_or_default()));
        // nvcc looks for its programs beside argv[0].
        command.arg0(self.script);
        command
    }

    /// Runs `program` with our arguments in this process's place, so that its host links are slim.
    fn below_host_link(&self, program: &Path) -> u8 {
        let mut nvlink = Command::new(self.script.with_file_name("../bin/nvlink"));
        nvlink.args(is_traced().then_some("-v")).args(self.shadow.slim_options());
        nvlink.arg("--host-link").arg(program).args(self.arguments);
        let error = nvlink.env(SLIMMING, self.script).exec();
        could_not_run(nvlink.get_program(), error)
    }

    /// The options that make ccache's result depend on the real nvcc, if this is its run of the preprocessor. From that
    /// run ccache learns which files a result depends on.
    fn options_for_ccache(&self) -> Vec<OsString> {
        let parent = std::fs::read_link(format!("/proc/{}/exe", std::os::unix::process::parent_id()));
        let is_ccache = parent.is_ok_and(|program| program.ends_with("ccache"));
        match self.shadow.header_for_ccache() {
            Some(header) if is_ccache && self.arguments.iter().any(|word| word == "-E") => {
                vec!["-include".into(), header.into()]
            }
            _ => Vec::new(),
        }
    }

    /// Asks nvcc what it would run. If all of that is understood, this does the device-link step, and then runs the
    /// host link if one is listed.
    fn try_whole_step(&self) -> Attempt {
        if !self.shadow.has_known_release() {
            return Attempt::LeftToNvcc("a release that nvlink-rs does not know".into());
        }
        interruption::watch();
        let Ok(scratch) = tempfile::Builder::new().prefix("nvlink-rs-").tempdir() else {
            return Attempt::LeftToNvcc("TMPDIR".into());
        };
        interruption::remove_if_stuck(scratch.path());
        let Some(text) = self.dry_run(scratch.path()) else {
            return Attempt::LeftToNvcc("--dryrun, which failed".into());
        };
        let listing = match Listing::read(&text, scratch.path()) {
            Ok(listing) => listing,
            Err(word) => return Attempt::LeftToNvcc(word),
        };
        show(&listing.warnings);
        let attempt = match &listing.stub.obstacle {
            None => Attempt::Done(self.write_object(&listing)),
            Some(word) => self.compile_stub(&listing, word, &scratch.path().join("linked.fatbin")),
        };
        match (attempt, &listing.host_link) {
            (Attempt::Done(0), Some(command)) => Attempt::Done(run_listed(&listing, command)),
            (attempt, _) => attempt,
        }
    }

    /// What nvcc says that it would run, with its intermediate files in `scratch`.
    fn dry_run(&self, scratch: &Path) -> Option<String> {
        // Without --keep, nvcc would remove the options files that its listing refers to.
        let mut nvcc = self.real_program();
        nvcc.args(["--dryrun", "--keep", "--keep-dir"]).arg(scratch).args(self.arguments);
        run_quietly(nvcc, &REQUESTED)
    }

    /// Runs the listing's links here, with two options and their values for the `outputs`.
    fn link(&self, listing: &Listing, outputs: [&OsStr; 4]) -> u8 {
        let nvlink = self.script.with_file_name("nvlink");
        let words = [nvlink.as_os_str()].into_iter().chain(outputs).chain(listing.link.iter().map(OsStr::new));
        link(words.map(OsString::from).collect(), Role { shadow: self.shadow.clone(), linker_in: None }).exit_code
    }

    /// Links, and writes the host object without any compiler.
    fn write_object(&self, listing: &Listing) -> u8 {
        trace("nvlink-rs does the whole device-link step");
        let visibility = if listing.stub.hides_symbols { "hidden" } else { "default" };
        self.link(listing, ["--host-object", &listing.stub.object, "--host-visibility", visibility].map(OsStr::new))
    }

    /// Links into `fatbin`, and has the host compiler compile the stub around it. `word` is the option that calls for
    /// the compiler. The step is left to nvcc if the stub's include cannot be written, or the object lacks the fatbin.
    fn compile_stub(&self, listing: &Listing, word: &str, fatbin: &Path) -> Attempt {
        let stub = &listing.stub;
        if std::fs::write(&stub.fatbin_source, stub::fatbin_source(fatbin)).is_err() {
            return Attempt::LeftToNvcc("TMPDIR".into());
        }
        trace(&format!(
            "nvlink-rs does the device-link step, and {} compiles its stub, because of '{word}'",
            stub.command[0]
        ));
        let outputs =
            ["--fatbin".as_ref(), fatbin.as_os_str(), "--register-link-binaries".as_ref(), stub.ids.as_os_str()];
        let status = match self.link(listing, outputs) {
            0 => run_listed(listing, &stub.without_lto()),
            status => status,
        };
        // An option that we cannot see may have put off the assembler, and the object would then lack the fatbin.
        if status == 0 && lacks_fatbin(stub.object.as_ref(), fatbin) {
            return Attempt::LeftToNvcc(word.into());
        }
        Attempt::Done(status)
    }
}

/// Whether the object is a file that is too small to hold the fatbin, or lacks the mark that we put beside that.
fn lacks_fatbin(object: &Path, fatbin: &Path) -> bool {
    let size = |path: &Path| path.metadata().ok().filter(|found| found.is_file()).map(|found| found.len());
    let is_marked =
        || std::fs::read(object).is_ok_and(|bytes| memchr::memmem::rfind(&bytes, b"\0nvlink-rs ").is_some());
    let Some(object_size) = size(object) else { return false };
    size(fatbin).is_some_and(|fatbin_size| object_size <= fatbin_size) || !is_marked()
}

/// Runs one of the listing's commands in nvcc's environment, and gives its exit status.
fn run_listed(listing: &Listing, words: &[String]) -> u8 {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(listing.environment.iter().cloned());
    run_to_end(command)
}

/// The exit status with which nvcc's shell would report a program that it cannot find.
const NOT_FOUND_BY_SHELL: u8 = 127;

/// Runs a command in the foreground, and gives its exit status. That is 1 if it is interrupted, and 127, after a
/// message, if it cannot be run.
fn run_to_end(command: Command) -> u8 {
    let name = command.get_program().display().to_string();
    match run_in_foreground(command, &REQUESTED) {
        Ok(status) => exit_code(status),
        Err(error) if error.kind() == std::io::ErrorKind::Interrupted => 1,
        Err(error) => {
            could_not_run(name, error);
            NOT_FOUND_BY_SHELL
        }
    }
}
