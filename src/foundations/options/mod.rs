//! A command-line parser with the grammar of NVIDIA's tools. It knows nothing of linking.

mod entry;
mod error;
pub mod file;
mod help;
mod scan;
mod spec;
mod text;
mod value;

pub use entry::{Entry, POSITIONAL};
pub use error::{ParseError, RegisterError};
pub use spec::{Count, Kind, Spec, flags};
pub use text::lossy;
pub use value::{Item, Value};

use foldhash::HashMap;

use crate::foundations::sys::{self, conventions};
use error::MAX_VALUES;
use text::base_name;

/// The entry that collects unknown options, once [`Parser::collect_unknown`] is set.
pub const UNKNOWN: &str = "__internal_unknown_opt";

/// A set of options and, after [`Parser::parse`], their values.
pub struct Parser {
    entries: Vec<Entry>,
    by_long_name: HashMap<Vec<u8>, usize>,
    by_short_name: HashMap<Vec<u8>, usize>,
    /// Accept the options flagged [`flags::INTERNAL`].
    pub internal: bool,
    /// Keep unknown options under [`UNKNOWN`] instead of failing.
    pub collect_unknown: bool,
    /// `argv[0]`.
    pub program_path: Vec<u8>,
    /// Single-valued options that were given again with another value, once for each time.
    pub redefined: Vec<Redefinition>,
    /// The arguments after one that was refused.
    pub unread: Vec<Vec<u8>>,
    /// The arguments after an option that takes them all.
    pub rest: Vec<Vec<u8>>,
    /// The options files that were read.
    pub files: Vec<Vec<u8>>,
    /// The options that gave way to an earlier one, by the long name that they asked for.
    displaced: HashMap<String, usize>,
    /// Each option as it was typed, with its value.
    pub typed: Vec<Typed>,
}

/// One argument of an option, as it was typed.
pub struct Typed {
    /// The index of the option.
    pub entry: usize,
    pub word: Vec<u8>,
}

pub struct Redefinition {
    pub option: String,
    pub earlier: Item,
    /// The position of the new value.
    pub position: u32,
}

impl Default for Parser {
    fn default() -> Self {
        let mut parser = Parser {
            entries: Vec::new(),
            by_long_name: HashMap::default(),
            by_short_name: HashMap::default(),
            internal: false,
            collect_unknown: false,
            program_path: Vec::new(),
            redefined: Vec::new(),
            unread: Vec::new(),
            rest: Vec::new(),
            files: Vec::new(),
            displaced: HashMap::default(),
            typed: Vec::new(),
        };
        for (name, kind) in [(POSITIONAL, Kind::FileList), (UNKNOWN, Kind::Text)] {
            parser.insert(Entry::new(Spec { kind, ..Spec::list(name, "", "", "").flags(flags::HIDDEN) }, None));
        }
        parser
    }
}

impl Parser {
    /// A parser of a fixed set of options.
    pub fn of(specs: impl IntoIterator<Item = Spec>) -> Self {
        let mut parser = Parser::default();
        for spec in specs {
            parser.insert(Entry::new(spec, None));
        }
        parser
    }

    /// The values that the command line has given to an option, in their order.
    pub fn items(&self, long_name: &str) -> &[Item] {
        self.entry(long_name).map_or(&[], |entry| &entry.items)
    }

    /// Checks an option and its defaults, and adds it. A name that is taken is an error, unless it is the long name of
    /// an option that yields. That option then gets another.
    pub fn register(&mut self, spec: Spec) -> Result<(), RegisterError> {
        let invalid = |reason: String| RegisterError::Invalid(spec.long.to_string(), reason);
        spec.check().map_err(|reason| invalid(reason.into()))?;
        let holder = self.index_of(spec.long.as_bytes());
        if holder.is_some_and(|holder| self.entries[holder].spec.yields_with.is_none()) {
            return Err(RegisterError::Duplicate(spec.long.to_string()));
        }
        if self.by_short_name.contains_key(spec.short.as_bytes()) {
            return Err(RegisterError::Duplicate(spec.short.to_string()));
        }
        let convert = |text: &Option<_>| {
            let converted = text.as_deref().map(|text: &str| value::convert(&spec, text.as_bytes()));
            converted.transpose().map_err(|error| invalid(error.to_string()))
        };
        let default = convert(&spec.default)?;
        // Only to check it.
        convert(&spec.default_keyword)?;
        if let Some(index) = holder {
            self.displace(index);
        }
        self.insert(Entry::new(spec, default));
        Ok(())
    }

