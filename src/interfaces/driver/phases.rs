//! The time that each phase took, for `--time-phases`.

use std::time::{Duration, Instant};

pub struct Phases {
    last: Instant,
    times: Vec<Phase>,
}

struct Phase {
    name: &'static str,
    time: Duration,
}

impl Phases {
    pub fn start() -> Self {
        Phases { last: Instant::now(), times: Vec::new() }
    }

    /// Records the time since the last phase ended under this name.
    pub fn end(&mut self, name: &'static str) {
        let now = Instant::now();
        self.times.push(Phase { name, time: now - self.last });
        self.last = now;
    }

    /// A line with the milliseconds of each phase, and a last one with their total.
    pub fn lines(self) -> impl Iterator<Item = String> {
        let total = self.times.iter().map(|phase| phase.time).sum();
        let line = |Phase { name, time }| format!("{name:10}{:10.2} ms", time.as_secs_f64() * 1e3);
        self.times.into_iter().chain([Phase { name: "total", time: total }]).map(line)
    }
}
