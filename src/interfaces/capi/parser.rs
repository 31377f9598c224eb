//! The option parser's functions.

use std::borrow::Cow;
use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::nvl_status::{self, *};
use super::view::{Views, name_hash, nvl_option_entry, nvl_parser_view};
use super::{c_bytes, c_slice, c_string, contain, destroy, status_of};
use crate::foundations::options::{Count, Kind, ParseError, Parser, RegisterError, Spec};
use crate::linking::config;

/// Type: a list of files. Those of an option are parsed as further arguments; those of NVL_POSITIONAL are not.
pub const NVL_TYPE_OPTIONS_FILE: u32 = 0;
pub const NVL_TYPE_BOOL: u32 = 1;
pub const NVL_TYPE_STRING: u32 = 2;
pub const NVL_TYPE_INT: u32 = 4;
pub const NVL_TYPE_INT64: u32 = 5;
pub const NVL_TYPE_HEX: u32 = 6;
pub const NVL_TYPE_HEX64: u32 = 7;

/// Multiplicity: a boolean switch.
pub const NVL_NO_VALUE: u32 = 0;
/// Multiplicity: the last value counts.
pub const NVL_ONE_VALUE: u32 = 1;
/// Multiplicity: values, split at commas, add up to a list.
pub const NVL_MANY_VALUES: u32 = 2;

/// Flag: left out of the help and of the tkinfo string.
pub const NVL_FLAG_HIDDEN: u32 = 0x04;
/// Flag: unknown without NVL_ACCEPT_INTERNAL.
pub const NVL_FLAG_INTERNAL: u32 = 0x08;
/// Flag: the value may follow a one-letter short name directly, as in -lfoo.
pub const NVL_FLAG_ATTACHED: u32 = 0x10;

/// Mode: accept the options flagged NVL_FLAG_INTERNAL.
pub const NVL_ACCEPT_INTERNAL: u32 = 1;
/// Mode: keep unknown options in the list NVL_UNKNOWN instead of failing.
pub const NVL_COLLECT_UNKNOWN: u32 = 2;

/// A set of options and, once parsed, their values.
///
/// Functions that take it as const may run on several threads at once; the others need it to themselves.
/// Every pointer that it lends is valid until the next call that takes it as non-const.
pub struct nvl_parser {
    pub(super) inner: Parser,
    pub(super) has_link_options: bool,
    /// `None` until `nvl_parse_argv`.
    pub(super) parsed: Option<Result<(), ParseError>>,
    numbered: bool,
    error: CString,
    views: OnceLock<Views>,
    texts: Mutex<HashMap<Text, CString>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Text {
    Help { sorted: bool },
    ToolInfo { verbose: bool },
}

struct Refusal {
    status: nvl_status,
    /// For `nvl_parser_error`.
    text: String,
}

impl Refusal {
    fn new(status: nvl_status, text: impl ToString) -> Self {
        Refusal { status, text: text.to_string() }
    }
}

impl From<RegisterError> for Refusal {
    fn from(error: RegisterError) -> Self {
        match error {
            RegisterError::Duplicate(_) => Refusal::new(NVL_ERROR_DUPLICATE, error),
            RegisterError::Invalid(..) => Refusal::new(NVL_ERROR_ARGUMENT, error),
        }
    }
}

fn invalid(reason: &str) -> Refusal {
    Refusal::new(NVL_ERROR_ARGUMENT, reason)
}

impl nvl_parser {
    fn views(&self) -> &Views {
        self.views.get_or_init(|| Views::new(&self.inner, self.numbered))
    }

    /// Lends one of the parser's texts, which is made when it is first asked for.
    fn text(&self, which: Text) -> *const c_char {
        let make = || match which {
            Text::Help { sorted } => c_string(self.inner.help(sorted)),
            Text::ToolInfo { verbose } => {
                c_string(self.inner.recorded_options(verbose, None, |_| Vec::new(), |_| true))
            }
        };
        contain(|| self.texts.lock().entry(which).or_insert_with(make).as_ptr()).unwrap_or(null())
    }
}

/// Makes an edit that is allowed only before parsing, and keeps its error for `nvl_parser_error`. The views and texts
/// that the parser has lent are dropped first.
fn change(parser: Option<&mut nvl_parser>, edit: impl FnOnce(&mut nvl_parser) -> Result<(), Refusal>) -> nvl_status {
    status_of(|| {
        let parser = parser.ok_or(NVL_ERROR_ARGUMENT)?;
        let result = if parser.parsed.is_some() {
            Err(Refusal::new(NVL_ERROR_ORDER, "a command line has already been parsed"))
        } else {
            parser.views.take();
            parser.texts.get_mut().clear();
            edit(parser)
        };
        parser.error = CString::default();
        let Err(Refusal { status, text }) = result else { return Ok(()) };
        parser.error = c_string(text);
        Err(status)
    })
}

/// Makes a parser with only the lists NVL_POSITIONAL and NVL_UNKNOWN. If `numbered`, each list value carries
/// its position. The caller owns it and frees it with `nvl_parser_destroy`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn nvl_parser_create(numbered: bool) -> *mut nvl_parser {
    let make = || nvl_parser {
        inner: Parser::default(),
        has_link_options: false,
        parsed: None,
        numbered,
        error: CString::default(),
        views: OnceLock::new(),
        texts: Mutex::default(),
    };
    contain(|| Box::into_raw(Box::new(make()))).unwrap_or(null_mut())
}

