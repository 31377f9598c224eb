//! One thing that is wrong, with its cause and its cures.

use crate::diagnostics::{Problem, Report, listed};

pub struct Finding {
    pub problem: Problem,
    /// Every module that it is about, though the message may name only some.
    pub modules: Vec<String>,
    pub cause: String,
    pub nvcc: String,
    pub cmake: String,
    /// The cure by `--host-link`, where that is one.
    pub host_link: Option<&'static str>,
    /// It can be why a host link fails.
    pub stops_link: bool,
}

impl Finding {
    pub fn new(modules: Vec<String>, problem: impl FnOnce(String) -> Problem, texts: [&str; 3]) -> Self {
        let (problem, [cause, nvcc, cmake]) = (problem(listed(&modules)), texts.map(String::from));
        Finding { problem, modules, cause, nvcc, cmake, host_link: None, stops_link: false }
    }

    pub fn stopping_link(self) -> Self {
        Finding { stops_link: true, ..self }
    }

    pub fn report(&self, report: &mut Report) {
        let cures = [("nvlink-rs", self.host_link.unwrap_or_default()), ("nvcc", &self.nvcc), ("CMake", &self.cmake)];
        let cures =
            cures.iter().filter(|(_, cure)| !cure.is_empty()).map(|(tool, cure)| format!("with {tool}: {cure}"));
        report.error(self.problem.clone(), || [self.cause.clone()].into_iter().chain(cures).collect());
    }
}
