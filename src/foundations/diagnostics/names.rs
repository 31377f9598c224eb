//! Symbol names as people read them.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// The demangler recurses, and a caller's stack may be small.
const MAX_NESTING: u32 = 64;
const MAX_NAME: usize = 4096;
/// Substitutions let a short name expand exponentially.
const MAX_DEMANGLED: usize = 16384;

pub fn lossy(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}

/// Names come from files, and a terminal would obey the control characters in them. Lines and tabs stay.
pub fn printable(text: &str) -> String {
    let is_command = |letter: char| letter.is_control() && letter != '\n' && letter != '\t';
    text.replace("\r\n", "\n").replace(is_command, "\u{fffd}")
}

/// The C++ spelling of `name`, or `name` itself if it has none.
pub fn demangle(name: &[u8]) -> String {
    let mangled = without_static_prefix(without_scope_marks(name));
    let parsed = (mangled.starts_with(b"_Z") && mangled.len() <= MAX_NAME)
        .then(|| Symbol::new_with_options(mangled, &ParseOptions::default().recursion_limit(MAX_NESTING)).ok());
    let mut text = Bounded(String::new());
    let options = DemangleOptions::new().recursion_limit(MAX_NESTING);
    match parsed.flatten().map(|symbol| symbol.structured_demangle(&mut text, &options)) {
        Some(Ok(())) => text.0,
        _ => lossy(name),
    }
}

/// One name for all instances of a template. It reads only the start of `name`, however long that is.
pub fn family_name(name: &[u8]) -> String {
    let template = || {
        let mangled = without_static_prefix(name).strip_prefix(b"_Z")?;
        let (mut rest, mut parts) = (&mangled[mangled.iter().position(|byte| !b"NKL".contains(byte))?..], Vec::new());
        while let digits @ 1.. = rest.iter().take_while(|byte| byte.is_ascii_digit()).count() {
            let (part, after) = rest[digits..].split_at_checked(str::from_utf8(&rest[..digits]).ok()?.parse().ok()?)?;
            parts.push(if part.starts_with(b"_GLOBAL__N") { "(anonymous namespace)".into() } else { lossy(part) });
            rest = after.strip_prefix(b"L").unwrap_or(after);
        }
        (rest.starts_with(b"I") && !parts.is_empty()).then(|| parts.join("::") + "<…>")
    };
    template().unwrap_or_else(|| demangle(name))
}

/// ptxas calls a variable that is declared inside a function `$__<name>__<n>`.
fn without_scope_marks(name: &[u8]) -> &[u8] {
    let strip = || {
        let rest = name.strip_prefix(b"$__")?;
        rest.get(..memchr::memmem::rfind(rest, b"__")?)
    };
    strip().unwrap_or(name)
}

/// nvcc makes static names unique as `__nv_static_<n>_<module id of n bytes>_<name>`.
fn without_static_prefix(name: &[u8]) -> &[u8] {
    let strip = || {
        let rest = name.strip_prefix(b"__nv_static_")?;
        let digits = rest.iter().position(|&byte| byte == b'_')?;
        let length: usize = std::str::from_utf8(&rest[..digits]).ok()?.parse().ok()?;
        rest.get((digits + 2).checked_add(length)?..)
    };
    strip().unwrap_or(name)
}

struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_DEMANGLED { Err(std::fmt::Error) } else { Ok(()) }
    }
}

/// A demangled name that fits a line: the innermost template arguments go first, and then the middle.
pub fn shortened(name: &str) -> String {
    const WIDTH: usize = 90;
    let cut_at = |limit: usize| {
        let (mut text, mut depth) = (String::new(), 0usize);
        for letter in name.chars().map(|letter| if letter.is_control() { ' ' } else { letter }) {
            depth = depth.saturating_sub((letter == '>').into());
            text.extend((depth <= limit).then_some(letter));
            depth += usize::from(letter == '<');
            text.extend((letter == '<' && depth - 1 == limit).then_some('…'));
        }
        text
    };
    let fitting = [usize::MAX, 2, 1].into_iter().map(cut_at).find(|text| text.chars().count() <= WIDTH);
    fitting.unwrap_or_else(|| {
        let letters = Vec::from_iter(cut_at(0).chars());
        match letters.len().checked_sub(WIDTH) {
            None | Some(0) => String::from_iter(letters),
            Some(excess) => letters[..WIDTH - 20].iter().chain(&['…']).chain(&letters[WIDTH - 19 + excess..]).collect(),
        }
    })
}
