//! Writes messages to the standard streams.

use std::io::{self, Write};

use nvlink_rs::for_the_command::{MESSAGES_GO_TO_STDOUT, with_native_lines};
use nvlink_rs::{Diagnostic, Severity};

pub fn print(mut stream: impl Write, text: &str) -> io::Result<()> {
    stream.write_all(&with_native_lines(text.as_bytes()))?;
    stream.flush()
}

/// A closed stream for messages must not fail a link, so errors in writing to it are dropped.
pub fn show(text: &str) {
    let _ = if MESSAGES_GO_TO_STDOUT { print(io::stdout(), text) } else { print(io::stderr(), text) };
}

pub fn render(diagnostic: &Diagnostic, colored: bool) -> String {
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
