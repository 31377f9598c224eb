//! The failures of nvlink that a departure explains. Each rule is asked about one line of its errors.

use crate::foundations::sys::conventions::NVLINK_IGNORES_R;
use crate::tools::reference::causes::{Causes, Omission};

/// The lines that stand for what nvlink does without a word.
pub const CRASHED: &str = "it ends with a signal";
pub const IGNORED_R: &str = "it writes an executable";

fn quoted_after<'l>(line: &'l str, words: &str) -> Option<&'l [u8]> {
    Some(line.split_once(words)?.1.strip_prefix(" '")?.split_once('\'')?.0.as_bytes())
}

pub fn crash(_: &Causes, line: &str) -> bool {
    line == CRASHED || line.contains("Internal error") || line.contains("Internal FNLZR error")
}

pub fn r_of_cuda_12(causes: &Causes, line: &str) -> bool {
    causes.is_relocatable
        && (causes.release.major() == 12 || NVLINK_IGNORES_R)
        && (line == IGNORED_R || line.contains("Undefined reference to"))
}

pub fn relinked_dynamic_array(causes: &Causes, line: &str) -> bool {
    quoted_after(line, "Multiple definition of").is_some_and(|name| causes.dynamic_arrays.contains(name))
}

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
