//! Writes messages to the standard streams.

use std::io::{self, Write};

use nvlink_rs::for_the_command::{MESSAGES_GO_TO_STDOUT, with_native_lines};
use nvlink_rs::{Diagnostic, Severity};

/// The colours of a terminal.
const RED: u8 = 31;
const GREEN: u8 = 32;
const MAGENTA: u8 = 35;
const CYAN: u8 = 36;

pub fn print(mut stream: impl Write, text: &str) -> io::Result<()> {
    stream.write_all(&with_native_lines(text.as_bytes()))?;
    stream.flush()
}

/// Prints a message on the stream that nvlink uses for those. A closed one must not fail a link, so errors are dropped.
pub fn show(text: &str) {
    let _ = if MESSAGES_GO_TO_STDOUT { print(io::stdout(), text) } else { print(io::stderr(), text) };
}

/// The text of a diagnostic. If `colored`, the labels of its severity and of its notes get a terminal's colours.
pub fn render(diagnostic: &Diagnostic, colored: bool) -> String {
    let text = diagnostic.to_string();
    if !colored {
        return text;
    }
    let paint = |text: String, label: &str, color: u8| {
        text.replace(&format!(" {label:8}: "), &format!(" \x1b[1;{color}m{label:8}\x1b[0m: "))
    };
    let color = match diagnostic.severity {
        Severity::Note => CYAN,
        Severity::Info => GREEN,
        Severity::Warning => MAGENTA,
        _ => RED,
    };
    paint(paint(text, diagnostic.severity.label(), color), "note", CYAN)
}
