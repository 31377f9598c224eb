//! Reads the arguments of `--check`: our own options, and either files or a command.
//!
//! The parser of nvlink's options does not serve here: ours may stand anywhere in the command of another program, whose
//! own words must pass unchanged.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::foundations::diagnostics::{Problem, Result, lossy};
use crate::foundations::options::ParseError;
use crate::foundations::target::GpuList;
use crate::linking::input::host;
use crate::tools::host::command::HostCommand;
use crate::tools::host::gather::{FileList, HostReader};
use crate::tools::host::response::expanded;

pub enum Checkable {
    Files(FileList),
    Command(HostCommand),
}

pub struct Request {
    pub target: Checkable,
    pub gpu: Option<GpuList>,
    pub as_json: bool,
    pub is_verbose: bool,
}

/// `earlier` are those that another option has named.
fn gpus(earlier: Option<&GpuList>, name: &[u8]) -> Result<GpuList> {
    let text = earlier.map_or(lossy(name), |earlier| format!("{earlier},{}", lossy(name)));
    GpuList::parse(&text).ok_or_else(|| Problem::InvalidArgument("--gpu").with_note(GpuList::HOW_TO_WRITE))
}

/// The value of `word` if it is one of these options, from after its `=` or from the next word.
fn value_of(word: &OsStr, names: &[&str], rest: &mut impl Iterator<Item = OsString>) -> Result<Option<OsString>> {
    for name in names {
        match word.as_bytes().strip_prefix(name.as_bytes()) {
            Some([]) => {
                let missing = || Problem::Options(ParseError::MissingValue(name.to_string()));
                return Ok(Some(rest.next().ok_or_else(missing)?));
            }
            Some(value) if name.len() == 2 => return Ok(Some(OsStr::from_bytes(value).into())),
            Some([b'=', value @ ..]) => return Ok(Some(OsStr::from_bytes(value).into())),
            _ => {}
        }
    }
    Ok(None)
}

/// A program with device code is a file to check, even if it is named like a compiler.
fn has_device_code(command: &HostCommand, reader: HostReader) -> bool {
    let Some(path) = command.executable() else { return false };
    let Ok((_, bytes)) = reader.open(&path) else { return false };
    host::parse(bytes).is_ok_and(|found| found.has_wrapper)
}

impl Request {
    pub fn read(arguments: Vec<OsString>, reader: HostReader) -> Result<Self> {
        let mut request =
            Request { target: Checkable::Files(FileList::default()), gpu: None, as_json: false, is_verbose: false };
        let mut arguments = arguments.into_iter();
        let mut words = Vec::<OsString>::new();
        while let Some(word) = arguments.next() {
            let is_passed_on = words.last().is_some_and(|last| last.as_bytes().starts_with(b"-X"));
            match word.to_str() {
                Some("--json") if !is_passed_on => request.as_json = true,
                Some("-v" | "--verbose") if !is_passed_on => request.is_verbose = true,
                // CMake writes its links as `: && COMMAND && :`.
                Some(":" | "&&" | "--") if !is_passed_on => {}
                _ => match value_of(&word, &["--gpu"], &mut arguments)? {
                    Some(name) => request.gpu = Some(gpus(request.gpu.as_ref(), name.as_bytes())?),
                    None => words.push(word),
                },
            }
        }
        request.target = match HostCommand::recognise(&words) {
            Some(command) if !command.arguments.is_empty() && !has_device_code(&command, reader) => {
                Checkable::Command(command)
            }
            _ => Checkable::Files(request.file_list(&words)?),
        };
        Ok(request)
    }

    fn file_list(&mut self, words: &[OsString]) -> Result<FileList> {
        let mut list = FileList::default();
        let mut words = expanded(words, "".as_ref())?.into_iter();
        while let Some(word) = words.next() {
            if let Some(name) = value_of(&word, &["-arch", "--arch", "--gpu-architecture"], &mut words)? {
                self.gpu = Some(gpus(self.gpu.as_ref(), name.as_bytes())?);
            } else if let Some(directory) = value_of(&word, &["-L", "--library-path"], &mut words)? {
                list.directories.push(directory.into());
            } else if let Some(name) = value_of(&word, &["-l", "--library"], &mut words)? {
                list.libraries.push(name);
            } else if let [b'-', name @ ..] = word.as_bytes() {
                return Err(Problem::Options(ParseError::UnknownOption(lossy(name)))
                    .with_note("after --check come files, or a command line that starts with its compiler or linker"));
            } else {
                list.files.push(word.into());
            }
        }
        Ok(list)
    }
}
