//! nvcc stamps a module's identifier into the names of its static items, and that may hold the compiler's process
//! number. After any edit those kernels would all miss the cache, and so would each batch that declares those variables.
//! ptxas only copies names, so it gets them with the changing part blanked, and its result gets them back.

use std::collections::{BTreeMap, BTreeSet};

use aho_corasick::AhoCorasick;

use super::outline::Outline;
use crate::compile::job::Product;

/// `__nv_static_LENGTH_` is followed by the identifier: `_HASH_LENGTH_FILE_`, which stays, and the part that changes.
/// This gives the identifier and the length of what stays.
fn identifier(name: &str) -> Option<(&str, usize)> {
    fn counted(text: &str) -> Option<(usize, &str)> {
        text.split_once('_').and_then(|(length, rest)| Some((length.parse().ok()?, rest)))
    }
    let (length, rest) = counted(name.strip_prefix("__nv_static_")?)?;
    let identifier = rest.get(..length)?;
    let (length, rest) = counted(identifier.strip_prefix('_')?.split_once('_')?.1)?;
    Some((identifier, identifier.len() - rest.get(length..)?.strip_prefix('_')?.len()))
}

/// The length stays, so that nothing moves in a cubin when the identifier comes back.
fn blanked((identifier, stays): (&str, usize)) -> String {
    identifier[..stays].to_string() + &"x".repeat(identifier.len() - stays)
}

/// An item's name as it will be after the next compile of its module too.
pub fn lasting_name(name: &str) -> String {
    identifier(name).map_or_else(|| name.into(), |found| name.replace(found.0, &blanked(found)))
}

struct Replacement {
    old: AhoCorasick,
    new: Vec<String>,
}

impl Replacement {
    fn new(old: &[String], new: &[String]) -> Option<Self> {
        Some(Replacement { old: AhoCorasick::new(old).ok()?, new: new.into() })
    }
}

pub struct Stamps {
    blank: Replacement,
    restore: Replacement,
}

impl Stamps {
    /// `None` if the program has none.
    pub fn new(program: &Outline) -> Option<Self> {
        let mut files: BTreeMap<&str, BTreeSet<_>> = BTreeMap::new();
        for found @ (identifier, stays) in program.items.iter().filter_map(|item| identifier(&item.name)) {
            files.entry(&identifier[..stays]).or_default().insert(found);
        }
        // Only the changing part tells two compiles of one file apart.
        let unique = files.into_values().filter(|compiles| compiles.len() == 1).flatten();
        let (real, blank): (Vec<_>, Vec<_>) = unique.map(|found| (found.0.to_string(), blanked(found))).unzip();
        let stamps = Stamps { blank: Replacement::new(&real, &blank)?, restore: Replacement::new(&blank, &real)? };
        (!real.is_empty()).then_some(stamps)
    }

    pub fn blank(&self, ptx: &str) -> String {
        self.blank.old.replace_all(ptx, &self.blank.new)
    }

    pub fn restore(&self, cubin: &Product) -> Product {
        let Replacement { old, new } = &self.restore;
        Product { bytes: old.replace_all_bytes(&cubin.bytes, new), messages: old.replace_all(&cubin.messages, new) }
    }
}
