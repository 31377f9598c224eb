//! A library that we did not link finds our link by its symbols, which a version script would hide. No option overrules
//! a script, and not every linker takes a second one, so the link gets a copy that lists them.

use std::ffi::OsString;
use std::path::Path;

use crate::foundations::diagnostics::Result;
use crate::tools::host_files::scratch;
use crate::tools::host_files::survey::VersionScript;
use crate::tools::host_link::handing::{Extract, Insertion};

/// Writes a copy of the script that exports the `names` too, and gives the option for it. `None` if the script cannot
/// be read, which the linker will say, or if it has no opening brace.
pub fn in_version_script(script: &VersionScript, names: &[String], scratch: &Path) -> Result<Option<Insertion>> {
    let Some(text) = std::fs::read(&script.path).ok().and_then(|text| with_globals(&text, names)) else {
        return Ok(None);
    };
    let path = scratch.join("version-script");
    scratch::write(&path, &text)?;
    Ok(Some(Insertion {
        before_word: script.words.start,
        replaced_words: script.words.len(),
        words: vec![OsString::from_iter(["--version-script=".as_ref(), path.as_os_str()])],
        extract: Some(Extract { path, original: script.path.clone() }),
    }))
}

/// The text after any white space and comments at its start.
fn without_comments_at_start(mut text: &[u8]) -> &[u8] {
    loop {
        text = text.trim_ascii_start();
        let end: &[u8] = match text {
            [b'#', ..] => b"\n",
            [b'/', b'*', ..] => b"*/",
            _ => return text,
        };
        text = memchr::memmem::find(text, end).map_or(&[], |at| &text[at + end.len()..]);
    }
}

/// The text after `LABEL:`, if it starts with that.
fn after_label<'t>(text: &'t [u8], label: &str) -> Option<&'t [u8]> {
    without_comments_at_start(text.strip_prefix(label.as_bytes())?).strip_prefix(b":")
}

/// The script with the names first among the global symbols of its first version.
fn with_globals(script: &[u8], names: &[String]) -> Option<Vec<u8>> {
    // Move to just after the first opening brace that is not in a comment.
    let mut rest = without_comments_at_start(script);
    while *rest.first()? != b'{' {
        rest = without_comments_at_start(&rest[1..]);
    }
    rest = without_comments_at_start(&rest[1..]);
    // A version that starts with `local:` needs a `global:` before the names. One that has that label keeps it.
    let label = if after_label(rest, "local").is_some() { "global:" } else { "" };
    rest = after_label(rest, "global").unwrap_or(rest);
    let added = format!("{label} {}; ", names.join("; "));
    Some([&script[..script.len() - rest.len()], added.as_bytes(), rest].concat())
}

#[cfg(test)]
mod tests {
    use super::with_globals;

    #[test]
    fn names_are_added_to_any_form_of_script() {
        for (script, wanted) in [
            ("{ global: f; local: *; };", "{ global: a; b;  f; local: *; };"),
            ("# {\nV1 /* { */ { local : *; };", "# {\nV1 /* { */ { global: a; b; local : *; };"),
            ("V1 { global_f; };", "V1 {  a; b; global_f; };"),
        ] {
            let made = with_globals(script.as_bytes(), &["a".into(), "b".into()]);
            assert_eq!(String::from_utf8(made.unwrap()).unwrap(), wanted);
        }
    }
}
