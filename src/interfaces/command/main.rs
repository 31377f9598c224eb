//! The command: a client of the library that prints.

#[cfg_attr(not(target_os = "linux"), path = "no_stand_ins.rs")]
mod stand_ins;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nvlink_rs::for_the_command::{
    MESSAGES_GO_TO_STDOUT, Shadow, interruption, messages_take_escapes, with_native_lines,
};
use nvlink_rs::{Diagnostic, Link, Outcome, Severity};

/// Progress of a shorter step would only flicker.
const QUIET_PERIOD: Duration = Duration::from_millis(300);
const CLEAR_LINE: &str = "\r\x1b[K";

fn main() -> ExitCode {
    let argv: Vec<_> = std::env::args_os().collect();
    let status = stand_ins::run(&argv).unwrap_or_else(|| link(argv, Role::default()).exit_code);
    interruption::end_if_requested();
    status.into()
}

fn print(mut stream: impl Write, text: &str) -> io::Result<()> {
    stream.write_all(&with_native_lines(text.as_bytes()))?;
    stream.flush()
}

/// A closed stream for messages must not fail a link, so errors in writing to it are dropped.
fn show(text: &str) {
    let _ = if MESSAGES_GO_TO_STDOUT { print(io::stdout(), text) } else { print(io::stderr(), text) };
}

/// For whom the command stands in, if for anyone.
#[derive(Default)]
struct Role {
    shadow: Shadow,
    /// The directory of the host linker's call.
    linker_in: Option<PathBuf>,
}

fn link(argv: Vec<OsString>, role: Role) -> Outcome {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let on_terminal = messages_take_escapes();
    let colored = on_terminal && !is_set("NO_COLOR");
    let start = Instant::now();
    let progress = |step: &str| match step {
        "" => show(CLEAR_LINE),
        _ if start.elapsed() > QUIET_PERIOD || !step.contains('/') => show(&format!("{CLEAR_LINE}nvlink-rs: {step}")),
        _ => {}
    };
    interruption::watch();
    let mut link = Link::new(argv).through(role.shadow).as_linker_in(role.linker_in);
    link = link.as_command().cancel_on(&interruption::REQUESTED);
    link = link.on_diagnostic(|diagnostic| {
        if !interruption::REQUESTED.load(Relaxed) {
            show(&render(diagnostic, colored))
        }
    });
    if on_terminal {
        link = link.on_progress(&progress);
    }
    if std::env::var_os("NVLINK_RS_INTERNAL").is_some_and(|value| value == "1") {
        link = link.internal_options();
    }
    let mut outcome = link.run();
    let _ = print(io::stderr(), &outcome.stderr);
    match print(io::stdout(), &outcome.stdout) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            let _ = print(io::stderr(), &format!("nvlink-rs fatal   : Could not write to standard output: {error}\n"));
            outcome.exit_code = 1;
        }
        _ => {}
    }
    outcome
}

fn render(diagnostic: &Diagnostic, colored: bool) -> String {
    let text = diagnostic.to_string();
    if !colored {
        return text;
    }
    let paint = |text: String, label: &str, color: u8| {
        text.replace(&format!(" {label:8}: "), &format!(" \x1b[1;{color}m{label:8}\x1b[0m: "))
    };
    let color = match diagnostic.severity {
        Severity::Note => 36,
        Severity::Info => 32,
        Severity::Warning => 35,
        _ => 31,
    };
    paint(paint(text, diagnostic.severity.label(), color), "note", 36)
}
