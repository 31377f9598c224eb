//! The options and their values, laid out for C to read.

use std::ffi::{c_char, c_void};
use std::mem::offset_of;
use std::ptr::null;
use std::sync::Arc;

use super::Strings;
use crate::foundations::options::{Count, Entry, Kind, POSITIONAL, Parser, UNKNOWN, Value};

/// A value. The member to read follows from the option's type.
#[repr(C)]
#[derive(Clone, Copy)]
pub union nvl_value {
    pub boolean: bool,
    pub integer: i32,
    pub integer64: i64,
    pub text: *const c_char,
}

/// One value of a list. The empty list is NULL. Later releases may add fields at the end.
#[repr(C)]
pub struct nvl_list {
    /// NULL after the last value.
    pub next: *const nvl_list,
    pub value: nvl_value,
    /// Its place among all values on the command line, from 1. It is 0 for a default, and in a parser
    /// that is not numbered.
    pub position: u32,
}

/// A read-only view of a registered option: 120 bytes. A string that was not given is NULL.
#[repr(C)]
pub struct nvl_option_entry {
    pub long_name: *const c_char,
    pub short_name: *const c_char,
    pub type_code: u32,
    pub multiplicity: u32,
    pub flags: u32,
    pub padding: u32,
    pub keywords: *const c_char,
    pub reserved: *const c_void,
    pub default_value: *const c_char,
    pub default_keyword: *const c_char,
    pub placeholder: *const c_char,
    pub help: *const c_char,
    /// The last value given, or else the default, or else zero.
    pub value: nvl_value,
    /// The values of a list option; else NULL.
    pub values: *const nvl_list,
    /// The option that was registered next, or NULL.
    pub next: *const nvl_option_entry,
    /// The next option in its bucket of the table of long names, or NULL.
    pub long_chain: *const nvl_option_entry,
    /// The same for short names.
    pub short_chain: *const nvl_option_entry,
}

/// The options by one of their names. A name is in the bucket `nvl_name_hash(name) % bucket_count`.
#[repr(C)]
pub struct nvl_name_table {
    pub bucket_count: usize,
    /// The first option of each, or NULL. `long_chain` or `short_chain` leads through the rest.
    pub buckets: *const *const nvl_option_entry,
}

/// One option's place in the order of registration: 16 bytes.
#[repr(C)]
pub struct nvl_option_link {
    pub next: *const nvl_option_link,
    pub entry: *const nvl_option_entry,
}

/// A read-only view of a parser: 56 bytes.
#[repr(C)]
pub struct nvl_parser_view {
    pub long_names: *const nvl_name_table,
    /// It has only the options with a short name.
    pub short_names: *const nvl_name_table,
    /// The entry of NVL_POSITIONAL.
    pub positional: *const nvl_option_entry,
    pub numbered: bool,
    pub padding: [u8; 7],
    /// The first link of the chain of all options.
    pub head: *const nvl_option_link,
    /// The `next` of its last link.
    pub tail: *const *const nvl_option_link,
    /// The entry of NVL_UNKNOWN.
    pub unknown: *const nvl_option_entry,
}

macro_rules! assert_offsets {
    ($($field:ident $offset:literal)*) => {
        $(const _: () = assert!(offset_of!(nvl_option_entry, $field) == $offset);)*
    };
}
assert_offsets! {
    long_name 0 short_name 8 type_code 16 multiplicity 20 flags 24 keywords 32 reserved 40 default_value 48
    default_keyword 56 placeholder 64 help 72 value 80 values 88 next 96 long_chain 104 short_chain 112
}
const _: () = assert!(size_of::<nvl_option_entry>() == 120);

/// A hash table of options by one of their names. Each bucket holds the first option of its chain.
#[derive(Default)]
struct Buckets(Vec<*const nvl_option_entry>);

impl Buckets {
    fn new(count: usize) -> Self {
        Buckets(vec![null(); count])
    }

    /// The bucket of a name. An empty name is in none.
    fn index_of(&self, name: &str) -> Option<usize> {
        (!name.is_empty()).then(|| name_hash(name.as_bytes()) as usize % self.0.len())
    }

    fn first_for(&self, name: &str) -> *const nvl_option_entry {
        self.index_of(name).map_or(null(), |at| self.0[at])
    }

    fn set_first_for(&mut self, name: &str, entry: *const nvl_option_entry) {
        if let Some(at) = self.index_of(name) {
            self.0[at] = entry;
        }
    }

    fn view(&self) -> nvl_name_table {
        nvl_name_table { bucket_count: self.0.len(), buckets: self.0.as_ptr() }
    }
}

/// The views of a parser and of all its options. `Arc` keeps each at its address while others point to it.
#[derive(Default)]
pub struct Views {
    pub parser: Option<nvl_parser_view>,
    /// In the order of registration.
    pub entries: Vec<Arc<nvl_option_entry>>,
    by_long_name: Buckets,
    by_short_name: Buckets,
    tables: Vec<nvl_name_table>,
    links: Vec<Arc<nvl_option_link>>,
    nodes: Vec<Arc<nvl_list>>,
    strings: Strings,
}

