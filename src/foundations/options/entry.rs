//! An option with the values that it was given.

use super::spec::{Spec, Text};
use super::value::{Item, Value};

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
}
