//! Writes paths into the commands that a user is told to run.

use std::path::Path;

use crate::foundations::sys::conventions::SHELL_QUOTE;

/// A path as one word of a shell command.
pub fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-+".contains(&byte));
    if is_plain {
        return text.into_owned();
    }
    // A quote in the path closes the quoting, stands escaped, and opens it again.
    let quote = SHELL_QUOTE;
    format!("{quote}{}{quote}", text.replace(quote, &format!("{quote}\\{quote}{quote}")))
}
