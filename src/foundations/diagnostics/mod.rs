//! What a link has to say: typed problems, their one-line text, and the notes that explain them.

mod amounts;
mod names;
mod problem;

pub use amounts::{Bytes, counted, listed};
pub use names::{StaticName, demangle, family_name, lossy, printable, shortened};
pub use problem::Problem;

use std::fmt;

/// Explaining thousands of errors would take long and help nobody.
const MAX_EXPLAINED: usize = 25;

/// How grave a [`Diagnostic`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Severity {
    /// Advice that stands alone. nvlink has no such lines.
    Note,
    /// A fact that was asked for, or a choice that the linker made.
    Info,
    /// The link goes on and can succeed.
    Warning,
    /// The link fails, after looking for more errors.
    Error,
    /// The link stopped here.
    Fatal,
}

impl Severity {
    /// The word that stands for this severity in a message.
    pub fn label(self) -> &'static str {
        match self {
            Severity::Note => "note",
            Severity::Info => "info",
            Severity::Warning => "warning",
            Severity::Error => "error",
            Severity::Fatal => "fatal",
        }
    }
}

/// One message of a link. It displays as the lines that the command prints.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Diagnostic {
    /// How grave it is.
    pub severity: Severity,
    /// A name for this kind of message, such as `undefined-reference`, that stays the same in later releases.
    pub code: &'static str,
    /// One line, in nvlink's words where nvlink has the same message.
    pub message: String,
    /// Explanations and advice. A note may have several lines.
    pub notes: Vec<String>,
    /// The program name that starts each line.
    pub tool: String,
}

impl Diagnostic {
    /// The symbol that it names, if it is about an undefined reference.
    pub(crate) fn undefined_symbol(&self) -> Option<&[u8]> {
        let is_undefined = self.code == Problem::Undefined(String::new(), String::new()).code();
        // The symbol is the message's first quoted text.
        if is_undefined { self.message.split('\'').nth(1).map(str::as_bytes) } else { None }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{} {:8}: {}", self.tool, self.severity.label(), printable(&self.message))?;
        for note in &self.notes {
            writeln!(out, "{} note    : {}", self.tool, printable(note).replace('\n', "\n    "))?;
        }
        Ok(())
    }
}

/// Why a link ended early.
#[derive(Debug, Clone)]
pub enum Stop {
    Fatal(Box<Problem>, Vec<String>),
    /// The errors have been reported.
    Failed,
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Stop::Fatal(Box::new(problem), Vec::new())
    }
}

impl Problem {
    pub fn with_note(self, note: impl ToString) -> Stop {
        Stop::Fatal(Box::new(self), vec![note.to_string()])
    }
}

pub type Result<T> = std::result::Result<T, Stop>;

/// How the command line wants messages treated.
#[derive(Clone)]
pub struct Policy {
    pub tool: String,
    pub target: Option<String>,
    pub warnings_are_errors: bool,
    pub warnings: bool,
    pub notes: bool,
    pub stand_in: Option<StandIn>,
}

/// What notes say in the place of a file that exists only inside the link.
#[derive(Clone)]
pub struct StandIn {
    pub quoted_name: String,
    pub description: String,
}

impl Policy {
    /// The text with the description of the stand-in in place of its name.
    pub fn in_users_terms(&self, text: String) -> String {
        match &self.stand_in {
            Some(StandIn { quoted_name, description }) => text.replace(quoted_name, description),
            None => text,
        }
    }
}

/// Collects the messages of one link, and passes each to an observer as it comes.
pub struct Report<'o> {
    pub policy: Policy,
    pub diagnostics: Vec<Diagnostic>,
    observer: &'o mut dyn FnMut(&Diagnostic),
    explained: usize,
    failed: bool,
}

impl<'o> Report<'o> {
    pub fn new(tool: &str, observer: &'o mut dyn FnMut(&Diagnostic)) -> Self {
        let tool = if tool.is_empty() { "nvlink-rs" } else { tool }.to_string();
        let policy =
            Policy { tool, target: None, warnings_are_errors: false, warnings: true, notes: true, stand_in: None };
        Report { policy, diagnostics: Vec::new(), observer, explained: 0, failed: false }
    }

    /// An empty report with the same policy.
    pub fn like<'n>(&self, observer: &'n mut dyn FnMut(&Diagnostic)) -> Report<'n> {
        Report { policy: self.policy.clone(), ..Report::new("", observer) }
    }

    /// Takes over what another report has collected.
    pub fn adopt(&mut self, diagnostics: Vec<Diagnostic>) {
        for diagnostic in diagnostics {
            self.add(diagnostic);
        }
    }

    pub fn info(&mut self, problem: Problem) {
        self.push(Severity::Info, &problem, Vec::new());
    }

    pub fn note(&mut self, problem: Problem) {
        if self.policy.notes {
            self.push(Severity::Note, &problem, Vec::new());
        }
    }

    /// Adds a warning, or what the policy makes of one. `notes` runs only if its result will be shown.
    pub fn warn(&mut self, problem: Problem, notes: impl FnOnce() -> Vec<String>) {
        if !self.policy.warnings {
            return;
        }
        if self.policy.warnings_are_errors {
            self.error(problem, notes);
        } else {
            let notes = self.notes_if_shown(notes);
            self.push(Severity::Warning, &problem, notes);
        }
    }

    pub fn error(&mut self, problem: Problem, notes: impl FnOnce() -> Vec<String>) {
        let notes = self.notes_if_shown(notes);
        self.push(Severity::Error, &problem, notes);
    }

    /// Adds the fatal line, if the stop has one.
    pub fn add_stop(&mut self, stop: Stop) {
        if let Stop::Fatal(problem, notes) = stop {
            self.push(Severity::Fatal, &problem, if self.policy.notes { notes } else { Vec::new() });
        }
    }

    /// Ends the link if there has been an error.
    pub fn check(&self) -> Result<()> {
        if self.failed { Err(Stop::Failed) } else { Ok(()) }
    }

    /// As [`Report::check`], where nvlink adds a fatal line.
    pub fn check_or(&self, last_words: Problem) -> Result<()> {
        self.check().map_err(|_| last_words.into())
    }

    /// Counts one more problem, and makes its notes unless they are off or too many have been explained.
    fn notes_if_shown(&mut self, notes: impl FnOnce() -> Vec<String>) -> Vec<String> {
        self.explained += 1;
        if self.policy.notes && self.explained <= MAX_EXPLAINED { notes() } else { Vec::new() }
    }

    /// Words a problem and its notes as the policy asks, and adds them as a diagnostic.
    fn push(&mut self, severity: Severity, problem: &Problem, notes: Vec<String>) {
        let message = match &self.policy.target {
            Some(target) => format!("{problem} (target: {target})"),
            None => problem.to_string(),
        };
        let notes = notes.into_iter().map(|note| self.policy.in_users_terms(note)).collect();
        self.add(Diagnostic { severity, code: problem.code(), message, notes, tool: self.policy.tool.clone() });
    }

    /// Shows a diagnostic to the observer and keeps it. An error marks the link as failed.
    fn add(&mut self, diagnostic: Diagnostic) {
        self.failed |= diagnostic.severity >= Severity::Error;
        (self.observer)(&diagnostic);
        self.diagnostics.push(diagnostic);
    }
}
