//! What `--size` finds out about a file.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::AddAssign;

#[derive(Default, Clone, Copy, PartialEq)]
pub struct Amount {
    pub disk: u64,
    pub unpacked: u64,
}

impl Amount {
    pub fn uncompressed(size: u64) -> Self {
        Amount { disk: size, unpacked: size }
    }

    /// What is left without `part`, and at least nothing.
    pub fn less(self, part: Amount) -> Amount {
        Amount { disk: self.disk.saturating_sub(part.disk), unpacked: self.unpacked.saturating_sub(part.unpacked) }
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Amount) {
        self.disk += other.disk;
        self.unpacked += other.unpacked;
    }
}

impl<'s> Sum<&'s Amount> for Amount {
    fn sum<I: Iterator<Item = &'s Amount>>(amounts: I) -> Amount {
        let mut total = Amount::default();
        for &amount in amounts {
            total += amount;
        }
        total
    }
}

/// One way of dividing a file. Its rows add up to the whole file.
pub struct Table {
    pub json_name: &'static str,
    pub heading: &'static str,
    pub rows: BTreeMap<String, Amount>,
}

/// A row that differs between two files.
pub struct Change<'t> {
    pub name: &'t str,
    pub old: Amount,
    pub new: Amount,
}

impl Change<'_> {
    /// By how much it grew or shrank on disk.
    pub fn extent(&self) -> u64 {
        self.old.disk.abs_diff(self.new.disk)
    }
}

impl Table {
    /// A table in which the amounts of one name make one row. Empty amounts are left out.
    pub fn new(
        json_name: &'static str,
        heading: &'static str,
        amounts: impl Iterator<Item = (String, Amount)>,
    ) -> Self {
        let mut rows = BTreeMap::<String, Amount>::new();
        for (name, amount) in amounts.filter(|(_, amount)| amount.unpacked > 0) {
            *rows.entry(name).or_default() += amount;
        }
        Table { json_name, heading, rows }
    }

    pub fn largest_first(&self) -> Vec<(&String, &Amount)> {
        let mut rows = Vec::from_iter(&self.rows);
        rows.sort_by_key(|(_, amount)| Reverse(amount.disk));
        rows
    }

    fn amount_of(&self, name: &str) -> Amount {
        self.rows.get(name).copied().unwrap_or_default()
    }

    /// The rows that differ, with the largest change first.
    pub fn changes_from<'t>(&'t self, old: &'t Table) -> Vec<Change<'t>> {
        let removed = old.rows.keys().filter(|&name| !self.rows.contains_key(name));
        let names = self.rows.keys().chain(removed);
        let mut changes =
            Vec::from_iter(names.map(|name| Change { name, old: old.amount_of(name), new: self.amount_of(name) }));
        changes.retain(|change| change.old != change.new);
        changes.sort_by_key(|change| Reverse(change.extent()));
        changes
    }
}

pub struct Advice {
    pub code: &'static str,
    pub gain: u64,
    pub is_estimate: bool,
    pub action: String,
}

pub struct Sizes {
    pub file: String,
    pub total: Amount,
    /// The same tables for every file, in the order in which they are shown.
    pub tables: Vec<Table>,
    /// What `--slim` would remove.
    pub droppable: u64,
    pub advice: Vec<Advice>,
}
