//! Writes some of a module's items as a module of their own.

use std::fmt::Write;

use super::{Item, Kind, Linkage, Meaning, Module};

/// An alias is a lead, this, a number and an underscore.
const ALIAS: &str = "_nvl_";
/// ptxas lays out a kernel's functions and its own routines in the order of their names. So aliases sort as the
/// functions do, and by their leads come before or after those routines.
const ROUTINES: &str = "__cuda_";
const LEADS: [&str; 2] = ["__a", "__z"];
/// ptxas may know these by their names.
const FRAME: &str = "__local_depot";
const RESERVED: &str = "__nv_reservedSMEM";

/// Numbers things in the order in which they are first met.
pub type Numbering<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;

/// Stand-ins for the names that a module keeps to itself. The optimiser numbers those through the whole program, and
/// nvcc stamps its process number into some, so they change with any edit. The cubin gets them back.
#[derive(Default)]
pub struct Aliases<'m>(Numbering<&'m str>);

impl Aliases<'_> {
    /// `text` with the real names. `None` if it has no alias.
    pub fn restore(&self, text: &[u8]) -> Option<Vec<u8>> {
        let (mut out, mut copied) = (Vec::new(), 0);
        for at in memchr::memmem::find_iter(text, ALIAS) {
            let rest = &text[at + ALIAS.len()..];
            let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let number = str::from_utf8(&rest[..digits]).ok().and_then(|digits| digits.parse::<usize>().ok());
            if let (Some(name), Some(b'_')) = (number.and_then(|number| self.0.get_index(number)), rest.get(digits)) {
                out.extend([text.get(copied..at.checked_sub(LEADS[0].len())?)?, name.as_bytes()].concat());
                copied = at + ALIAS.len() + digits + 1;
            }
        }
        (copied > 0).then(|| [&out, &text[copied..]].concat())
    }
}

fn has_alias(item: &Item) -> bool {
    let is_copied_into_kernels = item.kind == Kind::Function && item.linkage != Linkage::External;
    is_copied_into_kernels || item.linkage == Linkage::Private || item.name.contains(ALIAS)
}

pub struct Writer<'m> {
    module: &'m Module<'m>,
    pub text: String,
    aliases: Option<Aliases<'m>>,
    frames: Numbering<&'m str>,
    files: Numbering<usize>,
    strings: Numbering<usize>,
}

impl<'m> Writer<'m> {
    /// Starts with the prototypes that the items with these `indices` need.
    pub fn new(module: &'m Module<'m>, indices: &[usize], mut aliases: Option<Aliases<'m>>) -> Self {
        let items = indices.iter().map(|&at| &module.items[at]);
        if let Some(aliases) = &mut aliases {
            aliases.0.extend(items.clone().filter(|item| item.is_code() && has_alias(item)).map(|item| &*item.name));
            aliases.0.sort_unstable();
        }
        let (frames, files, strings) = Default::default();
        let mut writer = Writer { module, text: format!("{}\n", module.head), aliases, frames, files, strings };
        for (item, end) in items.filter_map(|item| Some((item, item.prototype_end?))) {
            writer.write_up_to(item, end);
            writer.text += ";\n";
        }
        writer
    }

    pub fn item(&mut self, at: usize) {
        let item = &self.module.items[at];
        self.write_up_to(item, item.text.len());
        self.text.push('\n');
    }

    pub fn name(&mut self, at: usize) {
        let item = &self.module.items[at];
        if has_alias(item) { self.alias(&item.name) } else { self.text += &item.name }
    }

    fn alias(&mut self, name: &'m str) {
        let lead = LEADS[usize::from(name > ROUTINES)];
        match &mut self.aliases {
            Some(aliases) if !name.starts_with(ROUTINES) && !name.starts_with(RESERVED) => {
                _ = write!(self.text, "{lead}{ALIAS}{:06}_", aliases.0.insert_full(name).0)
            }
            _ => self.text += name,
        }
    }

    fn write_up_to(&mut self, item: &'m Item, end: usize) {
        let mut copied = 0;
        for (range, meaning) in item.marks.iter().take_while(|(range, _)| range.start < end) {
            self.text += &item.text[copied..range.start];
            copied = range.end;
            match (*meaning, &item.text[range.clone()]) {
                (Meaning::Comment, _) => self.text.push('\n'),
                (Meaning::Local, name) if name.starts_with(FRAME) => {
                    _ = write!(self.text, "{FRAME}{}", self.frames.insert_full(name).0)
                }
                (Meaning::Local, name) => self.alias(name),
                (Meaning::Item(at), _) => self.name(at),
                (Meaning::File(at), _) => _ = write!(self.text, "{}", self.files.insert_full(at).0 + 1),
                (Meaning::String(at), _) => _ = write!(self.text, "$L__info_string{}", self.strings.insert_full(at).0),
            }
        }
        self.text += &item.text[copied..end];
    }

    pub fn finish(mut self) -> (String, Aliases<'m>) {
        let files = self.files.iter().zip(1..);
        self.text.extend(files.map(|(&at, number)| format!(".file {number} {}\n", self.module.files[at])));
        if !self.strings.is_empty() {
            let strings = self.strings.iter().map(|&at| self.module.strings[at]).enumerate();
            let strings = String::from_iter(strings.map(|(number, data)| format!("$L__info_string{number}:{data}\n")));
            self.text.extend([".section .debug_str {\n", &strings, "}\n"]);
        }
        (self.text, self.aliases.unwrap_or_default())
    }
}
