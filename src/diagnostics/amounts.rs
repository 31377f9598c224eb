//! Numbers as people read them.

use std::fmt;

/// Exact below 100,000, where limits matter, and else with three digits. A kB is 1,000 bytes.
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (unit, scale) = match self.0 {
            0..100_000 => return out.pad(&counted(self.0 as usize, "byte")),
            100_000..999_500 => ("kB", 1e3),
            999_500..999_500_000 => ("MB", 1e6),
            _ => ("GB", 1e9),
        };
        let amount = self.0 as f64 / scale;
        let decimals = usize::from(amount < 99.95) + usize::from(amount < 9.995);
        out.pad(&format!("{amount:.decimals$} {unit}"))
    }
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
