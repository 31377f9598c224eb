//! The time that each phase took, for `--time-phases`.

use std::time::{Duration, Instant};

pub struct Phases {
    last: Instant,
    times: Vec<(&'static str, Duration)>,
}

impl Phases {
    pub fn start() -> Self {
        Phases { last: Instant::now(), times: Vec::new() }
    }

    pub fn end(&mut self, name: &'static str) {
        let now = Instant::now();
        self.times.push((name, now - std::mem::replace(&mut self.last, now)));
    }

    pub fn lines(self) -> impl Iterator<Item = String> {
        let total = self.times.iter().map(|&(_, time)| time).sum();
        let line = |(name, time): (&str, Duration)| format!("{name:10}{:10.2} ms", time.as_secs_f64() * 1e3);
        self.times.into_iter().chain([("total", total)]).map(line)
    }
}
