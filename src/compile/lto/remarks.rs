//! What the optimiser says about inlining. Only this shows `__noinline__` on a function that then disappears, because
//! all its callers in one partition pass the same constant.

/// It leaves the code as it is.
pub const OPTION: &[u8] = b"-Xnvvm=-inline-info";
const START: &str = "remark: ";

pub fn is_all(messages: &str) -> bool {
    messages.lines().all(|line| line.is_empty() || line.starts_with(START))
}

/// The functions that were called, and that may never be inlined.
pub fn never_inlined(messages: &str) -> impl Iterator<Item = &str> {
    // From sm_100 on, names are quoted, and an early pass says this of any function.
    let refusals = messages.lines().filter(|line| !line.contains("delaying inlining"));
    refusals.filter(|line| line.contains("it should never be inlined")).filter_map(|line| {
        let name = line.split(" not inlined into ").next()?.rsplit(' ').next()?.trim_matches('\'');
        // A copy of a function has a number after a dot.
        name.split('.').next()
    })
}
