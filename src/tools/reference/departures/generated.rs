//! Keeps the files that repeat the list current. `UPDATE_DOCS=1 cargo test --lib` writes them.

use super::{DEPARTURES, Group};

/// Checks that a file has the text which `wanted` makes of it, or under `UPDATE_DOCS` writes that text.
fn keep_current(path: &str, wanted: impl FnOnce(&str) -> String) {
    let path = format!("{}/{path}", env!("CARGO_MANIFEST_DIR"));
    let stored = std::fs::read_to_string(&path).unwrap_or_default();
    let wanted = wanted(&stored);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, wanted).unwrap();
    }
    assert!(stored == wanted, "{path} is stale: run UPDATE_DOCS=1 cargo test --lib");
}

#[test]
fn the_judges_list_is_current() {
    keep_current("tests/known/departures.json", |_| serde_json::to_string_pretty(DEPARTURES).unwrap() + "\n");
}

#[test]
fn the_manual_is_current() {
    const HEADING: &str = "| Name | Difference |\n|---|---|\n";
    keep_current("docs/compatibility.md", |page| {
        let mut parts = page.split(HEADING);
        let mut wanted = parts.next().unwrap().to_string();
        for group in [Group::Mended, Group::Harmless, Group::Anew, Group::Inputs] {
            wanted += HEADING;
            for departure in DEPARTURES.iter().filter(|departure| departure.group == group) {
                wanted += &format!("| {} | {} |\n", departure.name, departure.reason);
            }
            // The old rows of this table go, and the text after them stays.
            wanted.extend(parts.next().unwrap().split_inclusive('\n').skip_while(|line| line.starts_with('|')));
        }
        wanted
    });
}
