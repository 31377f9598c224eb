//! Ends a child together with all that it has started. A compiler driver leaves its linker running when it dies, and
//! a process group of their own would cut them off from the terminal's signals.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// For removing their temporary files.
const GRACE: Duration = Duration::from_secs(1);
const LOOK_UP_EVERY: Duration = Duration::from_millis(1);

fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{}/task", parent.as_raw_pid())).into_iter().flatten().flatten();
    let lists: String = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|number| Pid::from_raw(number.parse().ok()?)).collect()
}

/// The letter that `ps` shows, or `Z` if the process is gone.
fn state(process: Pid) -> u8 {
    let line = fs::read(format!("/proc/{}/stat", process.as_raw_pid())).unwrap_or_default();
    memchr::memrchr(b')', &line).and_then(|end| line.get(end + 2).copied()).unwrap_or(b'Z')
}

fn wait_until(deadline: Instant, mut is_done: impl FnMut() -> bool) {
    while !is_done() && Instant::now() < deadline {
        std::thread::sleep(LOOK_UP_EVERY);
    }
}

pub fn end(child: Pid) {
    let (mut family, mut visited, start) = (vec![child], 0, Instant::now());
    // A stopped process starts no more, so none is missed.
    while let Some(&member) = family.get(visited) {
        visited += 1;
        let _ = kill_process(member, Signal::STOP);
        wait_until(start + GRACE / 10, || b"TtZ".contains(&state(member)));
        family.extend(children(member));
    }
    for signal in [Signal::TERM, Signal::CONT] {
        family.iter().for_each(|&member| _ = kill_process(member, signal));
    }
    wait_until(start + GRACE, || {
        family.retain(|&member| state(member) != b'Z');
        family.is_empty()
    });
    family.iter().for_each(|&member| _ = kill_process(member, Signal::KILL));
}
