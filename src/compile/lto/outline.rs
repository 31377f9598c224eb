//! The top-level items of the PTX that the optimiser writes, and which of them each one names.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};

/// Starts the names that the optimiser gives to variables without one.
pub const UNNAMED: &str = "__unnamed_";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Kernel,
    Function,
    /// In global or constant memory.
    Data,
    Shared,
    DynamicShared,
    /// Declared, and defined elsewhere.
    External,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Linkage {
    Private,
    Weak,
    Visible,
}

#[derive(Clone)]
pub struct Item<'t> {
    pub kind: Kind,
    pub linkage: Linkage,
    pub name: Cow<'t, str>,
    pub text: Cow<'t, str>,
    /// The indices of the items that it names, in the order of its text.
    pub uses: Vec<usize>,
    /// In a program that was stitched together, the first module of the partition that it came from.
    pub partition: usize,
}

#[derive(Clone, Default)]
pub struct Outline<'t> {
    /// The version and the target.
    pub head: &'t str,
    pub items: Vec<Item<'t>>,
}

impl Item<'_> {
    pub fn is_code(&self) -> bool {
        matches!(self.kind, Kind::Kernel | Kind::Function)
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.kind, Kind::Shared | Kind::DynamicShared)
    }

    /// A string that the compiler made, and that nothing writes to.
    pub fn is_literal(&self) -> bool {
        self.kind == Kind::Data && (self.name.starts_with("$str") || self.name.starts_with(UNNAMED))
    }

    /// What follows a variable's name: its dimensions and its values.
    pub fn contents(&self) -> &str {
        tokens(&self.text)
            .find(|&(_, token)| token == self.name)
            .map_or("", |(at, token)| &self.text[at + token.len()..])
    }

    /// The text of a table of bytes in global memory, up to its first value that is not zero.
    fn first_values(&self) -> Option<&str> {
        let is_table = |&open: &usize| [".global ", ".b8 "].iter().all(|word| self.text[..open].contains(word));
        let open = (self.kind == Kind::Data && self.uses.is_empty()).then(|| self.text.find('{'))?.filter(is_table)?;
        let value = open + self.text[open..].find(|digit| ('1'..='9').contains(&digit))?;
        Some(&self.text[..value + self.text[value..].find(',')?])
    }

    /// What follows the name, if `token` is its own name or a parameter's.
    pub fn own_suffix<'w>(&self, token: &'w str) -> Option<&'w str> {
        token.strip_prefix(&*self.name).filter(|rest| rest.is_empty() || rest.starts_with("_param_"))
    }

    /// Its text with the names that `rename` gives, and without the numbers that tell its place in the module.
    pub fn rewritten<'n>(&self, rename: impl Fn(&str) -> Option<Cow<'n, str>>) -> String {
        let (mut out, mut copied) = (String::with_capacity(self.text.len()), 0);
        for (at, token) in tokens(&self.text) {
            let numbered = NUMBERED.iter().find_map(|prefix| Some((*prefix, token.strip_prefix(prefix)?)));
            let plain = numbered.map(|(prefix, rest)| [prefix, rest.trim_start_matches(|c: char| c.is_ascii_digit())]);
            let (new, end) = match plain {
                Some(parts) => (parts.concat().into(), at + token.len()),
                None if token == CALL_COMMENT => {
                    ("".into(), self.text[at..].find('\n').map_or(self.text.len(), |end| at + end))
                }
                None if at < copied => continue,
                None => match rename(token) {
                    Some(name) => (name, at + token.len()),
                    None => continue,
                },
            };
            out.extend([&self.text[copied.min(at)..at], &new]);
            copied = end;
        }
        out + &self.text[copied..]
    }
}

/// Labels and frames have their function's number, and calls have their own in a comment.
const NUMBERED: [&str; 2] = ["$L__BB", "__local_depot"];
const CALL_COMMENT: &str = "callseq";

/// The words that could be names, with their positions.
fn tokens(text: &str) -> impl Iterator<Item = (usize, &str)> {
    const IS_PART: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0u8);
        while byte < 128 {
            table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%' | b'.' | b':');
            byte += 1;
        }
        table
    };
    let (bytes, mut end) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        loop {
            let start = end + bytes[end..].iter().position(|&byte| IS_PART[byte as usize])?;
            end =
                start + bytes[start..].iter().position(|&byte| !IS_PART[byte as usize]).unwrap_or(bytes.len() - start);
            if !matches!(bytes[start], b'%' | b'.' | b':' | b'0'..=b'9') && !bytes[start..end].contains(&b'.') {
                return Some((start, text[start..end].trim_end_matches(':')));
            }
        }
    })
}

/// The length of the statement or the function at the start of `text`.
fn item_length(text: &[u8]) -> Option<usize> {
    let first = memchr::memchr3(b';', b'{', b'=', text)?;
    if text[first] != b'{' {
        return Some(first + memchr::memchr(b';', &text[first..])? + 1);
    }
    let mut depth = 0;
    let closes = |&at: &usize| {
        depth += if text[at] == b'{' { 1 } else { -1 };
        depth == 0
    };
    Some(memchr::memchr2_iter(b'{', b'}', text).find(closes)? + 1)
}

