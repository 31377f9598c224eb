//! The description of one option.

use std::borrow::Cow;

/// The bits of [`Spec::flags`].
pub mod flags {
    /// Left out of the help and of the recorded options.
    pub const HIDDEN: u32 = 0x04;
    /// Unknown unless internal options are switched on.
    pub const INTERNAL: u32 = 0x08;
    /// The value may follow a one-letter short name directly, as in `-lfoo`.
    pub const ATTACHED: u32 = 0x10;
}

/// The type of an option's values. The numbers are those of the C API.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Names of files. Those of an option are read as further arguments.
    FileList = 0,
    Boolean = 1,
    Text = 2,
    Integer = 4,
    Integer64 = 5,
    Hex = 6,
    Hex64 = 7,
}

/// How many values an option takes. The numbers are those of the C API.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Count {
    None = 0,
    One = 1,
    Many = 2,
}

pub(super) type Text = Cow<'static, str>;

/// What is registered for an option. An empty `short` means that it has no short name.
#[derive(Debug, Clone)]
pub struct Spec {
    pub long: Text,
    pub short: Text,
    pub kind: Kind,
    pub count: Count,
    pub flags: u32,
    /// The allowed values, separated by commas; empty allows any.
    pub keywords: Text,
    /// The value when the option is absent.
    pub default: Option<Text>,
    /// The value when the option is given without one.
    pub default_keyword: Option<Text>,
    pub placeholder: Text,
    pub help: Text,
    /// An option that is registered under its long name, earlier or later, gets that name, and this one a prefix.
    pub yields_with: Option<Literal>,
    /// The arguments after it are left in [`Parser::rest`](super::Parser::rest).
    pub takes_rest: bool,
    /// It has its place and its default, but no command line can give it.
    pub is_absent: bool,
    /// One argument can give several values, with commas between them.
    pub splits_at_commas: bool,
}

type Literal = &'static str;

impl Spec {
    /// An option that takes no value.
    pub fn switch(long: Literal, short: Literal, help: Literal) -> Self {
        Spec { count: Count::None, ..Spec::single(Kind::Boolean, long, short, "", help) }
    }

    pub fn list(long: Literal, short: Literal, placeholder: Literal, help: Literal) -> Self {
        Spec { count: Count::Many, ..Spec::single(Kind::Text, long, short, placeholder, help) }
    }

    /// A list that gets one value, as it is, each time that the option is given.
    pub fn repeatable(long: Literal, short: Literal) -> Self {
        Spec { splits_at_commas: false, ..Spec::list(long, short, "", "") }
    }

    pub fn single(kind: Kind, long: Literal, short: Literal, placeholder: Literal, help: Literal) -> Self {
        Spec {
            long: long.into(),
            short: short.into(),
            kind,
            count: Count::One,
            flags: 0,
            keywords: "".into(),
            default: None,
            default_keyword: None,
            placeholder: placeholder.into(),
            help: help.into(),
            yields_with: None,
            takes_rest: false,
            is_absent: false,
            splits_at_commas: true,
        }
    }

    pub fn flags(self, flags: u32) -> Self {
        Spec { flags, ..self }
    }

    pub fn keywords(self, keywords: impl Into<Text>) -> Self {
        Spec { keywords: keywords.into(), ..self }
    }

    /// The same option, with a value for when it is absent.
    pub fn or(self, default: Literal) -> Self {
        Spec { default: Some(default.into()), ..self }
    }

    pub fn is_hidden(&self) -> bool {
        self.flags & (flags::HIDDEN | flags::INTERNAL) != 0 || self.is_absent
    }

    pub fn allowed_values(&self) -> impl Iterator<Item = &str> {
        self.keywords.split(',').filter(|keyword| !keyword.is_empty())
    }

    /// Checks that the names, the flags and the count make sense. The error is the reason why not.
    pub(super) fn check(&self) -> Result<(), &'static str> {
        if self.long.is_empty() {
            Err("the long name is empty")
        } else if [&self.long, &self.short].iter().any(|name| name.starts_with('-') || name.contains('=')) {
            Err("a name may not start with '-' or contain '='")
        } else if self.flags & !(flags::HIDDEN | flags::INTERNAL | flags::ATTACHED) != 0 {
            Err("unknown flag bits")
        } else if self.count == Count::None && self.kind != Kind::Boolean {
            Err("only a boolean can take no value")
        } else {
            Ok(())
        }
    }
}
