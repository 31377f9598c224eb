//! `--size`: where the bytes of a host file go, and what would save most.

mod advice;
mod image;
mod json;
mod listing;
mod measure;
mod request;
mod sizes;
mod text;
mod totals;

use std::ffi::OsString;
use std::path::PathBuf;

use crate::foundations::diagnostics::{Problem, Result};
use crate::linking::compile::Progress;
use crate::linking::input::MemoryInput;
use crate::tools::host_files::gather::HostReader;
use measure::Advising;
use request::Request;

/// Gives the report of `--size`: on one file, or on the change between two.
pub fn run<'a>(
    arguments: Vec<OsString>,
    memory: &[MemoryInput<'a>],
    reader: HostReader<'_, 'a>,
    progress: Progress,
) -> Result<String> {
    let Request { mut paths, as_json, most_rows } = Request::read(arguments)?;
    let in_memory = memory.iter().map(|input| PathBuf::from(input.name));
    let unnamed = Vec::from_iter(in_memory.filter(|name| !paths.contains(name)));
    paths.extend(unnamed);
    let measure = |path: &PathBuf, advising: Advising| {
        let bytes = match memory.iter().find(|input| input.name == path) {
            Some(input) => input.bytes,
            None => reader.open(path).map(|file| file.bytes)?,
        };
        measure::file(path, bytes, advising, reader, progress)
    };
    match &paths[..] {
        [] => Err(Problem::NoInputs.into()),
        [path] => {
            let sizes = measure(path, Advising::Wanted)?;
            Ok(if as_json { json::report(&sizes) } else { text::report(&sizes, most_rows) })
        }
        [old, new] => {
            let (old, new) = (measure(old, Advising::Skipped)?, measure(new, Advising::Skipped)?);
            Ok(if as_json { json::comparison(&old, &new) } else { text::comparison(&old, &new, most_rows) })
        }
        _ => Err(Problem::InvalidArgument("--size").with_note("name one file, or an old and a new one")),
    }
}