/// `None` for anything but a function or a variable, and `Some(None)` for a prototype.
fn item(text: &str) -> Option<Option<Item<'_>>> {
    let line = text.lines().next()?;
    let has = |word| line.split_ascii_whitespace().take(3).any(|found| found == word);
    let kind = match (has(".extern"), has(".entry"), has(".func")) {
        _ if [".texref", ".surfref", ".samplerref"].into_iter().any(has) => return None,
        (true, ..) if has(".shared") && line.ends_with("[];") => Kind::DynamicShared,
        (true, ..) => Kind::External,
        (_, true, _) | (_, _, true) if text.ends_with(';') => return Some(None),
        (_, true, _) => Kind::Kernel,
        (_, _, true) => Kind::Function,
        _ if has(".shared") => Kind::Shared,
        _ if has(".global") || has(".const") => Kind::Data,
        _ => return None,
    };
    let linkage = match (has(".visible") || has(".extern"), has(".weak") || has(".common")) {
        (true, _) => Linkage::Visible,
        (_, true) => Linkage::Weak,
        _ => Linkage::Private,
    };
    let (_, name) = tokens(line).find(|(_, token)| !token.starts_with("func_retval"))?;
    Some(Some(Item { kind, linkage, name: name.into(), text: text.into(), uses: Vec::new(), partition: 0 }))
}

impl<'t> Outline<'t> {
    /// `None` if the module has what is compiled only as a whole: debug or line information, textures, aliases or
    /// pointers to functions.
    pub fn parse(ptx: &'t [u8]) -> Option<Self> {
        const HEAD_END: &str = ".address_size 64\n";
        let text = str::from_utf8(ptx).ok()?;
        let (head, mut rest) = text.split_at(text.find(HEAD_END)? + HEAD_END.len());
        let mut items = Vec::new();
        while let trimmed = rest.trim_ascii_start()
            && !trimmed.is_empty()
        {
            let is_comment = trimmed.starts_with("//");
            let length =
                if is_comment { trimmed.find('\n').unwrap_or(trimmed.len()) } else { item_length(trimmed.as_bytes())? };
            let (own, after) = trimmed.split_at(length);
            items.extend(if is_comment { None } else { item(own)? });
            rest = after;
        }
        let mut outline = Outline { head, items };
        let indices = outline.indices();
        let uses = (0..outline.items.len()).map(|at| outline.uses(at, &indices)).collect::<Option<Vec<_>>>()?;
        outline.items.iter_mut().zip(uses).for_each(|(item, uses)| item.uses = uses);
        Some(outline)
    }

    fn uses(&self, user: usize, indices: &HashMap<&str, usize>) -> Option<Vec<usize>> {
        let (item, mut seen, mut uses) = (&self.items[user], HashSet::default(), Vec::new());
        if memchr::memmem::find(item.text.as_bytes(), b".callprototype").is_some() {
            return None;
        }
        let named = tokens(&item.text).filter_map(|(at, token)| Some((at, *indices.get(token)?)));
        for (at, used) in named.skip(1) {
            let line = item.text[..at].rsplit('\n').next()?.trim_start();
            let is_pointer = line.starts_with("mov") || !item.is_code();
            if self.items[used].is_code() && is_pointer {
                return None;
            }
            uses.extend(seen.insert(used).then_some(used));
        }
        Some(uses)
    }

    /// A whole program may declare shared variables inside its functions.
    pub fn uses_but_shared(&self, item: &Item) -> impl Iterator<Item = usize> {
        item.uses.iter().copied().filter(|&used| !self.items[used].is_shared())
    }

    pub fn indices(&self) -> HashMap<&str, usize> {
        self.items.iter().map(|item| &*item.name).zip(0..).collect()
    }

    /// `root` and all that it reaches, each where a walk through the text would first meet it.
    pub fn reach(&self, root: usize) -> Vec<usize> {
        let (mut found, mut seen, mut stack) = (Vec::new(), HashSet::default(), vec![root]);
        while let Some(at) = stack.pop() {
            if seen.insert(at) {
                found.push(at);
                stack.extend(self.items[at].uses.iter().rev());
            }
        }
        found
    }

    /// Whether each item is a function that is used before its definition.
    pub fn needs_prototypes(&self) -> Vec<bool> {
        let mut needs = vec![false; self.items.len()];
        for (at, item) in self.items.iter().enumerate() {
            item.uses.iter().filter(|&&used| used > at).for_each(|&used| needs[used] = self.items[used].is_code());
        }
        needs
    }

    /// A module of the items with these indices, which are in order. Of a table that `needs_values` denies, it has only
    /// enough to give it its place.
    pub fn write(&self, indices: &[usize], needs_prototypes: &[bool], needs_values: impl Fn(usize) -> bool) -> String {
        let mut text = self.head.to_string();
        for item in indices.iter().filter(|&&at| needs_prototypes[at]).map(|&at| &self.items[at]) {
            text.extend([item.text.split('{').next().unwrap_or_default(), ";\n"]);
        }
        for &at in indices {
            match (!needs_values(at)).then(|| self.items[at].first_values()).flatten() {
                Some(start) => text.extend([start, "};\n"]),
                None => text.extend([&self.items[at].rewritten(|_| None), "\n"]),
            }
        }
        text
    }
}
