//! What LTO makes, and the form in which the cache holds it.

use serde::{Deserialize, Serialize};

use crate::linking::compile::job::Compiled;

#[derive(Default, Serialize, Deserialize)]
pub struct Product {
    /// One cubin, or with `--emit-ptx` the PTX. Thin LTO gives a relocatable cubin for each piece.
    #[serde(skip)]
    pub files: Vec<Vec<u8>>,
    pub is_thin: bool,
    pub optimizer_said: String,
    pub ptxas_said: String,
    /// For `-v`: what thin LTO could not divide.
    pub notes: Vec<String>,
}

impl Product {
    /// Packs it for the cache. The files lie end to end, and all else is JSON in the place of the messages.
    pub fn to_entry(&self) -> Option<Compiled> {
        let sizes = Vec::from_iter(self.files.iter().map(Vec::len));
        Some(Compiled { bytes: self.files.concat(), messages: serde_json::to_string(&(sizes, self)).ok()? })
    }

    /// Unpacks what [`Product::to_entry`] has packed. `None` if the entry is malformed.
    pub fn from_entry(entry: Compiled) -> Option<Self> {
        let (sizes, mut product): (Vec<usize>, Product) = serde_json::from_str(&entry.messages).ok()?;
        let mut rest = &entry.bytes[..];
        for size in sizes {
            product.files.push(rest.split_off(..size)?.to_vec());
        }
        Some(product)
    }
}
