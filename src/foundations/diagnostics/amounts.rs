//! Numbers and lists as people read them.

use std::fmt;

/// A size, which is shown exactly below 100,000, where limits matter, and else with three digits. A kB is 1,000 bytes.
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (suffix, scale) = match self.0 {
            0..100_000 => return out.pad(&counted(self.0 as usize, "byte")),
            100_000..999_500 => ("kB", 1e3),
            999_500..999_500_000 => ("MB", 1e6),
            _ => ("GB", 1e9),
        };
        let amount = self.0 as f64 / scale;
        let decimals = match amount {
            ..9.995 => 2,
            ..99.95 => 1,
            _ => 0,
        };
        out.pad(&format!("{amount:.decimals$} {suffix}"))
    }
}

/// Lists the first few names, and says how many more there are.
pub fn listed(names: &[String]) -> String {
    const MOST: usize = 6;
    let more = if names.len() > MOST { format!(" and {} more", names.len() - MOST) } else { String::new() };
    names[..names.len().min(MOST)].join(", ") + &more
}

/// A count with its noun, as in "1 byte" and "2 bytes".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
