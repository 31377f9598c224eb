//! Typed access to the parsed options by long name.

use std::ffi::OsString;

use crate::foundations::options::{Entry, Parser, Value};
use crate::foundations::sys::text::os_string;

pub struct Values<'p>(pub &'p Parser);

impl Values<'_> {
    fn entry(&self, name: &str) -> Option<&Entry> {
        let entry = self.0.entry(name);
        debug_assert!(entry.is_some(), "--{name} is not in the option table");
        entry
    }

    /// Whether the command line has the option, with any value.
    pub fn given(&self, name: &str) -> bool {
        self.entry(name).is_some_and(|entry| entry.specified)
    }

    /// The first of `options` that is given. They have their dashes, as a message shows them.
    pub fn first_given(&self, options: &[&'static str]) -> Option<&'static str> {
        options.iter().copied().find(|option| self.given(option.trim_start_matches('-')))
    }

    /// The last number that the command line gives the option. A default does not count.
    pub fn integer(&self, name: &str) -> Option<i64> {
        self.entry(name)?.items.last().map(|item| item.value.integer())
    }

    /// Whether a switch is given, or a boolean option is given as true.
    pub fn on(&self, name: &str) -> bool {
        self.integer(name) == Some(1)
    }

    /// The option's last value or else its default, as a path or a string of the system.
    pub fn os<T: From<OsString>>(&self, name: &str) -> Option<T> {
        self.entry(name)?.value().map(|value| os_string(value.to_bytes()).into())
    }

    /// As [`Values::os`], as text in which bytes that are not UTF-8 are replaced.
    pub fn text(&self, name: &str) -> Option<String> {
        self.os::<OsString>(name).map(|text| text.to_string_lossy().into_owned())
    }

    /// All the values that the command line gives the option.
    pub fn bytes(&self, name: &str) -> Vec<Vec<u8>> {
        self.entry(name).iter().flat_map(|entry| &entry.items).map(|item| Value::to_bytes(&item.value)).collect()
    }

    /// As [`Values::bytes`], as paths or strings of the system.
    pub fn list<T: From<OsString>>(&self, name: &str) -> Vec<T> {
        self.bytes(name).into_iter().map(|bytes| os_string(bytes).into()).collect()
    }

    /// The names of the targets to link for.
    pub fn targets(&self) -> Vec<String> {
        let listed = self.bytes("targets").into_iter().map(|name| String::from_utf8_lossy(&name).into_owned());
        listed.chain(self.text("arch")).collect()
    }

    /// The limit of `--threads`. `None` leaves the number to the machine.
    pub fn threads(&self) -> Option<usize> {
        self.integer("threads").filter(|&count| count > 0).map(|count| count as usize)
    }

    pub fn asks_for_lto(&self) -> bool {
        self.on("link-time-opt") || self.on("dlto")
    }

    pub fn forces_partial_lto(&self) -> bool {
        self.on("force-partial-lto") || self.on("relocatable-link")
    }

    pub fn asks_for_whole_step(&self) -> bool {
        self.given("fatbin") || self.given("host-object")
    }

    pub fn names_used_symbols(&self) -> bool {
        !self.bytes("kernels-used").is_empty() || !self.bytes("variables-used").is_empty()
    }
}
