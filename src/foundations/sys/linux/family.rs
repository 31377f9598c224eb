//! Ends a child together with all that it has started. A compiler driver leaves its linker running when it dies, and
//! a process group of their own would cut them off from the terminal's signals.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// The time that they get for removing their temporary files.
const GRACE: Duration = Duration::from_secs(1);
const LOOK_UP_EVERY: Duration = Duration::from_millis(1);

/// The processes that any thread of `parent` has started.
fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{}/task", parent.as_raw_pid())).into_iter().flatten().flatten();
    let lists: String = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|number| Pid::from_raw(number.parse().ok()?)).collect()
}

/// The letter that `ps` shows, or `Z` if the process is gone.
fn state(process: Pid) -> u8 {
    let line = fs::read(format!("/proc/{}/stat", process.as_raw_pid())).unwrap_or_default();
    // The letter follows the program's name, which stands in parentheses, and a space.
    memchr::memrchr(b')', &line).and_then(|end| line.get(end + 2).copied()).unwrap_or(b'Z')
}

fn wait_until(deadline: Instant, mut is_done: impl FnMut() -> bool) {
    while !is_done() && Instant::now() < deadline {
        std::thread::sleep(LOOK_UP_EVERY);
    }
}

/// Stops `child` and all its descendants, and gives them. A stopped process starts no more, so none is missed, unless
/// one has not stopped by the `deadline`.
fn stop_family(child: Pid, deadline: Instant) -> Vec<Pid> {
    const STOPPED_OR_GONE: &[u8] = b"TtZ";
    let mut family = vec![child];
    let mut visited = 0;
    while let Some(&member) = family.get(visited) {
        visited += 1;
        let _ = kill_process(member, Signal::STOP);
        wait_until(deadline, || STOPPED_OR_GONE.contains(&state(member)));
        family.extend(children(member));
    }
    family
}

fn signal_all(family: &[Pid], signal: Signal) {
    for &member in family {
        let _ = kill_process(member, signal);
    }
}

/// Asks `child` and all its descendants to end, and kills those that are left after [`GRACE`].
pub fn end(child: Pid) {
    let start = Instant::now();
    let mut family = stop_family(child, start + GRACE / 10);
    signal_all(&family, Signal::TERM);
    // A stopped process acts on the request only once it runs again.
    signal_all(&family, Signal::CONT);
    wait_until(start + GRACE, || {
        family.retain(|&member| state(member) != b'Z');
        family.is_empty()
    });
    signal_all(&family, Signal::KILL);
}
