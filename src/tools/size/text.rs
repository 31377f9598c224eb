//! The report of `--size` for people.

use super::sizes::{Amount, Change, Sizes, Table};
use crate::foundations::diagnostics::{Bytes, shortened};

/// The width of a bar, in characters.
const BAR: usize = 20;
/// Advice that saves less than this part of the file is only in the JSON.
const LEAST_GAIN: f64 = 0.005;
const MORE: &str = "\n--top COUNT shows more rows, and -v all.\n";

/// A bar whose length shows `part` of `whole`, to an eighth of a character.
fn bar(part: u64, whole: u64) -> String {
    let eighths = (part as f64 / whole.max(1) as f64 * (8 * BAR) as f64).round() as usize;
    let text = "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
    format!("{text:BAR$}")
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:3.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn row(name: &str, Amount { disk, unpacked }: Amount, file_size: u64) -> String {
    let percent = percent(disk, file_size);
    let bar = bar(disk, file_size);
    format!("{:>12} {:>12} {percent} {bar} {}\n", Bytes(disk), Bytes(unpacked), shortened(name))
}

/// A table with its largest rows, and one row for the sum of the others.
fn table(table: &Table, file_size: u64, most_rows: usize) -> String {
    let mut text = format!("\n{:>12} {:>12} {:25} {}\n", "On disk", "Unpacked", "", table.heading);
    let rows = table.largest_first();
    let (shown, rest) = rows.split_at(most_rows.min(rows.len()));
    for &(name, &amount) in shown {
        text += &row(name, amount, file_size);
    }
    if !rest.is_empty() {
        let sum = rest.iter().map(|&(_, amount)| amount).sum();
        text += &row(&format!("… {} more", rest.len()), sum, file_size);
    }
    text
}

pub fn report(sizes: &Sizes, most_rows: usize) -> String {
    let Amount { disk: size, unpacked } = sizes.total;
    let mut text = format!("{}: {} on disk, {} unpacked\n", shortened(&sizes.file), Bytes(size), Bytes(unpacked));
    for one in &sizes.tables {
        text += &table(one, size, most_rows);
    }
    if sizes.tables.iter().any(|table| table.rows.len() > most_rows) {
        text += MORE;
    }
    text + &what_to_do(sizes)
}

/// The advice that saves enough to be worth showing, under its heading.
fn what_to_do(sizes: &Sizes) -> String {
    let size = sizes.total.disk;
    let advice = Vec::from_iter(sizes.advice.iter().filter(|advice| advice.gain as f64 >= LEAST_GAIN * size as f64));
    let mut text = String::from(if advice.is_empty() {
        "\nWhat to do: nothing that we know would save much.\n"
    } else {
        "\nWhat to do, each step by itself:\n"
    });
    for advice in advice {
        let gain = format!("{}{}", if advice.is_estimate { "about " } else { "" }, Bytes(advice.gain));
        text += &format!("{gain:>18} {}  {}\n", percent(advice.gain, size), advice.action);
    }
    text
}

/// The change from `old` to `new` bytes, with its sign.
fn growth(old: u64, new: u64) -> String {
    format!("{}{}", if new < old { "-" } else { "+" }, Bytes(old.abs_diff(new)))
}

/// The report on two files: for each table, the rows that have changed most.
pub fn comparison(old: &Sizes, new: &Sizes, most_rows: usize) -> String {
    let (before, after) = (old.total.disk, new.total.disk);
    let mut text = format!(
        "{} to {}: {} on disk, from {} to {}\n",
        shortened(&old.file),
        shortened(&new.file),
        growth(before, after),
        Bytes(before),
        Bytes(after)
    );
    let mut is_cut = false;
    for (old, new) in old.tables.iter().zip(&new.tables) {
        let mut changes = new.changes_from(old);
        changes.retain(|change| change.extent() > 0);
        let Some(largest) = changes.first().map(Change::extent) else { continue };
        text += &format!("\n{:>13} {:>12} {:>12} {:BAR$} {}\n", "Change", "Old", "New", "", new.heading);
        for change in changes.iter().take(most_rows) {
            text += &changed_row(change, largest);
        }
        is_cut |= changes.len() > most_rows;
    }
    if is_cut {
        text += MORE;
    }
    text
}

fn changed_row(change: &Change, largest: u64) -> String {
    let (old, new) = (change.old.disk, change.new.disk);
    let bar = bar(change.extent(), largest);
    format!("{:>13} {:>12} {:>12} {bar} {}\n", growth(old, new), Bytes(old), Bytes(new), shortened(change.name))
}
