//! One thing that is wrong, with its cause and its cures.

use crate::foundations::diagnostics::{Problem, Report, listed};

/// What `--host-link` can do about a finding.
pub enum Cure {
    MakeTheLink,
    MakeTheLibrarysLink,
    ReplaceTheLink,
    ReplaceBothLinks,
    Other(String),
}

/// Who is told of a finding.
#[derive(Clone, Copy, PartialEq)]
pub enum Asker {
    Check,
    /// Its user must not be advised to do what has just failed.
    HostLink,
}

impl Cure {
    /// The cure in words. It is empty if there is nothing to say.
    pub fn text(&self, asker: Asker) -> &str {
        match (self, asker) {
            (Cure::Other(text), _) => text,
            (Cure::MakeTheLink | Cure::MakeTheLibrarysLink, Asker::Check) => {
                "put nvlink-rs --host-link before the command that links it"
            }
            (Cure::ReplaceTheLink, Asker::Check) => {
                "leave that device link out, and put nvlink-rs --host-link before the host link's command"
            }
            (Cure::ReplaceBothLinks, Asker::Check) => {
                "leave both device links out, and put nvlink-rs --host-link before the host link's command"
            }
            (Cure::MakeTheLink, Asker::HostLink) => "",
            (Cure::MakeTheLibrarysLink, Asker::HostLink) => "link that shared library in this way too",
            (Cure::ReplaceTheLink, Asker::HostLink) => "leave that device link out, and one is made in its place",
            (Cure::ReplaceBothLinks, Asker::HostLink) => "leave both device links out, and one is made in their place",
        }
    }
}

/// Why something is wrong, and how to cure it in each kind of build. An empty cure is not shown.
pub struct Explanation<'t> {
    pub cause: &'t str,
    pub nvcc: &'t str,
    pub cmake: &'t str,
}

impl<'t> Explanation<'t> {
    /// A cause without cures.
    pub fn only(cause: &'t str) -> Self {
        Explanation { cause, nvcc: "", cmake: "" }
    }
}

pub struct Finding {
    pub problem: Problem,
    /// Every module that it is about, though the message may name only some.
    pub modules: Vec<String>,
    pub cause: String,
    pub nvcc: String,
    pub cmake: String,
    /// The cure by `--host-link`, where that is one.
    pub host_link: Option<Cure>,
    /// It can be why a host link fails.
    pub stops_link: bool,
    /// The program may be right all the same, so a link only warns.
    pub is_suspicion: bool,
}

impl Finding {
    /// A finding about `modules`. `problem` makes its message from the list of them, as that is shown.
    pub fn new(modules: Vec<String>, problem: impl FnOnce(String) -> Problem, explanation: Explanation) -> Self {
        Finding {
            problem: problem(listed(&modules)),
            modules,
            cause: explanation.cause.into(),
            nvcc: explanation.nvcc.into(),
            cmake: explanation.cmake.into(),
            host_link: None,
            stops_link: false,
            is_suspicion: false,
        }
    }

    pub fn with_cure(self, cure: Cure) -> Self {
        Finding { host_link: Some(cure), ..self }
    }

    /// The same finding, marked as one that can make a host link fail.
    pub fn stopping_link(self) -> Self {
        Finding { stops_link: true, ..self }
    }

    /// The notes that follow its message: the cause, and then each cure that it has.
    fn notes(&self, asker: Asker) -> Vec<String> {
        let ours = self.host_link.as_ref().map_or("", |cure| cure.text(asker));
        let mut notes = vec![self.cause.clone()];
        for (tool, cure) in [("nvlink-rs", ours), ("nvcc", &self.nvcc), ("CMake", &self.cmake)] {
            if !cure.is_empty() {
                notes.push(format!("with {tool}: {cure}"));
            }
        }
        notes
    }

    /// Reports it as an error, or to a link as a warning if it is only a suspicion.
    pub fn report(&self, asker: Asker, report: &mut Report) {
        let notes = || self.notes(asker);
        if self.is_suspicion && asker == Asker::HostLink {
            report.warn(self.problem.clone(), notes);
        } else {
            report.error(self.problem.clone(), notes);
        }
    }
}
