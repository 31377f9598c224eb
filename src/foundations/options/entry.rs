//! An option with the values that it was given.

use super::spec::{Count, Spec, Text};
use super::text::base_name;
use super::value::{Item, Value};

/// The entry that collects arguments without a dash.
pub const POSITIONAL: &str = " ";

/// A registered option.
#[derive(Debug)]
pub struct Entry {
    pub spec: Spec,
    pub specified: bool,
    /// The values from the command line; at most one unless the option is a list.
    pub items: Vec<Item>,
    pub default: Option<Value>,
    /// The short name that it asked for.
    pub(super) recorded_name: Text,
}

impl Entry {
    pub(super) fn new(spec: Spec, default: Option<Value>) -> Self {
        Entry { recorded_name: spec.short.clone(), spec, specified: false, items: Vec::new(), default }
    }

    /// The last value given, or else the default.
    pub fn value(&self) -> Option<&Value> {
        self.items.last().map(|item| &item.value).or(self.default.as_ref())
    }

    pub(super) fn is_positional(&self) -> bool {
        self.spec.long == POSITIONAL
    }

    /// Whether its values are files: it collects the arguments without a dash, or its placeholder says so.
    pub(super) fn names_files(&self) -> bool {
        self.is_positional() || self.spec.placeholder.contains("file")
    }

    /// Appends its name, its values and `more_values` as the tool note has them. Files lose their directories.
    pub(super) fn record(&self, more_values: Vec<Vec<u8>>, text: &mut Vec<u8>) {
        if !self.is_positional() {
            text.extend(format!("-{} ", self.recorded_name).bytes());
        }
        let names_files = self.names_files();
        // A switch's `true` is not written.
        let items = if self.spec.count == Count::None { &[][..] } else { &self.items };
        let values = items.iter().map(|item| {
            let value = item.value.to_bytes();
            if names_files { base_name(&value).to_vec() } else { value }
        });
        text.extend(values.chain(more_values).collect::<Vec<_>>().join(&b','));
        text.push(b' ');
    }
}
