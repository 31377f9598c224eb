//! What the optimiser says about inlining. Only this shows `__forceinline__`, which acts even without optimisation, and
//! `__noinline__` on a function that disappears because all its callers in one partition pass the same constant.

/// It leaves the code as it is.
pub const OPTION: &[u8] = b"-Xnvvm=-inline-info";
const START: &str = "remark: ";

pub fn is_all(messages: &str) -> bool {
    messages.lines().all(|line| line.is_empty() || line.starts_with(START))
}

/// The name before `verb`. From sm_100 on it is quoted, and a copy of a function has a number after a dot.
fn subject<'l>(line: &'l str, verb: &str) -> Option<&'l str> {
    line.split_once(verb)?.0.rsplit(' ').next()?.trim_matches('\'').split('.').next()
}

/// The functions that were inlined because they always are.
pub fn forced(messages: &str) -> impl Iterator<Item = &str> {
    messages.lines().filter(|line| line.contains("cost=always")).filter_map(|line| subject(line, " inlined into "))
}

/// The functions that were called, and that may never be inlined.
pub fn never_inlined(messages: &str) -> impl Iterator<Item = &str> {
    // From sm_100 on, an early pass says this of any function.
    let is_refusal = |line: &&str| line.contains("it should never be inlined") && !line.contains("delaying inlining");
    messages.lines().filter(is_refusal).filter_map(|line| subject(line, " not inlined into "))
}
