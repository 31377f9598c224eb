//! What the name of a variable tells of it. Neither PTX nor a cubin says which variables are constant.

/// Strings, tables of the maths library, and the values of local arrays.
const LITERALS: [&str; 5] = ["$str", "_$_str", "__cudart_", "__const_$_", "__PRETTY_FUNCTION___$_"];
/// Both `__func__` and a temporary, which can be written, go by this and a number.
const UNNAMED: &str = "__unnamed_";
const STATIC_LOCAL: &str = "_ZZ";
/// Static locals, virtual tables and the like, and temporaries that a reference keeps alive.
const UNKNOWN_TO_HOST: [&str; 3] = [STATIC_LOCAL, "_ZT", "_ZG"];
/// Virtual tables, their lists, and those for use during construction. No program can write or compare one.
const VIRTUAL_TABLES: [&str; 3] = ["_ZTV", "_ZTT", "_ZTC"];

fn starts_with_any(name: &[u8], starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start.as_bytes()))
}

/// Whether a variable that is private to its module is a literal.
pub fn is_private_literal(name: &[u8]) -> bool {
    starts_with_any(name, &LITERALS)
}

/// Whether this is a literal of an inline function, which goes by that function's name, a `$` and a number.
pub fn is_weak_literal(name: &[u8]) -> bool {
    let last_letter = name.iter().rfind(|byte| !byte.is_ascii_digit());
    name.starts_with(b"_Z") && last_letter == Some(&b'$')
}

/// Whether the compiler has made the name up, as for `__func__` or a temporary.
pub fn is_unnamed(name: &[u8]) -> bool {
    name.starts_with(UNNAMED.as_bytes())
}

pub fn is_static_local(name: &[u8]) -> bool {
    name.starts_with(STATIC_LOCAL.as_bytes())
}

pub fn is_virtual_table(name: &[u8]) -> bool {
    starts_with_any(name, &VIRTUAL_TABLES)
}

/// Whether host code has no twin of the variable.
pub fn is_unknown_to_host(name: &[u8]) -> bool {
    starts_with_any(name, &UNKNOWN_TO_HOST)
}
