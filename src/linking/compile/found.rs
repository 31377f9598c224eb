//! A compiler that the search has found.

use std::path::PathBuf;

use super::advice::Need;
use crate::foundations::diagnostics::Problem;
use crate::foundations::target::Release;

#[derive(Clone)]
pub struct Found {
    pub path: PathBuf,
    /// `None` for a ptxas that the user names, which is taken without a question.
    pub release: Option<Release>,
}

impl Found {
    pub fn describe(&self, name: &str) -> String {
        format!("{name} {} ('{}')", self.release.unwrap_or_default(), self.path.display())
    }

    /// The problem that says why it does not meet the need. `input` says what it would have to read.
    pub fn misfit(&self, name: &str, need: &Need, input: String) -> Problem {
        let is_too_old = self.release.is_some_and(|release| release < need.earliest);
        Problem::CompilersDoNotFit(self.describe(name), if is_too_old { input } else { format!("for {}", need.target) })
    }
}
