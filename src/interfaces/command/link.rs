//! Runs one link as the command does: it shows progress, heeds signals and prints the outcome.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nvlink_rs::for_the_command::{Shadow, interruption, messages_take_escapes};
use nvlink_rs::{Link, Outcome};

use crate::printing::{print, render, show};

/// Counts of jobs are not shown until the link has run this long, since they would only flicker.
const QUIET_PERIOD: Duration = Duration::from_millis(300);
const CLEAR_LINE: &str = "\r\x1b[K";

/// For whom the command stands in, if for anyone.
#[derive(Default)]
pub struct Role {
    pub shadow: Shadow,
    /// The directory of the host linker's call.
    pub linker_in: Option<PathBuf>,
}

/// Runs the command line, shows its progress and its messages, prints its text, and returns its outcome. It starts to
/// watch for signals, which cancel the link.
pub fn link(argv: Vec<OsString>, role: Role) -> Outcome {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let on_terminal = messages_take_escapes();
    let colored = on_terminal && !is_set("NO_COLOR");
    let start = Instant::now();
    let progress = |activity: &str| {
        // An activity that counts its jobs, as in "3/8", may be over at once.
        let may_be_short = activity.contains('/');
        if activity.is_empty() {
            show(CLEAR_LINE)
        } else if !may_be_short || start.elapsed() > QUIET_PERIOD {
            show(&format!("{CLEAR_LINE}nvlink-rs: {activity}"))
        }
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
    if let Err(error) = print(io::stdout(), &outcome.stdout)
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        let _ = print(io::stderr(), &format!("nvlink-rs fatal   : Could not write to standard output: {error}\n"));
        outcome.exit_code = 1;
    }
    outcome
}
