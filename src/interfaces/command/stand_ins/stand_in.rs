//! Stands in for nvcc in a shadow toolkit. A device link of which we understand every command is done here. All else goes
//! to the real nvcc, as all that is meant for ptxas goes to the real one.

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

/// Gives the exit status, unless the real program takes this process's place.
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
    let mut real = stand_in.real_program();
    let mut maps = None;
    if script.ends_with("nvcc") {
        let options = nvcc_options::look_at(arguments);
        if !stand_in.shadow.slim_options().is_empty() {
            if options.may_link && !is_below_slim_link(script) {
                return stand_in.below_host_link(script);
            }
            if cmake::may_link_without_us(arguments) {
                let cure = stand_in.shadow.cmake_option();
                show(&format!(
                    "nvlink-rs warning : CMake may link this target without --slim; configure it with {cure}\n"
                ));
            }
        }
        match options.obstacle.map_or_else(|| stand_in.whole_step(), Err) {
            Ok(status) => return status,
            Err(word) => trace(&format!("nvcc runs this command, with nvlink-rs as its nvlink, because of '{word}'")),
        }
        real.args(stand_in.options_for_ccache());
        cmake::show_launcher(&mut real, arguments, &stand_in.shadow);
        if options.may_ask_for_map {
            maps = memfd_create("maps", MemfdFlags::empty()).ok();
        }
    }
    real.envs(maps.iter().map(|file| (GATHERED_MAPS, format!("/proc/self/fd/{}", file.as_raw_fd()))));
    interruption::stop_watching();
    let error = real.args(arguments).exec();
    could_not_run(real.get_program(), error)
}

impl StandIn<'_> {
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

    /// ccache learns from the preprocessor which files a result depends on. This adds the real nvcc to them.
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

    /// Gives the exit status, or the word for which the real nvcc must do the step.
    fn whole_step(&self) -> Result<u8, String> {
        if !self.shadow.has_known_release() {
            return Err("a release that nvlink-rs does not know".into());
        }
        interruption::watch();
        let scratch = tempfile::Builder::new().prefix("nvlink-rs-").tempdir().or(Err("TMPDIR"))?;
        interruption::remove_if_stuck(scratch.path());
        // Without --keep, nvcc would remove the options files that its listing refers to.
        let mut dry_run = self.real_program();
        dry_run.args(["--dryrun", "--keep", "--keep-dir"]).arg(scratch.path()).args(self.arguments);
        let text = run_quietly(dry_run, &REQUESTED).ok_or("--dryrun, which failed")?;
        let listing = Listing::read(&text, scratch.path())?;
        show(&listing.warnings);
        let status = match &listing.stub.obstacle {
            None => self.write_object(&listing),
            Some(word) => self.compile_stub(&listing, word, &scratch.path().join("linked.fatbin"))?,
        };
        match &listing.host_link {
            Some(command) if status == 0 => Ok(run_listed(&listing, command)),
            _ => Ok(status),
        }
    }

    fn link(&self, listing: &Listing, outputs: [&OsStr; 4]) -> u8 {
        let nvlink = self.script.with_file_name("nvlink");
        let words = [nvlink.as_os_str()].into_iter().chain(outputs).chain(listing.link.iter().map(OsStr::new));
        link(words.map(OsString::from).collect(), Role { shadow: self.shadow.clone(), linker_in: None }).exit_code
    }

    fn write_object(&self, listing: &Listing) -> u8 {
        trace("nvlink-rs does the whole device-link step");
        let visibility = if listing.stub.hides_symbols { "hidden" } else { "default" };
        self.link(listing, ["--host-object", &listing.stub.object, "--host-visibility", visibility].map(OsStr::new))
    }

    fn compile_stub(&self, listing: &Listing, word: &str, fatbin: &Path) -> Result<u8, String> {
        let stub = &listing.stub;
        std::fs::write(&stub.fatbin_source, stub::fatbin_source(fatbin)).or(Err("TMPDIR"))?;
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
        let size = |path: &Path| path.metadata().ok().filter(|found| found.is_file()).map(|found| found.len());
        let is_marked =
            || std::fs::read(&stub.object).is_ok_and(|bytes| memchr::memmem::rfind(&bytes, b"\0nvlink-rs ").is_some());
        let is_whole = size(stub.object.as_ref()).is_none_or(|object| Some(object) > size(fatbin) && is_marked());
        if status != 0 || is_whole { Ok(status) } else { Err(word.into()) }
    }
}

fn run_listed(listing: &Listing, words: &[String]) -> u8 {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(listing.environment.iter().cloned());
    run_to_end(command)
}

fn run_to_end(command: Command) -> u8 {
    let name = command.get_program().display().to_string();
    match run_in_foreground(command, &REQUESTED) {
        Ok(status) => exit_code(status),
        Err(error) if error.kind() == std::io::ErrorKind::Interrupted => 1,
        Err(error) => 126 + could_not_run(name, error),
    }
}
