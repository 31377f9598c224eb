//! Formats the options' help in the layout of NVIDIA's tools.

use super::{Count, Kind, Parser, Spec};

const INDENT: &str = "        ";
const SHORT_NAME_COLUMN: usize = 52;
/// A line ends after the word that reaches this column.
const WIDTH: usize = 80;

impl Parser {
    /// The help of every visible option, sorted by long name or in the order of registration.
    pub fn help(&self, sorted: bool) -> String {
        let mut specs: Vec<&Spec> = self.entries.iter().map(|entry| &entry.spec).filter(|s| !s.is_hidden()).collect();
        if sorted {
            specs.sort_by_key(|spec| &spec.long);
        }
        specs.into_iter().map(describe).collect()
    }
}

/// The line with an option's names and its placeholder.
fn heading(spec: &Spec) -> String {
    let mut usage = format!("--{}", spec.long);
    if !spec.placeholder.is_empty() {
        usage += &format!(" {}{}", spec.placeholder, if spec.count == Count::Many { ",..." } else { "" });
    }
    match spec.short.as_ref() {
        "" => format!("{usage}\n"),
        // The short name starts at its column, and is padded to the width of a line.
        short => format!("{:SHORT_NAME_COLUMN$}{:2$}\n", usage + " ", format!("(-{short})"), WIDTH - SHORT_NAME_COLUMN),
    }
}

/// The help of one option: its heading, its text, its allowed values and its default.
fn describe(spec: &Spec) -> String {
    let mut text = heading(spec);
    for paragraph in spec.help.lines() {
        wrap(&mut text, paragraph, ' ');
    }
    let quote = |value: &str| if spec.kind == Kind::Text { format!("'{value}'") } else { value.to_string() };
    let mut allowed: Vec<&str> = spec.allowed_values().collect();
    allowed.sort_unstable();
    if !allowed.is_empty() {
        let values: Vec<String> = allowed.into_iter().map(quote).collect();
        wrap(&mut text, &format!("Allowed values for this option:  {}.", values.join(",")), ',');
    }
    if let Some(default) = &spec.default {
        wrap(&mut text, &format!("Default value:  {}.", quote(default)), ',');
    }
    text + "\n"
}

/// Appends `paragraph` as indented lines, which break only after a `separator`.
fn wrap(text: &mut String, paragraph: &str, separator: char) {
    let mut line = String::new();
    let mut words = paragraph.split_inclusive(separator).peekable();
    while let Some(word) = words.next() {
        line += word;
        if INDENT.len() + line.trim_end().len() >= WIDTH || words.peek().is_none() {
            *text += &format!("{INDENT}{}\n", std::mem::take(&mut line).trim_end());
        }
    }
}