// SAFETY: the pointers lead only into `Views` itself, which never changes once built.
unsafe impl Send for Views {}
// SAFETY: as above.
unsafe impl Sync for Views {}

/// The 32-bit FNV-1a hash.
pub fn name_hash(name: &[u8]) -> u32 {
    name.iter().fold(0x811c_9dc5, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

#[allow(clippy::arc_with_non_send_sync)]
impl Views {
    /// Builds the C views of the parser and of each of its options, with the chains and tables that connect them.
    pub fn new(parser: &Parser, numbered: bool) -> Self {
        let count = parser.entries().len();
        let mut views =
            Views { by_long_name: Buckets::new(count), by_short_name: Buckets::new(count), ..Views::default() };
        // Each view points to those of later options, so the last is made first.
        for entry in parser.entries().iter().rev() {
            views.prepend(entry, numbered);
        }
        views.entries.reverse();
        views.tables = vec![views.by_long_name.view(), views.by_short_name.view()];
        let named = |name: &str| parser.index_of(name.as_bytes()).map_or(null(), |at| Arc::as_ptr(&views.entries[at]));
        views.parser = Some(nvl_parser_view {
            long_names: &views.tables[0],
            short_names: &views.tables[1],
            positional: named(POSITIONAL),
            numbered,
            padding: [0; 7],
            // `links` is still in reverse, so its last is the first option's, and its first ends the chain.
            head: views.links.last().map_or(null(), Arc::as_ptr),
            tail: &views.links[0].next,
            unknown: named(UNKNOWN),
        });
        views
    }

    /// Makes an option's view, and puts it at the head of each chain that it belongs to.
    fn prepend(&mut self, entry: &Entry, numbered: bool) {
        let view = Arc::new(self.entry_view(entry, numbered));
        self.by_long_name.set_first_for(&entry.spec.long, Arc::as_ptr(&view));
        self.by_short_name.set_first_for(&entry.spec.short, Arc::as_ptr(&view));
        let next = self.links.last().map_or(null(), Arc::as_ptr);
        self.links.push(Arc::new(nvl_option_link { next, entry: Arc::as_ptr(&view) }));
        self.entries.push(view);
    }

    /// Makes an option's view, whose chains go on to the views that were made before it.
    fn entry_view(&mut self, entry: &Entry, numbered: bool) -> nvl_option_entry {
        let spec = &entry.spec;
        let values = if spec.count == Count::Many { self.list_view(entry, numbered) } else { null() };
        let value = self.value_view(spec.kind, entry.value());
        let mut lend = |text: Option<&str>| text.map_or(null(), |text| self.strings.lend(text));
        fn unless_empty(text: &str) -> Option<&str> {
            Some(text).filter(|text| !text.is_empty())
        }
        nvl_option_entry {
            long_name: lend(Some(&spec.long)),
            short_name: lend(unless_empty(&spec.short)),
            type_code: spec.kind as u32,
            multiplicity: spec.count as u32,
            flags: spec.flags,
            padding: 0,
            keywords: lend(unless_empty(&spec.keywords)),
            reserved: null(),
            default_value: lend(spec.default.as_deref()),
            default_keyword: lend(spec.default_keyword.as_deref()),
            placeholder: lend(unless_empty(&spec.placeholder)),
            help: lend(unless_empty(&spec.help)),
            value,
            values,
            next: self.entries.last().map_or(null(), Arc::as_ptr),
            long_chain: self.by_long_name.first_for(&spec.long),
            short_chain: self.by_short_name.first_for(&spec.short),
        }
    }

    /// Builds the linked list of an option's values, or else of its default, and returns its first node or NULL.
    fn list_view(&mut self, entry: &Entry, numbered: bool) -> *const nvl_list {
        let given = entry.items.iter().map(|item| (&item.value, if numbered { item.position } else { 0 }));
        let default = if entry.specified { None } else { entry.default.as_ref().map(|value| (value, 0)) };
        let mut first = null();
        // The list is built from its end, so it comes out in the order of the command line.
        for (value, position) in given.chain(default).rev() {
            let node =
                Arc::new(nvl_list { next: first, value: self.value_view(entry.spec.kind, Some(value)), position });
            first = Arc::as_ptr(&node);
            self.nodes.push(node);
        }
        first
    }

    /// The value in the member of the union that `kind` calls for. Without a value it is all zeros.
    fn value_view(&mut self, kind: Kind, value: Option<&Value>) -> nvl_value {
        let mut view = nvl_value { integer64: 0 };
        match value {
            Some(Value::Text(text)) => view.text = self.strings.lend(text.as_slice()),
            Some(&Value::Boolean(value)) => view.boolean = value,
            Some(&Value::Integer(value)) if matches!(kind, Kind::Integer | Kind::Hex) => view.integer = value as i32,
            Some(&Value::Integer(value)) => view.integer64 = value,
            None => {}
        }
        view
    }
}
