//! The report of `--size` for programs. docs/size.md describes it.

use serde_json::{Value, json};

use super::advice::Advice;
use super::{Amount, Sizes, TABLES, changes, largest_first};

/// Raised only when a reader of the old form would misread the new one.
const VERSION: u32 = 1;

fn totals(sizes: &Sizes) -> Value {
    json!({"file": sizes.file, "bytes": sizes.total.disk, "unpacked_bytes": sizes.total.unpacked, "droppable_bytes": sizes.droppable})
}

fn finished(mut report: Value, format: &str, tables: impl Iterator<Item = Value>) -> String {
    (report["format"], report["version"]) = (format.into(), VERSION.into());
    TABLES.iter().zip(tables).for_each(|((name, _), rows)| report[name] = rows);
    format!("{report:#}\n")
}

pub fn report(sizes: &Sizes) -> String {
    let row = |(name, amount): (&String, &Amount)| json!({"name": name, "bytes": amount.disk, "unpacked_bytes": amount.unpacked});
    let advice = |advice: &Advice| json!({"code": advice.code, "bytes": advice.gain, "estimated": advice.is_estimate, "action": advice.action});
    let mut report = totals(sizes);
    report["advice"] = sizes.advice.iter().map(advice).collect();
    finished(
        report,
        "nvlink-rs-size",
        sizes.tables.iter().map(|table| largest_first(table).into_iter().map(row).collect()),
    )
}

pub fn comparison(old: &Sizes, new: &Sizes) -> String {
    let row = |(name, [old, new]): (&String, [Amount; 2])| {
        json!({
            "name": name, "old_bytes": old.disk, "new_bytes": new.disk,
            "old_unpacked_bytes": old.unpacked, "new_unpacked_bytes": new.unpacked,
        })
    };
    let tables = old.tables.iter().zip(&new.tables).map(|(old, new)| changes(old, new).into_iter().map(row).collect());
    finished(json!({"old": totals(old), "new": totals(new)}), "nvlink-rs-size-change", tables)
}
