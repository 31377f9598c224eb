//! Reads the arguments of `--size`.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::options::ParseError;

const USUAL_ROWS: usize = 10;

pub struct Request {
    pub paths: Vec<PathBuf>,
    pub as_json: bool,
    pub most_rows: usize,
}

fn row_count(text: Option<&str>) -> Result<usize> {
    let count = text.and_then(|text| text.parse().ok());
    count.ok_or_else(|| Problem::InvalidArgument("--top").with_note("give a number of rows"))
}

impl Request {
    pub fn read(arguments: Vec<OsString>) -> Result<Self> {
        let mut request = Request { paths: Vec::new(), as_json: false, most_rows: USUAL_ROWS };
        let mut arguments = arguments.into_iter();
        while let Some(word) = arguments.next() {
            match word.to_str().unwrap_or_default() {
                "--json" => request.as_json = true,
                "-v" | "--verbose" => request.most_rows = usize::MAX,
                "--top" => request.most_rows = row_count(arguments.next().as_ref().and_then(|text| text.to_str()))?,
                text if text.starts_with("--top=") => request.most_rows = row_count(text.strip_prefix("--top="))?,
                text if text.starts_with('-') => {
                    return Err(Problem::Options(ParseError::UnknownOption(text[1..].into()))
                        .with_note("after --size come one or two files, --json, --top COUNT and -v"));
                }
                _ => request.paths.push(PathBuf::from(word)),
            }
        }
        Ok(request)
    }
}