    /// Gives the option at `index` a prefixed long name, to free its own, and notes which name it had asked for.
    fn displace(&mut self, index: usize) {
        let held = &self.entries[index].spec;
        let long = self.free_name(&held.long, held.yields_with.unwrap_or_default());
        self.displaced.entry(held.long.to_string()).or_insert(index);
        self.by_long_name.insert(long.clone().into_bytes(), index);
        self.entries[index].spec.long = long.into();
    }

    /// `wanted`, with `prefix` before it as often as it takes to get a long name that no option has.
    fn free_name(&self, wanted: &str, prefix: &str) -> String {
        let mut name = wanted.to_string();
        while self.by_long_name.contains_key(name.as_bytes()) {
            name.insert_str(0, prefix);
        }
        name
    }

    /// Registers an option as [`Parser::register`] does, but gives way to earlier ones. If its long name is taken, it
    /// gets `prefix` before that. If its short name is taken, it has none, though the tool note still records that
    /// name.
    pub fn register_yielding(&mut self, mut spec: Spec, prefix: &str) -> Result<(), RegisterError> {
        let (index, short) = (self.entries.len(), spec.short.clone());
        if self.by_long_name.contains_key(spec.long.as_bytes()) {
            self.displaced.insert(spec.long.to_string(), index);
        }
        spec.long = self.free_name(&spec.long, prefix).into();
        if self.by_short_name.contains_key(short.as_bytes()) {
            spec.short = "".into();
        }
        self.register(spec)?;
        self.entries[index].recorded_name = short;
        Ok(())
    }

    /// The index of the option that asked for this long name and had to take another, or else of the one that has it.
    pub fn index_of_wish(&self, long_name: &str) -> Option<usize> {
        self.displaced.get(long_name).copied().or_else(|| self.index_of(long_name.as_bytes()))
    }

    /// Adds an option under its long and its short name, without any check.
    fn insert(&mut self, entry: Entry) {
        self.by_long_name.insert(entry.spec.long.as_bytes().to_vec(), self.entries.len());
        if !entry.spec.short.is_empty() {
            self.by_short_name.insert(entry.spec.short.as_bytes().to_vec(), self.entries.len());
        }
        self.entries.push(entry);
    }

    pub fn program_name(&self) -> String {
        conventions::program_name(&lossy(base_name(&self.program_path))).into()
    }

    /// Every option, in the order of registration.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn index_of(&self, long_name: &[u8]) -> Option<usize> {
        self.by_long_name.get(long_name).copied()
    }

    /// The option that asked for this long name, even if it has been displaced since.
    pub fn entry(&self, long_name: &str) -> Option<&Entry> {
        self.index_of_wish(long_name).map(|index| &self.entries[index])
    }

    /// The given options as NVIDIA's tools record them in `.note.nv.tkinfo`, without hidden ones and those whose index
    /// `chosen` refuses. Neither rule applies to the arguments without a dash. Those, and options that name files,
    /// appear only when `verbose`, and then without their directories. `implied` is the index and the value of an
    /// option that counts as given. `more_values` gives further values to put after those of a given option.
    pub fn recorded_options(
        &self,
        verbose: bool,
        implied: Option<(usize, &str)>,
        more_values: impl Fn(usize) -> Vec<Vec<u8>>,
        chosen: impl Fn(usize) -> bool,
    ) -> Vec<u8> {
        let mut text = Vec::new();
        for (index, entry) in self.entries.iter().enumerate() {
            if let Some((implied_index, value)) = implied
                && implied_index == index
            {
                text.extend(format!("-{} {value} ", entry.recorded_name).bytes());
            }
            if !entry.specified {
                continue;
            }
            let is_left_out = !entry.is_positional() && (entry.spec.is_hidden() || !chosen(index));
            let is_unwanted_file = entry.names_files() && !verbose;
            if !is_left_out && !is_unwanted_file {
                entry.record(more_values(index), &mut text);
            }
        }
        sys::text::for_nvidia(&text).into_owned()
    }
}
