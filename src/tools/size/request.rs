//! Reads the arguments of `--size`.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::foundations::diagnostics::{Problem, Result, Stop};
use crate::foundations::options::{Item, POSITIONAL, ParseError, Parser, Spec};

const USUAL_ROWS: usize = 10;

pub struct Request {
    pub paths: Vec<PathBuf>,
    pub as_json: bool,
    pub most_rows: usize,
}

fn row_count(item: &Item) -> Result<usize> {
    let count = item.to_os_string().to_str().and_then(|text| text.parse().ok());
    count.ok_or_else(no_row_count)
}

fn no_row_count() -> Stop {
    Problem::InvalidArgument("--top").with_note("give a number of rows")
}

/// How many rows of each table to show. The last of `--top` and `-v` decides.
fn most_rows(parser: &Parser) -> Result<usize> {
    let verbose_at = parser.items("verbose").last().map(|item| item.position);
    let mut rows = if verbose_at.is_some() { usize::MAX } else { USUAL_ROWS };
    for top in parser.items("top") {
        let count = row_count(top)?;
        if verbose_at.is_none_or(|verbose_at| top.position > verbose_at) {
            rows = count;
        }
    }
    Ok(rows)
}

impl Request {
    pub fn read(arguments: Vec<OsString>) -> Result<Self> {
        let mut parser =
            Parser::of([Spec::switch("json", "", ""), Spec::switch("verbose", "v", ""), Spec::repeatable("top", "")]);
        let argv = [OsString::new()].into_iter().chain(arguments);
        parser.parse(argv.map(OsString::into_encoded_bytes).collect()).map_err(|error| match error {
            ParseError::MissingValue(_) => no_row_count(),
            _ => Problem::Options(error).with_note("after --size come one or two files, --json, --top COUNT and -v"),
        })?;
        Ok(Request {
            paths: parser.items(POSITIONAL).iter().map(|item| item.to_os_string().into()).collect(),
            as_json: !parser.items("json").is_empty(),
            most_rows: most_rows(&parser)?,
        })
    }
}
