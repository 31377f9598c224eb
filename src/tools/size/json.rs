//! The report of `--size` for programs. docs/size.md describes it.

use serde_json::{Value, json};

use super::sizes::{Advice, Amount, Change, Sizes};

/// Raised only when a reader of the old form would misread the new one.
const VERSION: u32 = 1;

fn totals(sizes: &Sizes) -> Value {
    json!({
        "file": sizes.file, "bytes": sizes.total.disk, "unpacked_bytes": sizes.total.unpacked,
        "droppable_bytes": sizes.droppable,
    })
}

fn row(name: &str, amount: &Amount) -> Value {
    json!({"name": name, "bytes": amount.disk, "unpacked_bytes": amount.unpacked})
}

fn advice(advice: &Advice) -> Value {
    json!({"code": advice.code, "bytes": advice.gain, "estimated": advice.is_estimate, "action": advice.action})
}

fn change(Change { name, old, new }: &Change) -> Value {
    json!({
        "name": name, "old_bytes": old.disk, "new_bytes": new.disk,
        "old_unpacked_bytes": old.unpacked, "new_unpacked_bytes": new.unpacked,
    })
}

/// Adds the name and the version of its format to a report.
fn name_format(report: &mut Value, format: &str) {
    report["format"] = format.into();
    report["version"] = VERSION.into();
}

pub fn report(sizes: &Sizes) -> String {
    let mut report = totals(sizes);
    report["advice"] = sizes.advice.iter().map(advice).collect();
    name_format(&mut report, "nvlink-rs-size");
    for table in &sizes.tables {
        report[table.json_name] = table.largest_first().into_iter().map(|(name, amount)| row(name, amount)).collect();
    }
    format!("{report:#}\n")
}

pub fn comparison(old: &Sizes, new: &Sizes) -> String {
    let mut report = json!({"old": totals(old), "new": totals(new)});
    name_format(&mut report, "nvlink-rs-size-change");
    for (old, new) in old.tables.iter().zip(&new.tables) {
        report[new.json_name] = new.changes_from(old).iter().map(change).collect();
    }
    format!("{report:#}\n")
}
