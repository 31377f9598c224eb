//! The report of `--size` for people.

use super::{Amount, Sizes, TABLES, changes, largest_first};
use crate::foundations::diagnostics::{Bytes, shortened};

const BAR: usize = 20;
/// Advice that saves less than this part of the file is only in the JSON.
const LEAST_GAIN: f64 = 0.005;
const MORE: &str = "--top COUNT shows more rows, and -v all.\n";

fn bar(part: u64, whole: u64) -> String {
    let eighths = (part as f64 / whole.max(1) as f64 * (8 * BAR) as f64).round() as usize;
    let text = "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
    format!("{text:BAR$}")
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:3.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}

pub fn report(sizes: &Sizes, most_rows: usize) -> String {
    let Amount { disk: size, unpacked } = sizes.total;
    let mut text = format!("{}: {} on disk, {} unpacked\n", shortened(&sizes.file), Bytes(size), Bytes(unpacked));
    let line = |name: &str, Amount { disk, unpacked }| {
        format!(
            "{:>12} {:>12} {} {} {}\n",
            Bytes(disk),
            Bytes(unpacked),
            percent(disk, size),
            bar(disk, size),
            shortened(name)
        )
    };
    for (table, (_, heading)) in sizes.tables.iter().zip(TABLES) {
        text += &format!("\n{:>12} {:>12} {:25} {heading}\n", "On disk", "Unpacked", "");
        let (rows, mut rest) = (largest_first(table), Amount::default());
        text.extend(rows.iter().take(most_rows).map(|(name, amount)| line(name, **amount)));
        rows.iter().skip(most_rows).for_each(|(_, amount)| rest += **amount);
        text.extend((rows.len() > most_rows).then(|| line(&format!("… {} more", rows.len() - most_rows), rest)));
    }
    text.extend(sizes.tables.iter().any(|table| table.len() > most_rows).then(|| format!("\n{MORE}")));
    let advice = Vec::from_iter(sizes.advice.iter().filter(|advice| advice.gain as f64 >= LEAST_GAIN * size as f64));
    text += if advice.is_empty() {
        "\nWhat to do: nothing that we know would save much.\n"
    } else {
        "\nWhat to do, each step by itself:\n"
    };
    for advice in advice {
        let gain = format!("{}{}", if advice.is_estimate { "about " } else { "" }, Bytes(advice.gain));
        text += &format!("{gain:>18} {}  {}\n", percent(advice.gain, size), advice.action);
    }
    text
}

fn growth(old: u64, new: u64) -> String {
    format!("{}{}", if new < old { "-" } else { "+" }, Bytes(old.abs_diff(new)))
}

pub fn comparison(old: &Sizes, new: &Sizes, most_rows: usize) -> String {
    let (before, after) = (old.total.disk, new.total.disk);
    let names = [&old.file, &new.file].map(|name| shortened(name));
    let mut text = format!(
        "{} to {}: {} on disk, from {} to {}\n",
        names[0],
        names[1],
        growth(before, after),
        Bytes(before),
        Bytes(after)
    );
    let mut is_cut = false;
    for ((old, new), (_, heading)) in old.tables.iter().zip(&new.tables).zip(TABLES) {
        let rows = Vec::from_iter(changes(old, new).into_iter().filter(|(_, [old, new])| old.disk != new.disk));
        let Some(largest) = rows.first().map(|(_, [old, new])| old.disk.abs_diff(new.disk)) else { continue };
        text += &format!("\n{:>13} {:>12} {:>12} {:BAR$} {heading}\n", "Change", "Old", "New", "");
        for (name, [old, new]) in rows.iter().take(most_rows) {
            let (change, bar) = (growth(old.disk, new.disk), bar(old.disk.abs_diff(new.disk), largest));
            text +=
                &format!("{change:>13} {:>12} {:>12} {bar} {}\n", Bytes(old.disk), Bytes(new.disk), shortened(name));
        }
        is_cut |= rows.len() > most_rows;
    }
    text + &if is_cut { format!("\n{MORE}") } else { String::new() }
}
