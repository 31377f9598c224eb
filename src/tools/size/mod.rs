//! `--size`: where the bytes of a host file go, and what would save most.

mod advice;
mod image;
mod json;
mod measure;
mod text;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::AddAssign;
use std::path::PathBuf;

use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::options::ParseError;
use crate::linking::compile::Progress;
use crate::linking::input::MemoryInput;
use crate::tools::host::gather::HostReader;

const USUAL_ROWS: usize = 10;

#[derive(Default, Clone, Copy, PartialEq)]
struct Amount {
    disk: u64,
    unpacked: u64,
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Amount) {
        (self.disk, self.unpacked) = (self.disk + other.disk, self.unpacked + other.unpacked);
    }
}

/// Its rows add up to the whole file.
type Table = BTreeMap<String, Amount>;

/// Each table's name in JSON, and its heading.
const TABLES: [(&str, &str); 4] = [
    ("kinds", "By kind"),
    ("targets", "By target"),
    ("sources", "By source file"),
    ("kernels", "By kernel or function"),
];

struct Sizes {
    file: String,
    total: Amount,
    tables: [Table; 4],
    /// What `--slim` would remove.
    droppable: u64,
    advice: Vec<advice::Advice>,
}

fn largest_first(table: &Table) -> Vec<(&String, &Amount)> {
    let mut rows = Vec::from_iter(table);
    rows.sort_by_key(|(_, amount)| std::cmp::Reverse(amount.disk));
    rows
}

/// The rows that differ, as old and new, with the one that grew most first.
fn changes<'t>(old: &'t Table, new: &'t Table) -> Vec<(&'t String, [Amount; 2])> {
    let names = new.keys().chain(old.keys().filter(|&name| !new.contains_key(name)));
    let mut rows =
        Vec::from_iter(names.map(|name| (name, [old, new].map(|table| table.get(name).copied().unwrap_or_default()))));
    rows.retain(|(_, [old, new])| old != new);
    rows.sort_by_key(|(_, [old, new])| std::cmp::Reverse(old.disk.abs_diff(new.disk)));
    rows
}

pub fn run<'a>(
    arguments: Vec<OsString>,
    memory: &[MemoryInput<'a>],
    reader: HostReader<'_, 'a>,
    progress: Progress,
) -> Result<String> {
    let (mut arguments, mut paths, mut as_json, mut rows) = (arguments.into_iter(), Vec::new(), false, USUAL_ROWS);
    while let Some(word) = arguments.next() {
        let count = |text: Option<&str>| {
            text.and_then(|text| text.parse().ok())
                .ok_or_else(|| Problem::InvalidArgument("--top").with_note("give a number of rows"))
        };
        match word.to_str().unwrap_or_default() {
            "--json" => as_json = true,
            "-v" | "--verbose" => rows = usize::MAX,
            "--top" => rows = count(arguments.next().as_ref().and_then(|text| text.to_str()))?,
            text if text.starts_with("--top=") => rows = count(text.strip_prefix("--top="))?,
            text if text.starts_with('-') => {
                return Err(Problem::Options(ParseError::UnknownOption(text[1..].into()))
                    .with_note("after --size come one or two files, --json, --top COUNT and -v"));
            }
            _ => paths.push(PathBuf::from(word)),
        }
    }
    paths.extend(Vec::from_iter(
        memory.iter().map(|input| PathBuf::from(input.name)).filter(|name| !paths.contains(name)),
    ));
    let measure = |path: &PathBuf, advises: bool| {
        let held = memory.iter().find(|input| input.name == path).map(|input| Ok(input.bytes));
        let bytes = held.unwrap_or_else(|| reader.open(path).map(|(_, bytes)| bytes))?;
        measure::file(path, bytes, advises, reader, progress)
    };
    match &paths[..] {
        [] => Err(Problem::NoInputs.into()),
        [path] => {
            measure(path, true).map(|sizes| if as_json { json::report(&sizes) } else { text::report(&sizes, rows) })
        }
        [old, new] => {
            let (old, new) = (measure(old, false)?, measure(new, false)?);
            Ok(if as_json { json::comparison(&old, &new) } else { text::comparison(&old, &new, rows) })
        }
        _ => Err(Problem::InvalidArgument("--size").with_note("name one file, or an old and a new one")),
    }
}
