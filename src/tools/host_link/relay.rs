//! The stand-ins of a library. No program holds its code, so a script passes each call to this process, and waits.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, mknodat};
use tempfile::TempDir;

use super::context::{self, Context, Streams};
use super::link;
use super::real_linker::{self, Parent};
use super::receipt::Receipt;
use crate::foundations::diagnostics::{Diagnostic, Problem, Report, Result, Severity};
use crate::foundations::outcome::Outcome;
use crate::tools::host_files::command::{HostCommand, HostTool};
use crate::tools::host_files::surroundings::Surroundings;
use crate::tools::host_files::{scratch, stand_in_names};

/// It holds its pipe open for writing too, so that neither side can block in opening it.
const SCRIPT: &str = r#"call=$home/$$
printf '%s\0' "$0" "$@" > "$call.words" && command -p mkfifo "$call.status" || exit 1
{ echo $$ $PPID > "$home/calls" && read -r status <&9; } 9<> "$call.status"
command -p cat "$call.output"
command -p cat "$call.errors" >&2
command -p rm "$call".*
exit "${status:-1}"
"#;

pub struct Relay {
    home: TempDir,
}

impl Relay {
    pub fn new() -> Result<Self> {
        let home = scratch::directory()?;
        let made = mknodat(CWD, home.path().join("calls"), FileType::Fifo, Mode::RUSR | Mode::WUSR, 0);
        made.map_err(|error| scratch::failure(error.into()))?;
        Ok(Relay { home })
    }

    /// Writes the script that the stand-ins lead to, and gives its path.
    pub fn script(&self) -> Result<PathBuf> {
        let home = shlex::bytes::try_quote(self.home.path().as_os_str().as_bytes()).unwrap_or_default();
        let path = self.home.path().join("stand-in");
        scratch::write(&path, &[b"#!/bin/sh\nhome=", &*home, b"\n", SCRIPT.as_bytes()].concat())?;
        fs::set_permissions(&path, Permissions::from_mode(0o700)).map_err(scratch::failure)?;
        Ok(path)
    }

    /// Runs `command` on another thread, and meanwhile makes each link that its stand-ins pass on, one at a time.
    pub fn serve(
        &self,
        command: &HostCommand,
        context: &mut Context,
        receipt: &Receipt,
        report: &mut Report,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let calls = File::options().read(true).write(true).open(self.home.path().join("calls"));
        let (calls, workers) = (calls.map_err(scratch::failure)?, context.workers);
        let run = || {
            let result = context::execute(command, Streams::Captured, workers, outcome);
            // An empty line ends the loop below.
            (&calls).write_all(b"\n").map_err(scratch::failure).and(result)
        };
        std::thread::scope(|scope| {
            let running = std::thread::Builder::new().spawn_scoped(scope, run);
            let running = running.map_err(|error| Problem::CannotRun(command.name()).with_note(error))?;
            for line in BufReader::new(&calls).lines().map_while(io::Result::ok) {
                // A call is the process ids of a stand-in and of its parent.
                let Some((stand_in, parent)) = line.split_once(' ') else { break };
                let reply = self.answer(stand_in, parent, context, receipt, report);
                if let Err(error) = self.send(stand_in, &reply) {
                    report.add_stop(scratch::failure(error));
                }
            }
            running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// The path of one of the files through which a stand-in's call and its answer pass.
    fn file(&self, stand_in: &str, part: &str) -> PathBuf {
        self.home.path().join(format!("{stand_in}.{part}"))
    }

    /// Runs the link that a stand-in has passed on, and gives what the stand-in is to print and exit with. The messages
    /// go to `report`, and our own status to `receipt`. A panic is caught, since without an answer the command would
    /// never end.
    fn answer(
        &self,
        stand_in: &str,
        parent: &str,
        context: &mut Context,
        receipt: &Receipt,
        report: &mut Report,
    ) -> Outcome {
        let (mut ignore, mut reply) = (|_: &Diagnostic| {}, Outcome::default());
        let mut own = report.like(&mut ignore);
        let link = std::panic::AssertUnwindSafe(|| {
            let linker = self.linker(stand_in, parent)?;
            link::run(context, &linker, &mut own, &mut reply)
        });
        let result = std::panic::catch_unwind(link);
        if let Err(stop) = result.unwrap_or_else(|_| Err(Problem::Internal("a host link has panicked".into()).into())) {
            own.add_stop(stop);
        }
        let status = match own.diagnostics.iter().map(|diagnostic| diagnostic.severity).max() {
            // The linker has failed by itself.
            _ if reply.exit_code != 0 => 0,
            Some(Severity::Fatal) => 1,
            Some(Severity::Error) => 255,
            _ => 0,
        };
        reply.exit_code = reply.exit_code.max(status);
        report.adopt(own.diagnostics);
        if let Err(stop) = receipt.note(status) {
            report.add_stop(stop);
        }
        reply
    }

    /// The real linker's command for a stand-in's call, with that stand-in's directory and environment.
    fn linker(&self, stand_in: &str, parent: &str) -> Result<HostCommand> {
        let process = Path::new("/proc").join(stand_in);
        let words = zero_ended_strings(&self.file(stand_in, "words"))?;
        let mut surroundings = Surroundings { environment: Some(Default::default()), ..Surroundings::default() };
        for setting in zero_ended_strings(&process.join("environ"))? {
            if let Some(at) = memchr::memchr(b'=', setting.as_bytes()) {
                let (name, value) = setting.as_bytes().split_at(at);
                surroundings.set(&String::from_utf8_lossy(name), OsStr::from_bytes(&value[1..]));
            }
        }
        let directory = process.join("cwd").read_link().map_err(scratch::failure)?;
        if std::env::current_dir().ok().is_none_or(|own| own != directory) {
            surroundings.directory = directory;
        }
        let mut parent = Parent { process: parent.parse().unwrap_or_default(), surroundings };
        let linker = real_linker::find(words[0].as_ref(), &words[1..], &parent);
        let linker = linker.map_err(|cause| Problem::CannotRun(words[0].to_string_lossy().into()).with_note(cause))?;
        stand_in_names::leave(&mut parent.surroundings);
        Ok(HostCommand::new(HostTool::Linker, linker, &words[1..], parent.surroundings))
    }

    /// Gives a stand-in what it is to print, and then its status, for which it waits.
    fn send(&self, stand_in: &str, reply: &Outcome) -> io::Result<()> {
        let written = fs::write(self.file(stand_in, "output"), &reply.stdout);
        let written = written.and(fs::write(self.file(stand_in, "errors"), &reply.stderr));
        let mut status = File::options().read(true).write(true).open(self.file(stand_in, "status"))?;
        status.write_all(format!("{}\n", reply.exit_code).as_bytes()).and(written)
    }
}

/// Reads a file in which a zero ends each string. There is at least one.
fn zero_ended_strings(path: &Path) -> Result<Vec<OsString>> {
    let bytes = fs::read(path).map_err(scratch::failure)?;
    let strings = bytes.strip_suffix(b"\0").unwrap_or(&bytes).split(|&byte| byte == 0);
    Ok(strings.map(|text| OsStr::from_bytes(text).into()).collect())
}