/// Frees the parser and all that it lent; results stay valid. NULL is ignored. No other thread may be using it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvl_parser_destroy(parser: *mut nvl_parser) {
    // SAFETY: the caller gives up a pointer from `nvl_parser_create`.
    unsafe { destroy(parser) }
}

/// Sets NVL_ACCEPT_INTERNAL and NVL_COLLECT_UNKNOWN, before parsing. It needs the parser to itself.
#[unsafe(no_mangle)]
pub extern "C" fn nvl_parser_set_mode(parser: Option<&mut nvl_parser>, mode: u32) -> nvl_status {
    change(parser, |parser| {
        if mode & !(NVL_ACCEPT_INTERNAL | NVL_COLLECT_UNKNOWN) != 0 {
            return Err(invalid("unknown mode bits"));
        }
        parser.inner.internal = mode & NVL_ACCEPT_INTERNAL != 0;
        parser.inner.collect_unknown = mode & NVL_COLLECT_UNKNOWN != 0;
        Ok(())
    })
}

/// Adds an option, before parsing. Names come without dashes. `keywords` lists the allowed values, separated by
/// commas; `default_value` holds if the option is absent, `default_keyword` if it has no value. All strings but
/// `long_name` may be NULL; they are UTF-8 and are copied. `reserved` must be NULL. It needs the parser to itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvl_register(
    parser: Option<&mut nvl_parser>,
    long_name: *const c_char,
    short_name: *const c_char,
    r#type: u32,
    multiplicity: u32,
    flags: u32,
    keywords: *const c_char,
    reserved: *const c_void,
    default_value: *const c_char,
    default_keyword: *const c_char,
    placeholder: *const c_char,
    help: *const c_char,
) -> nvl_status {
    use Kind::*;
    let copy = |text| -> Result<Option<Cow<'static, str>>, Refusal> {
        // SAFETY: the caller passes C strings or NULL.
        let text = unsafe { c_bytes(text) }.map(str::from_utf8).transpose();
        Ok(text.map_err(|_| invalid("a string is not UTF-8"))?.map(|text| text.to_string().into()))
    };
    change(parser, |parser| {
        if !reserved.is_null() {
            return Err(invalid("'reserved' must be NULL"));
        }
        let kind = [FileList, Boolean, Text, Integer, Integer64, Hex, Hex64].into_iter().find(|&k| k as u32 == r#type);
        let count = [Count::None, Count::One, Count::Many].into_iter().find(|&count| count as u32 == multiplicity);
        Ok(parser.inner.register(Spec {
            long: copy(long_name)?.unwrap_or_default(),
            short: copy(short_name)?.unwrap_or_default(),
            kind: kind.ok_or_else(|| invalid("unknown type code"))?,
            count: count.ok_or_else(|| invalid("unknown multiplicity"))?,
            flags,
            keywords: copy(keywords)?.unwrap_or_default(),
            default: copy(default_value)?,
            default_keyword: copy(default_keyword)?,
            placeholder: copy(placeholder)?.unwrap_or_default(),
            help: copy(help)?.unwrap_or_default(),
            yields_with: None,
            takes_rest: false,
            is_absent: false,
            splits_at_commas: true,
        })?)
    })
}

/// Adds the linker's options before parsing, or none of them if one of nvlink's names is taken. The options that nvlink
/// lacks give way to the driver's own, before or after, and are then spelled --nvlink-NAME. It needs the parser to itself.
#[unsafe(no_mangle)]
pub extern "C" fn nvl_register_link_options(parser: Option<&mut nvl_parser>) -> nvl_status {
    change(parser, |parser| {
        config::register(&mut parser.inner)?;
        parser.has_link_options = true;
        Ok(())
    })
}

/// Adds the linker's options after a driver's own, which keep their names. Where a long name is taken, the linker's
/// option gets the prefix "nvlink-", as in --nvlink-verbose; where a short one is, it has none. It needs the parser
/// to itself.
#[unsafe(no_mangle)]
pub extern "C" fn nvl_register_link_options_beside(parser: Option<&mut nvl_parser>) -> nvl_status {
    change(parser, |parser| {
        if std::mem::replace(&mut parser.has_link_options, true) {
            return Err(Refusal::new(NVL_ERROR_DUPLICATE, "the linker's options are already registered"));
        }
        Ok(config::register_beside(&mut parser.inner)?)
    })
}

