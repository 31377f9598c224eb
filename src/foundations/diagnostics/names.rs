//! Symbol names as people read them.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

pub use crate::foundations::options::lossy;

/// The demangler recurses, and a caller's stack may be small.
const MAX_NESTING: u32 = 64;
const MAX_NAME: usize = 4096;
/// Substitutions let a short name expand exponentially.
const MAX_DEMANGLED: usize = 16384;
/// The most letters that a shortened name has.
const WIDTH: usize = 90;

/// Replaces the control characters but for lines and tabs. Names come from files, and a terminal would obey them.
pub fn printable(text: &str) -> String {
    let is_command = |letter: char| letter.is_control() && letter != '\n' && letter != '\t';
    text.replace("\r\n", "\n").replace(is_command, "\u{fffd}")
}

/// The C++ spelling of `name`, or `name` itself if it has none.
pub fn demangle(name: &[u8]) -> String {
    cpp_spelling(without_static_prefix(without_scope_marks(name))).unwrap_or_else(|| lossy(name))
}

/// Demangles a C++ name. `None` if it is none, or is too long or too deeply nested.
fn cpp_spelling(mangled: &[u8]) -> Option<String> {
    if !mangled.starts_with(b"_Z") || mangled.len() > MAX_NAME {
        return None;
    }
    let symbol = Symbol::new_with_options(mangled, &ParseOptions::default().recursion_limit(MAX_NESTING)).ok()?;
    let mut text = Bounded(String::new());
    symbol.structured_demangle(&mut text, &DemangleOptions::new().recursion_limit(MAX_NESTING)).ok()?;
    Some(text.0)
}

/// One name for all instances of a template. It reads only the start of `name`, however long that is.
pub fn family_name(name: &[u8]) -> String {
    template_name(without_static_prefix(name)).unwrap_or_else(|| demangle(name))
}

/// The name of a template with `<…>` for its arguments, or `None` for any other name. A mangled name spells each scope
/// as its length and its text, and `I` begins the arguments.
fn template_name(mangled: &[u8]) -> Option<String> {
    let mangled = mangled.strip_prefix(b"_Z")?;
    // These mark a name as nested, constant or internal.
    let first_scope = mangled.iter().position(|byte| !b"NKL".contains(byte))?;
    let mut rest = &mangled[first_scope..];
    let mut parts = Vec::new();
    // Each round reads one scope: its length in digits, its text, and an `L` if the next one is internal.
    while let digits @ 1.. = rest.iter().take_while(|byte| byte.is_ascii_digit()).count() {
        let length = str::from_utf8(&rest[..digits]).ok()?.parse().ok()?;
        let (part, after) = rest[digits..].split_at_checked(length)?;
        parts.push(if part.starts_with(b"_GLOBAL__N") { "(anonymous namespace)".into() } else { lossy(part) });
        rest = after.strip_prefix(b"L").unwrap_or(after);
    }
    if !rest.starts_with(b"I") || parts.is_empty() {
        return None;
    }
    Some(parts.join("::") + "<…>")
}

/// The `<name>` in `$__<name>__<n>`, as ptxas calls a variable that is declared inside a function. Others stay as they
/// are.
fn without_scope_marks(name: &[u8]) -> &[u8] {
    let strip = || {
        let rest = name.strip_prefix(b"$__")?;
        rest.get(..memchr::memmem::rfind(rest, b"__")?)
    };
    strip().unwrap_or(name)
}

/// nvcc makes a static name unique as `__nv_static_<n>_<module id of n bytes>_<name>`.
pub struct StaticName<'n> {
    pub module_id: &'n [u8],
    /// The name, with the `_` before it.
    pub rest: &'n [u8],
}

impl<'n> StaticName<'n> {
    pub const PREFIX: &'static str = "__nv_static_";

    /// Splits such a name into the module's id and the rest. `None` for any other name.
    pub fn parse(name: &'n [u8]) -> Option<Self> {
        let name = name.strip_prefix(Self::PREFIX.as_bytes())?;
        let digits = name.iter().position(|&byte| byte == b'_')?;
        let length = str::from_utf8(&name[..digits]).ok()?.parse().ok()?;
        let (module_id, rest) = name[digits + 1..].split_at_checked(length)?;
        Some(StaticName { module_id, rest })
    }
}

/// The `<name>` of a [`StaticName`]. Other names stay as they are.
fn without_static_prefix(name: &[u8]) -> &[u8] {
    StaticName::parse(name).and_then(|parts| parts.rest.get(1..)).unwrap_or(name)
}

/// A text that refuses to grow once it is past [`MAX_DEMANGLED`].
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_DEMANGLED { Err(std::fmt::Error) } else { Ok(()) }
    }
}

/// A demangled name cut to fit one line. If it is too long, it keeps two levels of template arguments, or one, or
/// none. If that is not enough, it loses its middle too.
pub fn shortened(name: &str) -> String {
    let cut_at = |limit| without_arguments_below(name, limit);
    let fitting = [usize::MAX, 2, 1].into_iter().map(cut_at).find(|text| text.chars().count() <= WIDTH);
    fitting.unwrap_or_else(|| without_middle(&cut_at(0)))
}

/// Puts `…` for as much of the middle as makes `text` fit [`WIDTH`].
fn without_middle(text: &str) -> String {
    const TAIL: usize = 19;
    const HEAD: usize = WIDTH - TAIL - 1;
    let letters = Vec::from_iter(text.chars());
    if letters.len() <= WIDTH {
        return text.into();
    }
    letters[..HEAD].iter().chain(&['…']).chain(&letters[letters.len() - TAIL..]).collect()
}

/// Puts `…` for the template arguments that nest more than `limit` deep, and a space for each control character.
fn without_arguments_below(name: &str, limit: usize) -> String {
    let mut text = String::new();
    let mut depth = 0usize;
    for letter in name.chars().map(|letter| if letter.is_control() { ' ' } else { letter }) {
        if letter == '>' {
            depth = depth.saturating_sub(1);
        }
        if depth <= limit {
            text.push(letter);
        }
        if letter == '<' {
            if depth == limit {
                text.push('…');
            }
            depth += 1;
        }
    }
    text
}
