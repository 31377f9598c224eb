//! The failures of nvlink that a departure explains. Each rule is asked about one line of its errors.

use crate::foundations::sys::conventions::NVLINK_IGNORES_R;
use crate::tools::reference::causes::{Causes, Omission};

/// The lines that stand for what nvlink does without a word.
pub const CRASHED: &str = "it ends with a signal";
pub const IGNORED_R: &str = "it writes an executable";

/// The name in single quotes that follows `words` in the line.
fn quoted_after<'l>(line: &'l str, words: &str) -> Option<&'l [u8]> {
    let (_, rest) = line.split_once(words)?;
    let (quoted, _) = rest.strip_prefix(" '")?.split_once('\'')?;
    Some(quoted.as_bytes())
}

pub fn crash(_: &Causes, line: &str) -> bool {
    line == CRASHED || line.contains("Internal error") || line.contains("Internal FNLZR error")
}

/// Whether the line shows that an nvlink which ignores `-r` has tried a final link.
pub fn r_of_cuda_12(causes: &Causes, line: &str) -> bool {
    let nvlink_ignores_r = causes.release.major() == 12 || NVLINK_IGNORES_R;
    let shows_a_final_link = line == IGNORED_R || line.contains("Undefined reference to");
    causes.is_relocatable && nvlink_ignores_r && shows_a_final_link
}

pub fn relinked_dynamic_array(causes: &Causes, line: &str) -> bool {
    quoted_after(line, "Multiple definition of").is_some_and(|name| causes.dynamic_arrays.contains(name))
}

/// Whether the line misses a symbol of a module that nvlink leaves out for this reason.
pub fn omitted(omission: Omission, causes: &Causes, line: &str) -> bool {
    let undefined = quoted_after(line, "Undefined reference to");
    undefined.zip(causes.omitted.get(&omission)).is_some_and(|(name, omitted)| omitted.contains(name))
}

pub fn lto_without_runtime(causes: &Causes, line: &str) -> bool {
    causes.is_lto_without_runtime && line.contains("expected libcudadevrt object")
}

pub fn newer_object(causes: &Causes, line: &str) -> bool {
    line.contains(&format!("newer than toolkit ({} vs", causes.newest_input.0))
}