/// Parses a command line, once for each parser. `argv[0]` is the program's name. The strings are copied.
/// It needs the parser to itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvl_parse_argv(
    parser: Option<&mut nvl_parser>,
    argc: c_int,
    argv: *const *const c_char,
) -> nvl_status {
    change(parser, |parser| {
        // SAFETY: the caller passes `argc` pointers.
        let pointers = unsafe { c_slice(argv, argc.max(0) as usize) }.ok().filter(|pointers| !pointers.is_empty());
        // SAFETY: each is a C string or NULL.
        let copy = |&argument| unsafe { c_bytes(argument) }.map(<[u8]>::to_vec);
        // This is `None` if there is no argument, or if any is NULL.
        let arguments = pointers.and_then(|pointers| pointers.iter().map(copy).collect());
        let parsed = parser.inner.parse(arguments.ok_or_else(|| invalid("argv is empty or holds NULL"))?);
        parser.parsed.insert(parsed).clone().map_err(|error| Refusal::new(NVL_ERROR_PARSE, error))
    })
}

/// Why the last call that took the parser as non-const failed, or "". The parser owns the text. Thread-safe.
#[unsafe(no_mangle)]
pub extern "C" fn nvl_parser_error(parser: Option<&nvl_parser>) -> *const c_char {
    parser.map_or(c"", |parser| &parser.error).as_ptr()
}

/// Copies an option's value, or else its default, or else zero, after a successful parse. `size` is 1 for a bool,
/// 4 for a 32-bit number, and 8 for a 64-bit number, a `const char *` or a list's `const nvl_list *`.
/// The parser owns what the pointers lead to. Thread-safe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvl_get_value(
    parser: Option<&nvl_parser>,
    long_name: *const c_char,
    out: *mut c_void,
    size: usize,
) -> nvl_status {
    status_of(|| {
        let parser = parser.ok_or(NVL_ERROR_ARGUMENT)?;
        // SAFETY: the caller passes a C string or NULL.
        let name = unsafe { c_bytes(long_name) }.ok_or(NVL_ERROR_ARGUMENT)?;
        if out.is_null() {
            return Err(NVL_ERROR_ARGUMENT);
        }
        if !matches!(parser.parsed, Some(Ok(()))) {
            return Err(NVL_ERROR_ORDER);
        }
        let index = parser.inner.index_of(name).ok_or(NVL_ERROR_NOT_FOUND)?;
        let spec = &parser.inner.entries()[index].spec;
        // This is the size in bytes of the option's value.
        let wanted = match (spec.count, spec.kind) {
            (Count::None | Count::One, Kind::Boolean) => 1,
            (Count::One, Kind::Integer | Kind::Hex) => 4,
            _ => 8,
        };
        if size != wanted {
            return Err(NVL_ERROR_SIZE);
        }
        let view = &parser.views().entries[index];
        let value: *const u8 =
            if spec.count == Count::Many { (&raw const view.values).cast() } else { (&raw const view.value).cast() };
        // SAFETY: the caller has `size` bytes at `out`, and the value has 8.
        unsafe { out.cast::<u8>().copy_from(value, size) };
        Ok(())
    })
}

/// Whether the command line gave the option. False for NULL or an unknown name. Nothing is kept. Thread-safe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvl_was_specified(parser: Option<&nvl_parser>, long_name: *const c_char) -> bool {
    // SAFETY: the caller passes a C string or NULL.
    let found = parser.zip(unsafe { c_bytes(long_name) });
    found.is_some_and(|(parser, name)| {
        parser.inner.index_of(name).is_some_and(|at| parser.inner.entries()[at].specified)
    })
}

/// The view of an option, or NULL if there is none. That of NVL_POSITIONAL is the first, and `next` leads through
/// all. The parser owns it. Thread-safe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvl_find_option(
    parser: Option<&nvl_parser>,
    long_name: *const c_char,
) -> *const nvl_option_entry {
    // SAFETY: the caller passes a C string or NULL.
    let Some((parser, name)) = parser.zip(unsafe { c_bytes(long_name) }) else { return null() };
    contain(|| Some(Arc::as_ptr(&parser.views().entries[parser.inner.index_of(name)?]))).flatten().unwrap_or(null())
}

/// The view of the parser itself; NULL for NULL. The parser owns it. Thread-safe.
#[unsafe(no_mangle)]
pub extern "C" fn nvl_view_parser(parser: Option<&nvl_parser>) -> *const nvl_parser_view {
    contain(|| parser?.views().parser.as_ref().map(std::ptr::from_ref)).flatten().unwrap_or(null())
}

/// The hash by which a name is placed in a table; 0 for NULL. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvl_name_hash(name: *const c_char) -> u32 {
    // SAFETY: the caller passes a C string or NULL.
    unsafe { c_bytes(name) }.map_or(0, name_hash)
}

/// The help of all visible options, sorted or as registered; NULL for NULL. The parser owns it. Thread-safe.
#[unsafe(no_mangle)]
pub extern "C" fn nvl_help(parser: Option<&nvl_parser>, sorted: bool) -> *const c_char {
    parser.map_or(null(), |parser| parser.text(Text::Help { sorted }))
}

/// The given options as NVIDIA's tools record them in a cubin, with file names only if `verbose`; NULL for NULL.
/// The parser owns the text. Thread-safe.
#[unsafe(no_mangle)]
pub extern "C" fn nvl_tkinfo(parser: Option<&nvl_parser>, verbose: bool) -> *const c_char {
    parser.map_or(null(), |parser| parser.text(Text::ToolInfo { verbose }))
}
