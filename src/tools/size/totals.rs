//! Sums up the contents of a file's images.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use foldhash::HashMap;

use super::image;
use super::listing::Image;
use super::sizes::Amount;
use crate::foundations::diagnostics::family_name;
use crate::linking::input::fatbin::Code;

pub const DEBUG: &str = "debug information";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ImageKey {
    fatbin: usize,
    code: Code,
}

/// What is known only after unpacking.
#[derive(Default)]
pub struct Totals {
    pub kinds: HashMap<&'static str, Amount>,
    pub functions: HashMap<Vec<u8>, Amount>,
    /// The first copy of each function for each target, by a hash, so that memory does not grow with both.
    seen: foldhash::HashSet<u64>,
    /// The bytes of the later copies of each template's instance that modules could share.
    pub repeats: HashMap<Vec<u8>, u64>,
    /// Hashes of the names of each image's kernels.
    kernels: BTreeMap<ImageKey, BTreeSet<u64>>,
    pub device_debug: u64,
}

impl Totals {
    /// The amount of all device code.
    pub fn all(&self) -> Amount {
        self.kinds.values().sum()
    }

    /// Hashes of the names of the kernels in the image that `fatbin` has for `code`.
    pub fn kernels_of(&self, fatbin: usize, code: Code) -> &BTreeSet<u64> {
        &self.kernels[&ImageKey { fatbin, code }]
    }

    /// Adds one image to the sums by kind and by function, and notes its kernels. A template's instance that an earlier
    /// image had for the same target counts as a repeat.
    pub fn add(&mut self, image: &Image, contents: image::Contents) {
        let debug = image.share(contents.debug);
        *self.kinds.entry(DEBUG).or_default() += debug;
        *self.kinds.entry(image.kind()).or_default() += image.amount().less(debug);
        self.device_debug += debug.disk;
        let code_size = u128::from(contents.functions.values().sum::<u64>().max(1));
        let hasher = foldhash::quality::FixedState::default();
        let kernels = contents.kernels.iter().map(|name| hasher.hash_one(name));
        self.kernels.entry(ImageKey { fatbin: image.fatbin, code: image.code }).or_default().extend(kernels);
        for (name, size) in contents.functions {
            *self.functions.entry(name.into()).or_default() += image.share(size);
            if contents.private.contains(name) {
                continue;
            }
            let is_first_copy = self.seen.insert(hasher.hash_one((name, image.code.to_string(), image.role)));
            if !is_first_copy && is_template_instance(name) {
                // Its part of the debug information would go with it.
                let described = u128::from(debug.disk) * u128::from(size) / code_size;
                *self.repeats.entry(name.into()).or_default() += image.share(size).disk + described as u64;
            }
        }
    }
}

fn is_template_instance(name: &[u8]) -> bool {
    family_name(name).ends_with("<…>")
}
